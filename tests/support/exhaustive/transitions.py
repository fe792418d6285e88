"""Runs the product once for each state of one process and each input, and remembers the result.

A fleet has far more states than any of its processes, so most steps of a search are a lookup.
"""

import random
import traceback
from dataclasses import dataclass, field

from support.exhaustive import snapshots
from support.exhaustive.checks import Violation

_AUDIT_DEPTH = 8


@dataclass(eq=False, slots=True)
class ProcessState:
    key: bytes
    snapshot: bytes
    facts: tuple
    history: tuple
    """The first way here: the earlier state and the input, or None and how to make the process."""
    next: dict = field(default_factory=dict)


class Transitions:
    def __init__(self):
        self.states = {}
        self.merges = []
        """Each later way to a known state."""
        self._starts = {}

    def start(self, kind, store, *more):
        """A new process that has restored from `store`, and its outputs."""
        recipe = kind, store, *more
        if recipe not in self._starts:
            self._starts[recipe] = self._run(_make(*recipe), ("start",), (None, recipe))
        return self._starts[recipe]

    def after(self, state, given):
        """The next state, and the outputs."""
        if (result := state.next.get(given)) is None:
            process = snapshots.from_snapshot(state.snapshot)
            result = state.next[given] = self._run(process, given, (state, given))
        return result

    def audit(self, most):
        """Checks that merged states behave alike, for up to `most` merges spread over the search.

        A new process is given the whole history that was merged away, with no snapshot. It must
        then take each input just as the state that was kept did. A difference may show only later,
        so it is given more inputs after that one, by chance. Returns how many it compared.
        """
        compared, rng = 0, random.Random(0)
        for history, kept in self.merges[:: len(self.merges) // most + 1]:
            for first in kept.next:
                process, state, given = _replay(history), kept, first
                for _ in range(_AUDIT_DEPTH):
                    state, outputs = state.next[given]
                    if (process.handle(*given), snapshots.key_of(process)) != (outputs, state.key):
                        raise Violation("key", f"two states with one key differ on `{given[0]}`")
                    compared += 1
                    if not state.next:
                        break
                    given = rng.choice(list(state.next))
        return compared

    def _run(self, process, given, history):
        try:
            outputs = process.handle(*given)
        except Exception:
            raise Violation("error", traceback.format_exc()) from None
        key = snapshots.key_of(process)
        if (state := self.states.get(key)) is None:
            state = ProcessState(key, snapshots.snapshot(process), process.facts(), history)
            self.states[key] = state
        else:
            self.merges.append((history, state))
        return state, outputs


def _make(kind, store, *more):
    return kind(store.rows, store.ms, *more)


def _replay(history):
    earlier, given = history
    process = _replay(earlier.history) if earlier else _make(*given)
    process.handle(*given if earlier else ["start"])
    return process
