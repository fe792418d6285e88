// Formatting helpers, and the components that the dashboard's sections share.

import { h } from "./dom.js";

const TONES = {
  good: ["live", "ready", "connected", "shared"],
  busy: ["leased", "provisioning", "reclaiming", "starting", "connecting"],
  warn: ["unreachable", "unknown", "drained", "absent", "expired", "held too long", "at its limit"],
  bad: ["offline", "disconnected", "quarantined", "stranded", "crashed", "device lost", "stale"],
};
const LONGEST_TEXT = 240;

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
export const dotted = (...words) => words.filter(Boolean).join(" · ");
export const toneOf = (state) =>
  Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "idle";
export const badge = (state) => h(`span.badge.${toneOf(state)}`, { key: state }, state);

/** The time of day, with the date unless that is today's. */
export function moment(time, now) {
  const date = new Date(time);
  if (date.toDateString() === new Date(now).toDateString()) return clock(time);
  return `${date.toLocaleDateString([], { month: "short", day: "numeric" })} ${clock(time)}`;
}

export function duration(ms) {
  const seconds = Math.max(Math.floor(ms / 1000), 0);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  const padded = (number) => String(number % 60).padStart(2, "0");
  if (hours >= 48) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours) return `${hours}h ${padded(minutes)}m`;
  return minutes ? `${minutes}m ${padded(seconds)}s` : `${seconds}s`;
}

/** Text that wraps. Very long text shows its two ends until it is opened. */
export function line(kind, text) {
  if (!text) return null;
  if (text.length <= LONGEST_TEXT) {
    // A label that is one long path breaks at its slashes.
    const parts = text.includes(" ") ? [text] : text.split(/(?<=\/)/);
    return h(`div.line.${kind}`, null, parts.flatMap((part) => [h("wbr"), part]).slice(1));
  }
  const ends = `${text.slice(0, LONGEST_TEXT / 3)} … ${text.slice(-LONGEST_TEXT / 2)}`;
  return h(`details.line.${kind}`, null, h("summary", null, ends), text);
}

/** Cut short at its start if it must be, since a gateway's ids all begin with their worker's. */
export const idLine = (id) => h("div.soft.id", { title: id, dir: "rtl" }, h("bdi", null, id));

/** A button whose name for a screen reader says what it acts on. */
export const action = (verb, subject, onclick) =>
  h("button", { onclick, "aria-label": `${verb} ${subject}` }, verb);

/** A titled `page` of the list `id`, as the daemon has filtered and counted it. */
export function section(view, { id, title, page, lead, row, empty, foot }) {
  const { rows, found, total } = page;
  const matching = found < total ? `${count(found)} of ` : "";
  return h(
    "section.panel",
    { key: id, id, "aria-labelledby": `${id}-title` },
    h(
      "div.head",
      null,
      h("h2", { id: `${id}-title`, tabindex: -1 }, title),
      h("span.soft.total", null, matching + count(total)),
      found > page.size && pager(view, id, title, page),
    ),
    lead && h("div.lead", { key: "lead" }, lead),
    rows.length
      ? h("ul", { key: "rows" }, rows.map(row))
      : h("p.empty", { key: "empty" }, total ? "Nothing matches the filter." : empty),
    rows.length > 0 && foot,
  );
}

function pager(view, id, title, { rows, page, size, found }) {
  const button = (name, sign, to) => {
    const outOfRange = to < 0 || to * size >= found;
    const onclick = () => outOfRange || view.setPage(id, to);
    // Not `disabled`, which would drop the keyboard's focus on the last page.
    const named = { "aria-label": `${name} page of ${title}`, "aria-disabled": String(outOfRange) };
    return h("button", { ...named, onclick }, sign);
  };
  const range = `${count(page * size + 1)}–${count(page * size + rows.length)}`;
  const buttons = [button("Previous", "‹", page - 1), button("Next", "›", page + 1)];
  return h("div.pager.soft", null, range, buttons);
}
