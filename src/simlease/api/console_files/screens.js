// Paints each `canvas[data-lease]` that is in view with its device's screen.
//
// A browser has six connections to a host, so only three pictures are fetched at once. Devices that
// have been slow share two of those, and so can never hold up the others.

import { duration } from "./components.js";

const MAX_PARALLEL = 3;
const MAX_SLOW = 2;
const SLOW_MS = 1500;
const REFRESH_MS = 5000;
const AFTER_FAILURE_MS = 15_000;
const STALE_MS = 10_000;

/** For each lease with a canvas: {canvas, dueAt, slow, takenAt, failed, fetching}. */
const pictures = new Map();

/** What is wrong with a lease's picture, if anything. */
export function pictureNote(leaseId) {
  const { takenAt, failed, slow } = pictures.get(leaseId) ?? {};
  if (takenAt === undefined) return failed ? "no picture" : slow ? "waiting for a picture" : "";
  const age = performance.now() - takenAt;
  return failed || age > STALE_MS ? `picture is ${duration(age)} old` : "";
}

export function paintScreens(api, signal) {
  const now = performance.now();
  followCanvases();
  const running = [...pictures.values()].filter((picture) => picture.fetching);
  for (const picture of running) picture.slow ||= now - picture.fetching.since > SLOW_MS;
  const slow = running.filter((picture) => picture.slow);
  for (const picture of slow.splice(MAX_SLOW)) picture.fetching.controller.abort();
  // A dialog covers the cards, and may need the connections itself.
  if (document.hidden || document.querySelector("dialog[open]")) return;
  const due = [...pictures.values()]
    .filter((picture) => !picture.fetching && picture.dueAt <= now && inView(picture.canvas))
    .sort((a, b) => a.dueAt - b.dueAt);
  const dueAndSlow = due.filter((picture) => picture.slow).slice(0, MAX_SLOW - slow.length);
  const next = [...due.filter((picture) => !picture.slow), ...dueAndSlow];
  for (const picture of next.slice(0, MAX_PARALLEL - running.length)) paint(api, picture, signal);
}

function followCanvases() {
  for (const [leaseId, { canvas, fetching }] of pictures) {
    if (canvas.isConnected) continue;
    fetching?.controller.abort();
    pictures.delete(leaseId);
  }
  for (const canvas of document.querySelectorAll("canvas[data-lease]")) {
    if (!pictures.has(canvas.dataset.lease)) pictures.set(canvas.dataset.lease, { canvas, dueAt: 0 });
  }
}

function inView(canvas) {
  const { top, bottom } = canvas.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

async function paint(api, picture, signal) {
  const { canvas } = picture;
  const { controller, since } = (picture.fetching = {
    controller: new AbortController(),
    since: performance.now(),
  });
  let delay = REFRESH_MS;
  try {
    const path = `leases/${encodeURIComponent(canvas.dataset.lease)}/screenshot`;
    const reply = await api.call("GET", path, AbortSignal.any([signal, controller.signal]));
    const image = await createImageBitmap(await reply.blob());
    const scale = Math.min((canvas.clientWidth * devicePixelRatio) / image.width, 1);
    [canvas.width, canvas.height] = [image.width * scale, image.height * scale];
    const context = canvas.getContext("2d");
    context.imageSmoothingQuality = "high";
    context.drawImage(image, 0, 0, canvas.width, canvas.height);
    image.close();
    canvas.dataset.painted = "";
    picture.takenAt = performance.now();
    [picture.failed, picture.slow] = [false, picture.takenAt - since > SLOW_MS];
  } catch (error) {
    if (controller.signal.aborted) delay = 0; // It waits its turn among the slow ones.
    else if (error.code === "CAPABILITY_MISSING") delay = Infinity;
    else [picture.failed, delay] = [true, AFTER_FAILURE_MS];
  } finally {
    [picture.fetching, picture.dueAt] = [null, performance.now() + delay];
  }
}
