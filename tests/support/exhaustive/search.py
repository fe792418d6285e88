"""Visits every reachable state, nearest first, so that the trace of a violation is a shortest."""

import gc
import itertools
from array import array
from typing import NamedTuple

from support.exhaustive import checks, model
from support.exhaustive.checks import Violation
from support.exhaustive.transitions import Transitions
from support.exhaustive.wording import describe

MAX_DEPTH = 200
"""A livelock that makes new ids never repeats a state, so only its length gives it away."""


class Totals(NamedTuple):
    states: int
    steps: int
    depth: int
    process_states: int
    decisions: int


class Search:
    def __init__(self, bound):
        self.bound = bound
        self.transitions = Transitions()
        self.ends = set()
        """The states in which every caller has finished, and nothing is left."""
        self._states = [model.first_state(self.transitions, bound.callers)]
        self._numbers = {self._states[0]: 0}
        self._parents = array("I", [0])
        # The steps from state n lead to `_targets[_offsets[n] : _offsets[n + 1]]`.
        self._targets, self._offsets = array("I"), array("I", [0])

    def run(self):
        """Raises the first `Violation`."""
        thresholds = gc.get_threshold()
        # The states are kept to the end, so collecting often would only walk them again and again.
        gc.set_threshold(50_000, 20, 1_000)
        try:
            depth = self._visit_all()
        finally:
            gc.set_threshold(*thresholds)
        self._check_for_cycles()
        known = self.transitions.states.values()
        decisions = sum(len(each.next) for each in known)
        return Totals(len(self._states), len(self._targets), depth, len(known), decisions)

    def _visit_all(self):
        depth, end_of_level = 0, 1
        for number, state in enumerate(self._states):
            if number == end_of_level:
                depth, end_of_level = depth + 1, len(self._states)
            try:
                if depth > MAX_DEPTH:
                    raise Violation("served", f"the fleet is still busy after {MAX_DEPTH} steps")
                self._visit(number, state)
            except Violation as violation:
                violation.trace[:0] = self._trace(self._path_to(number))
                raise
        return depth

    def _visit(self, number, state):
        states, numbers = self._states, self._numbers
        for step, after in self._successors(state):
            target = numbers.setdefault(after, len(states))
            self._targets.append(target)
            if target == len(states):
                states.append(after)
                self._parents.append(number)
                try:
                    checks.check_always(after.stores, after.callers)
                except Violation as violation:
                    violation.trace.append(describe(state, step, after))
                    raise
        self._offsets.append(len(self._targets))

    def _successors(self, state):
        found = self._take(state, model.fair_steps(state))
        if not found:
            try:
                checks.check_at_rest(state.stores, state.callers)
                self.ends.add(state)
            except Violation:
                if not model.time_can_pass(state):
                    raise
                found = self._take(state, [(model.Draft.wait,)])
        return found + self._take(state, model.faults(state, self.bound))

    def _take(self, state, steps):
        found = []
        for step in steps:
            try:
                after = model.take(state, step, self.bound, self.transitions)
            except Violation as violation:
                violation.trace.append(describe(state, step, state))
                raise
            if after is not None:
                found.append((step, after))
        return found

    def _check_for_cycles(self):
        """With no cycle, every history ends, and each end was checked when it was visited."""
        targets, offsets = self._targets, self._offsets
        incoming = array("I", [0]) * len(self._states)
        for target in targets:
            incoming[target] += 1
        peeled = array("I", [] if incoming[0] else [0])
        for number in peeled:
            for target in targets[offsets[number] : offsets[number + 1]]:
                incoming[target] -= 1
                if not incoming[target]:
                    peeled.append(target)
        if len(peeled) < len(self._states):
            cycle = self._cycle([number for number, count in enumerate(incoming) if count])
            violation = Violation("served", f"the last {len(cycle)} steps can repeat for ever")
            violation.trace = self._trace(self._path_to(cycle[-1]) + cycle)
            raise violation

    def _cycle(self, left):
        """Each state that was not peeled off is reached from another, so walk back to a repeat."""
        earlier = {}
        for number in reversed(left):
            leads_to = self._targets[self._offsets[number] : self._offsets[number + 1]]
            earlier.update(dict.fromkeys(leads_to, number))
        walked, number = [], left[0]
        while number not in walked:
            walked.append(number)
            number = earlier[number]
        return walked[walked.index(number) :][::-1]

    def _path_to(self, number):
        path = [number]
        while path[-1]:
            path.append(self._parents[path[-1]])
        return path[::-1]

    def _trace(self, path):
        lines = []
        for earlier, later in itertools.pairwise(map(self._states.__getitem__, path)):
            step = next(step for step, after in self._successors(earlier) if after == later)
            lines.append(describe(earlier, step, later))
        return lines
