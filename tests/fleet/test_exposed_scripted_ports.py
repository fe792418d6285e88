"""A scripted device reaches its holder's ports, through a real gateway and locally.

The worker is on this machine, so the test connects to the device's address as the device would.
"""

import contextlib
import os
import select
import signal
import socket
import socketserver
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api import expose
from support.fleet import Fleet, pool
from support.waiting import until

# The hooks write down the variables that they are given.
BOARDS = pool("board", ["b1", "b2"], "reset = 'env >reset.env'\nscreenshot = 'env >hook.env'")
HOLD = 'echo "[\\"$SIMLEASE_LEASE_ID\\", \\"$SIMLEASE_EXPOSED_3000\\"]"; exec sleep 600'


class Server(socketserver.ThreadingTCPServer):
    """The holder's server. It greets with its port, and one byte then chooses what it does."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.port = self.server_address[1]
        self.heard = []

    def finish_request(self, connection, _):
        try:
            connection.sendall(self.port.to_bytes(2))
            match connection.recv(1):
                case b"e":  # Echo, and say `bye` after the end of input.
                    while block := connection.recv(1 << 16):
                        connection.sendall(block)
                    connection.sendall(b"bye")
                case b"l":  # End the output first, then listen.
                    connection.shutdown(socket.SHUT_WR)
                    self.heard.append(read_all(connection))
                case b"r":
                    reset(connection)
        except ConnectionResetError:
            self.heard.append("reset")


class Holder:
    def __init__(self, lab, server):
        self.lab, self.server = lab, server
        flags = ["--platform", "board", "--expose", f"3000:{server.port}"]
        self.job = lab.spawn("run", *flags, "--", "sh", "-c", HOLD)
        self.lease_id, self.address = self.job.first_json()

    def connect(self):
        host, port = self.address.split(":")
        return socket.create_connection((host, int(port)), 30)

    @contextlib.contextmanager
    def asking(self, mode):
        with self.connect() as connection:
            assert connection.recv(2, socket.MSG_WAITALL) == self.server.port.to_bytes(2)
            connection.sendall(mode)
            yield connection

    def echo(self, data):
        with self.asking(b"e") as connection, ThreadPoolExecutor(1) as threads:
            reply = threads.submit(read_all, connection)
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return reply.result()

    def is_refused(self):
        try:
            self.connect().close()
        except ConnectionRefusedError:
            return True
        return False

    def tool_variables(self):
        done = self.lab.cli("exec", self.lease_id, "sh", "env | grep _EXPOSED_")
        return done.stdout.split()

    def end(self):
        self.job.send(signal.SIGTERM)
        self.job.wait()


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


@pytest.fixture(scope="module")
def boards():
    with contextlib.closing(Fleet()) as fleet:
        fleet.start()
        fleet.bench = fleet.worker("bench", BOARDS)
        yield fleet


@pytest.fixture
def hold(boards):
    with contextlib.ExitStack() as stack:

        def hold(lab):
            server = stack.enter_context(Server())
            threading.Thread(target=server.serve_forever, args=(0.02,)).start()
            stack.callback(server.shutdown)
            holder = Holder(lab, server)
            stack.callback(holder.end)
            return holder

        yield hold


def test_a_connection_carries_all_its_bytes_and_the_way_that_it_ends(boards, hold):
    holder = hold(boards.agent())
    data = os.urandom(8 << 20)
    assert holder.echo(data) == data + b"bye"

    with holder.asking(b"l") as connection:
        assert read_all(connection) == b""
        connection.sendall(data)
    assert until(lambda: holder.server.heard) == [data]

    with holder.asking(b"r") as connection, pytest.raises(ConnectionResetError):
        connection.recv(1)

    with holder.asking(b"e") as connection:
        connection.sendall(b"x")
        assert connection.recv(1) == b"x"
        reset(connection)
    until(lambda: holder.server.heard[1:] == ["reset"])

    with contextlib.ExitStack() as stack:
        burst = [stack.enter_context(holder.connect()) for _ in range(50)]
        for number, connection in enumerate(burst):
            connection.sendall(b"e%02d" % number)
        for number, connection in enumerate(burst):
            expected = holder.server.port.to_bytes(2) + b"%02d" % number
            assert b"".join(connection.recv(1) for _ in expected) == expected


def test_a_holder_serves_only_the_ports_that_it_named(boards, hold):
    holder = hold(boards.agent())
    with socket.create_server(("127.0.0.1", 0)) as private:
        port = private.getsockname()[1]
        lease = {"id": holder.lease_id}
        exposed = expose(boards.gateway, lease, 4000, port, holder.lab.secret).json["environment"]
        host, here = exposed["SIMLEASE_EXPOSED_4000"].split(":")
        with socket.create_connection((host, int(here)), 30):
            assert holder.echo(b"named") == b"namedbye"
            assert select.select([private], [], [], 0)[0] == []


def test_each_holder_has_its_own_port_3000_until_its_lease_ends(boards, hold):
    first, second = hold(boards.agent()), hold(boards.agent())
    assert first.address != second.address
    for holder in (first, second):
        assert holder.echo(b"mine") == b"minebye"
        assert holder.tool_variables() == [f"SIMLEASE_EXPOSED_3000={holder.address}"]
    stolen = expose(boards.gateway, {"id": first.lease_id}, 3001, 3001, second.lab.secret)
    assert stolen.status == 403
    boards.bench.http("GET", f"/v1/leases/{first.lease_id}/screenshot")
    assert f"SIMLEASE_EXPOSED_3000={first.address}" in boards.bench.lines("hook.env")

    (boards.bench.home / "reset.env").unlink()
    with first.asking(b"e") as connection:
        assert boards.bench.http("DELETE", f"/v1/leases/{first.lease_id}").status == 202
        with pytest.raises(ConnectionResetError):
            connection.recv(1)
    until(first.is_refused)
    assert "_EXPOSED_" not in str(until(lambda: boards.bench.lines("reset.env")))
    assert second.echo(b"still") == b"stillbye"


def test_the_address_outlives_the_workers_daemon_for_remote_and_local_holders(boards, hold):
    remote, local = hold(boards.agent()), hold(boards.bench)
    assert local.address == f"127.0.0.1:{local.server.port}"

    boards.bench.crash()
    assert local.echo(b"meanwhile") == b"meanwhilebye"
    boards.bench.start()
    until(lambda: not remote.is_refused())

    for holder in (remote, local):
        assert holder.echo(b"again") == b"againbye"
        assert holder.tool_variables() == [f"SIMLEASE_EXPOSED_3000={holder.address}"]
