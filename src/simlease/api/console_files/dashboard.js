// Describes the whole dashboard, from the daemon's latest overview and history.

import { count, dotted, duration } from "./components.js";
import { devices } from "./devices.js";
import { h } from "./dom.js";
import { events } from "./events.js";
import { endedLeases, leases, unreachableLeases } from "./leases.js";
import { queue } from "./queue.js";
import { baselines, teams } from "./teams.js";
import { timeline } from "./timeline.js";
import { workers } from "./workers.js";

const SECTION_NAMES = {
  queue: "Queue",
  unreachable: "Unreachable",
  devices: "Devices",
  leases: "Leases",
  timeline: "Timeline",
  ended: "Ended",
  workers: "Workers",
  teams: "Teams",
  baselines: "Baselines",
  events: "Events",
};

/** The queue is first for the keyboard and on a phone. On a wide screen it heads the right side. */
export function dashboard(view) {
  const past = view.history && !view.historyFailure;
  const main = [unreachableLeases(view), devices(view), leases(view)];
  const side = [workers(view), teams(view), baselines(view), past && events(view)];
  return [
    totals(view),
    h("div.column.first", null, queue(view)),
    h("div.column.wide", null, main, past ? [timeline(view), endedLeases(view)] : noHistory(view)),
    h("div.column.rest", null, side),
  ];
}

/** A button for each section that `columns` has, which moves the focus there. */
export function sectionButtons(view, columns) {
  const ids = columns.flatMap((column) => column.children.map((child) => child.key));
  return ids
    .filter((id) => id in SECTION_NAMES)
    .map((id) => {
      const onclick = () => {
        document.getElementById(id).scrollIntoView();
        document.getElementById(`${id}-title`).focus({ preventScroll: true });
      };
      const { found } = view.overview[id] ?? view.history[id];
      return h("button", { key: id, onclick }, `${SECTION_NAMES[id]} `, h("span", null, count(found)));
    });
}

function noHistory({ historyFailure }) {
  const text = historyFailure ? `The history cannot be read. ${historyFailure}` : "Reading the history…";
  return h("p.panel.waiting.soft", { key: "no-history" }, text);
}

function totals({ overview, now }) {
  const tile = (name, value, detail, alarming) =>
    h(
      alarming ? "div.panel.alarming" : "div.panel",
      { key: name },
      h("dt", null, name),
      h("dd", null, h("b", null, value.toLocaleString("en")), h("span.soft", null, detail)),
    );
  const { deviceStates, waitingSince, connectedWorkers: linked, uplink } = overview;
  const [crashed, lost] = [deviceStates.crashed, overview.unreachable.total];
  const trouble = dotted(lost && `+ ${count(lost)} unreachable`, crashed && `${count(crashed)} crashed`);
  const all = overview.workers.total;
  const isUp = uplink?.connected;
  return h(
    "dl.totals",
    null,
    tile("Live leases", overview.leases.total, trouble, trouble),
    tile("Ready devices", deviceStates.ready ?? 0, `of ${count(overview.devices.total)}`),
    tile("Waiting", overview.queue.total, waitingSince ? `for ${duration(now - waitingSince)}` : ""),
    overview.mode === "gateway" && tile("Connected workers", linked, `of ${count(all)}`, linked < all),
    uplink && tile("Link to the gateway", isUp ? "Up" : "Down", uplink.reason, !isUp),
  );
}
