"""The process table's code for macOS, which psutil lets run anywhere."""

import os
import runpy
import subprocess
import sys

import psutil

from simlease.system import process_table
from simlease.system.identity import identify


def test_a_process_that_exits_while_its_environment_is_read_counts_as_gone(monkeypatch):
    with monkeypatch.context() as on_macos:
        on_macos.setattr(sys, "platform", "darwin")
        scan = runpy.run_path(process_table.__file__)["scan"]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as dying:

        def environ(process):
            if process.pid != dying.pid:
                return {"TAG": "7"}
            dying.communicate()
            raise SystemError("<built-in function proc_environ> returned a result with an error")

        monkeypatch.setattr(psutil.Process, "environ", environ)
        monkeypatch.setattr(psutil, "pids", lambda: [os.getpid(), dying.pid])
        rows = scan("TAG", [identify(os.getpid())])
    assert [(row.process.pid, row.tags) for row in rows] == [(os.getpid(), {"7"})]
