// A gateway's workers.

import { h } from "./dom.js";
import { badge, dotted, line, section, duration } from "./components.js";

export function workers(view) {
  if (!view.workers) return null;
  return section(view, {
    id: "workers",
    title: "Workers",
    items: view.workers,
    size: 10,
    text: ({ id, label, connection, drained, platforms, tags = [] }) =>
      [id, label, connection, drained ? "drained" : "", ...platforms, ...tags],
    row: (worker) => row(view, worker),
    empty: "No worker has joined yet.",
  });
}

function row(view, worker) {
  const { id, label, connection, drained, leaseCount, platforms, tags, lastSeenAt } = worker;
  const verb = drained ? "Undrain" : "Drain";
  const onclick = () =>
    view.ask({
      question: `${verb} ${label}?`,
      consequence: drained
        ? "It is sent new requests again."
        : "It is sent no new requests. Its leases go on until they end.",
      verb,
      method: drained ? "DELETE" : "POST",
      path: `workers/${encodeURIComponent(id)}/drain`,
    });
  const held = `${leaseCount} ${leaseCount === 1 ? "lease" : "leases"}`;
  const seen = connection !== "connected" && `seen ${duration(view.now - lastSeenAt)} ago`;
  return h(
    "li.row",
    { key: id },
    h(
      "div.grow",
      null,
      h("div.tagged", null, line("name", label), badge(connection), drained && badge("drained")),
      line("soft", dotted(held, seen, platforms.join(", "), tags && `tags ${tags.join(", ")}`)),
    ),
    view.operator && h("button", { onclick, "aria-label": `${verb} ${label}` }, verb),
  );
}
