// Keeps a copy of the daemon's status and events, through outages. A hidden tab asks for nothing.

import { ApiError } from "./api.js";
import { History } from "./history.js";

const WINDOWS_MS = [3_600_000, 300_000, 20_000];
const MIN_GAP_MS = 300;
const MAX_GAP_MS = 5000; // Not every change has an event.
const RETRY_MS = [250, 500, 1000, 2000, 4000];

export class Watcher {
  caller = null;
  status = null;
  history = null;
  /** `performance.now()` when the status came. */
  readAt = 0;
  /** Why the daemon is out of reach, if it is. */
  lost = null;

  #api;
  #onChange;
  #failures = 0;
  #stale = false;

  constructor(api, onChange) {
    this.#api = api;
    this.#onChange = onChange;
  }

  refresh() {
    this.#stale = true;
  }

  /** Runs until `signal` aborts. Throws if the token is refused. */
  async run(signal) {
    while (!signal.aborted) {
      const attempt = new AbortController();
      const either = AbortSignal.any([signal, attempt.signal]);
      document.addEventListener("visibilitychange", () => attempt.abort(), { signal: either });
      try {
        if (document.hidden) await pause(60_000, either);
        else await this.#connect(either);
      } catch (error) {
        if (either.aborted) continue;
        if (error.status === 401 || error.status === 403) throw error;
        this.lost = error instanceof ApiError ? error.message : "It does not answer.";
        this.#onChange();
      } finally {
        attempt.abort();
      }
      if (!this.lost) continue;
      await pause(RETRY_MS[Math.min(this.#failures++, RETRY_MS.length - 1)], signal);
    }
  }

  async #connect(signal) {
    // The stream opens first, so that no event is missed while the history is read.
    const batches = await this.#api.follow(signal);
    this.caller = await this.#api.read("identity", signal);
    const history = await this.#readHistory(signal);
    await Promise.all([this.#keepReading(history, signal), this.#listen(history, batches)]);
  }

  /** The longest stretch up to now that fits in one page of events. */
  async #readHistory(signal) {
    let history;
    for (const ms of WINDOWS_MS) {
      const { events, more } = await this.#api.read(`events?since=${ms}ms`, signal);
      history = new History(this.#api.now() - (more ? 0 : ms));
      if (more) continue;
      history.add(events);
      break;
    }
    return history;
  }

  async #listen(history, batches) {
    for await (const events of batches) {
      history.add(events);
      this.refresh();
    }
  }

  /** One read at a time, however many events arrive, with a longer pause after a slow read. */
  async #keepReading(history, signal) {
    while (!signal.aborted) {
      this.#stale = false;
      const began = performance.now();
      this.status = await this.#api.read("status", signal);
      this.readAt = performance.now();
      history.syncWith(this.status.leases, this.#api.now());
      [this.history, this.lost, this.#failures] = [history, null, 0];
      this.#onChange();
      await pause(Math.min(4 * (performance.now() - began), MAX_GAP_MS), signal);
      do await pause(MIN_GAP_MS, signal);
      while (!this.#stale && !signal.aborted && performance.now() - this.readAt < MAX_GAP_MS);
    }
  }
}

function pause(ms, signal) {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", done);
  });
}
