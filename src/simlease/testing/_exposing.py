"""The check of an `ExposingDriver`. It cannot make a device connect, so no bytes are sent."""

import asyncio
from collections.abc import Mapping

from msgspec.structs import replace

from simlease.contract.driver import ExposingDriver, Handle, Setup
from simlease.contract.errors import SimleaseError
from simlease.contract.records import ExposedPort
from simlease.testing._bench import Abort, Bench
from simlease.testing._report import require

_PORT = 38000


class _Target:
    """Stands for a holder on another machine. It listens on a port of its own, and hangs up."""

    local_port = None

    def __init__(self) -> None:
        self._server: asyncio.Server | None = None

    async def listen(self, port: int = 0) -> int:
        # A port that is asked for is not bound, since a program on this machine may want it.
        self._server = self._server or await asyncio.start_server(self.serve, "127.0.0.1", 0)
        return port or int(self._server.sockets[0].getsockname()[1])

    def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.close()

    def close(self) -> None:
        if self._server:
            self._server.close()


async def expose(bench: Bench) -> str:
    device, target = await bench.running(), _Target()
    usual_setup = device.setup
    try:
        if bench.offer.setup is not None:
            ports = (ExposedPort(_PORT, _PORT),) if bench.offer.exposes_at_start else ()
            device = await bench.step("reset", replace(device, setup=Setup(True, ports)))
        variables = await _expose(bench, device, target)
        await bench.restart_driver()
        await bench.require_running(device, "to a new instance of the driver")
        variables |= await _expose(bench, device, target)
    finally:
        device = await bench.step("reset", replace(device, setup=usual_setup))
        target.close()
    left = sorted(name for name, _ in variables.items() & _holders_variables(bench, device).items())
    require(not left, f"The next holder still gets {', '.join(left)}.")
    return "It exposes a port, also again as a new instance, and a reset drops its variables."


async def _expose(bench: Bench, device: Handle, target: _Target) -> dict[str, str]:
    driver = bench.driver
    assert isinstance(driver, ExposingDriver)
    variables = await driver.expose(device, _PORT, target)
    require(
        isinstance(variables, Mapping)
        and all(isinstance(each, str) for item in variables.items() for each in item),
        f"expose returned {variables!r}, not a mapping of names to strings.",
    )
    return dict(variables)


def _holders_variables(bench: Bench, device: Handle) -> dict[str, str]:
    variables = dict(device.environment)
    for tool in bench.offer.tools:
        try:
            variables |= bench.driver.command(device, tool, ["help"], confine_to=None).env
        except Abort:
            raise
        except SimleaseError:
            continue
    return variables
