// A dialog that plays a lease's recording, beside its console log and its failed requests.

import { ApiError } from "./api.js";
import { draw, h } from "./dom.js";

const VIDEO = "video.webm";
const SCREENSHOT = "screenshot.jpg";
const CONSOLE = "console.jsonl";
const REQUESTS = "failed-requests.jsonl";
// The type comes from here and not from the worker, so no file can become a page of this origin.
const TYPES = { [VIDEO]: "video/webm", [SCREENSHOT]: "image/jpeg", [CONSOLE]: "text/plain", [REQUESTS]: "text/plain" };
const ROWS = 500;
const WAIT_SECONDS = 10; // Less than a call's deadline.
const TONES = { exception: "bad", error: "bad", warning: "warn" };

const href = new URL("recording.css", import.meta.url).href;
document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));

/** `id` is a recording's or a lease's. `title` and `deviceName` are plain text for the heading. */
export function openRecording(api, id, title, deviceName) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.className = "panel recording";
  dialog.ariaLabel = `Recording of ${title}`;
  const closed = new AbortController();
  const view = { dialog, title, deviceName, status: "Loading…", failure: "", recording: null, urls: {}, entries: {} };
  const show = (change) => draw(dialog, content(Object.assign(view, change)));
  dialog.onclose = () => {
    closed.abort();
    Object.values(view.urls).forEach(URL.revokeObjectURL);
    dialog.remove();
  };
  // A media element's error does not bubble, so it is caught on its way down.
  const unplayable = () => show({ failure: "This browser cannot show a file of the recording. Download it." });
  dialog.addEventListener("error", unplayable, true);
  show();
  dialog.showModal();
  load(api, id, view, show, closed.signal).catch((error) => {
    const failure = error instanceof ApiError ? error.message : "The recording could not be loaded. Try again.";
    show({ status: "", failure });
  });
}

async function load(api, id, view, show, signal) {
  const path = (name) => `artifacts/${encodeURIComponent(name)}`;
  let { recording } = await api.read(path(id), signal);
  while (recording.state === "encoding") {
    show({ recording, status: "The video is being encoded…" });
    ({ recording } = await api.read(`${path(recording.id)}?wait=${WAIT_SECONDS}`, signal));
  }
  if (recording.state === "recording") return show({ recording, status: "It can be played once the lease has ended." });
  show({ recording, status: "Loading…" });
  const known = recording.files.filter(({ name }) => Object.hasOwn(TYPES, name));
  await Promise.all(known.map(async ({ name }) => {
    const reply = await api.download(`${path(recording.id)}/${name}`, signal);
    const blob = new Blob([await reply.blob()], { type: TYPES[name] });
    if (name.endsWith(".jsonl")) view.entries[name] = (await blob.text()).split("\n").filter(Boolean);
    signal.throwIfAborted();
    view.urls[name] = URL.createObjectURL(blob);
    show();
  }));
  show({ status: "" });
}

function content(view) {
  const { dialog, title, status, failure, recording } = view;
  const isFinished = recording?.state === "finished";
  return [
    h("div.recording-head", { key: "head" },
      h("div.grow", null, h("h2", null, `Recording of ${title}`), recording && h("p.soft", null, facts(view))),
      h("button", { autofocus: "", onclick: () => dialog.close() }, "Close")),
    h("p.problem", { key: "failure", role: "alert" }, failure),
    h("p.soft", { key: "status", role: "status", hidden: status ? undefined : "" }, status),
    ...(recording?.notes ?? []).map((note) => h("p.warn", { key: note }, note)),
    isFinished && h("div.recording-body", { key: "body" },
      h("div.recording-pictures", null, ...pictures(view)),
      h("div.recording-logs", null,
        log(view, CONSOLE, "Console log", "No message was recorded.", message),
        log(view, REQUESTS, "Failed requests", "No failed request was recorded.", request))),
  ].filter(Boolean);
}

function facts({ deviceName, recording: { team, startedAt, endedAt, endReason } }) {
  const began = new Date(startedAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const length = endedAt && `${clock(endedAt - startedAt)} long`;
  return [deviceName, `team ${team}`, began, length, endReason].filter(Boolean).join(" · ");
}

function pictures(view) {
  const { [VIDEO]: video, [SCREENSHOT]: screenshot } = view.urls;
  // With a poster, because a browser's first frame is blank.
  const player = { src: video, poster: screenshot, controls: "", playsinline: "", "aria-label": "Video" };
  return [
    video && section(view, VIDEO, "Video", h("video", player)),
    screenshot && section(view, SCREENSHOT, "Last screenshot", h("img", { src: screenshot, alt: "The last screenshot" })),
  ];
}

function section({ recording, urls }, name, heading, ...children) {
  const file = { href: urls[name], download: `${recording.leaseId}-${name}`, "aria-label": `Download ${name}` };
  return h("section", { key: name, "aria-label": heading },
    h("div.recording-title", null, h("h3", null, heading), urls[name] && h("a", file, "Download")),
    ...children);
}

function log(view, name, heading, nothing, cells) {
  const lines = view.entries[name] ?? [];
  const rows = lines.slice(-ROWS).flatMap((line) => {
    try {
      const entry = JSON.parse(line);
      return h("li", null, time(view, entry.at), ...cells(entry));
    } catch {
      return []; // A line that a power cut has spoiled.
    }
  });
  return section(view, name, heading,
    lines.length > ROWS && h("p.soft", null, `The last ${ROWS} of ${lines.length}. The download has them all.`),
    rows.length ? h("ul", { tabindex: "0" }, rows) : !view.status && h("p.soft", null, nothing));
}

function message({ level, text, source }) {
  return [
    h(`span.badge.${TONES[level] ?? "idle"}`, null, String(level)),
    h("div", null, h("code", null, String(text)), source && h("p.soft", null, String(source))),
  ];
}

function request({ method, url, status, error }) {
  return [
    h("span.badge.bad", null, String(status ?? "failed")),
    h("div", null, h("code", null, `${method} ${url}`), error && h("p.soft", null, String(error))),
  ];
}

/** An entry's time in the video, which a click moves there. */
function time({ dialog, recording, urls }, at) {
  const ms = Math.max(at - (recording.videoOffsetMs ?? 0), 0);
  if (!urls[VIDEO]) return h("span.soft", null, clock(ms));
  const onclick = () => {
    const video = dialog.querySelector("video");
    video.currentTime = ms / 1000;
    video.scrollIntoView({ block: "nearest" });
  };
  return h("button", { onclick, "aria-label": `Show ${clock(ms)} in the video` }, clock(ms));
}

function clock(ms) {
  const seconds = Math.floor(ms / 1000);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}
