// A card for each device.

import { h } from "./dom.js";
import { holderOf, holderWords } from "./holders.js";
import { badge, dotted, line, section, shortId } from "./components.js";

export function devices(view) {
  const stateOf = (device) => {
    if (view.isOffline(device.workerId)) return "unreachable";
    return device.stranded ? "stranded" : device.state;
  };
  const text = (device) => {
    const { id, driverDeviceId, spec, leaseId, workerId } = device;
    const lease = view.leaseById.get(leaseId);
    const held = lease ? [leaseId, ...holderWords(lease)] : [];
    const kind = [spec.platform, spec.model, spec.osVersion];
    return [id, driverDeviceId, ...kind, stateOf(device), view.workerName(workerId), ...held];
  };
  return section(view, {
    id: "devices",
    title: "Devices",
    items: view.devices,
    size: 12,
    text,
    row: (device) => card(view, device, stateOf(device)),
    empty: "No devices yet. The first request makes one.",
  });
}

function card(view, device, state) {
  const { platform, model, osVersion } = device.spec;
  const version = osVersion.split(".", 3).join(".");
  const lease = view.leaseById.get(device.leaseId);
  const label = `The screen of ${model}`;
  const screen =
    view.operator &&
    lease?.state === "live" &&
    h("canvas", { key: lease.id, "data-lease": lease.id, role: "img", "aria-label": label });
  const remark = lease ? holderOf(lease) : (device.quarantineCause ?? device.absentReason);
  return h(
    "li",
    { key: device.id },
    h("div.screen", { title: device.id }, h("span", null, platform), screen),
    h("div.pair", null, line("name", model), badge(state)),
    line("soft", dotted(view.workerName(device.workerId), shortId(device.id), version)),
    line(lease ? "holder" : "soft", remark ?? device.step ?? "not held"),
  );
}
