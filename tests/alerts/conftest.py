import contextlib
import ssl

import pytest
from support.webhooks import Receiver

from simlease.config.settings import Http
from simlease.daemon import tls


@pytest.fixture
def certificate(tmp_path):
    """A server's TLS context for loopback, and the file that makes a client trust it."""
    tls.load(Http(tls=True), tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file := tmp_path / tls.CERTIFICATE_FILE, tmp_path / tls.KEY_FILE)
    return context, str(file)


@pytest.fixture
def receiver():
    """`receiver(status)` starts one."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **more: stack.enter_context(contextlib.closing(Receiver(*args, **more)))
