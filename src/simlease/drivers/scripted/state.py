"""What is stored about a scripted device, and what its hooks may report."""

import contextlib
import re
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from simlease.contract.driver import Handle
from simlease.contract.records import Record
from simlease.system import disk, preallocated

_VERSION = 1
_REPORT_BYTES = 64 << 10
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

Phase = Literal["partial", "stopped", "starting", "running"]
"""`partial`: its create hook did not finish, or what that hook left running has been ended."""


class State(Record, frozen=True, kw_only=True, omit_defaults=False):
    version: int = _VERSION
    device: Handle
    phase: Phase
    boot: str = ""
    """The machine's boot id when the device was started."""
    has_processes: bool = False
    """Whether the hook that started it left processes running."""
    is_new: bool = False
    """It was created and has never been started, so it needs no reset."""
    before_restore: dict[str, str | None] = {}
    """What each variable that the restore hook reported was before. None if it was unset."""


class DeviceFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.scratch = path / "scratch"
        self.report = path / "output"
        self._state = path / "state.json"
        self._exposed = path / "exposed.json"

    def load(self) -> State | None:
        """None if there is no file, or a power cut left it incomplete."""
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            state = msgspec.json.decode(self._state.read_bytes(), type=State)
            if state.version > _VERSION:
                raise OSError(f"{self._state} was written by a newer simlease")
            return state
        return None

    def save(self, state: State) -> State:
        preallocated.replace_file(self._state, msgspec.json.encode(state))
        return state

    def exposed(self) -> dict[int, int]:
        """For each port that the holder has exposed, the port of this machine that leads there."""
        try:
            return msgspec.json.decode(self._exposed.read_bytes(), type=dict[int, int])
        except (OSError, msgspec.DecodeError):
            return {}

    def save_exposed(self, ports: dict[int, int]) -> None:
        preallocated.replace_file(self._exposed, msgspec.json.encode(ports))

    def forget_exposed(self) -> None:
        preallocated.remove_file(self._exposed)

    def sync(self) -> None:
        """Make what was saved survive a power cut."""
        for path in (self._state, self.path, self.path.parent):
            disk.fsync_path(path)

    def apply_report(self, device: Handle, *, may_rename: bool) -> Handle:
        """Apply a hook's SIMLEASE_OUTPUT. A ValueError's message reads on from the hook's name."""
        try:
            with self.report.open("rb") as file:
                data = file.read(_REPORT_BYTES + 1)
        except FileNotFoundError:
            return device
        if len(data) > _REPORT_BYTES:
            raise ValueError(f"wrote more than {_REPORT_BYTES} bytes to SIMLEASE_OUTPUT")
        for number, line in enumerate(data.splitlines(), 1):
            if not line.strip():
                continue
            name, equals, value = line.decode(errors="replace").partition("=")
            if not (equals and _VARIABLE.fullmatch(name)) or "\0" in value:
                # The line itself may be a password.
                raise ValueError(f"wrote line {number} of SIMLEASE_OUTPUT in no NAME=VALUE form")
            if name == "SIMLEASE_DEVICE_ADDRESS":
                device = replace(device, address=value.strip() or None)
            elif name == "SIMLEASE_DEVICE" and may_rename and value.strip():
                device = replace(device, name=value.strip())
            elif name.startswith("SIMLEASE_"):
                raise ValueError(
                    f"reported {name}; of simlease's own variables a hook may report only "
                    "SIMLEASE_DEVICE_ADDRESS, and create also a SIMLEASE_DEVICE that is not empty"
                )
            else:
                device = replace(device, environment={**device.environment, name: value})
        return device
