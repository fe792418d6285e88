"""Reads the ports that a user wants to expose: `3000`, or `3000:5173`."""

from collections.abc import Iterable

from simlease.contract.errors import SimleaseError
from simlease.contract.limits import EXPOSED_PORTS


def parse_ports(texts: Iterable[object]) -> dict[int, int]:
    """For each of the device's ports, the port of this machine that it leads to."""
    ports: dict[int, int] = {}
    for text in map(str, texts):
        numbers = [part.strip() for part in text.split(":")]
        if len(numbers) > 2 or not all(map(_is_port, numbers)):
            raise SimleaseError(
                "USAGE",
                f"Cannot expose {text[:40]!r}: a port is a number from 1 to 65535.",
                hint="Write 3000, or 3000:5173 to lead the device's 3000 to your 5173.",
            )
        port, to = int(numbers[0]), int(numbers[-1])
        if ports.setdefault(port, to) != to:
            raise SimleaseError(
                "USAGE",
                f"The device's port {port} cannot lead to both {ports[port]} and {to}.",
                hint="Expose one of them on another port.",
            )
    if len(ports) > EXPOSED_PORTS:
        raise SimleaseError("USAGE", f"A lease can expose at most {EXPOSED_PORTS} ports.")
    return ports


def as_list(ports: object) -> list[object]:
    """The Python API takes one port, several or None."""
    if isinstance(ports, list | tuple | set | frozenset):
        return list(ports)
    return [] if ports is None else [ports]


def too_old_to_expose() -> SimleaseError:
    return SimleaseError(
        "CAPABILITY_MISSING",
        "The daemon, gateway or worker is too old to expose ports.",
        hint="Upgrade each to simlease 0.2.0 or later, and restart it.",
    )


def ports_on_wire(ports: dict[int, int]) -> list[dict[str, int]]:
    return [{"port": port, "to": to} for port, to in ports.items()]


def _is_port(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 5 and 0 < int(text) < 65536
