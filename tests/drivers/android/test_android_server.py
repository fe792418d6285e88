"""The adb servers and the console, against the real adb."""

import shutil
import signal
import socket
from pathlib import Path

import pytest
from support.waiting import eventually

from simlease.drivers import SimleaseError
from simlease.drivers.android import ports
from simlease.drivers.android.adb import Adb, announce, server_version
from simlease.drivers.android.private_server import PrivateServer
from simlease.drivers.android.shared_server import SharedServer


@pytest.fixture
def adb(tmp_path, monkeypatch):
    if not (program := shutil.which("adb")):
        pytest.skip("adb is not installed")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return Path(program)


def server(host, port=None):
    return PrivateServer(host.folder("android"), host.ledger.scope("server"), port)


async def test_the_server_is_adopted_replaced_on_its_port_and_ended(host, adb):
    scope = host.ledger.scope("server")
    port = await server(host).ensure(adb)
    [first] = scope.spawned()
    client = Adb(adb, port, host.ledger.scope("tools"), 30_000, "nothing")
    await client.drop_connections()
    assert await server(host).ensure(adb) == port
    assert scope.spawned() == [first]

    first.send(signal.SIGKILL)
    await eventually(lambda: not first.is_alive())
    with pytest.raises(SimleaseError, match="cannot connect to daemon"):
        await client.devices()
    assert ports.is_free(port), "a client call started a server"

    assert await server(host).ensure(adb) == port
    assert await server_version(port) >= 39
    await server(host).end_unless(lambda: False)
    assert ports.is_free(port)


async def test_an_announced_emulator_is_dialled_and_listed_until_it_is_hung_up_on(host, adb):
    port = await server(host).ensure(adb)
    with socket.create_server(("127.0.0.1", 0)) as emulator:
        console = emulator.getsockname()[1] - 1
        client = Adb(adb, port, host.ledger.scope("tools"), 30_000, f"emulator-{console}")
        await announce(port, console)
        await announce(port, console)
        listing = await eventually(client.devices)
        assert [(d.serial, d.state) for d in listing.values()] == [(client.serial, "offline")]
        assert "offline" in await client.why_not_ready()
        emulator.settimeout(30)
        with emulator.accept()[0] as link:
            link.settimeout(30)
            await client.drop_connections()
            assert link.makefile("rb").read().startswith(b"CNXN")  # Read to its end.

        async def dialled_again():
            await announce(port, console)
            return await client.devices()

        await eventually(dialled_again)


async def test_a_port_that_someone_else_holds_is_never_used(host, adb):
    port = await server(host).ensure(adb)
    await server(host).end_unless(lambda: False)
    with socket.create_server(("127.0.0.1", port)):
        with pytest.raises(SimleaseError, match="did not start"):
            await server(host, port).ensure(adb)
        assert await server(host).ensure(adb) != port


async def test_the_phones_server_is_started_outside_the_ledger(host, adb, monkeypatch):
    for name in ("ADB_USB", "ADB_EMU", "ADB_MDNS"):
        monkeypatch.setenv(name, "0")
    client = Adb(adb, ports.any_free(), host.ledger.scope("tools"), 30_000)
    try:
        assert await SharedServer().devices(client) == {}
        await client.scope.end(grace_ms=0)
        assert host.ledger.names() == []
        assert await server_version(client.port)
    finally:
        await client.run("kill-server")


def test_a_reserved_port_is_not_chosen_again_before_its_emulator_binds_it():
    with ports.reserved_for_emulator(None, ()) as first:
        with ports.reserved_for_emulator(first, ()) as second:
            assert second != first
        taken = socket.create_server(("127.0.0.1", first + 1))
    with taken, ports.reserved_for_emulator(first, ()) as third:
        assert third != first
