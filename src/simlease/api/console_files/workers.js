// A gateway's workers, those without a link first.

import { h } from "./dom.js";
import { badge, dotted, line, section, duration } from "./components.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;
const ordered = new WeakMap();

export function workers(view) {
  const all = view.status.workers;
  if (!all) return null;
  if (!ordered.has(all)) {
    const rank = (worker) => Number(worker.connection === "connected");
    ordered.set(all, all.toSorted((a, b) => rank(a) - rank(b) || byName(a.label, b.label)));
  }
  return section(view, {
    id: "workers",
    title: "Workers",
    items: ordered.get(all),
    size: 10,
    text: ({ id, label, connection, drained, platforms }) =>
      [id, label, connection, drained ? "drained" : "", ...platforms],
    row: (worker) => row(view, worker),
    empty: "No worker has joined yet.",
  });
}

function row(view, { id, label, connection, drained, leaseCount, platforms, lastSeenAt }) {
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
      line("soft", dotted(held, seen, platforms.join(", "))),
    ),
    view.operator && h("button", { onclick, "aria-label": `${verb} ${label}` }, verb),
  );
}
