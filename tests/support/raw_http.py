"""Many plain sockets to a test's own daemon, for callers that are slow, silent or numerous."""

import contextlib
import http.client
import resource
import select
import socket
from urllib.parse import urlsplit

from support.lab import Reply


class Sockets(contextlib.ExitStack):
    """Closes every socket that it opened."""

    def __init__(self, lab):
        super().__init__()
        self._lab, self._port = lab, urlsplit(lab.url).port
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))

    def open(self, data=b"", *, local=False):
        sock = self.enter_context(socket.socket(socket.AF_UNIX if local else socket.AF_INET))
        sock.settimeout(60)
        sock.connect(str(self._lab.home / "daemon.sock") if local else ("127.0.0.1", self._port))
        sock.sendall(data)
        return sock

    def call(self, route, token=None, *headers, local=False):
        """Send a request's head, and leave the reply unread."""
        lines = [f"{route} HTTP/1.1", "Host: test", *headers]
        lines += [f"Authorization: Bearer {token}"] if token else []
        return self.open("\r\n".join([*lines, "", ""]).encode(), local=local)


def reply_on(sock):
    with contextlib.closing(http.client.HTTPResponse(sock)) as response:
        response.begin()
        return Reply(response.status, response.headers, response.read())


def readable(sockets):
    """The sockets that the daemon has answered or closed."""
    poll = select.poll()
    for sock in sockets:
        poll.register(sock, select.POLLIN)
    ready = {fd for fd, _ in poll.poll(0)}
    return [sock for sock in sockets if sock.fileno() in ready]
