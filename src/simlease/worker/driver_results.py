"""Checks what a driver returns or raises, before the pool decides on it and stores it.

A plug-in is outside code. A value of its that cannot be stored must fail its own device, since
further on it would stop the whole daemon.
"""

import logging
from typing import Any, TypeVar

import msgspec

from simlease.contract.driver import Handle, Health, Offer
from simlease.contract.errors import SimleaseError
from simlease.core.state import DriverKey

T = TypeVar("T")

_log = logging.getLogger(__name__)


def checked(value: object, shape: type[T]) -> T:
    """A copy of `value`, as a restart would read it from the database."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value), type=shape, strict=False)
    except (msgspec.MsgspecError, TypeError, ValueError, RecursionError) as error:
        raise _bad_value(f"a {shape.__name__} that cannot be stored ({error})") from None


def checked_handle(value: object, device_id: str) -> Handle:
    handle = checked(value, Handle)
    if handle.id != device_id:
        raise _bad_value(f"a Handle with the id {handle.id!r} for device {device_id}")
    return handle


def checked_health(health: Health) -> Health:
    return checked(health._replace(reason=_storable_text(health.reason or "")), Health)


def checked_offer(value: object, driver: DriverKey) -> Offer:
    offer = checked(value, Offer)
    specs = {kind.spec for kind in offer.kinds}
    if any(DriverKey.of(spec) != driver for spec in specs):
        raise _bad_value(f"an Offer with a kind whose spec is not of platform {driver.platform}")
    if any(handle.spec not in specs for handle in offer.fixed or ()):
        raise _bad_value("an Offer with a fixed device whose spec is not among its kinds")
    # The driver's own object shares one spec between its devices, and so takes less memory.
    return value if isinstance(value, Offer) and value == offer else offer


def as_failure(error: Exception, doing: str) -> SimleaseError:
    """Whatever a driver raised, as an error that can be stored and told to a caller."""
    if not isinstance(error, SimleaseError):
        if not isinstance(error, OSError):
            _log.error("a driver failed while %s", doing, exc_info=error)
        error = SimleaseError("TOOL_FAILED", f"Failed while {doing}: {str(error) or repr(error)}")
    return SimleaseError.from_wire(
        {name: _storable(value) for name, value in error.to_wire().items()}
    )


def _storable(value: object) -> Any:
    try:
        return checked(value, object)
    except SimleaseError:
        return _storable_text(value)


def _storable_text(value: object) -> str:
    """A file name that is not UTF-8 has lone surrogates in Python, which JSON cannot hold."""
    return str(value).encode(errors="backslashreplace").decode()


def _bad_value(what: str) -> SimleaseError:
    hint = "That is a bug in the driver; the fields' types are in simlease.drivers."
    return SimleaseError("TOOL_FAILED", f"The driver returned {what}.", hint=hint)
