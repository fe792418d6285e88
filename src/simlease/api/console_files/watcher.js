// Keeps the latest answers of the overview and the history, through outages. It holds no connection
// open, since a browser has only six to a host. A hidden tab asks for nothing.

import { ApiError } from "./api.js";

const RETRY_MS = [0, 250, 500, 1000, 2000, 4000];
const LONGEST_GAP_MS = 5000;

/** Reads one route again and again, with the filter and the pages that are chosen. */
class Poller {
  answer = null;
  /** Why the latest reads failed, if they did. */
  failure = null;
  /** `performance.now()` when the daemon last answered. */
  readAt = 0;

  #tag;
  #failures = 0;
  #wake = new AbortController();

  constructor(api, route, gapMs, onChange) {
    Object.assign(this, { api, route, gapMs, onChange, query: {} });
  }

  /** Read again as soon as the current read has ended. */
  refresh() {
    this.#wake.abort();
  }

  /** Runs until `signal` aborts. Throws if the token is refused. */
  async run(signal) {
    document.addEventListener("visibilitychange", () => this.refresh(), { signal });
    signal.addEventListener("abort", () => this.refresh());
    while (!signal.aborted) {
      this.#wake = new AbortController();
      await pause(document.hidden ? 60_000 : await this.#read(signal), this.#wake.signal);
    }
  }

  /** Resolves to how long to wait before the next read. */
  async #read(signal) {
    const began = performance.now();
    try {
      const path = `${this.route}?${new URLSearchParams(this.query)}`;
      const changed = await this.api.readIfChanged(path, this.#tag, signal);
      const mustRedraw = changed || this.failure;
      if (changed) [this.answer, this.#tag] = [changed.answer, changed.tag];
      [this.readAt, this.failure, this.#failures] = [performance.now(), null, 0];
      if (mustRedraw) queueMicrotask(this.onChange);
      // A daemon that is slow to answer is busy, and is asked less often.
      return Math.min(Math.max(this.gapMs, 2 * (this.readAt - began)), LONGEST_GAP_MS);
    } catch (error) {
      if (signal.aborted) return 0;
      if (error.status === 401 || error.status === 403) throw error;
      // Revoking a token cuts its open calls, so one broken call is not yet an outage.
      if (this.#failures > 0 || error.name === "TimeoutError") {
        this.failure = error instanceof ApiError ? error.message : "It does not answer.";
        this.onChange();
      }
      return RETRY_MS[Math.min(this.#failures++, RETRY_MS.length - 1)];
    }
  }
}

const HISTORY_LISTS = ["ended", "timeline", "events"];

export class Watcher {
  constructor(api, onChange) {
    const onIdentity = () => {
      if (this.identity.answer) this.#identified.abort();
      onChange();
    };
    this.identity = new Poller(api, "identity", 0, onIdentity);
    this.overview = new Poller(api, "overview", 500, onChange);
    this.history = new Poller(api, "history", 1000, onChange);
  }

  #identified = new AbortController();

  /** Why the daemon is out of reach, if it is. */
  get lost() {
    return this.identity.failure ?? this.overview.failure;
  }

  async run(signal) {
    await this.identity.run(AbortSignal.any([signal, this.#identified.signal]));
    await Promise.all([this.overview.run(signal), this.history.run(signal)]);
  }

  refresh() {
    this.overview.refresh();
    this.history.refresh();
  }

  setFilter(filter) {
    [this.overview.query, this.history.query] = [{ filter }, { filter }];
    this.refresh();
  }

  setPage(list, page) {
    const poller = HISTORY_LISTS.includes(list) ? this.history : this.overview;
    poller.query[list] = page;
    poller.refresh();
  }
}

function pause(ms, signal) {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, signal.aborted ? 0 : ms);
    signal.onabort = () => {
      clearTimeout(timer);
      resolve();
    };
  });
}
