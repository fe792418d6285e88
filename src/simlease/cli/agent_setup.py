"""`setup`: gives a coding agent the instructions as a skill, and optionally MCP servers."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from simlease.cli import output, tables, views
from simlease.cli.admin import diagnose
from simlease.cli.instructions import TEXT
from simlease.cli.invocation import Invocation, usage
from simlease.client.calls import Json
from simlease.contract.errors import SimleaseError


class _Agent(NamedTuple):
    program: str
    settings: str
    """Its folder in the user's home, which shows that it is used here."""
    variable: str
    """Moves that folder."""
    skills: str


_AGENTS = {
    "claude-code": _Agent("claude", ".claude", "CLAUDE_CONFIG_DIR", ".claude/skills"),
    "codex": _Agent("codex", ".codex", "CODEX_HOME", ".agents/skills"),
}
_MARK = "<!-- `simlease setup` wrote this file, and replaces it unless this line is removed. -->"
_SKILL = f"""\
---
name: simlease
description: Lease a simulator, emulator, phone or browser from simlease. Use it before you boot, \
install on, test on or take a screenshot of any device.
---

{_MARK}

{TEXT}
"""
_PROGRAM_SECONDS = 60
PLAYWRIGHT_MCP = "@playwright/mcp@0.0.86"
_SERVER_NAMES = {"mcp": "simlease", "browserMcp": "simlease-browser"}
_SERVER_WORDS = {
    "mcp": ["mcp"],
    # Playwright's own timeout would end a wait in the queue.
    "browserMcp": f"cdp -- npx -y {PLAYWRIGHT_MCP} --cdp-endpoint {{cdp}} --cdp-timeout 0".split(),
}


def setup(call: Invocation) -> int:
    call.switch("--user", "set it up for all your projects (the default)")
    call.switch("--project", "set it up in the current folder, to be committed")
    call.add("--tool", type=str.lower, choices=tuple(_AGENTS), help="default: those found here")
    call.switch("--mcp", "also register `simlease mcp` with the agent")
    call.switch("--no-mcp", "do not register it (the default)")
    call.switch("--browser-mcp", "also register Playwright MCP, on a leased browser; it needs npx")
    args = call.parse(json=True)
    for both, flags in (
        (args.user and args.project, "--user and --project"),
        (args.mcp and args.no_mcp, "--mcp and --no-mcp"),
    ):
        if both:
            raise usage(f"{flags} cannot go together.", "Pass one of them.")
    scope = "project" if args.project else "user"
    names = [args.tool] if args.tool else [name for name in _AGENTS if _is_used(_AGENTS[name])]
    if not names:
        raise usage(
            "Neither Claude Code nor Codex was found on this machine.",
            "Name one with --tool. For another agent: simlease instructions >> AGENTS.md",
        )
    if args.browser_mcp and not shutil.which("npx"):
        raise usage("--browser-mcp needs npx, which is not on the PATH.", "Install Node.js.")
    program = _own_command(scope, gateway=args.gateway)
    parts = [part for part, on in (("mcp", args.mcp), ("browserMcp", args.browser_mcp)) if on]
    tools = [_set_up(name, scope, program, parts) for name in names]
    findings, exit_code = _check_daemon(call)
    if parts == ["mcp"]:
        message = "For an agent to click and type in a browser, add --browser-mcp."
        findings.append({"kind": "setup", "severity": "info", "message": message})
    call.show({"scope": scope, "tools": tools, "findings": findings}, _show, even_if_piped=True)
    if failures := [step["reason"] for _, _, step in _steps(tools) if step["status"] == "failed"]:
        raise SimleaseError("TOOL_FAILED", " ".join(failures))
    return exit_code


def _set_up(name: str, scope: str, program: list[str], parts: list[str]) -> Json:
    agent = _AGENTS[name]
    done = {"tool": name, "skill": _write_skill(_skills_folder(agent, scope) / "simlease")}
    for part in parts:
        server = [*program, *_SERVER_WORDS[part]]
        done[part] = _register(agent.program, scope, _SERVER_NAMES[part], server)
    return done


def _settings_folder(agent: _Agent) -> Path:
    return Path(os.environ.get(agent.variable) or Path.home() / agent.settings)


def _is_used(agent: _Agent) -> bool:
    return os.path.isdir(_settings_folder(agent)) or shutil.which(agent.program) is not None


def _skills_folder(agent: _Agent, scope: str) -> Path:
    if scope == "project":
        return Path(agent.skills).absolute()
    if agent.program == "claude":  # Its skills move with its settings, and Codex's do not.
        return _settings_folder(agent) / "skills"
    return Path.home() / agent.skills


def _write_skill(folder: Path) -> Json:
    file, step = folder / "SKILL.md", {"path": str(folder)}
    try:
        old = file.read_text("utf-8-sig", "replace") if file.exists() else ""
        if old == _SKILL:
            return {"status": "unchanged", **step}
        if old.strip() and _MARK not in old:
            reason = f"{file} is someone's own. Delete it to get simlease's."
            return {"status": "skipped", **step, "reason": reason}
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(_SKILL, "utf-8")
    except OSError as error:
        return {"status": "failed", **step, "reason": f"Cannot write {file}: {error.strerror}."}
    return {"status": "wrote", **step}


def _own_command(scope: str, *, gateway: bool) -> list[str]:
    """A project's entry is for other machines too. A user's must not depend on the agent's PATH."""
    script = os.path.abspath(sys.argv[0])
    if scope == "project":
        program = ["simlease"]
    elif os.path.basename(script) == "simlease":
        program = [script]
    else:
        program = [sys.executable, "-P", "-m", "simlease"]
    return [*program, *(["--gateway"] if gateway else [])]


def _register(program: str, scope: str, name: str, server: list[str]) -> Json:
    if program == "codex" and scope == "project":
        reason = "Codex registers servers only for a user. Run this again with --user."
        return {"status": "skipped", "reason": reason}
    where = ["--scope", scope] if program == "claude" else []
    argv = [program, "mcp", "add", *where, name, "--", *server]
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROGRAM_SECONDS,
        )
    except OSError as error:
        why = f"could not be run ({error.strerror}); is {program} on the PATH?"
    except subprocess.TimeoutExpired:
        why = f"did not end within {_PROGRAM_SECONDS} s."
    else:
        said = (done.stderr.strip() or done.stdout.strip())[-300:]
        if done.returncode == 0:
            return {"status": "added"}
        if "already exists" in said:
            return {"status": "unchanged"}
        why = f"exited with {done.returncode}: {said}"
    return {"status": "failed", "reason": f"`{shlex.join(argv)}` {why}"}


def _check_daemon(call: Invocation) -> tuple[list[Json], int]:
    try:
        return diagnose(call, {})
    except SimleaseError as error:
        if error.code != "FORBIDDEN":
            return [{"kind": "doctor", "severity": "error", **error.to_wire()}], error.exit_code
        message = "The daemon accepts this token. Only an operator can run `doctor` on it."
        return [{"kind": "doctor", "severity": "info", "message": message}], 0


def _steps(tools: list[Json]) -> list[tuple[str, str, Json]]:
    return [
        (t["tool"], part, t[part]) for t in tools for part in ("skill", *_SERVER_NAMES) if part in t
    ]


def _show(report: Json) -> None:
    rows = [
        (tool, part, step["status"], step.get("reason") or step.get("path", ""))
        for tool, part, step in _steps(report["tools"])
    ]
    tables.table(("AGENT", "PART", "RESULT", tables.NOTE), rows, essential=3)
    output.text("")
    views.findings(report)
