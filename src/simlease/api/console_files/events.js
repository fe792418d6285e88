// The latest events, apart from renewals and other routine ones.

import { dotted, line, moment, section } from "./components.js";
import { h } from "./dom.js";
import { holderOf, teamOf } from "./holders.js";

const PROBLEMS =
  /expired|hold-ending|long-wait|rejected|disconnected|quarantined|stranded|abandoned|crash|failed|absence/;

export const events = (view) =>
  section(view, {
    id: "events",
    title: "Events",
    page: view.history.events,
    row: ({ seq, timestamp, event, holder, details }) =>
      h(
        "li.row",
        { key: seq },
        h("time.soft.fixed", null, moment(timestamp, view.now)),
        h(
          "div.grow",
          null,
          line(PROBLEMS.test(event) ? "trouble" : "plain", event),
          line("soft", dotted(holder && holderOf(holder), holder && teamOf(holder), ...details)),
        ),
      ),
    empty: "Nothing has happened yet.",
  });
