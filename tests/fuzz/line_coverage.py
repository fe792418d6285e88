"""Which lines of a target's modules some input reaches. Lines run by an import do not count."""

import dis
import importlib.util
import inspect
import sys
import threading
from pathlib import Path

from fuzz.harness import is_stretched, stretch


def missed_lines(target, inputs):
    """By module: the lines inside functions, and those of them that were never reached."""
    files = {name: _file_of(name.partition(":")[0]) for name in target.covers}
    reached = {file: set() for file in files.values()}

    def trace(frame, event, _):
        if (lines := reached.get(frame.f_code.co_filename)) is None:
            return None
        lines.add(frame.f_lineno)
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    threading.settrace(trace)
    try:
        for data in inputs:
            target.check(stretch(data, 8 << 10) if is_stretched(data) else data)
    finally:
        sys.settrace(earlier)
        threading.settrace(earlier)
    found = {}
    for name, file in files.items():
        code = compile(Path(file).read_bytes(), file, "exec")
        lines = set(_lines(code, name.partition(":")[2]))
        found[name] = lines, lines - reached[file]
    return found


def _file_of(module):
    return importlib.util.find_spec(f"simlease.{module}").origin


def _lines(code, within):
    is_function = code.co_flags & inspect.CO_OPTIMIZED and not code.co_name.startswith("<")
    if is_function and code.co_qualname.startswith(within):
        yield from (n for _, n in dis.findlinestarts(code) if n and n != code.co_firstlineno)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _lines(inner, within)
