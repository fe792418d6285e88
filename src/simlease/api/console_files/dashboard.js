// Describes the whole dashboard, from one snapshot of the daemon's state.

import { devices } from "./devices.js";
import { h } from "./dom.js";
import { leases, queue, unreachableLeases } from "./leases.js";
import { count, duration } from "./components.js";
import { events, timeline } from "./activity.js";
import { workers } from "./workers.js";

const ORDER = ["leased", "quarantined", "provisioning", "reclaiming", "ready", "absent", "shutdown"];
const byName = new Intl.Collator("en", { numeric: true }).compare;
const indexes = new WeakMap();

export function dashboard(snapshot) {
  if (!indexes.has(snapshot.status)) indexes.set(snapshot.status, index(snapshot.status));
  const view = { ...snapshot, ...indexes.get(snapshot.status) };
  return [
    totals(view),
    h("div.column", null, unreachableLeases(view), devices(view), leases(view), timeline(view)),
    h("div.column", null, workers(view), queue(view), events(view)),
  ];
}

/** Look-ups and orders, worked out once for each status. No order depends on the time left. */
function index(status) {
  const keyed = (items) => new Map(items.map((item) => [item.id, item]));
  const [workerById, deviceById] = [keyed(status.workers ?? []), keyed(status.devices)];
  const byAge = status.leases.toSorted((a, b) => a.grantedAt - b.grantedAt);
  const isOffline = (id) => Boolean(id) && workerById.get(id)?.connection !== "connected";
  const rank = ({ state, workerId }) => ORDER.indexOf(state) + isOffline(workerId) * ORDER.length;
  const linked = (worker) => Number(worker.connection === "connected");
  return {
    devices: status.devices.toSorted((a, b) => rank(a) - rank(b) || (a.id < b.id ? -1 : 1)),
    workers: status.workers?.toSorted((a, b) => linked(a) - linked(b) || byName(a.label, b.label)),
    leaseById: keyed(status.leases),
    live: byAge.filter((lease) => lease.state === "live"),
    unreachable: byAge.filter((lease) => lease.state !== "live"),
    workerName: (id) => workerById.get(id)?.label ?? id,
    deviceName: (id) => deviceById.get(id)?.spec.model ?? id,
    isOffline,
  };
}

function totals({ status, live, unreachable, now, isOffline }) {
  const tile = (name, value, detail, alarming) =>
    h(
      alarming ? "div.panel.alarming" : "div.panel",
      { key: name },
      h("dt", null, name),
      h("dd", null, h("b", null, value.toLocaleString("en")), h("span.soft", null, detail)),
    );
  const ready = status.devices.filter((each) => each.state === "ready" && !isOffline(each.workerId));
  const oldest = status.waiting.reduce((time, each) => Math.min(time, each.createdAt), now);
  const waiting = status.waiting.length;
  const all = status.workers;
  const linked = all?.filter((worker) => worker.connection === "connected").length;
  const lost = unreachable.length;
  const uplink = status.uplink;
  const isUp = uplink?.connected;
  return h(
    "dl.totals",
    null,
    tile("Live leases", live.length, lost ? `+ ${count(lost)} unreachable` : "", lost),
    tile("Ready devices", ready.length, `of ${count(status.devices.length)}`),
    tile("Waiting", waiting, waiting ? `for ${duration(now - oldest)}` : ""),
    all && tile("Connected workers", linked, `of ${count(all.length)}`, linked < all.length),
    uplink && tile("Link to the gateway", isUp ? "Up" : "Down", uplink.reason, !isUp),
  );
}
