// A gateway's workers.

import { action, badge, dotted, duration, line, plural, section } from "./components.js";
import { h } from "./dom.js";

const DRAINING =
  "It is sent no new requests, and its leases go on until they end. Waiters stay in the queue: " +
  "they go to another worker that has what they want. If there is none, they wait until this one " +
  "is undrained or they time out.";

export const workers = (view) =>
  view.overview.mode === "gateway" &&
  section(view, {
    id: "workers",
    title: "Workers",
    page: view.overview.workers,
    row: (worker) => row(view, worker),
    empty: "No worker has joined yet.",
  });

function row(view, worker) {
  const { id, label, connection, drained, leaseCount, platforms, tags, version, lastSeenAt } = worker;
  const verb = drained ? "Undrain" : "Drain";
  const ask = () =>
    view.ask({
      question: `${verb} ${label}?`,
      consequence: drained ? "It is sent requests again, starting with those that wait." : DRAINING,
      verb,
      method: drained ? "DELETE" : "POST",
      path: `workers/${encodeURIComponent(id)}/drain`,
    });
  const facts = dotted(
    plural(leaseCount, "lease"),
    lastSeenAt && `seen ${duration(view.now - lastSeenAt)} ago`,
    platforms.join(", "),
    tags && `tags ${tags.join(", ")}`,
    version !== view.overview.version && version && `version ${version}`,
  );
  return h(
    "li.row",
    { key: id },
    h(
      "div.grow",
      null,
      h("div.tagged", null, line("name", label), badge(connection), drained && badge("drained")),
      line("soft", facts),
    ),
    view.operator && action(verb, label, ask),
  );
}
