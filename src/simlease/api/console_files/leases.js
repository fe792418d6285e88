// Who holds a device, and who has held one.

import { action, badge, dotted, duration, idLine, line, moment, section } from "./components.js";
import { modelOf, whereIs } from "./devices.js";
import { h } from "./dom.js";
import { holderDetails, holderOf } from "./holders.js";

const ENDINGS = {
  killed: "ended by an operator",
  "max-hold": "held too long",
  "device-lost": "device lost",
  "worker-removed": "worker removed",
};

export const endingOf = ({ endReason }) => ENDINGS[endReason] ?? endReason;

export const leases = (view) =>
  section(view, {
    id: "leases",
    title: "Live leases",
    page: view.overview.leases,
    row: (lease) => heldRow(view, lease),
    empty: "No lease is live.",
  });

export const unreachableLeases = (view) =>
  view.overview.unreachable.total > 0 &&
  section(view, {
    id: "unreachable",
    title: "Unreachable leases",
    page: view.overview.unreachable,
    lead: "Held as far as is known, but of no use until their worker's link is back.",
    row: (lease) => heldRow(view, lease),
  });

export function endedLeases(view) {
  const { ended, completeFrom } = view.history;
  return section(view, {
    id: "ended",
    title: "Ended leases",
    page: ended,
    lead: completeFrom && `Those that ended before ${moment(completeFrom, view.now)} may be missing.`,
    row: (lease) => endedRow(view, lease),
    empty: "No lease has ended yet.",
  });
}

/** Who and where, followed by the cells `rest`. */
function leaseRow(view, lease, key, facts, ...rest) {
  const { holder, device, baseline, groupSize, requestId, crashCause } = lease;
  const showGroup = { onclick: () => view.setFilter(requestId), title: "Filter by this group" };
  const marks = [
    crashCause && badge("crashed"),
    groupSize && h("button.badge.idle", { key: "group", ...showGroup }, `group of ${groupSize}`),
    lease.recordingId && !lease.endedAt && badge("recording"),
  ];
  const about = dotted(modelOf(device), baseline && `baseline ${baseline}`, lease.local && "held locally");
  return h(
    "li.row.lease",
    { key },
    h(
      "div.grow",
      null,
      h("div.tagged", null, line("name", holderOf(holder)), marks),
      line("soft", holderDetails(holder)),
      idLine(lease.id),
    ),
    h(
      "div.grow",
      null,
      line("plain", whereIs(device)),
      line("soft", dotted(about, facts)),
      line("cause", crashCause),
    ),
    rest,
  );
}

function heldRow(view, lease) {
  const holder = holderOf(lease.holder);
  const release = () =>
    view.ask({
      question: `Release ${holder}?`,
      consequence: `Its holder loses ${whereIs(lease.device)} at once. The lease is ${lease.id}.`,
      verb: "Release",
      method: "DELETE",
      path: `leases/${encodeURIComponent(lease.id)}`,
    });
  const limit = lease.holdDeadline && `hold limit in ${duration(lease.holdDeadline - view.now)}`;
  const facts = dotted(`held ${duration(view.now - lease.grantedAt)}`, limit);
  const buttons = lease.state === "live" && [
    action("Watch", holder, () => view.watch(lease)),
    view.operator && action("Release", holder, release),
  ];
  const cells = [timeLeft(view, lease), h("div.actions", null, buttons)];
  return leaseRow(view, lease, lease.id, facts, ...cells);
}

function timeLeft({ now }, { state, ttlDeadline, ttlMs }) {
  if (ttlDeadline === undefined) return h("div.left.short", null, "time left unknown");
  const left = Math.min(Math.max(ttlDeadline - now, 0), ttlMs);
  if (state !== "live") {
    // Only its worker can say that it has ended, and that worker's clock may be standing still.
    return h("div.left.short", null, left ? `about ${duration(left)} left` : "may have expired");
  }
  const meter = h("div", { style: { width: `${(100 * left) / ttlMs}%` } });
  const kind = left < 0.2 * ttlMs ? "div.left.short" : "div.left";
  return h(kind, null, `${duration(left)} left`, h("div.meter", null, meter));
}

function endedRow(view, lease) {
  const { id, grantedAt, endedAt, recordingId } = lease;
  const playable = view.operator && recordingId;
  const button = h("button", { onclick: () => view.play(lease) }, "Recording");
  return leaseRow(
    view,
    lease,
    `${id} ${endedAt}`,
    dotted(`held ${duration(endedAt - grantedAt)}`, !playable && recordingId && "recorded"),
    h("div.left", null, badge(endingOf(lease)), h("time.soft", null, moment(endedAt, view.now))),
    h("div.actions", null, playable && button),
  );
}
