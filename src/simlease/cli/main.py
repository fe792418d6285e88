"""Finds the command, runs it, and turns whatever ends it into an exit code."""

import os
import sys
from collections.abc import Callable

from simlease._version import __version__
from simlease.cli import output
from simlease.cli.invocation import (
    GLOBAL_SWITCHES,
    GLOBAL_VALUES,
    Invocation,
    Serve,
    ServeMcp,
    usage,
)
from simlease.contract.errors import SimleaseError

# Name: (module, function, summary). Only the chosen command's module is imported.
COMMANDS = {
    "run": ("run", "run", "Lease a device, run a command with it, and release it"),
    "lease": ("leases", "lease", "Lease a device until Ctrl-C, or use --detach to exit at once"),
    "lease renew": ("leases", "renew", "Renew a lease, so that it lasts another TTL"),
    "release": ("leases", "release", "End a lease and give its device back"),
    "cancel": ("leases", "cancel", "Take a waiting request out of the queue"),
    "exec": ("device", "execute", "Run a tool that `catalog` lists on a leased device"),
    "simctl": ("device", "vendor_tool", "Run simctl on your leased iOS simulator"),
    "adb": ("device", "vendor_tool", "Run adb on your leased Android emulator or phone"),
    "devicectl": ("device", "vendor_tool", "Run devicectl on your leased iPhone or iPad"),
    "screenshot": ("device", "screenshot", "Save a PNG of a leased device's screen"),
    "watch": ("watch", "watch", "Watch a leased device in a browser, and take control of it"),
    "rotate": ("rotate", "rotate", "Turn your leased device to portrait or landscape"),
    "tunnel": ("tunnel", "tunnel", "Forward a local port to a leased device"),
    "cdp": ("cdp", "cdp", "Serve a CDP endpoint that leases a browser while it is in use"),
    "expose": ("expose", "expose", "Let a leased device reach ports of this machine"),
    "files put": ("files", "put", "Upload files to a lease's folder on the worker"),
    "files get": ("files", "get", "Download files from a lease's folder"),
    "files list": ("files", "listing", "List the files in a lease's folder"),
    "files delete": ("files", "delete", "Delete files from a lease's folder"),
    "artifacts list": ("artifacts", "listing", "List the recordings that you can read"),
    "artifacts get": ("artifacts", "get", "Save an ended lease's video, logs and last screenshot"),
    "artifacts remove": ("artifacts", "remove", "Delete a lease's recording"),
    "baseline save": ("baselines", "save", "Save a lease's state for later leases, and end it"),
    "baseline list": ("baselines", "listing", "List the baselines that you can lease from"),
    "baseline share": ("baselines", "share", "Let other teams lease from a baseline"),
    "baseline remove": ("baselines", "remove", "Delete a baseline and its copies"),
    "component install": ("components", "install", "Download an iOS runtime or Android image"),
    "component list": ("components", "listing", "List the installed runtimes and system images"),
    "component remove": ("components", "remove", "Remove a runtime or image that simlease added"),
    "status": ("inspect", "status", "Show the daemon, its devices, leases and queue"),
    "list": ("inspect", "listing", "List devices, leases, waiting requests or cleanup rules"),
    "catalog": ("inspect", "catalog", "Show what can be leased"),
    "events": ("inspect", "events", "Print recent events as JSON lines, or follow new ones"),
    "console": ("console", "console", "Open the web console in a browser and sign in"),
    "stats": ("stats", "stats", "Show usage and waiting times"),
    "whoami": ("inspect", "whoami", "Show your name, role and team, as the daemon sees them"),
    "agent-device setup": ("agent_device", "setup", "Install agent-device on this worker"),
    "agent-device profile": (
        "agent_device",
        "profile",
        "Write a profile for agent-device's CLI",
    ),
    "mcp": ("instructions", "mcp", "Serve MCP tools to an agent on standard input and output"),
    "instructions": ("instructions", "instructions", "Print usage rules to paste into AGENTS.md"),
    "setup": ("agent_setup", "setup", "Teach Claude Code or Codex to lease, then run doctor"),
    "completion": ("completion", "completion", "Print the script for bash, zsh or fish completion"),
    "device add": ("phones", "add", "Enrol a phone, so that it can be leased with --physical"),
    "device remove": ("phones", "remove", "Stop lending a phone"),
    "join": ("joining", "join", "Lend this machine's devices through a gateway"),
    "leave": ("joining", "leave", "Stop lending this machine's devices through a gateway"),
    "worker list": ("workers", "listing", "List a gateway's workers"),
    "worker drain": ("workers", "drain", "Send a worker no new requests, but keep its leases"),
    "worker undrain": ("workers", "undrain", "Send a drained worker requests again"),
    "worker remove": ("workers", "remove", "Forget a worker that is not connected"),
    "token create": ("admin", "create_token", "Create a token for a remote client or a worker"),
    "token list": ("admin", "list_tokens", "List the tokens"),
    "token revoke": ("admin", "revoke_token", "Revoke a token"),
    "config": ("config", "show", "Print the settings in effect"),
    "config get": ("config", "get", "Print one setting"),
    "config set": ("config", "put", "Change one setting in config.toml"),
    "config check": ("config", "check", "Report settings that are invalid or have no effect"),
    "seed": ("seeds", "seed", "Do a model's slow first boot now, before a lease needs it"),
    "doctor": ("admin", "doctor", "Look for problems and say how to fix them"),
    "alerts test": ("alerts", "test", "Send a test alert to one destination"),
    "cleanup": ("admin", "cleanup", "Shut down and delete idle devices now"),
    "warm forget": ("warm", "forget", "Stop keeping a learned kind of device ready"),
    "nuke": ("admin", "nuke", "End every lease, and optionally delete every device"),
    "daemon start": ("daemon", "start", "Start the daemon in the background"),
    "daemon run": ("daemon", "run", "Run the daemon in the foreground"),
    "daemon stop": ("daemon", "stop", "Stop the daemon; leases are kept, except agent-device's"),
    "daemon restart": ("daemon", "restart", "Stop the daemon and start it again; leases are kept"),
    "daemon reload": ("reloading", "reload", "Apply config.toml to the running daemon"),
    "daemon status": ("daemon", "status", "Say whether the daemon runs, without starting it"),
    "daemon logs": ("daemon", "logs", "Print the end of the daemon's log"),
    "daemon install": ("service", "install", "Start the daemon at login (systemd or launchd)"),
    "daemon uninstall": ("service", "uninstall", "Stop starting the daemon at login"),
}

# Commands that simlock has and simlease does not.
_NOT_BUILT = ("update",)
_SEE_HELP = "`simlease --help` lists the commands."
_SIGINT, _SIGPIPE = 128 + 2, 128 + 13


def main(argv: list[str], *, serve: Serve, serve_mcp: ServeMcp) -> int:
    _fill_closed_streams()
    call: Invocation | None = None
    try:
        name, rest = find_command(argv)
        if name == "help":
            name, rest = find_command([*rest, "--help"])
        if name not in COMMANDS:
            return _without_command(name, rest)
        call = Invocation(name, COMMANDS[name][2], rest, serve, serve_mcp)
        return load_command(name)(call) or 0
    except SimleaseError as error:
        output.error(error, as_json=call.wants_json if call else "--json" in argv)
        return error.exit_code
    except KeyboardInterrupt:
        return _SIGINT
    except output.ReaderGone:
        return _SIGPIPE


def load_command(name: str) -> Callable[[Invocation], int | None]:
    module, function, _ = COMMANDS[name]
    command: Callable[[Invocation], int | None] = getattr(
        __import__(f"simlease.cli.{module}", fromlist=[function]), function
    )
    return command


def find_command(argv: list[str]) -> tuple[str, list[str]]:
    """Splits the arguments into the command's name and the rest."""
    name, rest, index = "", list(argv), 0
    while index < len(rest):
        word = rest[index]
        if word in GLOBAL_VALUES:
            index += 2
        elif word in (*GLOBAL_SWITCHES, "--json") or word.partition("=")[0] in GLOBAL_VALUES:
            index += 1
        elif not word.startswith("-") and (not name or f"{name} {word}" in COMMANDS):
            name = f"{name} {rest.pop(index)}".strip()
        else:
            break
    return name, rest


def _without_command(name: str, rest: list[str]) -> int:
    group = [command for command in COMMANDS if command.startswith(f"{name} ")]
    if not name and {"-v", "--version"} & set(rest):
        output.text(f"simlease {__version__}")
    elif name == "help" or ((group or not name) and {"-h", "--help"} & set(rest)):
        output.text(_overview(group or list(COMMANDS)))
    elif (name, rest[:1]) == ("worker", ["update"]):
        raise _not_built("worker update")
    elif group:
        words = ", ".join(command.split()[1] for command in group)
        raise usage(f"`simlease {name}` needs one of: {words}.")
    elif name in _NOT_BUILT:
        raise _not_built(name)
    elif name:
        raise usage(f"{name[:60]!r} is not a command.", _suggest(name))
    elif not rest and output.is_terminal(output.STDOUT):
        output.text(_overview(list(COMMANDS)))
    else:
        message = "Name a command before its flags." if rest else "Name a command."
        raise usage(message, _SEE_HELP)
    return 0


def _not_built(name: str) -> SimleaseError:
    return usage(f"simlease has no `{name}` command.", "`simlease --help` lists those it has.")


def _suggest(word: str) -> str:
    from difflib import get_close_matches

    firsts = {command.split()[0] for command in COMMANDS}
    close = (
        [command for command in COMMANDS if command.endswith(f" {word}")]
        or [first for first in sorted(firsts) if sorted(first) == sorted(word)]
        or get_close_matches(word, {*firsts, "--version"}, 1)
    )
    return f"Did you mean {' or '.join(f'`{each}`' for each in close)}?" if close else _SEE_HELP


def _overview(names: list[str]) -> str:
    commands = "".join(f"  {name:22}{COMMANDS[name][2]}\n" for name in names)
    return (
        "simlease lends devices to coding agents and CI jobs that run in parallel.\n\n"
        "usage: simlease [--url URL --token TOKEN | --local | --gateway] COMMAND ...\n\n"
        f"{commands}\n"
        "A worker is the daemon that lends one machine's devices. It starts on demand.\n"
        "A gateway is a daemon that gives several workers one address and one queue.\n\n"
        "`simlease COMMAND --help` lists a command's flags. Try:\n"
        "  simlease run --platform web -- printenv SIMLEASE_DEVICE_ADDRESS"
    )


def _fill_closed_streams() -> None:
    """A new socket could otherwise reuse a closed stream's descriptor and get our output."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
