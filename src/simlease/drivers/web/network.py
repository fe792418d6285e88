"""Sets up each browser's exposed ports, in the way that its holder and its worker allow.

| Holder                          | localhost:PORT is led to the holder by                    |
| local                           | a resolver rule, so that the browser needs no daemon      |
| token                           | a SOCKS server, so that a port can be exposed at any time |
| token, with an operator's proxy | a resolver rule that names a listener of the daemon       |
| any, with `proxy` or `allow`    | a SOCKS server, through which every connection goes       |
"""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from simlease.contract.driver import PortTarget, Setup
from simlease.contract.errors import SimleaseError
from simlease.drivers.web import routing
from simlease.drivers.web.loopback import LoopbackProxy, Relay
from simlease.drivers.web.operator_routes import OperatorRoutes
from simlease.drivers.web.options import Options, options_of
from simlease.drivers.web.ports import free_port
from simlease.drivers.web.profile import Launch, Profile


class Networks:
    def __init__(self, args: Sequence[str]) -> None:
        self.exposes_at_start = routing.has_own_routes(args)
        self._args = args
        self._operator = OperatorRoutes(args)
        self._proxies: dict[str, LoopbackProxy] = {}
        self._listening = asyncio.Lock()

    def share_listeners_with(self, former: "Networks") -> None:
        self._proxies, self._listening = former._proxies, former._listening

    def check(self, options: Options) -> None:
        if options.allow and not options.proxy and self._operator.unsupported:
            raise SimleaseError(
                "BAD_REQUEST",
                f"The option allow cannot work here: this worker's proxy is "
                f"{self._operator.unsupported}.",
                hint="Set the option proxy too, or name the proxy with --proxy-server in web.args.",
            )

    async def open(self, device_id: str, setup: Setup, former: Launch) -> Launch:
        """Listen for a browser that is about to be launched. Its exposed ports stay exposed."""
        await self.close(device_id)
        launch = Launch(setup=setup, exposed=former.exposed)
        is_relayed = options_of(setup).is_relayed
        if not (setup.by_token or is_relayed):
            return launch
        proxy = self._proxy(device_id, launch)
        async with self._listening:
            if is_relayed or not self.exposes_at_start:
                await proxy.listen_for_socks(port := free_port())
                return replace(launch, socks_port=port)
            listeners = {}
            for each in setup.ports:
                listeners[each.port] = free_port()
                await proxy.listen_for_exposed(listeners[each.port], each.port)
            return replace(launch, listeners=listeners)

    async def resume(self, device_id: str, launch: Launch) -> None:
        """Listen for a browser that a former daemon may have launched. Raises OSError."""
        if launch.setup.by_token or launch.socks_port:
            async with self._listening:
                proxy = self._proxy(device_id, launch)
                if launch.socks_port:
                    await proxy.listen_for_socks(launch.socks_port)
                for exposed, port in launch.listeners.items():
                    await proxy.listen_for_exposed(port, exposed)

    def arguments(self, launch: Launch) -> list[str]:
        """`web.args`, with the flags that lead the browser's connections where `launch` says."""
        options = options_of(launch.setup)
        args = self._args
        if launch.setup.by_token:
            args = routing.without_reserved_ports(args)
        if options.is_relayed:
            assert launch.socks_port is not None
            return routing.with_relay(args, launch.socks_port, is_only_way=bool(options.allow))
        if not launch.setup.by_token:
            # The name stands for both 127.0.0.1 and ::1, and a dev server may listen on either.
            servers = {each.port: f"localhost:{each.to}" for each in launch.setup.ports}
            return routing.with_mapped_ports(args, servers)
        if launch.socks_port:
            return routing.with_socks_server(args, launch.socks_port)
        listeners = {exposed: f"127.0.0.1:{port}" for exposed, port in launch.listeners.items()}
        return routing.with_mapped_ports(args, listeners)

    def expose(self, device_id: str, profile: Profile, port: int, target: PortTarget) -> None:
        launch = profile.read_launch()
        if target.local_port is not None and not options_of(launch.setup).is_relayed:
            leads_to = {each.port: each.to for each in launch.setup.ports}.get(port, port)
            if leads_to != target.local_port:
                why = "A local browser's ports are set when it starts"
                raise _too_late(why, f"{port}:{target.local_port}")
        elif launch.socks_port or port in launch.listeners:
            if port not in launch.exposed:
                profile.write_launch(replace(launch, exposed=(*launch.exposed, port)))
            self._proxy(device_id, launch).expose(port, target)
        elif launch.setup.by_token:
            why = "This worker's browsers have a proxy, so their ports are set when they start"
            raise _too_late(why, str(port))
        else:
            raise _too_late("This browser was started before its worker was upgraded", str(port))

    async def close(self, device_id: str) -> None:
        if proxy := self._proxies.pop(device_id, None):
            await proxy.close()

    async def close_all(self) -> None:
        for device_id in list(self._proxies):
            await self.close(device_id)

    def _proxy(self, device_id: str, launch: Launch) -> LoopbackProxy:
        if device_id not in self._proxies:
            options = options_of(launch.setup)
            relay = Relay(self._operator, options.proxy, options.allow)
            proxy = LoopbackProxy(launch.exposed, relay if options.is_relayed else None)
            self._proxies[device_id] = proxy
        return self._proxies[device_id]


def _too_late(why: str, port: str) -> SimleaseError:
    return SimleaseError(
        "CAPABILITY_MISSING",
        f"{why}, and {port} cannot be exposed on this lease now.",
        hint=f"Take a new lease, and pass --expose {port} when leasing.",
    )
