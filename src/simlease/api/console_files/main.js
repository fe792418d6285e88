// Signs in and out, and redraws the dashboard as the daemon's state and the time change.

import { Api } from "./api.js";
import { badge, duration } from "./components.js";
import { confirmChange } from "./confirm.js";
import { dashboard, sectionButtons } from "./dashboard.js";
import { whereIs } from "./devices.js";
import { byId, draw, h } from "./dom.js";
import { holderOf } from "./holders.js";
import { openLive } from "./live.js";
import { openRecording } from "./recording.js";
import { paintScreens } from "./screens.js";
import { Watcher } from "./watcher.js";

const TOKEN_KEY = `simlease.v1.token ${location.pathname}`;
const filter = byId("filter");
let session = null;

const isOperator = (watcher) => watcher.identity.answer.role === "operator";
const tokenInLink = (link) => new URLSearchParams(link.split("#")[1]).get("token");

function start() {
  const [given, kept] = [tokenInLink(location.hash), sessionStorage.getItem(TOKEN_KEY)];
  if (given !== null) history.replaceState(null, "", location.pathname + location.search);
  if (given !== null) signIn(given, kept);
  else if (session) return;
  else if (kept) signIn(kept);
  else signOut("");
}

/** `earlier` is the tab's token so far. It is given up only once the daemon has accepted `token`. */
async function signIn(token, earlier) {
  endSession();
  const refuse = (reason) => {
    if (!earlier || earlier === token) return signOut(reason);
    signIn(earlier);
    notify(`That link was not used. ${reason} You are still signed in as before.`);
  };
  if (!/^[!-~]+$/.test(token)) return refuse("That is not a token. One starts with slk_.");
  if (!earlier) sessionStorage.setItem(TOKEN_KEY, token);
  const api = new Api(token);
  const onChange = () => {
    if (session !== own) return;
    if (earlier && own.watcher.overview.answer) {
      sessionStorage.setItem(TOKEN_KEY, token);
      earlier = null;
    }
    redraw();
  };
  const own = { api, token, watcher: new Watcher(api, onChange), controller: new AbortController() };
  session = own;
  own.watcher.setFilter(filter.value);
  byId("sign-in").hidden = true;
  document.body.dataset.signedIn = "";
  redraw();
  try {
    await own.watcher.run(own.controller.signal);
  } catch (error) {
    const wrongRole = "The console needs a viewer's or an operator's token.";
    if (session === own) refuse(error.status === 403 ? wrongRole : error.message);
  }
}

function endSession() {
  session?.controller.abort();
  session = null;
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
  notify("");
}

function signOut(reason) {
  endSession();
  sessionStorage.removeItem(TOKEN_KEY);
  delete document.body.dataset.signedIn;
  draw(byId("dashboard"), []);
  document.title = "simlease";
  byId("lost").hidden = true;
  byId("sign-in").hidden = false;
  byId("refusal").textContent = reason;
  byId("token").value = "";
  byId("token").focus();
}

function notify(text) {
  const dismiss = h("button", { onclick: () => notify("") }, "Dismiss");
  draw(byId("notice"), text ? [h("p", null, text), dismiss] : []);
}

function redraw() {
  if (!session) return;
  const { api, watcher } = session;
  const { lost } = watcher;
  const [caller, overview] = [watcher.identity.answer, watcher.overview.answer];
  draw(byId("link"), [badge(lost ? "offline" : overview ? "live" : "connecting")]);
  document.title = lost ? "Offline · simlease" : "simlease";
  byId("dashboard").classList.toggle("stale", Boolean(lost));
  byId("lost").hidden = !lost;
  const age = performance.now() - watcher.overview.readAt;
  // The age changes every second, and a screen reader should not repeat the alert for it.
  const shown = overview && h("span", { "aria-hidden": "true" }, ` This view is ${duration(age)} old.`);
  draw(byId("lost"), lost ? [`Lost the daemon. ${lost} Trying again.`, shown ?? ""] : []);
  byId("daemon").textContent = overview ? `${overview.mode} ${overview.version} · ${caller.role}` : "";
  const view = overview && {
    overview,
    history: watcher.history.answer,
    historyFailure: !lost && watcher.history.failure,
    // Without the daemon nothing is known of renewals, so the clocks stand still.
    now: api.now() - (lost ? age : 0),
    operator: isOperator(watcher),
    ...actionsOf(session),
  };
  const columns = view ? dashboard(view) : [];
  draw(byId("dashboard"), columns);
  draw(byId("sections"), sectionButtons(view, columns));
}

/** What the dashboard's buttons can do. */
function actionsOf({ api, token, watcher }) {
  return {
    ask: ({ method, path, ...text }) =>
      confirmChange({ ...text, change: () => api.call(method, path).finally(() => watcher.refresh()) }),
    setPage: (list, page) => watcher.setPage(list, page),
    setFilter: (text) => watcher.setFilter((filter.value = text)),
    watch: ({ id, device }) => openLive({ leaseId: id, deviceName: whereIs(device), token, canControl: isOperator(watcher) }),
    play: ({ recordingId, holder, device }) => openRecording(api, recordingId, holderOf(holder), whereIs(device)),
  };
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const pasted = byId("token").value.trim();
  signIn(tokenInLink(pasted) ?? pasted);
};
byId("sign-out").onclick = () => signOut("");
filter.oninput = () => session?.watcher.setFilter(filter.value);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || !session || event.target.closest("input, dialog")) return;
  event.preventDefault();
  filter.focus();
  filter.select();
});
addEventListener("hashchange", start);
setInterval(() => document.hidden || redraw(), 1000);
setInterval(() => {
  if (session && !session.watcher.lost) paintScreens(session.api, session.controller.signal);
}, 250);
start();
