"""What a scripted pool's hook writes to SIMLEASE_OUTPUT."""

import msgspec
from fuzz.harness import Target, scratch

from simlease.contract.driver import Handle
from simlease.contract.records import Spec
from simlease.drivers.scripted.state import DeviceFolder

DEVICE = Handle(id="dev_1", name="b1", spec=Spec("board", "board", "", False))


def read(data):
    folder = DeviceFolder(scratch())
    folder.report.write_bytes(data)
    return folder.apply_report(DEVICE, may_rename=True)


def check(data):
    try:
        device = read(data)
    except ValueError as error:
        assert "hunter2" not in str(error) or b"SIMLEASE_" in data, "it shows a value"
        return
    assert msgspec.json.decode(msgspec.json.encode(device), type=Handle) == device
    assert device.name.strip()
    for name, value in device.environment.items():
        assert name.isidentifier()
        assert not name.startswith("SIMLEASE_")
        assert "\0" not in value
    written = "".join(f"{name}={value}\n" for name, value in device.environment.items()).encode()
    if len(written) <= len(data) + 1:  # Invalid UTF-8 can make it longer.
        assert len(written) > 64 << 10 or read(written).environment == device.environment


TARGET = Target(
    check,
    covers=["drivers.scripted.state:DeviceFolder.apply_report"],
    seeds=[b"SIMLEASE_DEVICE=a\nSIMLEASE_DEVICE_ADDRESS=127.0.0.1:1\r\n\nKEY=hunter2\n"],
    words=["SIMLEASE_", "=", "\n", "\r"],
)
