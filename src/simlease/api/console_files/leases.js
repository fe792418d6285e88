// Who holds a device, and who waits for one.

import { h } from "./dom.js";
import { holderDetails, holderOf, holderWords } from "./holders.js";
import { dotted, line, section, duration } from "./components.js";

export const leases = (view) =>
  section(view, {
    ...listing(view),
    id: "leases",
    title: "Live leases",
    items: view.live,
    empty: "No lease is live.",
  });

export const unreachableLeases = (view) =>
  view.unreachable.length > 0 &&
  section(view, {
    ...listing(view),
    id: "unreachable",
    title: "Unreachable leases",
    note: "Still held, but of no use until their worker's link is back.",
    items: view.unreachable,
    size: 5,
  });

const listing = (view) => ({
  size: 15,
  text: (lease) => {
    const { id, platform, device, deviceId, os, state } = lease;
    return [id, ...holderWords(lease), platform, device, deviceId, os, state, lease.worker?.label];
  },
  row: (lease) => leaseRow(view, lease),
});

function leaseRow(view, lease) {
  const left = Math.max(lease.remainingMs - view.age, 0);
  const share = Math.min(left / lease.ttlMs, 1);
  const live = lease.state === "live";
  const where = [lease.device, lease.worker?.label].filter(Boolean).join(" on ");
  const release = () =>
    view.ask({
      question: `Release ${holderOf(lease)}?`,
      consequence: `Its holder loses ${where} at once. The lease is ${lease.id}.`,
      verb: "Release",
      method: "DELETE",
      path: `leases/${encodeURIComponent(lease.id)}`,
    });
  // Cut short at its start, since a gateway's lease ids all begin with their worker's.
  const id = h("div.line.soft.id", { title: lease.id, dir: "rtl" }, h("bdi", null, lease.id));
  const held = `held ${duration(view.now - lease.grantedAt)}`;
  const limit = lease.holdRemainingMs;
  const facts = dotted(held, limit !== undefined && `hold limit in ${duration(limit - view.age)}`);
  const details = holderDetails(lease);
  const named = `Release ${holderOf(lease)}`;
  return h(
    "li.row",
    { key: lease.id },
    h("div.grow", null, line("name", holderOf(lease)), details && line("soft", details), id),
    h("div.grow", null, line("plain", where), line("soft", facts)),
    h(
      share < 0.2 || !live ? "div.left.short" : "div.left",
      { title: live ? undefined : "By the last renewal that the gateway saw" },
      live || left ? `${duration(left)} left` : "overdue",
      h("div.meter", { key: "meter" }, h("div", { style: { width: `${100 * share}%` } })),
    ),
    view.operator && live && h("button", { onclick: release, "aria-label": named }, "Release"),
  );
}

/** As in `2 × web + ios 18 with gpu`. */
function wanted({ spec, members = [spec] }) {
  const kindOf = (want) => [want.platform, want.model ?? want.class, want.osVersion];
  const kinds = Map.groupBy(members, (want) => kindOf(want).filter(Boolean).join(" "));
  const counted = [...kinds].map(([kind, { length }]) => (length > 1 ? `${length} × ${kind}` : kind));
  return counted.join(" + ") + (spec.requires ? ` with ${spec.requires.join(", ")}` : "");
}

export const queue = (view) =>
  section(view, {
    id: "queue",
    title: "Queue",
    items: view.status.waiting,
    size: 8,
    text: (each) =>
      [each.id, ...holderWords(each), wanted(each), each.cause, view.workerName(each.workerId)],
    row: (each) => waitingRow(view, each),
    empty: "Nobody is waiting.",
  });

function waitingRow(view, request) {
  const { priority, etaSeconds } = request;
  const details = dotted(priority && `priority ${priority}`, holderDetails(request));
  const estimate = etaSeconds >= 1 && `about ${duration(etaSeconds * 1000)} to go`;
  return h(
    "li.row",
    { key: request.id },
    h("span.position", null, request.queuePosition ?? "…"),
    h(
      "div.grow",
      null,
      line("name", holderOf(request)),
      details && line("soft", details),
      h("div.soft", null, dotted(wanted(request), request.reason ?? request.stage, estimate)),
    ),
    h("span.soft.fixed", null, duration(view.now - request.createdAt)),
  );
}
