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
    from simlease.authority import StorageError as StorageError

    from ._client import Client as Client
    from ._errors import AlreadyRunning as AlreadyRunning
    from ._errors import ResidentError as ResidentError
    from ._errors import StartFailed as StartFailed
    from ._errors import UnusableHome as UnusableHome
    from ._holder import Holder as Holder
    from ._holder import Stopped as Stopped
    from ._holder import find_holder as find_holder
    from ._holder import stop as stop
    from ._home import Home as Home
    from ._home import socket_path as socket_path
    from ._server import Server as Server
    from ._start_file import report_failure as report_failure
    from ._takeover import Beginning as Beginning
else:
    from simlease._lazy import export_lazily as _export_lazily

    _EXPORTS = {
        "_client": ["Client"],
        "_errors": ["AlreadyRunning", "ResidentError", "StartFailed", "UnusableHome"],
        "_holder": ["Holder", "Stopped", "StorageError", "find_holder", "stop"],
        "_home": ["Home", "socket_path"],
        "_server": ["Server"],
        "_start_file": ["report_failure"],
        "_takeover": ["Beginning"],
    }
    __all__ = _export_lazily(globals(), _EXPORTS)
