// Formatting helpers, and the components that the dashboard's sections share.

import { h } from "./dom.js";

const TONES = {
  good: ["live", "ready", "connected"],
  busy: ["leased", "provisioning", "reclaiming", "starting", "connecting"],
  warn: ["unreachable", "drained", "absent"],
  bad: ["offline", "disconnected", "quarantined", "stranded"],
};
const pages = new Map();

export const count = (number) => number.toLocaleString("en");
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
export const dotted = (...words) => words.filter(Boolean).join(" · ");
/** Enough of a device's id to tell it from others of its kind. */
export const shortId = (id) => id.slice(-4);
export const resetPages = () => pages.clear();

export function duration(ms) {
  const seconds = Math.max(Math.floor(ms / 1000), 0);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  const padded = (number) => String(number % 60).padStart(2, "0");
  if (hours >= 48) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours) return `${hours}h ${padded(minutes)}m`;
  return minutes ? `${minutes}m ${padded(seconds)}s` : `${seconds}s`;
}

export function badge(state) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "idle";
  return h(`span.badge.${tone}`, { key: state }, state);
}

/** One line that is cut short if it must be, with all of it in a tooltip. */
export const line = (kind, text) => h(`div.line.${kind}`, { title: text }, text);

/** A titled page of the `items` whose `text` has every word of the filter. */
export function section(view, { id, title, note, items, size, text, row, empty, foot }) {
  const matches = (item) => {
    const all = text(item).join(" ").toLowerCase();
    return view.words.every((word) => all.includes(word));
  };
  const found = view.words.length ? items.filter(matches) : items;
  const last = Math.max(Math.ceil(found.length / size) - 1, 0);
  const page = Math.min(pages.get(id) ?? 0, last);
  const shown = found.slice(page * size, (page + 1) * size);
  const pageButton = (name, sign, to) => {
    const outOfRange = to < 0 || to > last;
    const onclick = () => {
      if (!outOfRange) pages.set(id, to);
      view.redraw();
    };
    // Not `disabled`, which would drop the keyboard's focus on the last page.
    const named = { "aria-label": `${name} page of ${title}`, "aria-disabled": String(outOfRange) };
    return h("button", { ...named, onclick }, sign);
  };
  const range = `${count(page * size + 1)}–${count(page * size + shown.length)}`;
  const total = view.words.length ? `${count(found.length)} of ` : "";
  const pager = [range, pageButton("Previous", "‹", page - 1), pageButton("Next", "›", page + 1)];
  return h(
    "section.panel",
    { key: id, id, "aria-labelledby": `${id}-title` },
    h(
      "div.head",
      null,
      h("h2", { id: `${id}-title`, tabindex: -1 }, title),
      h("span.soft", null, total + count(items.length)),
      last > 0 && h("div.pager.soft", null, pager),
    ),
    note && h("p.note", { key: "note" }, note),
    shown.length
      ? h("ul", { key: "rows" }, shown.map(row))
      : h("p.empty", { key: "empty" }, items.length ? "Nothing matches the filter." : empty),
    shown.length > 0 && foot,
  );
}
