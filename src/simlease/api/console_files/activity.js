// The timeline of who held what, and the event feed.

import { h } from "./dom.js";
import { clock, dotted, line, section, shortId } from "./components.js";
import { holderOf, teamOf } from "./holders.js";

const WINDOWS_MS = [0.5, 1, 2, 5, 15, 30, 60].map((minutes) => minutes * 60_000);
const BARS = 60;
const HUES = 6;
const PROBLEMS =
  /expired|hold-ending|rejected|disconnected|quarantined|stranded|abandoned|crash|failed|absence/;

export function timeline(view) {
  const { history, now } = view;
  const lookback = Math.min(now - history.since, WINDOWS_MS.at(-1));
  const recent = history.spans.filter((held) => (held.end ?? now) >= now - lookback);
  const byDevice = Map.groupBy(recent, (held) => held.deviceId);
  const earliest = recent.reduce((time, held) => Math.min(time, held.start), now);
  const fitting = WINDOWS_MS.find((ms) => ms >= now - earliest) ?? lookback;
  const width = Math.max(Math.min(fitting, lookback), 1);
  const percent = (time) => 100 * Math.min(Math.max(1 - (now - time) / width, 0), 1);
  const bar = (held) => {
    const end = held.end ?? now;
    const until = held.end ? `${clock(end)}, ${held.ending}` : "now";
    const title = `${held.holder}: ${clock(held.start)} to ${until} (${held.id})`;
    const kind = held.end ? "over" : held.state === "unreachable" ? "unreachable" : "held";
    const [from, to] = [percent(held.start), percent(end)];
    const style = { right: `${100 - to}%`, width: `${to - from}%` };
    const props = { key: held.id, style, title, role: "img", "aria-label": title };
    return h(`div.bar.${kind}.hue${hue(held.holder)}`, props, held.holder);
  };
  const nameOf = (id) =>
    dotted(view.deviceName(id), view.workerName(byDevice.get(id)[0].workerId), shortId(id));
  const ticks = [clock(now - width), clock(now - width / 2), "now"];
  return section(view, {
    id: "timeline",
    title: "Timeline",
    items: [...byDevice.keys()].sort(),
    size: 12,
    text: (id) => [id, nameOf(id), ...byDevice.get(id).flatMap((held) => [held.id, held.holder])],
    row: (id) =>
      h(
        "li",
        { key: id },
        line("plain", nameOf(id)),
        h("div.lane", null, byDevice.get(id).slice(-BARS).map(bar)),
      ),
    empty: "No device has been held lately.",
    foot: h("div.axis.soft", { key: "axis" }, ticks.map((tick) => h("span", null, tick))),
  });
}

/** A holder keeps its colour from one lease to the next. */
function hue(holder = "") {
  return [...holder].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 65_521, 0) % HUES;
}

export function events(view) {
  const newestFirst = view.history.events.toReversed();
  const holders = new Map(view.history.spans.map((held) => [held.id, held.holder]));
  for (const { payload } of newestFirst) {
    if (payload.requestId && payload.requester) holders.set(payload.requestId, holderOf(payload));
  }
  const about = ({ payload }) => {
    // In an event that is about neither, `label` is a worker's.
    const id = payload.leaseId ?? payload.requestId;
    return dotted(
      id ? (holders.get(id) ?? holderOf(payload) ?? payload.leaseId) : payload.tokenLabel,
      teamOf(payload),
      view.deviceName(payload.deviceId),
      view.workerName(payload.workerId),
      payload.requestSpec?.platform ?? payload.role,
      payload.reason ?? payload.cause,
    );
  };
  return section(view, {
    id: "events",
    title: "Events",
    items: newestFirst,
    size: 10,
    text: (event) => [event.event, about(event), JSON.stringify(event.payload)],
    row: (event) =>
      h(
        "li.row",
        { key: event.id },
        h("time.soft.fixed", null, clock(event.timestamp)),
        h(
          "div.grow",
          null,
          line(PROBLEMS.test(event.event) ? "trouble" : "plain", event.event),
          line("soft", about(event) || (event.payload.requestId ?? event.payload.tokenId)),
        ),
      ),
    empty: "Nothing has happened lately.",
  });
}
