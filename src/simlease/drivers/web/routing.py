"""The browser's flags that decide where its connections go, merged with those of `web.args`."""

import re
import urllib.request
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from simlease.drivers.web.flags import name_of, value_of, with_value, without
from simlease.drivers.web.ports import RESERVED

_RULES = "host-resolver-rules"
_BYPASS = "proxy-bypass-list"
_NO_PROXY = "no-proxy-server"
_PROXY_FLAGS = (_NO_PROXY, _BYPASS, "proxy-server", "proxy-pac-url", "proxy-auto-detect")
_LOCALHOST = ("localhost", "*.localhost", "127.0.0.1", "[::1]")
# Later entries win. `<-loopback>` also covers link-local addresses, which must stay direct.
_ALL_BUT_LOOPBACK = "*;<-loopback>;169.254.0.0/16;fe80::/10"


def has_own_routes(args: Sequence[str]) -> bool:
    """Whether the operator gave browsers a proxy, or a rule for localhost, that ours would undo."""
    for words in map(str.split, resolver_rules(args)):
        if len(words) == 3 and "NOTFOUND" not in words[2]:
            host = re.sub(r":[0-9*?]+$", "", words[1].lower())
            if host.endswith("localhost") or any(
                fnmatchcase(name, host) for name in ("localhost", "127.0.0.1")
            ):
                return True
    names = set(map(name_of, args))
    if _NO_PROXY in names:
        return False
    # These are the proxy variables, or on macOS the system's settings.
    schemes = urllib.request.getproxies().keys() & {"http", "https", "all", "socks"}
    return bool(schemes) or any(name.startswith("proxy-") for name in names)


def with_socks_server(args: Sequence[str], port: int) -> list[str]:
    """Send the connections to loopback addresses, and no others, to the SOCKS server on `port`."""
    address = f"127.0.0.1:{port}"
    args = _with_rules(args, [f"MAP {address} {address}"])
    return [
        *without(args, [_NO_PROXY]),
        f"--proxy-server=socks5://{address}",
        f"--{_BYPASS}={_ALL_BUT_LOOPBACK}",
    ]


def with_relay(args: Sequence[str], port: int, *, is_only_way: bool) -> list[str]:
    """Send every connection to the SOCKS server on `port`, and none over UDP.

    With `is_only_way` the browser resolves no other address. That stops DNS prefetching, and leaves
    a context that has a proxy of its own, or none, with nowhere to connect.
    """
    address = f"127.0.0.1:{port}"
    if is_only_way:
        args = with_value(args, _RULES, "MAP * ~NOTFOUND")
    return [
        *without(_with_rules(args, [f"MAP {address} {address}"]), _PROXY_FLAGS),
        f"--proxy-server=socks5://{address}",
        f"--{_BYPASS}=<-loopback>",
        "--disable-quic",
        "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    ]


def with_mapped_ports(args: Sequence[str], addresses: Mapping[int, str]) -> list[str]:
    """Send the connections to each of these ports of localhost to its HOST:PORT."""
    mapped = {f"{host}:{port}": to for port, to in addresses.items() for host in _LOCALHOST}
    if mapped and (bypass := value_of(args, _BYPASS)):
        # The list may send localhost to the operator's proxy, where no rule applies.
        args = with_value(args, _BYPASS, ";".join([bypass, *mapped]))
    return _with_rules(args, [f"MAP {source} {to}" for source, to in mapped.items()])


def without_reserved_ports(args: Sequence[str]) -> list[str]:
    """Refuse other browsers' ports. Unlike a proxy, this holds in a context that a holder makes.

    Each port needs a rule, because `?` in a pattern also matches nothing, and so shorter numbers.
    """
    return _with_rules(args, [f"MAP *:{port} ~NOTFOUND" for port in RESERVED])


def _with_rules(args: Sequence[str], first: Sequence[str]) -> list[str]:
    """The first rule that matches is used, so these win over the ones that `args` has."""
    if not first:
        return list(args)
    unchanged_hosts, others = [], []
    for rule in resolver_rules(args):
        # An EXCLUDE wins wherever it stands. Mapping its host to itself does the same, in order.
        if excluded := re.fullmatch(r"(?i)EXCLUDE\s+([^\s*?]+)", rule):
            host = excluded[1]
            unchanged_hosts.append(f"MAP {host} {f'[{host}]' if ':' in host else host}")
        else:
            others.append(rule)
    return with_value(args, _RULES, ",".join([*first, *unchanged_hosts, *others]))


def resolver_rules(args: Sequence[str]) -> list[str]:
    return [rule.strip() for rule in value_of(args, _RULES).split(",") if rule.strip()]
