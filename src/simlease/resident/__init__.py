"""A local server that its clients start on demand, and of which only one serves.

Both halves name the same `Home`:

    home = Home("~/.app", name="daemon", database="app.db", hello="/v1/healthz")

The server, under asyncio:

    try:
        async with await Server.start(home, migrations=MIGRATIONS) as server:
            loop.add_signal_handler(signal.SIGTERM, server.stop)
            state = load(server.claim)
            await server.listen(lambda sock: web.SockSite(runner, sock).start())
            await server.wait()
            await runner.cleanup()
    except AlreadyRunning:
        pass
    except (StorageError, ResidentError) as error:
        report_failure(home, error.code, str(error), hint=error.hint)

The client, which is synchronous:

    client = Client(home, [sys.executable, "-m", "app.server"])
    with client.connect() as sock:
        sock.sendall(request)
        client.wait_for_reply(sock)
        reply = sock.recv(65536)
"""

# Names load on first use, and not even `typing` is imported: every client pays for this file.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from simlease.authority import StorageError

    from ._client import Client
    from ._errors import AlreadyRunning, ResidentError, StartFailed, UnusableHome
    from ._holder import Holder, Stopped, find_holder, stop
    from ._home import Home, socket_path
    from ._server import Server
    from ._start_file import report_failure
    from ._takeover import Beginning
else:
    from simlease._lazy import export_lazily as _export_lazily

    _MODULES = {
        "AlreadyRunning": "_errors",
        "Beginning": "_takeover",
        "Client": "_client",
        "Holder": "_holder",
        "Home": "_home",
        "ResidentError": "_errors",
        "Server": "_server",
        "StartFailed": "_errors",
        "Stopped": "_holder",
        "StorageError": "_holder",
        "UnusableHome": "_errors",
        "find_holder": "_holder",
        "report_failure": "_start_file",
        "socket_path": "_home",
        "stop": "_holder",
    }
    _export_lazily(globals(), _MODULES)

__all__ = [
    "AlreadyRunning",
    "Beginning",
    "Client",
    "Holder",
    "Home",
    "ResidentError",
    "Server",
    "StartFailed",
    "Stopped",
    "StorageError",
    "UnusableHome",
    "find_holder",
    "report_failure",
    "socket_path",
    "stop",
]
