// Calls to /v1, relative to the page so that it works under a proxy's prefix.

const TIMEOUT_MS = 15_000;
const SILENCE_MS = 40_000; // A stream carries a keepalive every 15 s.

export class ApiError extends Error {
  constructor(status, error) {
    super(error?.message ?? `The answer was HTTP ${status}.`);
    this.status = status;
    this.code = error?.code;
  }
}

export class Api {
  #headers;
  #skew = 0;

  constructor(token) {
    this.#headers = { Authorization: `Bearer ${token}` };
  }

  /** The daemon's time of day, since this machine's may be wrong. */
  now() {
    return Date.now() + this.#skew;
  }

  async call(method, path, signal) {
    const deadline = AbortSignal.timeout(TIMEOUT_MS);
    return this.#open(method, path, signal ? AbortSignal.any([signal, deadline]) : deadline);
  }

  async read(path, signal) {
    return (await this.call("GET", path, signal)).json();
  }

  /** Resolves once the stream is open, to batches of events. They end only by throwing. */
  async follow(signal) {
    const silence = new AbortController();
    let timer = setTimeout(() => silence.abort(), TIMEOUT_MS);
    const either = AbortSignal.any([signal, silence.signal]);
    const reply = await this.#open("GET", "events/stream", either);
    clearTimeout(timer);
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    return (async function* () {
      for (let rest = ""; ; ) {
        timer = setTimeout(() => silence.abort(), SILENCE_MS);
        const { value, done } = await reader.read().finally(() => clearTimeout(timer));
        if (done) throw new Error("The stream ended.");
        const lines = (rest + value).split("\n");
        rest = lines.pop();
        const data = lines.filter((line) => line.startsWith("data: "));
        const events = data.map((line) => JSON.parse(line.slice("data: ".length)));
        const failure = events.find((event) => event.error);
        if (failure) throw new ApiError(503, failure.error);
        if (events.length) yield events;
      }
    })();
  }

  async #open(method, path, signal) {
    const options = { method, headers: this.#headers, signal, cache: "no-store" };
    const reply = await fetch(`v1/${path}`, options);
    if (!reply.ok) throw new ApiError(reply.status, (await reply.json().catch(() => null))?.error);
    const skew = Date.parse(reply.headers.get("Date")) + 500 - Date.now();
    // The header has whole seconds, so a small difference says nothing.
    if (Math.abs(skew - this.#skew) > 2000) this.#skew = skew;
    return reply;
  }
}
