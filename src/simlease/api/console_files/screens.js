// Paints each `canvas[data-lease]` that is in view with its device's screen.

const MAX_PARALLEL = 3; // A browser has six connections to a host, and other calls need some.
const REFRESH_MS = 5000;
const AFTER_FAILURE_MS = 15_000;
const PIXELS = 480;

const dueAt = new WeakMap();
let fetching = 0;

export function paintScreens(api, signal) {
  if (document.hidden) return;
  const due = (canvas) => dueAt.get(canvas) ?? 0;
  const canvases = [...document.querySelectorAll("canvas[data-lease]")]
    .filter((canvas) => due(canvas) <= performance.now() && inView(canvas))
    .sort((a, b) => due(a) - due(b));
  for (const canvas of canvases.slice(0, MAX_PARALLEL - fetching)) paint(api, canvas, signal);
}

function inView(canvas) {
  const { top, bottom } = canvas.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

async function paint(api, canvas, signal) {
  fetching++;
  dueAt.set(canvas, Infinity);
  let delay = REFRESH_MS;
  try {
    const path = `leases/${encodeURIComponent(canvas.dataset.lease)}/screenshot`;
    const picture = await createImageBitmap(await (await api.call("GET", path, signal)).blob());
    const scale = Math.min(PIXELS / Math.max(picture.width, picture.height), 1);
    [canvas.width, canvas.height] = [picture.width * scale, picture.height * scale];
    const context = canvas.getContext("2d");
    context.imageSmoothingQuality = "high";
    context.drawImage(picture, 0, 0, canvas.width, canvas.height);
    picture.close();
    canvas.dataset.painted = "";
  } catch (error) {
    delete canvas.dataset.painted; // An old picture would be mistaken for the current screen.
    delay = error.code === "CAPABILITY_MISSING" ? Infinity : AFTER_FAILURE_MS;
  } finally {
    fetching--;
    dueAt.set(canvas, performance.now() + delay);
  }
}
