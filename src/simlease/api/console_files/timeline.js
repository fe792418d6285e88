// Who held each device when, for up to an hour.

import { clock, dotted, section } from "./components.js";
import { deviceKey } from "./devices.js";
import { h } from "./dom.js";
import { holderOf } from "./holders.js";
import { endingOf } from "./leases.js";

const WIDTHS_MS = [0.5, 1, 2, 5, 10, 15, 30, 60].map((minutes) => minutes * 60_000);
const HUES = 6;

export function timeline(view) {
  const { now, history } = view;
  const starts = history.timeline.rows.map((lane) => lane.leases[0].grantedAt);
  const width = WIDTHS_MS.find((ms) => ms >= now - Math.min(...starts)) ?? WIDTHS_MS.at(-1);
  const percent = (time) => 100 * Math.min(Math.max(1 - (now - time) / width, 0), 1);
  const bar = (kind, props, start, end, text) => {
    const style = { right: `${100 - percent(end)}%`, width: `${percent(end) - percent(start)}%` };
    // Right to left, so that a narrow bar keeps the end of a label, which is where labels differ.
    const named = { style, role: "img", "aria-label": props.title, dir: "rtl" };
    return h(`div.bar.${kind}`, { ...props, ...named }, h("bdi", null, text));
  };
  const leaseBar = (lease) => {
    const { id, state, grantedAt, endedAt } = lease;
    const holder = holderOf(lease.holder);
    const until = endedAt ? `${clock(endedAt)}, ${endingOf(lease)}` : "now";
    const title = `${holder}: ${clock(grantedAt)} to ${until} (${id})`;
    const props = { key: `${id} ${endedAt}`, title, onclick: () => view.setFilter(id) };
    const kind = state === "live" ? "held" : state;
    return bar(`${kind}.hue${hue(holder)}`, props, grantedAt, endedAt ?? now, holder);
  };
  const lane = ({ device, leases, omittedUntil }) => {
    // An empty stretch would say that the device was idle.
    const knownFrom = Math.max(omittedUntil ?? 0, history.completeFrom ?? 0);
    const unknown = { key: "unknown", title: "Earlier leases are not shown" };
    const name = dotted(device.name, device.worker?.label);
    const only = () => view.setFilter(`${device.name} ${device.worker?.label ?? ""}`.trim());
    return h(
      "li",
      { key: deviceKey(device) },
      h("button.link", { onclick: only, title: "Filter by this device" }, name),
      h(
        "div.lane",
        null,
        knownFrom > now - width && bar("omitted", unknown, 0, knownFrom, ""),
        leases.map(leaseBar),
      ),
    );
  };
  const ticks = [clock(now - width), clock(now - width / 2), "now"];
  return section(view, {
    id: "timeline",
    title: "Timeline",
    page: history.timeline,
    row: lane,
    empty: "No device has been held in the last hour.",
    foot: h("div.axis.soft", { key: "axis" }, ticks.map((tick) => h("span", null, tick))),
  });
}

/** A holder keeps its colour from one lease to the next. */
function hue(holder) {
  return [...holder].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 65_521, 0) % HUES;
}
