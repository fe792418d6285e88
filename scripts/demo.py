"""Four agents share two browsers. Then an agent and a test suite each go on through outages."""

import argparse
import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import demo_fleet
import demo_remote
from rich.console import Console

SIMLEASE = [sys.executable, "-m", "simlease"]
AGENT = [sys.executable, str(Path(__file__).with_name("demo_agent.py"))]
AGENTS = {"login": "cyan", "search": "magenta", "checkout": "yellow", "billing": "blue"}
TIMEOUT_SECONDS = 120

BROWSERS = """
[http]
enabled = false

[web]
maxRunning = 2
maxDevices = 2
args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]  # The demo needs no network.
"""

FOLDERS = """
[http]
enabled = false

[web]
enabled = false

[pools.folder]
devices = ["a", "b"]
reset = 'rm -rf "${FOLDERS:?}/${SIMLEASE_DEVICE:?}"'
"""

console = Console(highlight=False, soft_wrap=True)


class Failed(Exception):
    pass


class Demo:
    """One temporary home, and the agents that run in it."""

    def __init__(self, config, platform, noun):
        self.platform, self.noun = platform, noun
        self.root = Path(tempfile.mkdtemp(prefix="simlease-demo-"))
        (self.root / "home").mkdir(mode=0o700)
        if platform == "folder":
            config += f"env.FOLDERS = {toml_text(self.root / 'folders')}\n"
        (self.root / "home" / "config.toml").write_text(config, encoding="utf-8")
        # Nothing here may reach the user's own daemon.
        self.env = {
            k: v for k, v in os.environ.items() if not k.startswith(("SIMLEASE_", "SIMLOCK_"))
        }
        self.env["SIMLEASE_HOME"] = str(self.root / "home")
        self.env["FOLDERS"] = str(self.root / "folders")
        self.agents, self.devices, self.last_holders = {}, {}, {}
        self.began = time.monotonic()

    def simlease(self, *args):
        argv = [*SIMLEASE, *args]
        done = subprocess.run(
            argv, env=self.env, input="", capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
        if done.returncode:
            raise Failed(reason(done.stderr))
        return done.stdout

    def play(self):
        first, second, third, fourth = AGENTS
        self.began = time.monotonic()
        for name in (first, second):
            self.ask(name)
            self.await_turn(name)
        for name in (third, fourth):
            self.ask(name)
            self.await_queue(name)
        for holder, waiter in ((first, third), (second, fourth)):
            self.finish(holder)
            self.await_turn(waiter)
        self.finish(third)
        self.finish(fourth)

    def ask(self, name):
        argv = [
            *SIMLEASE,
            "run",
            "--platform",
            self.platform,
            "--agent-id",
            name,
            "--",
            *AGENT,
            name,
        ]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.agents[name] = subprocess.Popen(argv, env=self.env, bufsize=0, **pipes)
        self.tell(name, f"asks for a {self.noun}")

    def await_queue(self, name):
        progress = self.next_json(name, self.agents[name].stderr)
        while "queuePosition" not in progress:
            progress = self.next_json(name, self.agents[name].stderr)
        place = progress["queuePosition"]
        self.tell(
            name, f"[bold]waits its turn[/]: both are held, and it is number {place} in the queue"
        )

    def await_turn(self, name):
        report = self.next_json(name, self.agents[name].stdout)
        number = self.devices.setdefault(report["device"], len(self.devices) + 1)
        previous, self.last_holders[number] = self.last_holders.get(number), name
        history = f", which {previous} had" if previous else ""
        self.tell(name, f"holds {self.noun} {number}{history} [dim]({report['about']})[/]")
        if report["found"] or report["left"] != [name]:
            raise Failed(f"{name} found {report['found']} and left {report['left']}")
        trace = "cookie" if self.platform == "web" else "file"
        self.tell(
            name, f"[green]finds it clean[/], with no {trace}s, and leaves a {trace} of its own"
        )

    def finish(self, name):
        agent = self.agents[name]
        _, errors = agent.communicate(b"", TIMEOUT_SECONDS)  # It works until its input ends.
        if agent.returncode:
            raise Failed(f"{name} failed: {reason(errors.decode())}")
        self.tell(name, f"is done, and gives its {self.noun} back")

    def next_json(self, name, pipe):
        if not select.select([pipe], [], [], TIMEOUT_SECONDS)[0]:
            raise Failed(f"{name} said nothing for {TIMEOUT_SECONDS} s")
        line = pipe.readline()
        if not line.startswith(b"{") or line.startswith(b'{"error"'):
            errors = self.agents[name].communicate(b"", TIMEOUT_SECONDS)[1]
            raise Failed(f"{name} failed: {reason((line + errors).decode())}")
        return json.loads(line)

    def tell(self, name, text):
        console.print(
            f"[dim]{time.monotonic() - self.began:5.1f}s[/]  [{AGENTS[name]}]{name:<9}[/]{text}"
        )

    def close(self):
        for agent in self.agents.values():
            agent.terminate()
            agent.wait(TIMEOUT_SECONDS)
        # Devices outlive the daemon, so they go first.
        for command in (["nuke", "--delete-devices", "--yes"], ["daemon", "stop"]):
            with contextlib.suppress(Failed):
                self.simlease(*command)
        shutil.rmtree(self.root)


def toml_text(value):
    return json.dumps(str(value), ensure_ascii=False)


def reason(stderr):
    try:
        return json.loads(stderr.splitlines()[-1])["error"]["message"]
    except (IndexError, KeyError, TypeError, ValueError):
        return stderr.strip()


@contextlib.contextmanager
def open_demo(browser):
    """A demo with browsers if one really starts here, and otherwise with a scripted pool."""
    config = BROWSERS + (f"executable = {toml_text(browser)}\n" if browser else "")
    with contextlib.closing(Demo(config, "web", "browser")) as demo:
        try:
            demo.simlease("run", "--platform", "web", "--timeout", "90s", "--", "true")
        except Failed as failure:
            console.print(f"No browser can run here. {failure}", markup=False, style="yellow")
            console.print("A scripted pool of two folders stands in.\n", style="yellow")
        else:
            yield demo
            return
    with contextlib.closing(Demo(FOLDERS, "folder", "folder")) as demo:
        yield demo


def main():
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument(
        "--browser",
        metavar="PATH",
        type=os.path.abspath,
        help="Chrome or Chromium, if it is not in a usual place",
    )
    browser = parser.parse_args().browser
    for signum in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.default_int_handler)
    try:
        with open_demo(browser) as demo:
            console.print(f"[bold]Four agents share two {demo.noun}s.[/] Each one runs as\n")
            console.print(
                f"    simlease run --platform {demo.platform} -- python scripts/demo_agent.py\n"
            )
            demo.play()
        console.print(f"\nEvery agent had a clean {demo.noun} to itself.\n")
        if (
            reason := demo_fleet.why_unavailable()
            if demo.noun == "browser"
            else "It needs a browser."
        ):
            skipped = f"The second part, with agent-device and a gateway, is left out. {reason}"
            console.print(skipped, markup=False, style="yellow")
        else:
            console.print("[bold]An agent keeps its browser through two outages.[/]")
            console.print(
                "The unmodified agent-device CLI calls a gateway, which has one worker.\n"
            )
            demo_fleet.play(console, browser)
        if demo.noun == "browser":
            demo_remote.play(console, browser)
    except (Failed, AssertionError) as failure:
        sys.exit(f"The demo failed. {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
    console.print("\nThe temporary homes are gone.")


if __name__ == "__main__":
    main()
