// Who waits for a device, for what, and why.

import { action, badge, dotted, duration, line, section } from "./components.js";
import { h } from "./dom.js";
import { holderDetails, holderOf } from "./holders.js";

export const queue = (view) =>
  section(view, {
    id: "queue",
    title: "Queue",
    page: view.overview.queue,
    row: (request) => row(view, request),
    empty: "Nobody is waiting.",
  });

/** As in `2 × web from baseline signed-in + ios 18 with gpu`. */
function wanted({ spec, members = [spec] }) {
  const kindOf = ({ platform, model, class: kind, osVersion, baseline }) =>
    [platform, model ?? kind, osVersion, baseline && `from baseline ${baseline.name}`];
  const kinds = Map.groupBy(members, (want) => kindOf(want).filter(Boolean).join(" "));
  const counted = [...kinds].map(([kind, { length }]) => (length > 1 ? `${length} × ${kind}` : kind));
  return counted.join(" + ") + (spec.requires ? ` with ${spec.requires.join(", ")}` : "");
}

function row(view, request) {
  const { id, priority, etaSeconds, members } = request;
  const waiter = holderOf(request);
  const cancel = () =>
    view.ask({
      question: `Cancel the request of ${waiter}?`,
      consequence:
        `It loses its place in the queue for ${wanted(request)}, and its caller is told that it ` +
        `was cancelled. The request is ${id}.`,
      verb: "Cancel request",
      method: "DELETE",
      path: `lease-requests/${encodeURIComponent(id)}`,
    });
  const marks = [priority ? badge(`priority ${priority}`) : null, members && badge(`group of ${members.length}`)];
  const waited = `waited ${duration(view.now - request.createdAt)}`;
  const estimate = etaSeconds && `about ${duration(etaSeconds * 1000)} to go`;
  return h(
    "li.row",
    { key: id },
    h("span.position", null, request.queuePosition ?? "…"),
    h(
      "div.grow",
      null,
      h("div.tagged", null, line("name", waiter), marks),
      line("soft", holderDetails(request)),
      line("plain", wanted(request)),
      line("soft", request.reason ?? request.stage),
      line("soft", dotted(waited, estimate)),
    ),
    view.operator && action("Cancel", waiter, cancel),
  );
}
