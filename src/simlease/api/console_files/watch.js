// The page that `simlease watch` opens: the live view of the one lease that its link names.

import { byId, draw, h } from "./dom.js";
import { LiveView } from "./live.js";

const KEY = "simlease.watch";

// The link is kept for a reload of this tab, and taken out of the address bar and the history.
if (location.hash) {
  sessionStorage.setItem(KEY, location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
}
addEventListener("hashchange", () => location.reload());

const link = new URLSearchParams(sessionStorage.getItem(KEY) ?? "");
const [leaseId, token] = [link.get("lease"), link.get("token")];
if (leaseId && /^\w+$/.test(token ?? "")) {
  new LiveView(byId("view"), { leaseId, token, canControl: !link.has("readOnly") });
} else {
  const problem = "This link is incomplete. Run `simlease watch` for a new one.";
  draw(byId("view"), [h("p.live-card", { role: "alert" }, problem)]);
}
