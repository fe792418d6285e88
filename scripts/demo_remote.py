"""An app's test suite runs on a browser of an isolated worker, and passes through two outages."""

import contextlib
import io
import json
import sys
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from support import web_app
from support.isolated_fleet import IsolatedFleet


def play(console, browser):
    """Raises AssertionError if the story does not go as it is told."""
    config = f"[web]\nexecutable = {json.dumps(browser, ensure_ascii=False)}\n" if browser else ""
    fleet = IsolatedFleet(config, shared=[Path(browser).parent] if browser else [])
    try:
        fleet.__enter__()
    except unittest.SkipTest as reason:
        skipped = f"\nThe third part, with an isolated worker, is left out: {reason}"
        console.print(skipped, markup=False, style="yellow")
        return
    try:
        port = web_app.free_port()
        console.print("\n[bold]A test suite uses a remote browser as if it were local.[/]")
        console.print("It signs in, uploads, downloads and chats, on a dev server at localhost.")
        console.print("The worker is behind a TLS gateway, and shares no loopback and no files.\n")
        command = f"$ simlease run --platform web --expose {port} -- pytest examples/web-app"
        console.print(command, style="cyan")
        done = web_app.run_through_outages(
            fleet, port, lambda event: console.print(f"# {event}", style="bold")
        )
        assert done.code == 0, f"The suite said: {done.stdout}{done.stderr}"
        console.print(done.stdout.splitlines()[-1].strip("= "), style="green", markup=False)
    finally:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints the daemons' logs.
            fleet.__exit__()
