"""What a daemon does while it has its claim: load, listen, serve, and shut down."""

import contextlib
import functools
import gc
import logging
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web

from simlease.agent_device.front.routes import Front
from simlease.alerts.sender import HttpSender
from simlease.alerts.service import Alerts
from simlease.api.app import Api
from simlease.api.cdp import CdpRoutes
from simlease.api.monitoring import monitoring_routes
from simlease.authority import Ending, open_store
from simlease.config.settings import Settings
from simlease.contract.events import PendingEvent
from simlease.contract.journal import Journal
from simlease.contract.operations import (
    AGENT_DEVICE_OPERATIONS,
    ALERT_OPERATIONS,
    SETTINGS_OPERATIONS,
)
from simlease.daemon import tcp, tls
from simlease.daemon.fences import count_fences
from simlease.daemon.garbage_collection import collection_paused
from simlease.daemon.gateway import running_gateway
from simlease.daemon.listeners import Listeners
from simlease.daemon.preload import preload
from simlease.daemon.reloader import Reloader
from simlease.daemon.report import Report, starting_events
from simlease.daemon.reserve import keep_reserve
from simlease.daemon.running import Running
from simlease.daemon.standby import standby_app
from simlease.daemon.worker import running_worker
from simlease.gateway.event_sync import worker_label
from simlease.resident import Home, Server
from simlease.runtime.admission_command import AdmissionCommand
from simlease.storage.cell_journal import CellJournal
from simlease.storage.failover import Failover, require_own_state, require_workable_ttl
from simlease.storage.sqlite_journal import SqliteJournal
from simlease.system.ledger import Ledger
from simlease.system.tasks import Tasks

_log = logging.getLogger(__name__)


class Daemon:
    def __init__(
        self,
        server: Server,
        home: Home,
        settings: Settings,
        warnings: list[str],
        *,
        gateway: bool,
        on_reload: Callable[[Settings], None] = lambda _: None,
    ) -> None:
        self._server = server
        self._home = home
        self._gateway = gateway
        self._local = SqliteJournal(server.claim, settings.event_log)
        self.reloader = Reloader(
            home.directory, settings, warnings, self._reloaded, self._local, gateway=gateway
        )
        self._on_reload = on_reload
        self._alerts = Alerts(self._local, settings.alerts, worker_label, HttpSender)
        self._port: socket.socket | None = None
        self._report = Report(
            "gateway" if gateway else "worker",
            server.claim.epoch,
            self._local,
            home.database,
            self.reloader.findings,
            self._alerts.findings,
        )
        self._fences = functools.partial(count_fences, home.directory)
        self._listeners = Listeners()
        self._listening = False
        self._serving = True

    async def run(self) -> Ending | None:
        """Returns how the node lease ended, for a gateway that shares a store."""
        settings, local, server = self.reloader.settings, self._local, self._server
        preload()
        tasks = Tasks()
        async with contextlib.AsyncExitStack() as stack:
            # Closed last: until the service has stopped, callers are told to try again.
            stack.push_async_callback(self._listeners.close)
            stack.push_async_callback(tasks.close)
            stack.push_async_callback(self._alerts.close)
            stack.push_async_callback(self.reloader.close)
            # Before any device is touched, so that a port in use fails the start harmlessly.
            await self._bind()
            local.commit((), starting_events(server.beginning, server.claim.epoch))
            tasks.start(local.keep_pruning())
            tasks.start(keep_reserve(server.claim, self._home, local.written))
            if self._gateway and settings.gateway.store:
                require_workable_ttl(settings.gateway)
                store = self._report.store = open_store(settings.gateway.store)
                stack.push_async_callback(store.close)
                failover = Failover(
                    local, server.claim.epoch, self._stand_by, self._serve_cell, server.wait
                )
                return await failover.run(store, settings.gateway.node_ttl_ms)
            if self._gateway:
                require_own_state(local)
                admission = await self._admission_command()
                service = running_gateway(settings, local, local.clock, self._report, admission)
            else:
                service = running_worker(settings, Path(self._home.directory), local, self._report)
            self._alerts.serve(local)
            with collection_paused():
                running = await stack.enter_async_context(service)
                gc.freeze()
            await self._serve(running, local, server.wait)
        return None

    async def _bind(self) -> None:
        http, report = self.reloader.settings.http, self._report
        if http.enabled:
            secure = tls.load(http, Path(self._home.directory))
            port = self._port = tcp.bind(http, self._local, gateway=self._gateway)
            await self._listeners.add(port, (lambda: secure.context) if secure else None)
            report.url, report.public_url = tcp.url_of(port, http), tcp.public_url_of(port, http)
            report.pin = secure.pin if secure else None
            report.certificate = secure if isinstance(secure, tls.OperatorCertificate) else None

    async def _stand_by(self) -> None:
        self._report.standby = True
        app = standby_app(self._report, self.reloader, self._is_stopping, self._fences)
        self.reloader.resume()
        await self._answer_with(app)
        _log.info("standing by on %s", self._addresses())

    async def _serve_cell(
        self, journal: CellJournal, epoch: int, until: Callable[[], Awaitable[object]]
    ) -> None:
        self._report.standby, self._report.epoch = False, epoch
        await self.reloader.pause()
        self._alerts.serve(journal)
        settings, admission = self.reloader.settings, await self._admission_command()
        service = running_gateway(settings, journal, journal.clock, self._report, admission)
        async with service as running:
            await self._serve(running, journal, until)

    async def _admission_command(self) -> AdmissionCommand:
        """A gateway's. It is the only program that a gateway runs."""
        home = Path(self._home.directory)
        ledger = Ledger(home / "processes")
        await ledger.end_tools()
        return AdmissionCommand(self.reloader.settings.gateway.admission, ledger, home)

    async def _serve(
        self, running: Running, journal: Journal, until: Callable[[], Awaitable[object]]
    ) -> None:
        api = Api(running.service, journal, self._is_stopping)
        for route in (*monitoring_routes(running.service, journal, self._fences), *running.routes):
            api.add(route)
        cdp = CdpRoutes(running.service, lambda: self._report.public_url)
        cdp.mount(api)
        front = Front(running.service, running.host_link, api, self.reloader.settings)
        front.mount(api.app)
        api.add_operations(front, AGENT_DEVICE_OPERATIONS)
        api.add_operations(self._alerts, ALERT_OPERATIONS)
        api.add_operations(self.reloader, SETTINGS_OPERATIONS)

        async def reconfigure(settings: Settings) -> None:
            await running.reconfigure(settings)
            front.reconfigure(settings)

        self.reloader.resume(reconfigure)
        await self._answer_with(api.app)
        gc.freeze()  # What is loaded by now stays, so no collection need look at it again.
        _log.info("serving on %s, epoch %d", self._addresses(), self._report.epoch)
        try:
            await until()
        finally:
            self._serving = False
            await self.reloader.close()
            await cdp.stop()
            await front.stop()
        self._local.commit((), [PendingEvent("daemon.stopping", {})])

    def _reloaded(self, settings: Settings) -> None:
        self._local.settings = settings.event_log
        self._alerts.reconfigure(settings.alerts)
        if self._port is not None:
            self._report.public_url = tcp.public_url_of(self._port, settings.http)
        self._on_reload(settings)

    async def _answer_with(self, app: web.Application) -> None:
        # The unix socket first: whoever sees healthz answer over TCP may use the socket next.
        if not self._listening:
            self._listening = True
            await self._server.listen(self._listeners.add)
        await self._listeners.answer_with(app)

    def _is_stopping(self) -> bool:
        return self._server.stopping or not self._serving

    def _addresses(self) -> str:
        return " and ".join(filter(None, [self._home.socket, self._report.url]))
