"""One daemon's files."""

import contextlib
import json
import os
import secrets
import shutil
from pathlib import Path

from simlease.agent_device.host.confinement import Confinement
from simlease.config.agent_device import AGENT_BROWSER_VERSION

_LOG_TAIL_BYTES = 600
_CONSOLE_TOKEN = ".emulator_console_auth_token"


class DaemonFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / "output.log"
        self._state = path / "state"
        self._tmp = path / "tmp"
        self._short_tmp = path / "short-tmp"

    def make(self, confinement: Confinement, packages: str) -> dict[str, str]:
        """Returns the variables that tell the daemon where everything is."""
        self.path.mkdir(mode=0o700, parents=True)
        home, claims = self.path / "home", self.path / "claims"
        tools = self._state / "tools/agent-browser" / AGENT_BROWSER_VERSION
        for folder in (home, claims, tools, self._tmp):
            folder.mkdir(parents=True)
        if confinement.selectors.get("serial", "").startswith("emulator-"):
            # `adb emu` looks for it in HOME. Without it the console refuses, and adb exits 0.
            # It is copied, because adb does not follow a link.
            with contextlib.suppress(FileNotFoundError):
                shutil.copy(Path.home() / _CONSOLE_TOKEN, home)
        # What `agent-device web setup` would leave, without its download of a browser.
        (tools / "package").symlink_to(packages)
        (tools / "manifest.json").write_text("{}")
        policy, hook = self.path / "policy.json", self.path / "hook.mjs"
        policy.write_text(json.dumps(confinement.policy))
        # With a hook, the daemon demands a lease for every command and refuses host paths.
        tenant = json.dumps({"tenantId": confinement.tenant})
        hook.write_text(f"export default () => ({tenant});\n")
        # agent-browser's socket is under TMPDIR, and its path may have 103 bytes. The link is
        # recorded before it is made, so that it can be found after a crash.
        short = Path("/tmp", f"simlease-{secrets.token_hex(6)}")
        self._short_tmp.symlink_to(short)
        short.symlink_to(self._tmp)
        return {
            "HOME": str(home),
            "TMPDIR": str(short),
            "AGENT_DEVICE_HOME": str(home),
            "AGENT_DEVICE_STATE_DIR": str(self._state),
            "AGENT_DEVICE_CLAIMS_DIR": str(claims),
            "AGENT_DEVICE_DAEMON_POLICY": str(policy),
            "AGENT_DEVICE_HTTP_AUTH_HOOK": str(hook),
        }

    def announced(self, pid: int) -> tuple[int, str] | None:
        """The port and token, once that process listens."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            info = json.loads((self._state / "daemon.json").read_bytes())
            if info["pid"] == pid and info["token"]:
                return int(info["httpPort"]), str(info["token"])
        return None

    def log_tail(self) -> str:
        tail = b""
        for log in (self._state / "daemon.log", self.log):
            with contextlib.suppress(OSError), log.open("rb") as file:
                file.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
                tail += file.read(_LOG_TAIL_BYTES)
        text = tail[-_LOG_TAIL_BYTES:].decode(errors="replace")
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            short = self._short_tmp.readlink()
            if short.readlink() == self._tmp:
                os.unlink(short)
        shutil.rmtree(self.path, ignore_errors=True)
