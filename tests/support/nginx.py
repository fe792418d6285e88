"""A real nginx on loopback, configured from one of the examples but without TLS."""

import contextlib
import re
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.android_sdk import free_port
from support.waiting import until

_EXAMPLES = Path(__file__).parents[2] / "examples/nginx"
_NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")

needs_nginx = pytest.mark.skipif(not _NGINX, reason="nginx is not installed")


@contextlib.contextmanager
def running_nginx(example, folder, *gateway_urls, port=None, edit=lambda site: site):
    """Gives the port that it listens on. `edit` may change the example's text."""
    port, site = (
        port or free_port(),
        re.sub(r" *ssl_certificate.*\n", "", (_EXAMPLES / example).read_text()),
    )
    addresses = iter(urlsplit(url).netloc for url in gateway_urls)
    site = re.sub(r"127\.0\.0\.1:47.0", lambda _: next(addresses), site)
    site = edit(site.replace("listen 443 ssl", f"listen 127.0.0.1:{port}"))
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {folders}\n{site} }}"
    )
    with subprocess.Popen([_NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:

        def listening():
            assert nginx.poll() is None
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        try:
            until(listening)
            yield port
        finally:
            nginx.kill()
