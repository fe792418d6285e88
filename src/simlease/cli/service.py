"""`daemon install` and `daemon uninstall`: a systemd user unit or a launchd agent.

Both managers kill a service's children when it stops, unless told not to. Devices must outlive
the daemon, so the unit sets KillMode and the plist sets AbandonProcessGroup.
"""

import contextlib
import hashlib
import os
import plistlib
import shutil
import subprocess
import time
from pathlib import Path

from simlease.cli import output
from simlease.cli.invocation import Invocation, usage
from simlease.cli.joining import why_no_link
from simlease.client.calls import Client
from simlease.client.local import LocalEndpoint
from simlease.config.constraints import as_tuple
from simlease.config.load import load_settings
from simlease.config.service_variables import FILE_NAME, encode_variables, select_variables
from simlease.contract.errors import SimleaseError
from simlease.contract.text import is_one_line
from simlease.system.clocks import ListeningClock
from simlease.system.private_files import write_private

_MANAGER_SECONDS = 60
_START_MS = 30_000
_POLL_SECONDS = 0.05
_UNLOAD_MS = 30_000
"""launchd gives a service 20 s to exit before it kills it."""
_BOOTSTRAP_PAUSES_SECONDS = (0.1, 0.5, 1, 2)
# Without these, a daemon that the manager starts would not find the user's device tools.
_KEPT_VARIABLES = (
    *("PATH", "LANG", "DEVELOPER_DIR", "JAVA_HOME", "PLAYWRIGHT_BROWSERS_PATH"),
    *("ANDROID_HOME", "ANDROID_SDK_ROOT", "ANDROID_USER_HOME"),
)


def install(call: Invocation) -> None:
    call.parse(json=True)
    home = call.home()
    manager, endpoint = _find_manager(home), call.daemon()
    # The manager would restart a daemon with bad settings for ever.
    settings, _ = load_settings(home)
    private = select_variables(os.environ, settings.gateway.store)
    kept = {name: os.environ[name] for name in _KEPT_VARIABLES if os.environ.get(name)}
    definition = manager.define(
        endpoint.command, {**kept, "SIMLEASE_HOME": endpoint.root}, endpoint.home.log
    )
    manager.check()
    endpoint.prepare()
    files = {Path(home, FILE_NAME): encode_variables(private), manager.file: definition}
    previous = {path: path.read_bytes() if path.is_file() else None for path in files}
    try:
        for path, content in files.items():
            _store(path, content)
        # The manager's daemon would exit at once if another were still running.
        endpoint.stop()
        manager.load()
    except SimleaseError:
        for path, former in previous.items():
            _store(path, former)
        raise
    saved = f" Saved {', '.join(sorted(private))} in {Path(home, FILE_NAME)}." if private else ""
    urls = () if call.is_gateway else as_tuple(settings.gateway.url)
    uplink = {"uplink": _check_link(manager, endpoint, len(urls))} if urls else {}
    call.report(
        {"status": "installed", "manager": manager.kind, "path": str(manager.file), **uplink},
        f"Installed {manager.file}. {manager.kind} starts the daemon now and at each login.{saved}",
    )


def _check_link(
    manager: "_Systemd | _Launchd", endpoint: LocalEndpoint, urls: int
) -> dict[str, object]:
    """A service may be denied a network that the user's shell has.

    It stays installed either way, since the gateway may only be down for now.
    """
    try:
        _await_daemon(manager, endpoint)
        why = why_no_link(Client(endpoint), urls)
    except SimleaseError as error:
        why = f"the gateway: {str(error).rstrip('.')}"
    if why is None:
        return {"connected": True}
    output.notice(f"The service is installed, but has no link to {why}.")
    return {"connected": False, "reason": why}


def uninstall(call: Invocation) -> None:
    call.parse(json=True)
    manager = _find_manager(call.home())
    _store(Path(call.home(), FILE_NAME), None)
    if not manager.file.exists():
        call.report({"status": "not-installed"}, "The daemon is not installed as a service.")
        return
    manager.remove()
    call.report(
        {"status": "uninstalled", "manager": manager.kind, "path": str(manager.file)},
        f"Removed {manager.file}. Commands start the daemon on demand. "
        "Leases are kept, except agent-device's, which end.",
    )


def installed_manager(home: str) -> "_Systemd | _Launchd | None":
    with contextlib.suppress(SimleaseError):
        if (manager := _find_manager(home)).file.exists():
            return manager
    return None


def restart_service(manager: "_Systemd | _Launchd", endpoint: LocalEndpoint) -> None:
    manager.check()
    endpoint.stop()  # It may be one that a command started, which the manager does not know.
    manager.restart()
    _await_daemon(manager, endpoint)


def _await_daemon(manager: "_Systemd | _Launchd", endpoint: LocalEndpoint) -> None:
    clock = ListeningClock()
    # Only watching: a call would start a daemon of our own, ahead of the manager's.
    while not endpoint.answers():
        if clock.now() > _START_MS:
            raise SimleaseError(
                "DAEMON_STARTUP_FAILED",
                f"{manager.kind} was told to start the daemon, and none has answered.",
                hint=f"The daemon's log is {endpoint.home.log}.",
            )
        time.sleep(_POLL_SECONDS)


class _Systemd:
    kind = "systemd"

    def __init__(self, name: str) -> None:
        config = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        self.file = Path(config, "systemd", "user", f"{name}.service")

    def define(self, command: tuple[str, ...], env: dict[str, str], log: str) -> bytes:
        if not is_one_line(log):
            raise usage("SIMLEASE_HOME has a character that a unit cannot hold.", "Rename it.")
        # Unlike SIGHUP, the command waits for the reload, and fails if the file is bad.
        reload = ["reload" if word == "run" else word for word in command]
        lines = (
            "# Written by `simlease daemon install`.",
            "[Unit]",
            "Description=simlease device leases",
            "",
            "[Service]",
            f"ExecStart={' '.join(map(_quote, command))}",
            f"ExecReload={' '.join(map(_quote, reload))}",
            *(f"Environment={_quote(f'{name}={value}')}" for name, value in env.items()),
            f"StandardOutput=append:{log.replace('%', '%%')}",
            "StandardError=inherit",
            "KillMode=process",
            "Restart=on-failure",
            "RestartSec=1",
            "",
            "[Install]",
            "WantedBy=default.target",
            "",
        )
        return "\n".join(lines).encode()

    def check(self) -> None:
        _manage("systemctl", "--user", "daemon-reload")

    def load(self) -> None:
        _manage("systemctl", "--user", "daemon-reload")
        _manage("systemctl", "--user", "enable", "--now", self.file.name)

    def restart(self) -> None:
        _manage("systemctl", "--user", "restart", self.file.name)

    def remove(self) -> None:
        _manage("systemctl", "--user", "disable", "--now", self.file.name)
        _store(self.file, None)
        _manage("systemctl", "--user", "daemon-reload")


class _Launchd:
    kind = "launchd"

    def __init__(self, name: str) -> None:
        self._label = f"local.{name}"
        self._domain = f"gui/{os.getuid()}"
        self.file = Path.home() / "Library" / "LaunchAgents" / f"{self._label}.plist"

    def define(self, command: tuple[str, ...], env: dict[str, str], log: str) -> bytes:
        agent = {
            "Label": self._label,
            "ProgramArguments": list(command),
            "EnvironmentVariables": env,
            "StandardOutPath": log,
            "StandardErrorPath": log,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "AbandonProcessGroup": True,
            "ProcessType": "Interactive",  # Otherwise launchd throttles the devices.
        }
        try:
            return plistlib.dumps(agent)
        except ValueError:
            raise usage(
                "SIMLEASE_HOME or PATH has a character that a plist cannot hold.", "Rename it."
            ) from None

    def check(self) -> None:
        _manage("launchctl", "print", self._domain)

    def load(self) -> None:
        self._unload()
        bootstrap = ("launchctl", "bootstrap", self._domain, str(self.file))
        # Even when the old service is no longer listed, this can fail with error 5 for a moment.
        for pause in _BOOTSTRAP_PAUSES_SECONDS:
            if _manage(*bootstrap, check=False):
                return
            time.sleep(pause)
        _manage(*bootstrap)

    def restart(self) -> None:
        if not _manage("launchctl", "kickstart", f"{self._domain}/{self._label}", check=False):
            self.load()

    def remove(self) -> None:
        self._unload()
        _store(self.file, None)

    def _unload(self) -> None:
        service = f"{self._domain}/{self._label}"
        if not _manage("launchctl", "print", service, check=False):
            return
        # bootout returns while the service is still being removed, sometimes with an error.
        _manage("launchctl", "bootout", service, check=False)
        clock = ListeningClock()
        while _manage("launchctl", "print", service, check=False):
            if clock.now() > _UNLOAD_MS:
                _manage("launchctl", "bootout", service)  # For launchctl's reason, if it has one.
                raise SimleaseError(
                    "TOOL_FAILED",
                    f"launchd still has {service} {_UNLOAD_MS // 1000} s after `bootout`.",
                    hint=f"`launchctl print {service}` shows its state.",
                )
            time.sleep(_POLL_SECONDS)


def _find_manager(home: str) -> _Systemd | _Launchd:
    name = "simlease"
    if home != os.path.expanduser("~/.simlease"):
        name += f"-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}"
    if shutil.which("launchctl"):
        return _Launchd(name)
    if shutil.which("systemctl"):
        return _Systemd(name)
    raise SimleaseError(
        "CAPABILITY_MISSING",
        "This machine has neither systemctl nor launchctl.",
        hint="Have your own supervisor run `simlease daemon run`, or let commands start it.",
    )


def _manage(*argv: str, check: bool = True) -> bool:
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_MANAGER_SECONDS
        )
        if done.returncode == 0 or not check:
            return done.returncode == 0
        cause = done.stderr.decode(errors="replace").strip()[-500:] or f"exit {done.returncode}"
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    raise SimleaseError(
        "TOOL_FAILED",
        f"`{' '.join(argv)}` failed: {cause.rstrip('.')}.",
        hint="Run this from a login session. Without a service, commands still start the daemon.",
    )


def _store(path: Path, content: bytes | None) -> None:
    try:
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_private(path, content)
    except OSError as error:
        raise SimleaseError("INTERNAL", f"Cannot write {path}: {error.strerror}.") from None


def _quote(word: str) -> str:
    """One word of a unit file, where `%` starts a specifier."""
    plain = "".join(
        c if c.isprintable() and c not in '\\"' else "".join(f"\\x{b:02x}" for b in os.fsencode(c))
        for c in word
    )
    return f'"{plain.replace("%", "%%")}"'
