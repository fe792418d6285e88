"""The checks of `maxLeases` and `maxHoldMs`, against the settings that the daemons were given."""

import math

_COMMITS = 0.1
"""The seconds that two commits may take."""
_TICK = 0.25
"""How often a daemon looks at its timers, by its own clock."""
_WARNING_FRACTION = 5


class TeamChecks:
    def __init__(self, world, checker):
        self._world, self._checker = world, checker

    def granted(self, ask):
        """Leases that no caller was told of do not count, since the team cannot use them."""
        team = _team_of(ask)
        most = max(_of(each, team, "max_leases") or math.inf for each in self._settings(ask))
        holds = [
            held
            for held in self._checker.live()
            if held.ask
            and self._checker.counts_as_held(held)
            and not self._checker.was_forgotten(held)
            and (held.ask.local_to, _team_of(held.ask)) == (ask.local_to, team)
        ]
        self._world.paths["team at its limit"] += len(holds) == most
        if len(holds) > most:
            self._checker.fail("limit", f"team {team} may hold {most}, and holds {len(holds)}")

    def hold_limits(self, held):
        """In seconds of true time. There are several if the settings changed around its grant."""
        ask, machine = held.ask, held.machine
        limits = [
            _of(each, _team_of(ask), "max_hold_ms") or each.lease.max_hold_ms or math.inf
            for each in self._settings(ask)
        ]
        if ask.local_to is None:
            own = [each.lease.max_hold_ms or math.inf for each in machine.settings_since(ask.sent)]
            limits = [min(one, other) for one in limits for other in own]
        return [ms / 1000 / machine.clock.rate for ms in limits]

    def check_holds(self):
        for held in self._checker.live():
            if held.ask and (lasted := self._undisturbed(held)):
                most = max(self.hold_limits(held))
                if lasted > most + _slack(held):
                    self._checker.fail("hold", f"{held} has outlived its {most:.2f} s")

    def ended(self, held):
        """Call it when its ending is stored as `max-hold`."""
        least = min(self.hold_limits(held))
        if held.ended_listening - held.ask.listened[held.machine] < least - _COMMITS:
            self._checker.fail("lost", f"{held} was ended before its maxHoldMs")
        due, slack = least / _WARNING_FRACTION, _slack(held)
        could_warn = self._undisturbed(held) > due + slack and due > slack
        if could_warn and held.ended_at - held.warned_at < due - slack:
            self._checker.fail("hold", f"{held} was not warned {due:.2f} s before its end")

    def watched(self, held, opened_at, notices):
        """Its holder followed its notices from `opened_at` to its end."""
        if held.reason != "max-hold":
            return
        if "hold_ending" in notices:
            self._world.paths["holder warned"] += 1
        elif opened_at < held.warned_at - _COMMITS and held.warned_at + _COMMITS < held.ended_at:
            self._checker.fail("hold", f"the holder of {held} was listening, and was not warned")

    def _undisturbed(self, held):
        """For how long its worker has been able to act on its timers, up to now."""
        machine = held.machine
        since = max(held.stored_at, machine.undisturbed_since, machine.disk.stalled_until)
        return max(min(self._world.timeline.now, held.ended_at) - since, 0)

    def _settings(self, ask):
        """A gateway's teams govern its requests, and a worker's those made to it directly."""
        machines = [ask.local_to] if ask.local_to else self._world.gateways
        return [each for machine in machines for each in machine.settings_since(ask.sent)]


def _slack(held):
    return _TICK / held.machine.clock.rate + _COMMITS


def _team_of(ask):
    return ask.caller.team or ask.caller.principal


def _of(settings, team, name):
    return getattr(settings.teams.get(team), name, None)
