// Signs in and out, and redraws the dashboard as the daemon's state and the time change.

import { Api } from "./api.js";
import { dashboard } from "./dashboard.js";
import { confirmChange } from "./confirm.js";
import { byId, draw, h } from "./dom.js";
import { badge, duration, resetPages } from "./components.js";
import { paintScreens } from "./screens.js";
import { Watcher } from "./watcher.js";

const TOKEN_KEY = `simlease.v1.token ${location.pathname}`;
const filter = byId("filter");
let session = null;

function start() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given !== null) history.replaceState(null, "", location.pathname + location.search);
  const token = given ?? sessionStorage.getItem(TOKEN_KEY);
  if (token) signIn(token);
  else signOut("");
}

async function signIn(token) {
  if (!/^[!-~]+$/.test(token)) return signOut("That is not a token. One starts with slk_.");
  session?.controller.abort();
  sessionStorage.setItem(TOKEN_KEY, token);
  const api = new Api(token);
  const own = { api, watcher: new Watcher(api, redraw), controller: new AbortController() };
  session = own;
  byId("sign-in").hidden = true;
  document.body.dataset.signedIn = "";
  redraw();
  try {
    await own.watcher.run(own.controller.signal);
  } catch (error) {
    const wrongRole = "The console needs a viewer's or an operator's token.";
    if (session === own) signOut(error.status === 403 ? wrongRole : error.message);
  }
}

function signOut(reason) {
  session?.controller.abort();
  session = null;
  sessionStorage.removeItem(TOKEN_KEY);
  delete document.body.dataset.signedIn;
  draw(byId("dashboard"), []);
  document.title = "simlease";
  byId("confirm").close();
  byId("lost").hidden = true;
  byId("sign-in").hidden = false;
  byId("refusal").textContent = reason;
  byId("token").value = "";
  byId("token").focus();
}

function redraw() {
  if (!session) return;
  const { api, watcher } = session;
  const { status, caller, lost } = watcher;
  const state = lost ? "offline" : status ? "live" : "connecting";
  draw(byId("link"), [badge(state)]);
  document.title = lost ? "Offline · simlease" : "simlease";
  byId("dashboard").classList.toggle("stale", Boolean(lost));
  byId("lost").hidden = !lost;
  const age = performance.now() - watcher.readAt;
  // The age changes every second, and a screen reader should not repeat the alert for it.
  const shown = status && h("span", { "aria-hidden": "true" }, ` This view is ${duration(age)} old.`);
  draw(byId("lost"), lost ? [`Lost the daemon. ${lost} Trying again.`, shown ?? ""] : []);
  if (!status) return draw(byId("dashboard"), []);
  byId("daemon").textContent = `${status.daemon.mode} ${status.daemon.version} · ${caller.role}`;
  const ask = ({ method, path, ...text }) =>
    confirmChange({ ...text, change: () => api.call(method, path).finally(() => watcher.refresh()) });
  const view = {
    status,
    history: watcher.history,
    // Without the daemon nothing is known of renewals, so the clocks stand still.
    age: lost ? 0 : age,
    now: api.now() - (lost ? age : 0),
    words: filter.value.toLowerCase().split(/\s+/).filter(Boolean),
    operator: caller.role === "operator",
    ask,
    redraw,
  };
  draw(byId("dashboard"), dashboard(view));
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(byId("token").value.trim());
};
byId("sign-out").onclick = () => signOut("");
filter.oninput = () => {
  resetPages();
  redraw();
};
addEventListener("keydown", (event) => {
  if (event.key !== "/" || !session || event.target.closest("input, dialog")) return;
  event.preventDefault();
  filter.focus();
});
addEventListener("hashchange", start);
setInterval(() => document.hidden || redraw(), 1000);
setInterval(() => {
  if (session && !session.watcher.lost) paintScreens(session.api, session.controller.signal);
}, 250);
start();
