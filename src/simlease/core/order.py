"""The order in which waiting requests are served: by priority, then fair share, then age."""

from collections.abc import Callable, Collection, Iterator, Mapping

from simlease.core.shares import Score
from simlease.core.state import StoredRequest

Rank = tuple[int, int, int, str]
"""A request's place among those of its team, lowest first. It ends with priority and id."""

_Turn = tuple[Score, Rank, str]
"""A team's next request, and the team."""


def rank(request: StoredRequest, step_ms: int) -> Rank:
    """Each point of priority counts as having come `step_ms` earlier.

    So a request's standing rises while it waits, and yet the order of two requests never changes.
    """
    priority = request.priority
    return request.asked - priority * step_ms, request.arrival, priority, request.id


def in_turn(
    heads: Mapping[str, Rank],
    walk: Callable[[str], Iterator[Rank]],
    score: Callable[[str, Rank], Score],
    is_spent: Callable[[str], bool],
    cut_off: Callable[[int], int] | None,
) -> Iterator[Rank]:
    """Merges the teams' requests. A team's `walk` is begun only once its turn has come.

    `heads` has each team's first request. `is_spent` says cheaply that a team's walk would be
    empty. `cut_off` gives the last rank that stands as high as a new request of some priority,
    and is None if all have the same priority.
    """
    turns = {team: (score(team, head), head, team) for team, head in heads.items()}
    walks: dict[str, Iterator[Rank]] = {}
    while turns:
        _, place, team = min(_highest(turns.values(), cut_off) if cut_off else turns.values())
        if begun := team in walks:
            yield place
        else:
            walks[team] = walk(team)
        if (following := next(walks[team], None)) is not None:
            turns[team] = score(team, following), following, team
            continue
        del turns[team]
        if not begun:  # Others are likely to want the same, and this is cheaper than a turn each.
            turns = {team: turn for team, turn in turns.items() if not is_spent(team)}


def _highest(turns: Collection[_Turn], cut_off: Callable[[int], int]) -> list[_Turn]:
    """Those of the highest priority, and those that have waited their way up to it.

    Waiting lifts a request no higher than that, or age would outweigh the teams' weights.
    """
    top = max(place[2] for _, place, _ in turns)
    last = cut_off(top)
    return [turn for turn in turns if turn[1][2] == top or turn[1][0] <= last]
