"""Exposes a port, and has the device itself connect to it."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping

from msgspec.structs import replace

from simlease.contract.driver import ExposingDriver
from simlease.contract.errors import SimleaseError
from simlease.contract.records import ExposedPort
from simlease.drivers.web.devtools import call_browser
from simlease.testing._bench import Bench
from simlease.testing._probes import HeldDevice
from simlease.testing._report import NotRun, Violation

_LOOPBACK = "127.0.0.1"
_ARRIVAL_S = 90
"""Safari's first start on a slow machine takes much of this."""
_REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"


class _Server:
    """Stands for a server of a holder on another machine."""

    local_port = None

    def __init__(self) -> None:
        self.reached = asyncio.Event()
        self._listeners: list[asyncio.Server] = []

    async def listen(self, port: int = 0) -> int:
        try:
            self._listeners.append(await asyncio.start_server(self.serve, _LOOPBACK, port))
        except OSError as error:
            raise SimleaseError("PORT_IN_USE", f"Cannot listen on {port}: {error}.") from error
        return int(self._listeners[-1].sockets[0].getsockname()[1])

    def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reached.set()
        writer.write(_REPLY)
        writer.close()

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()


async def _from_browser(device: HeldDevice, port: int) -> None:
    address, url = device.handle.address or "", f"http://localhost:{port}/"
    await call_browser(address, "Target.createTarget", timeout_s=_ARRIVAL_S, url=url)


async def _from_simulator(device: HeldDevice, port: int) -> None:
    await device.run("simctl", "openurl", f"http://localhost:{port}/")


async def _from_emulator(device: HeldDevice, port: int) -> None:
    await device.run("adb", "shell", f"toybox nc -w 5 {_LOOPBACK} {port}")


_CONNECTS: Mapping[str, Callable[[HeldDevice, int], Awaitable[None]]] = {
    "web": _from_browser,
    "ios": _from_simulator,
    "android": _from_emulator,
}


async def expose(bench: Bench) -> str:
    driver = bench.driver
    if not isinstance(driver, ExposingDriver):
        raise NotRun("Its driver cannot expose ports.")
    if (connect := _CONNECTS.get(driver.platform)) is None:
        raise NotRun("simlease does not know how to make such a device open a connection.")
    with socket.create_server((_LOOPBACK, 0)) as unused:
        port = unused.getsockname()[1]
    device, server = await bench.running(), _Server()
    if bench.offer.setup is not None:
        ports = (ExposedPort(port, port),) if bench.offer.exposes_at_start else ()
        setup = replace(device.setup, by_token=True, ports=ports)
        device = await bench.step("reset", replace(device, setup=setup))
    try:
        await driver.expose(device, port, server)
        await connect(bench.held(device), port)
        await asyncio.wait_for(server.reached.wait(), _ARRIVAL_S)
    except TimeoutError:
        raise Violation(f"No connection came from the device within {_ARRIVAL_S} s.") from None
    finally:
        server.close()
    return f"The device connected to its localhost:{port}, and reached the holder's server."
