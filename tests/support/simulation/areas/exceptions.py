"""Exceptions that the product does not expect: in a decision, in encoding it, and in a task."""

from support.simulation.areas.area import Area
from support.simulation.checker import HALF_MADE
from support.simulation.patches import current_process
from support.simulation.timeline import holds_within

from simlease.contract.journal import Change
from simlease.core.outcome import Outcome
from simlease.storage.cell_journal import CellJournal
from simlease.storage.sqlite_journal import SqliteJournal

_IN_DECISION, _IN_ENCODING, _IN_TASK = KINDS = (
    "exception in a decision",
    "exception in encoding",
    "exception in a task",
)
_LONG_LIVED = (
    "Engine.run_timers",
    "SqliteJournal.keep_pruning",
    "WorkerRuntime.watch_memory",
    "LocalClaim._keep_renewing",
    "Alerts._deliver",
)
_EXIT_SECONDS = 30


class InjectedError(Exception):
    pass


class Exceptions(Area):
    name = "exceptions"
    share = 0.2

    def __init__(self, world):
        super().__init__(world)
        self._armed = {}
        """By machine: a kind of exception, and how many more chances for it are let pass."""
        self._broken = []

    def replacements(self):
        def store(outcome, *args, real=Outcome.store, **options):
            real(outcome, *args, **options)
            if self._is_due(_IN_DECISION):
                real(outcome, HALF_MADE, "", 1)
                raise InjectedError

        def spoiling(real):
            def commit(journal, changes, *args, **options):
                if (changes := list(changes)) and self._is_due(_IN_ENCODING):
                    changes = [Change(HALF_MADE, "", 1), *changes, Change("x", "", InjectedError)]
                real(journal, changes, *args, **options)

            return commit

        journals = [
            (each, "commit", spoiling(each.commit)) for each in (SqliteJournal, CellJournal)
        ]
        return [(Outcome, "store", store), *journals]

    def operators(self):
        for _ in range(self.rng.randint(1, 3)):
            self.world.timeline.later(self.rng.uniform(0, 4.5), self._arm)
        return []

    async def finish(self):
        for process in self._broken:
            if not await holds_within(_EXIT_SECONDS, lambda p=process: not p.loop.alive):
                self.checker.fail("exit", f"{process.machine.name} goes on after an exception")

    def _arm(self):
        machine = self.rng.choice(list(self.world.machines.values()))
        kind = self.rng.choice([_IN_DECISION, *KINDS])
        if kind != _IN_TASK:
            self._armed[machine] = [kind, self.rng.randrange(8)]
        elif process := machine.process:
            process.loop.deliver(self._fail_a_task, process)

    def _is_due(self, kind):
        process = current_process()
        armed = self._armed.get(process.machine)
        if not armed or armed[0] != kind or self.world.faults_over:
            return False
        armed[1] -= 1
        if armed[1] >= 0:
            return False
        del self._armed[process.machine]
        self._break(process, kind)
        process.half_made_at = min(process.half_made_at, self.world.timeline.now)
        return True

    def _fail_a_task(self, process):
        tasks = [
            task
            for task in sorted(process.loop.tasks, key=hash)
            if task.function in _LONG_LIVED and _is_idle(task)
        ]
        if tasks and not self.world.faults_over:
            self._break(process, _IN_TASK)
            self.rng.choice(tasks)._fut_waiter.set_exception(InjectedError())

    def _break(self, process, kind):
        self.world.faults.count(process.machine.name, kind)
        process.is_broken = True
        self._broken.append(process)


def _is_idle(task):
    """It waits for a future of its own, and not for one of the gate's."""
    awaited = task.get_coro().cr_await
    is_own = getattr(awaited, "__name__", "") in ("sleep", "wait")
    return is_own and task._fut_waiter is not None and not task._fut_waiter.done()
