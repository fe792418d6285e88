// Turns what a person does on the picture into input messages.
//
// Keys go to a text area that is out of sight, because only a text field gets pastes, input methods
// and a phone's keyboard.

const TEXT_CHARS = 10_000;
const DOUBLE_CLICK_MS = 400;
const DOUBLE_CLICK_PIXELS = 6;
const WHEEL_UNITS = [1, 40, 800]; // The pixels in a pixel, a line and a page.
const BUTTONS = { 0: "left", 2: "right" };

function modifiersOf(event) {
  // Windows reports AltGr, with which many layouts type @, as Control and Alt.
  const chord = !event.getModifierState("AltGraph");
  const held = { alt: chord && event.altKey, control: chord && event.ctrlKey, meta: event.metaKey, shift: event.shiftKey };
  return Object.keys(held).filter((name) => held[name]);
}

/** Listens until `signal` aborts. `onleave` is called for Shift+Escape, the keyboard's way out. */
export function listen({ canvas, keys, send, onleave, onproblem, signal }) {
  listenToPointers(canvas, keys, send, signal);
  listenToKeys(keys, send, onleave, signal);
  listenToText(keys, send, onproblem, signal);
}

function listenToPointers(canvas, keys, send, signal) {
  const on = (name, listener) => canvas.addEventListener(name, listener, { signal, passive: false });
  const fingers = [];
  let last = { clicks: 0, time: -Infinity };
  let button = "left";

  // The picture keeps its shape within the canvas's box, so it may not fill that.
  function position({ clientX, clientY }) {
    const box = canvas.getBoundingClientRect();
    const scale = Math.min(box.width / canvas.width, box.height / canvas.height);
    const x = 0.5 + (clientX - box.left - box.width / 2) / (canvas.width * scale);
    const y = 0.5 + (clientY - box.top - box.height / 2) / (canvas.height * scale);
    const within = (at) => Math.min(Math.max(at, 0), 1);
    return { at: { x: within(x), y: within(y) }, isOutside: within(x) !== x || within(y) !== y };
  }

  function touch(action, event) {
    if (action === "down") {
      const free = fingers.indexOf(null);
      fingers[free < 0 ? fingers.length : free] = event.pointerId;
    }
    const finger = fingers.indexOf(event.pointerId);
    if (finger < 0) return;
    if (action === "up") fingers[finger] = null;
    send({ type: "touch", action, finger, ...position(event).at });
  }

  function mouse(action, event) {
    if (action === "down") {
      if (!(event.button in BUTTONS)) return;
      keys.focus({ preventScroll: true });
      const isNear = Math.hypot(event.clientX - last.x, event.clientY - last.y) < DOUBLE_CLICK_PIXELS;
      const isAgain = isNear && event.timeStamp - last.time < DOUBLE_CLICK_MS;
      const clicks = isAgain ? (last.clicks % 3) + 1 : 1;
      last = { clicks, time: event.timeStamp, x: event.clientX, y: event.clientY, isDown: true };
      button = BUTTONS[event.button];
    } else if (action === "up") {
      if (!last.isDown) return;
      last.isDown = false;
    }
    const pressed = action === "move" ? {} : { button, clicks: last.clicks };
    send({ type: "mouse", action, ...position(event).at, ...pressed, modifiers: modifiersOf(event) });
  }

  const actions = { pointerdown: "down", pointermove: "move", pointerup: "up", pointercancel: "up" };
  for (const [name, action] of Object.entries(actions)) {
    on(name, (event) => {
      if (action === "down") {
        if (position(event).isOutside) return;
        canvas.setPointerCapture(event.pointerId);
      }
      (event.pointerType === "touch" ? touch : mouse)(action, event);
    });
  }
  on("wheel", (event) => {
    event.preventDefault();
    const unit = WHEEL_UNITS[event.deltaMode];
    const deltas = { deltaX: event.deltaX * unit, deltaY: event.deltaY * unit };
    send({ type: "wheel", ...position(event).at, ...deltas, modifiers: modifiersOf(event) });
  });
  // These would move the focus from the text area, or open this browser's own menu.
  for (const name of ["mousedown", "contextmenu"]) on(name, (event) => event.preventDefault());
}

function listenToKeys(keys, send, onleave, signal) {
  const on = (name, listener) => keys.addEventListener(name, listener, { signal });
  const held = new Map();
  const release = (id, modifiers) => {
    send({ ...held.get(id), action: "up", modifiers });
    held.delete(id);
  };
  const releaseAll = () => [...held.keys()].forEach((id) => release(id, []));

  on("keydown", (event) => {
    const { key, code, keyCode } = event;
    const isShortcut = event.ctrlKey || event.metaKey;
    const isPaste = (isShortcut && keyCode === 86) || (event.shiftKey && key === "Insert");
    const isComposed = event.isComposing || keyCode === 229 || ["Dead", "Process", "Unidentified"].includes(key);
    if (isPaste || isComposed) return; // Their text arrives in another event.
    event.preventDefault();
    if (event.shiftKey && key === "Escape") return onleave();
    const input = { type: "key", action: "down", key, code, keyCode, modifiers: modifiersOf(event) };
    held.set(code || key, input);
    send(input);
  });
  on("keyup", (event) => {
    if (held.has(event.code || event.key)) release(event.code || event.key, modifiersOf(event));
    if (event.key === "Meta") releaseAll(); // A Mac reports no release of a key while Command is down.
  });
  on("blur", releaseAll);
}

function listenToText(keys, send, onproblem, signal) {
  const on = (name, listener) => keys.addEventListener(name, listener, { signal });
  function type(text) {
    if (text.length > TEXT_CHARS) onproblem("At most 10,000 characters can be pasted at once.");
    else if (text) send({ type: "text", text: text.toWellFormed() });
  }
  function typeWhatWasEntered(event) {
    if (event.isComposing) return;
    type(keys.value);
    keys.value = "";
  }
  on("input", typeWhatWasEntered);
  on("compositionend", typeWhatWasEntered);
  on("paste", (event) => {
    event.preventDefault();
    type(event.clipboardData.getData("text/plain"));
  });
}
