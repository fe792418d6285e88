"""Virtual time, and an event loop for each process that lives in it."""

import asyncio
import functools
import heapq
import itertools
import sys
from collections import deque

_STEPS_WITHOUT_TIME = 50_000


class Clock:
    """One machine's clocks: each is true time at this machine's rate, plus an offset."""

    def __init__(self, rate=1.0, elapsed=0.0, wall=0.0):
        self.rate = rate
        self.monotonic = 0.0
        """The event loop's, which stands still while the machine sleeps."""
        self.elapsed = elapsed
        self.wall = wall


class Handle:
    __slots__ = ("args", "callback", "due")

    def __init__(self, callback, args, due=None):
        self.callback, self.args, self.due = callback, args, due

    def cancel(self):
        self.callback = self.args = None

    def cancelled(self):
        return self.callback is None

    def when(self):
        return self.due


class Task(asyncio.Task):
    """Hashed by its number and not its address, so that a set of tasks keeps one order."""

    def __new__(cls, coroutine, *, loop, **options):
        task = super().__new__(cls)
        task.number = next(loop.timeline.numbers)
        return task

    def __hash__(self):
        return self.number

    @property
    def function(self):
        """Its coroutine's name. What `anext` returns has none of its own."""
        work = self.get_coro()
        return getattr(work, "__qualname__", type(work).__name__)


class Timeline:
    """Runs whatever is ready, and then moves time on to whatever is due next."""

    def __init__(self, on_error):
        self.now = 0.0
        self.steps = 0
        self.running = True
        self.current = None
        self.on_error = on_error
        self.numbers = itertools.count(1)
        self.awake = deque()
        self.loops = []
        self._due = []

    def later(self, seconds, callback, *args):
        """For what happens outside any process, and so goes on through a crash or a freeze."""
        handle = Handle(callback, args)
        heapq.heappush(self._due, (self.now + seconds, next(self.numbers), None, handle))
        return handle

    def schedule(self, when, loop, handle):
        heapq.heappush(self._due, (when, next(self.numbers), loop, handle))

    def run(self):
        due, awake = self._due, self.awake
        while self.running:
            if awake:
                awake.popleft().turn()
                continue
            when, _, loop, handle = heapq.heappop(due)
            if handle.callback is None:
                continue
            if when > self.now:
                self.now = when
            if loop is None:
                handle.callback(*handle.args)
            else:
                loop.timer_is_due(handle)

    def close(self):
        """Unwind every task, those of dead processes too, so that none is left to the collector."""
        for loop in self.loops:
            loop.unwind()
        asyncio._set_running_loop(None)
        self.current = None

    # What `simlease.system.clocks` reads in place of the `time` module.

    def time_ns(self):
        clock = self.current.clock
        return int((self.now * clock.rate + clock.wall) * 1e9)

    def clock_gettime_ns(self, which):
        clock = self.current.clock
        return int((self.now * clock.rate + clock.elapsed) * 1e9)


class Loop(asyncio.AbstractEventLoop):
    """One process. It can die or freeze between any two of its callbacks."""

    def __init__(self, timeline, clock):
        self.timeline = timeline
        self.clock = clock
        self.alive = True
        self.frozen = False
        self.process = None
        self.tasks = set()
        self._exception_handler = None
        self._ready = deque()
        self._listed = False
        self._arrived, self._overdue = [], []
        self._steps_to_trap, self._trap = 0, None
        timeline.loops.append(self)

    @property
    def is_busy(self):
        return bool(self._ready)

    def after_steps(self, steps, trap):
        self._steps_to_trap, self._trap = steps, trap

    def deliver(self, callback, *args):
        """Input from outside."""
        if self.frozen:
            self._arrived.append(Handle(callback, args))
        elif self.alive:
            self.call_soon(callback, *args)

    def run_beside(self, job):
        """Run `job` now, with this process's clocks, whichever process is taking its turn."""
        timeline = self.timeline
        before, timeline.current = timeline.current, self
        try:
            return job()
        finally:
            timeline.current = before

    def thaw(self, *, timers_first):
        self.frozen = False
        first, second = self._arrived, self._overdue
        self._ready.extend(second + first if timers_first else first + second)
        self._arrived, self._overdue = [], []
        self._wake()

    def timer_is_due(self, handle):
        if not self.alive:
            return
        if self.time() < handle.due - 1e-7:  # Its clock has stood still meanwhile.
            self._schedule(handle)
        elif self.frozen:
            self._overdue.append(handle)
        else:
            self._ready.append(handle)
            self.turn()

    def turn(self):
        timeline, ready, steps = self.timeline, self._ready, 0
        if timeline.current is not self:
            self._enter()
        self._listed = True
        while ready and self.alive and not self.frozen and timeline.running:
            handle = ready.popleft()
            if handle.callback is None:
                continue
            try:
                handle.callback(*handle.args)
            except Exception as error:
                timeline.on_error("a callback failed", error)
            steps += 1
            if steps > _STEPS_WITHOUT_TIME:
                timeline.on_error("a process spins without waiting", None)
            if self._trap is not None:
                self._steps_to_trap -= 1
                if self._steps_to_trap <= 0:
                    trap, self._trap = self._trap, None
                    trap()
        self._listed = False
        timeline.steps += steps

    def unwind(self):
        self.alive = False
        self._enter()
        self._ready += self._arrived
        for _ in range(100):
            for task in self.tasks:
                task.cancel()
            while self._ready:
                handle = self._ready.popleft()
                if handle.callback is not None:
                    try:
                        handle.callback(*handle.args)
                    except Exception:
                        continue  # Its process is dead, and the run has been judged.
            if not self.tasks:
                return

    def time(self):
        return self.timeline.now * self.clock.rate + self.clock.monotonic

    def call_soon(self, callback, *args, context=None):
        handle = Handle(callback, args)
        self._ready.append(handle)
        if not self._listed:
            self._wake()
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.time() + delay, callback, *args)

    def call_at(self, when, callback, *args, context=None):
        handle = Handle(callback, args, when)
        self._schedule(handle)
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        task = Task(coroutine, loop=self, **options)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def run_in_executor(self, executor, job, *args):
        job = functools.partial(job, *args)
        return getattr(executor, "simulate", self.process.in_thread)(job)

    # Called for every future. `bool()` is False, and takes no Python frame.
    get_debug = staticmethod(bool)

    def is_closed(self):
        return False

    def set_exception_handler(self, handler):
        self._exception_handler = handler

    def call_exception_handler(self, context):
        if self._exception_handler and self.alive:
            self._exception_handler(self, context)
        else:
            self.default_exception_handler(context)

    def default_exception_handler(self, context):
        if self.alive:
            self.timeline.on_error(context["message"], context.get("exception"))

    def _enter(self):
        self.timeline.current = self
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(None, self._close_generator)

    def _close_generator(self, generator):
        if self.alive:
            self.call_soon(self.create_task, generator.aclose())

    def _schedule(self, handle):
        clock = self.clock
        self.timeline.schedule((handle.due - clock.monotonic) / clock.rate + 1e-9, self, handle)

    def _wake(self):
        self._listed = True
        self.timeline.awake.append(self)


async def holds_within(seconds, condition):
    for _ in range(seconds * 10):
        if condition():
            return True
        await asyncio.sleep(0.1)
    return False


def resolve(future, value=None):
    if not future.done():
        future.set_result(value)
