// Names whoever holds a lease, waits for one, or is the subject of an event. The CLI does the same.

import { dotted } from "./components.js";

// A pid, an agent's session or an id, which a client uses when nobody chose a name.
const GENERATED = /^(\d+(\/.*)?|[\w-]+:.*|(tok|lse)_.*|[0-9a-f]{16,}|local)$/;

/** The team, unless it only stands for the token or the socket. */
const namedTeam = ({ team }) => (team === "local" || team?.startsWith("tok_") ? undefined : team);

export const teamOf = (row) => namedTeam(row) && `team ${row.team}`;

export function holderOf(row) {
  const requester = row.requesterId;
  const chosen = requester && !GENERATED.test(requester) && requester;
  return row.label?.trim() || chosen || row.tokenLabel?.trim() || namedTeam(row) || requester || "";
}

/** What `holderOf` leaves out. */
export function holderDetails(row) {
  const unless = (value, text) => value && value !== holderOf(row) && text;
  return dotted(
    teamOf(row),
    unless(row.tokenLabel, `token ${row.tokenLabel}`),
    row.runId && `run ${row.runId}`,
    unless(row.requesterId, row.requesterId),
  );
}
