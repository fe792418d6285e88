// The teams with what they use, and the baselines that they have saved.

import { badge, count, dotted, duration, line, plural, section } from "./components.js";
import { h } from "./dom.js";
import { teamOf } from "./holders.js";

export const teams = (view) =>
  view.overview.teams.total > 0 &&
  section(view, { id: "teams", title: "Teams", page: view.overview.teams, row: teamRow });

export const baselines = (view) =>
  view.overview.baselines.total > 0 &&
  section(view, {
    id: "baselines",
    title: "Baselines",
    page: view.overview.baselines,
    row: (baseline) => baselineRow(view, baseline),
  });

function teamRow({ name, leaseCount, waitingCount, weight, maxLeases, maxWaiting }) {
  const atLimit = leaseCount >= maxLeases || waitingCount >= maxWaiting;
  const facts = dotted(
    maxLeases ? `${count(leaseCount)} of ${plural(maxLeases, "lease")}` : plural(leaseCount, "lease"),
    `${count(waitingCount)}${maxWaiting ? ` of ${count(maxWaiting)}` : ""} waiting`,
    weight && `weight ${weight}`,
  );
  const title = h("div.tagged", null, line("name", name), atLimit && badge("at its limit"));
  return h("li.row", { key: name }, h("div.grow", null, title, line("soft", facts)));
}

function baselineRow({ now }, baseline) {
  const { name, team, version, platform, shared, note, savedAt, staleReason } = baseline;
  const marks = [shared && badge("shared"), staleReason && badge("stale")];
  const saved = `saved ${duration(now - savedAt)} ago`;
  return h(
    "li.row",
    { key: `${team}/${name}` },
    h(
      "div.grow",
      null,
      h("div.tagged", null, line("name", name), marks),
      line("soft", dotted(teamOf(baseline), platform, `version ${version}`, saved)),
      line("soft", note),
      line("cause", staleReason),
    ),
  );
}
