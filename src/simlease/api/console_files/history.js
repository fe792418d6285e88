// What the events say: the latest of them, and who held which device when.

import { holderOf } from "./holders.js";

const EVENTS_KEPT = 1000;
const ENDED_KEPT = 5000;
const ENDED_KEPT_MS = 3_600_000;
// These would crowd out everything else, and the other sections already show what they say.
const ROUTINE = ["lease.renewed", "queue.changed", "capacity.changed"];
const ENDINGS = { explicit: "released", killed: "ended by an operator", "max-hold": "held too long" };

export class History {
  events = [];
  #seq = 0;
  #held = new Map(); // Spans by lease id: {id, deviceId, workerId, holder, start, end, ending}.
  #ended = [];

  /** `since` is the time from which no event is missing. */
  constructor(since) {
    this.since = since;
  }

  get spans() {
    return [...this.#ended, ...this.#held.values()];
  }

  add(events) {
    for (const event of events) {
      if (event.seq <= this.#seq) continue;
      this.#seq = event.seq;
      if (!ROUTINE.includes(event.event)) this.events.push(event);
      this.#follow(event);
    }
    this.events = this.events.slice(-EVENTS_KEPT);
    const dropped = this.#ended.splice(0, Math.max(this.#ended.length - ENDED_KEPT, 0));
    if (dropped.length) this.since = Math.max(this.since, dropped.at(-1).end);
  }

  /** Adds what only the status has: the state, and leases older than the events that were read. */
  syncWith(leases, askedAt) {
    this.#ended = this.#ended.filter((span) => span.end > askedAt - ENDED_KEPT_MS);
    const current = new Set(leases.map((lease) => lease.id));
    const over = new Set(this.#ended.map((span) => span.id));
    for (const lease of leases) {
      if (over.has(lease.id)) continue;
      const { id, deviceId, workerId, grantedAt: start, state } = lease;
      this.#held.set(id, { id, deviceId, workerId, start, state, holder: holderOf(lease) });
    }
    // A worker that is removed never reports the end of its leases.
    for (const span of this.#held.values()) {
      if (current.has(span.id)) continue;
      span.missedAt ??= askedAt;
      if (askedAt - span.missedAt > 10_000) this.#end(span, span.missedAt, "ended");
    }
  }

  #follow({ event, timestamp, payload }) {
    const { leaseId: id, deviceId, workerId, ownerId, reason } = payload;
    if (event === "lease.granted" && !this.#held.has(id)) {
      this.#held.set(id, { id, deviceId, workerId, holder: holderOf(payload), start: timestamp });
    } else if (event === "lease.released" || event === "lease.expired") {
      const holder = holderOf(payload) ?? ownerId;
      const unseen = { id, deviceId, workerId, holder, start: this.since };
      this.#end(this.#held.get(id) ?? unseen, timestamp, ENDINGS[reason] ?? reason);
    }
  }

  #end(span, end, ending) {
    this.#held.delete(span.id);
    this.#ended.push({ ...span, end, ending });
  }
}
