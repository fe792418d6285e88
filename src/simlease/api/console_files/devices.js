// A card for each device.

import { badge, count, dotted, line, section, toneOf } from "./components.js";
import { h } from "./dom.js";
import { holderOf } from "./holders.js";
import { pictureNote } from "./screens.js";

/** Two workers may have devices with the same id. */
export const deviceKey = ({ id, worker }) => `${worker?.id}/${id}`;
export const whereIs = ({ name, worker }) => (worker ? `${name} on ${worker.label}` : name);
/** Its model, unless its name says that already. */
export const modelOf = ({ name, model }) => (name.startsWith(model) ? "" : model);

export function devices(view) {
  const states = Object.entries(view.overview.deviceStates).map(([state, number]) => {
    const props = { key: state, onclick: () => view.setFilter(state), title: `Filter by ${state}` };
    return h(`button.badge.${toneOf(state)}`, props, `${count(number)} ${state}`);
  });
  return section(view, {
    id: "devices",
    title: "Devices",
    page: view.overview.devices,
    lead: states.length > 1 && h("div.states", null, states),
    row: (row) => card(view, row),
    empty: "No devices yet. The first request makes one.",
  });
}

function card(view, row) {
  const { device, state, drained, note, lease } = row;
  const version = row.os.split(".", 3).join(".");
  const isTrouble = ["crashed", "quarantined", "stranded", "absent"].includes(state);
  const badges = [badge(state), drained && state !== "drained" && badge("drained")];
  return h(
    "li",
    { key: deviceKey(device) },
    h("div.picture", null, screen(view, row), h("div.states", null, badges)),
    line("name", device.name),
    line("soft", dotted(device.worker?.label, modelOf(device), version)),
    lease ? line("holder", holderOf(lease.holder)) : line("soft", whyNoHolder(row)),
    line(isTrouble ? "cause" : "soft", note),
  );
}

function whyNoHolder({ state, heldBy, device, note }) {
  if (heldBy === "local") return `held locally, by a caller on ${device.worker.label}`;
  if (heldBy === "group") return "set aside for a group";
  if (state === "unknown") return "its worker has not reported yet";
  if (state === "unreachable") return "its worker is not connected";
  if (state === "drained") return "takes no requests";
  return note ? "" : "not held";
}

function screen(view, { device, lease, state }) {
  const platform = h("span", null, device.platform);
  if (lease?.state !== "live") return h("div.screen", null, platform);
  const label = `The screen of ${whereIs(device)}`;
  // A crashed device has no canvas, since its last picture would look as if it ran.
  const pictured = view.operator && state !== "crashed";
  const note = pictured && pictureNote(lease.id);
  const name = dotted(`Watch ${holderOf(lease.holder)} on ${whereIs(device)}`, note);
  return h(
    "button.screen",
    { key: lease.id, onclick: () => view.watch(lease), "aria-label": name },
    platform,
    pictured && h("canvas", { key: "canvas", "data-lease": lease.id, role: "img", "aria-label": label }),
    h("span.watch", { key: "watch" }, "Watch"),
    note && h("span.picture-note", { key: "note" }, note),
  );
}
