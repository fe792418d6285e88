"""The teams of one seed, and their limits."""

TEAMS = ("red", "blue")
PRIORITY_STEP_MS = 1_000


def random_teams(rng):
    """As the tables of config.toml. `local` is the team of a worker's socket."""
    teams = {
        name: {
            "weight": rng.choice([1, 1, 3]),
            "maxLeases": rng.choice([None, None, 1, 2, 2, 3, 3]),
            "maxWaiting": rng.choice([None] * 5 + [2]),
            "maxPriority": rng.choice([0, 5, 5]),
            "maxHoldMs": rng.choice([None, None, 1_500, 3_500]),
        }
        for name in (*TEAMS, "local")
        if rng.random() < 0.85
    }
    return {"teams": teams, "maxHoldMs": rng.choice([None] * 4 + [2_500])}


NO_TEAMS = {"teams": {}, "maxHoldMs": None}
