"""The operator's proxy and resolver rules, for a browser whose connections the daemon makes."""

import contextlib
import ipaddress
import re
import urllib.request
from collections.abc import Sequence
from fnmatch import fnmatchcase

from simlease.drivers.web import routing
from simlease.drivers.web.addresses import Proxy, authority, is_loopback, parse_proxy
from simlease.drivers.web.flags import name_of, value_of

_HOST_AND_PORT = re.compile(r"\[?(.*?)\]?(?::([0-9]+))?")


class OperatorRoutes:
    def __init__(self, args: Sequence[str]) -> None:
        self._rules = [rule.split() for rule in routing.resolver_rules(args)]
        self._proxies: dict[str, Proxy] = {}
        self._bypass: list[str] = []
        self.unsupported: str | None = None
        """The kind of the operator's proxy, if it is one that the daemon cannot use."""
        names = set(map(name_of, args))
        if "no-proxy-server" in names:
            return
        if names & {"proxy-pac-url", "proxy-auto-detect"}:
            self.unsupported = "chosen by a PAC script"
            return
        if server := value_of(args, "proxy-server"):
            entries = (entry.strip().rpartition("=") for entry in server.split(";"))
            urls = {scheme or "all": url.partition(",")[0] for scheme, _, url in entries if url}
            bypass = value_of(args, "proxy-bypass-list")
        else:
            urls = urllib.request.getproxies()
            # In the variable, unlike the flag, a name also stands for those that end with it.
            hosts = urls.get("no", "").replace(",", " ").split()
            bypass = ";".join(host if "/" in host else f"*{host}" for host in hosts)
        self._bypass = re.findall(r"[^;,\s]+", bypass.lower())
        try:
            for scheme in ("http", "https"):
                if url := urls.get(scheme) or urls.get("all") or urls.get("socks"):
                    default = "http" if urls.keys() & {scheme, "all"} else "socks4"
                    self._proxies[scheme] = parse_proxy(
                        url if "://" in url else f"{default}://{url}"
                    )
        except ValueError:
            self.unsupported = "not an http, https or socks5 one"

    def proxy_for(self, host: str, port: int, *, is_secure: bool) -> Proxy | None:
        """Raises OSError rather than go around a proxy that cannot be used."""
        if self.unsupported:
            raise OSError(f"the worker's proxy is {self.unsupported}")
        scheme = "https" if is_secure else "http"
        if any(_bypasses(rule.removeprefix(f"{scheme}://"), host, port) for rule in self._bypass):
            return None
        return self._proxies.get(scheme)

    def resolve(self, host: str, port: int) -> tuple[str, int]:
        """Where `--host-resolver-rules` leads a connection. Raises OSError if to nowhere."""
        for rule in self._rules:
            if len(rule) == 2 and rule[0].upper() == "EXCLUDE" and _matches(rule[1], host):
                return host, port
        for rule in self._rules:
            if len(rule) == 3 and rule[0].upper() == "MAP" and _matches(rule[1], host, port):
                if "NOTFOUND" not in rule[2] and (to := _HOST_AND_PORT.fullmatch(rule[2])):
                    return to[1], int(to[2] or port)
                if not is_loopback(host):  # As for every browser of a holder with a token.
                    raise OSError(f"web.args keeps browsers from {host}")
        return host, port


def _matches(pattern: str, host: str, port: int | None = None) -> bool:
    pattern = pattern.lower().replace("[", "[[]")
    spellings = [host] if port is None else [host, authority(host, port)]
    return any(fnmatchcase(spelling, pattern) for spelling in spellings)


def _bypasses(rule: str, host: str, port: int) -> bool:
    if rule == "<local>":
        return "." not in host and ":" not in host
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule.strip("[]"), strict=False)
    return _matches(f"*{rule}" if rule.startswith(".") else rule, host, port)
