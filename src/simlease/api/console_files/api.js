// Calls to /v1, relative to the page so that it works under a proxy's prefix.

const TIMEOUT_MS = 15_000;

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

  async call(method, path, signal, headers) {
    const deadline = AbortSignal.timeout(TIMEOUT_MS);
    const either = signal ? AbortSignal.any([signal, deadline]) : deadline;
    return this.#open(method, path, either, headers);
  }

  /** A GET with no deadline, for a large file. */
  async download(path, signal) {
    return this.#open("GET", path, signal);
  }

  async read(path, signal) {
    return (await this.call("GET", path, signal)).json();
  }

  /** Resolves to `{answer, tag}`, or to null if the answer still has the ETag `tag`. */
  async readIfChanged(path, tag, signal) {
    const reply = await this.call("GET", path, signal, tag && { "If-None-Match": tag });
    if (reply.status === 304) return null;
    return { answer: await reply.json(), tag: reply.headers.get("ETag") };
  }

  async #open(method, path, signal, more) {
    const headers = { ...this.#headers, ...more };
    const reply = await fetch(`v1/${path}`, { method, headers, signal, cache: "no-store" });
    if (!reply.ok && reply.status !== 304) {
      throw new ApiError(reply.status, (await reply.json().catch(() => null))?.error);
    }
    const skew = Date.parse(reply.headers.get("Date")) + 500 - Date.now();
    // The header has whole seconds, so a small difference says nothing.
    if (Math.abs(skew - this.#skew) > 2000) this.#skew = skew;
    return reply;
  }
}
