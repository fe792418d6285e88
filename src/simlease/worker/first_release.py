"""Keeps what release 0.1.0 cannot read out of the messages to a gateway of that release."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from simlease.contract import fleet
from simlease.contract import messages as m
from simlease.contract.records import Caller, EndReason

_KNOWN_NOTICES = ("device_unhealthy", "device_recovered", "lease_lost")


def sender(send: Callable[[fleet.Report], None]) -> Callable[[fleet.Report], None]:
    def send_readable(report: fleet.Report) -> None:
        ended: dict[str, EndReason] = {
            key: "expired" if reason == "max-hold" else reason
            for key, reason in report.ended.items()
        }
        send(replace(report, ended=ended))

    return send_readable


def handlers(method: fleet.Handlers) -> fleet.Handlers:
    async def renew(caller: Caller, params: m.Renew) -> m.Renewed:
        renewed: m.Renewed = await method("renew")(caller, params)
        return replace(renewed, notices=[n for n in renewed.notices if n.event in _KNOWN_NOTICES])

    def readable(name: str) -> Callable[..., Any]:
        return renew if name == "renew" else method(name)

    return readable
