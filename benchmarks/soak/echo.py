"""A device's port. It sends back all that follows the first line, which names a lease."""

import contextlib
import socket
import socketserver
import threading

from benchmarks.soak.records import NoteWriter, now

_ESTABLISHED = 1


class _Echo(socketserver.StreamRequestHandler):
    def handle(self):
        lease, last = None, None
        with contextlib.suppress(OSError):
            lease = self.rfile.readline().decode().strip()
            while data := self.rfile.read1(1 << 16):
                moment = now()
                # Bytes that are read after the worker has closed may have arrived long before.
                if self._is_open():
                    last = moment
                self.wfile.write(data)
        if last:
            self.server.book.write("received", sent=last, lease=lease, device=self.server.device)

    def _is_open(self):
        state = self.connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]
        return state == _ESTABLISHED


@contextlib.contextmanager
def echo_port(records, device):
    """Serves from this process, and leaves the port's number where the device's hook finds it."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Echo) as server:
        server.daemon_threads, server.device = True, device
        server.book = NoteWriter(records / f"{device}.notes", device)
        (records / f"{device}.port").write_text(f"{server.server_address[1]}\n")
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
