// The live view's two WebSockets: one brings frames and states, and one takes input.
// Unlike fetches, they use none of the six connections that a browser allows for a host.

const ROOT = new URL("..", import.meta.url); // So that it works under a proxy's prefix.
const SILENCE_MS = 8_000; // A state comes every 2 s.
const CONTROL_SILENCE_MS = 20_000; // A ping comes every 5 s.
const FRAMES_ON_THE_WAY = 2;
const LENGTH_BYTES = 4;
const FINAL = ["LEASE_ENDED", "UNKNOWN_LEASE", "UNAUTHENTICATED", "FORBIDDEN", "UNKNOWN_REQUEST"];

const urlOf = ({ leaseId }, route) => new URL(`v1/leases/${encodeURIComponent(leaseId)}/${route}`, ROOT);

/** Calls `onclose` once, also if the link goes silent, which a browser may take minutes to notice. */
function connect(target, route, silenceMs, { onmessage, onclose }) {
  const url = urlOf(target, route);
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url, `bearer.${target.token}`);
  socket.binaryType = "arraybuffer";
  let timer;
  const close = () => {
    clearTimeout(timer);
    socket.onmessage = socket.onclose = null;
    socket.close();
  };
  const lost = (event) => {
    close();
    onclose(event?.reason);
  };
  const expectMore = () => {
    clearTimeout(timer);
    timer = setTimeout(lost, silenceMs);
  };
  socket.onclose = lost;
  socket.onmessage = ({ data }) => {
    expectMore();
    onmessage(new Uint8Array(data));
  };
  expectMore();
  const send = (text) => socket.readyState === WebSocket.OPEN && socket.send(new TextEncoder().encode(text));
  return { send, close };
}

/** A page cannot read why a WebSocket was refused, so this asks again over HTTP. */
async function refusal(target) {
  try {
    const headers = { Authorization: `Bearer ${target.token}` };
    const reply = await fetch(urlOf(target, "screen"), { headers, signal: AbortSignal.timeout(5_000) });
    return reply.ok ? await reply.body.cancel() : (await reply.json()).error;
  } catch {
    return undefined;
  }
}

/** Watch until `stop()` or `onend`. After `onlost`, it reconnects by itself. */
export function watch(target, { onstate, onframe, onlost, onend }) {
  let link, retry, stopped = false, failures = 0;

  function open() {
    let error, isOpen = false, painted = Promise.resolve();
    const mine = (link = connect(target, "live", SILENCE_MS, {
      onmessage(bytes) {
        if (!isOpen) mine.send("+".repeat(FRAMES_ON_THE_WAY));
        isOpen = true;
        const payload = bytes.subarray(LENGTH_BYTES);
        if (payload[0] !== "{".charCodeAt(0)) {
          // The next frame is asked for once this one is on the screen, and so not by a hidden tab.
          const ask = () => requestAnimationFrame(() => mine.send("+"));
          painted = painted.then(() => onframe(new Blob([payload], { type: "image/jpeg" }))).then(ask, ask);
          return;
        }
        const message = JSON.parse(new TextDecoder().decode(payload));
        error = message.error;
        if (message.state) {
          failures = 0;
          onstate(message.state);
        }
      },
      async onclose() {
        if (!isOpen) error = await refusal(target);
        if (stopped) return;
        if (FINAL.includes(error?.code)) return onend(error);
        onlost(error);
        retry = setTimeout(open, Math.min(250 * 2 ** failures++, 4_000));
      },
    }));
  }

  open();
  return {
    stop() {
      stopped = true;
      clearTimeout(retry);
      link.close();
    },
  };
}

/** Take control until `close()` or `onclose`. */
export function control(target, { onready, onrefused, onclose }) {
  let rest = "", unanswered = 0, waiting = [];
  const decoder = new TextDecoder();
  const flush = () => {
    for (const input of waiting.splice(0)) {
      unanswered++;
      link.send(`${JSON.stringify(input)}\n`);
    }
  };
  const link = connect(target, "control", CONTROL_SILENCE_MS, {
    onclose,
    onmessage(bytes) {
      const lines = (rest + decoder.decode(bytes, { stream: true })).split("\n");
      rest = lines.pop();
      for (const reply of lines.map((line) => JSON.parse(line))) {
        if (reply.type === "ready") onready();
        else if (reply.type === "ping") link.send('{"type":"ping"}\n');
        else if (--unanswered === 0) flush();
        if (reply.error) onrefused(reply.error);
      }
    },
  });
  return {
    close() {
      flush();
      link.close();
    },
    /** Moves and wheel turns are merged while the device is behind. All else is sent at once. */
    send(input) {
      const merges = input.type === "wheel" || input.action === "move";
      const same = merges && waiting.find((each) => each.type === input.type && each.finger === input.finger);
      if (same && input.type === "wheel") {
        input = { ...input, deltaX: input.deltaX + same.deltaX, deltaY: input.deltaY + same.deltaY };
      }
      if (input.type === "wheel") {
        const within = (delta) => Math.min(Math.max(delta, -10_000), 10_000);
        input = { ...input, deltaX: within(input.deltaX), deltaY: within(input.deltaY) };
      }
      waiting = [...waiting.filter((each) => each !== same), input];
      if (!merges || unanswered === 0) flush();
    },
  };
}
