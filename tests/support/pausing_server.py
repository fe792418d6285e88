"""The example server, which freezes itself at a named point once `DIRECTORY/freeze-at` names it."""

import os
import runpy
import signal
import sys
import threading
from pathlib import Path

from simlease.authority._writer import Writer

EXAMPLE = Path(__file__).parents[2] / "examples" / "resident" / "notes_server.py"
TRIGGER = Path(sys.argv[1], "freeze-at")


def reach(point):
    if TRIGGER.exists() and TRIGGER.read_text() == point:
        TRIGGER.unlink()
        if point == "a hang on the way out":  # SIGCONT does not end this one.
            threading.Event().wait(120)
        signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)


def commit(self, statements, *, real=Writer.commit, **options):
    def pausing():
        for statement in statements:
            yield statement
            reach("inside a write")

    real(self, pausing(), **options)
    if statements:
        reach("after a commit")


def audit(event, arguments):
    if event == "os.remove" and os.fspath(arguments[0]).endswith(".sock"):
        reach("removing its socket")
        reach("a hang on the way out")


Writer.commit = commit
sys.addaudithook(audit)
runpy.run_path(str(EXAMPLE), run_name="__main__")
