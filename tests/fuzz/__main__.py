"""Fuzzes every target, or the named ones, with atheris. Exits 1 with the input on a finding."""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz.harness import NAMES, load
from fuzz.line_coverage import missed_lines

_INPUT_BYTES = 8192
_HANG_SECONDS = 60
_CHATTER = r"#|INFO: |WARNING: |Dictionary: |MS: |0x|Base64: |artifact_prefix"


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--seconds", type=int, default=20, metavar="N", help="for each target")
    parser.add_argument("--missed", action="store_true", help="list the lines never reached")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"there is no target {unknown[0]!r}; choose from {', '.join(NAMES)}")
    if options.seconds < 1:  # libFuzzer takes 0 to mean no limit.
        parser.error("--seconds must be 1 or more")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the engine is ended.
    all_clean = True
    for name in options.names or NAMES:
        with tempfile.TemporaryDirectory(prefix="simlease-fuzz-") as folder:
            all_clean &= fuzz(name, Path(folder), options)
    return 0 if all_clean else 1


def fuzz(name, folder, options):
    target, corpus, finding = load(name), folder / "corpus", folder / "finding"
    corpus.mkdir()
    for number, seed in enumerate([*target.seeds, *target.findings]):
        (corpus / f"seed{number}").write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.words)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in words) or "#\n")
    flags = {
        "max_total_time": options.seconds,
        "timeout": _HANG_SECONDS,
        "max_len": _INPUT_BYTES,
        "dict": folder / "words",
        "exact_artifact_path": finding,
        "report_slow_units": _HANG_SECONDS,
    }
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "fuzz.engine",
            name,
            corpus,
            *(f"-{k}={v}" for k, v in flags.items()),
        ],
        env=os.environ | {"TMPDIR": str(folder)},  # libFuzzer exits without Python's clean-up.
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    end = re.search(r"^#(\d+)\s+DONE\s+cov: (\d+)", done.stdout, re.MULTILINE)
    if done.returncode or not end:
        said = [line for line in done.stdout.splitlines() if not re.match(_CHATTER, line)]
        print(f"{name}: FAILED", *(line[:300] for line in said[-40:]), sep="\n  ")
        if finding.exists():
            print(f"  input: {finding.read_bytes()!r}", flush=True)
        return False
    modules = missed_lines(target, (path.read_bytes() for path in corpus.iterdir()))
    lines, missed = (sum(map(len, each)) for each in zip(*modules.values(), strict=True))
    counts = f"{int(end[1]):,} executions, {end[2]} edges, {lines - missed} of {lines} lines"
    print(f"{name}: {counts}", flush=True)
    for module, (_, never) in modules.items():
        if options.missed and never:
            print(f"  {module}: {' '.join(map(str, sorted(never)))}", flush=True)
    return True


if __name__ == "__main__":
    sys.exit(main())
