"""Small servers on loopback for a browser to reach: a site, and a proxy that wants a password."""

import base64
import contextlib
import hashlib
import re
import select
import socket
import socketserver
import threading
from urllib.parse import parse_qs, urlsplit

_WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.connections, self.requests, self._tls = self.server_address[1], 0, [], tls
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, connection, _):
        self.connections += 1
        with contextlib.suppress(OSError, EOFError):
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            with connection:
                self.answer(connection)


class Site(Server):
    """Its page shows the request. `?to=URL` redirects, and `?js=CODE` is a script."""

    def answer(self, connection):
        self.requests.append(head := _head(connection))
        query = parse_qs(urlsplit(head.split()[1].decode()).query)
        size = re.search(rb"Content-Length: (\d+)", head)
        body, status = head + _read(connection, int(size[1]) if size else 0), "200 OK"
        headers = "Content-Type: text/html\r\nAccess-Control-Allow-Origin: *"
        if key := re.search(rb"Sec-WebSocket-Key: (\S+)", head):
            accept = base64.b64encode(hashlib.sha1(key[1] + _WEBSOCKET_GUID).digest()).decode()
            status, body = "101 Switching Protocols", b""
            headers = f"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}"
        elif "to" in query:
            status, headers = "302 Found", f"{headers}\r\nLocation: {query['to'][0]}"
        elif "js" in query:
            headers, body = "Content-Type: text/javascript", query["js"][0].encode()
        connection.sendall(f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body)


class Proxy(Server):
    """Speaks HTTP and SOCKS5, and leads every connection to `site`."""

    def __init__(self, site, user, password, tls=None):
        self._site, self._login = site, (user.encode(), password.encode())
        super().__init__(tls)

    def answer(self, connection):
        first = _read(connection, 1)
        start = self._socks(connection) if first == b"\5" else self._http(connection, first)
        with socket.create_connection(("127.0.0.1", self._site.port)) as site:
            site.sendall(start)
            while data := (ready := select.select([connection, site], [], [])[0][0]).recv(1 << 16):
                (site if ready is connection else connection).sendall(data)

    def _http(self, connection, first):
        head = first + _head(connection)
        login = b"Proxy-Authorization: Basic %s\r\n" % base64.b64encode(b":".join(self._login))
        if login not in head:
            connection.sendall(b"HTTP/1.1 407 Log in\r\nProxy-Authenticate: Basic\r\n\r\n")
            raise EOFError
        self.requests.append(b" ".join(head.split()[:2]).decode())
        if not head.startswith(b"CONNECT"):
            return head.replace(login, b"")
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return b""

    def _socks(self, connection):
        def counted():
            return _read(connection, _read(connection, 1)[0])

        connection.sendall(b"\5\2" if 2 in counted() else b"\5\xff")
        _read(connection, 1)
        if (counted(), counted()) != self._login:
            connection.sendall(b"\1\1")
            raise EOFError
        connection.sendall(b"\1\0")
        _read(connection, 4)
        self.requests.append(f"SOCKS {counted().decode()}:{int.from_bytes(_read(connection, 2))}")
        connection.sendall(b"\5\0\0\1" + bytes(6))
        return b""


def _read(connection, count):
    data = b""
    while len(data) < count:
        if not (more := connection.recv(count - len(data))):
            raise EOFError
        data += more
    return data


def _head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += _read(connection, 1)
    return head
