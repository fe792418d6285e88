"""`simlease.lease`. See docs/python.md."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from simlease.client._device import AsyncDevice, Device
from simlease.client._python_session import LeaseLost, PythonSession
from simlease.client._threads import in_thread
from simlease.client.calls import Client, Json, do_nothing
from simlease.client.choose import choose_endpoint, unique_requester
from simlease.client.ports import as_list, parse_ports, ports_on_wire
from simlease.contract.durations import format_duration, parse_duration
from simlease.contract.errors import SimleaseError
from simlease.contract.limits import DURATION_MS


def lease(
    platform: str,
    *,
    model: str | None = None,
    device_class: str | None = None,
    os: str | None = None,
    image_tag: str | None = None,
    physical: bool = False,
    ttl: float | timedelta | str | None = None,
    timeout: float | timedelta | str | None = None,
    wait: bool = True,
    label: str | None = None,
    expose: int | str | Sequence[int | str] | None = None,
    url: str | None = None,
    token: str | None = None,
    pin: str | None = None,
) -> LeaseBlock:
    """Hold a device for a `with` or `async with` block, and give it back however that ends.

    Durations are seconds, a `timedelta`, or text such as "90s". `ttl` is 60 s unless given, and
    `timeout` limits the wait for a device. Leaving the block raises `LeaseLost` if the lease did
    not last; if the block raised, its exception gets that as a note.

    With `expose=3000`, the device reaches this machine's port 3000 as `localhost:3000`. With
    `expose="3000:5173"`, that address leads to port 5173. A list names several ports.
    """
    if model is not None and device_class is not None:
        raise _usage("model and device_class cannot go together.", "Pass one of them.")
    texts = {"platform": platform, "model": model, "device_class": device_class, "os": os}
    texts |= {"image_tag": image_tag, "label": label, "url": url, "token": token, "pin": pin}
    for name, text in texts.items():
        if not isinstance(text, str) and (text is not None or name == "platform"):
            raise _usage(f"{name} must be a string, not {type(text).__name__}.")
    body = {
        "platform": platform,
        "device": model,
        "class": device_class and device_class.lower(),
        "os": os,
        "imageTag": image_tag,
        "physical": physical or None,
        "ttlMs": _milliseconds("ttl", ttl),
        "timeoutMs": _milliseconds("timeout", timeout),
        "noWait": not wait or None,
        "label": label,
        "expose": ports_on_wire(parse_ports(as_list(expose))) or None,
    }
    client = Client(choose_endpoint(url, token, pin=pin))
    return LeaseBlock(client, {key: value for key, value in body.items() if value is not None})


class LeaseBlock:
    """Sends no request until it is entered."""

    def __init__(self, client: Client, body: Json) -> None:
        self._session = PythonSession(client, {**body, "requesterId": unique_requester()})
        self._unused = [True]

    def __enter__(self) -> Device:
        self._mark_entered()
        try:
            self._session.open(do_nothing)
            return Device(self._session)
        except BaseException as error:
            self._close(error)
            raise

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._close(error)
        self._report(error)

    async def __aenter__(self) -> AsyncDevice:
        self._mark_entered()
        try:
            await in_thread(self._session.open)
            return AsyncDevice(self._session)
        except GeneratorExit:
            raise  # The loop was abandoned, so nothing can be awaited. The exit handler cancels.
        except BaseException:
            await in_thread(lambda _: self._session.close())
            raise

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await in_thread(lambda _: self._session.close())
        self._report(error)

    def _mark_entered(self) -> None:
        try:
            self._unused.pop()  # Atomic, so that two threads cannot come to share a device.
        except IndexError:
            raise _usage(
                "This lease has been entered before.", "Call simlease.lease() for each block."
            ) from None

    def _close(self, error: BaseException | None) -> None:
        try:
            self._session.close()
        except KeyboardInterrupt:
            if not isinstance(error, KeyboardInterrupt):  # On a second Ctrl-C, leave at once.
                self._session.close()
            raise

    def _report(self, error: BaseException | None) -> None:
        lost = self._session.lost
        if error is None:
            self._session.raise_if_lost()
        elif lost and not (isinstance(error, LeaseLost) and error.details == lost.details):
            error.add_note(f"simlease: {lost.message}")


def _milliseconds(name: str, value: float | timedelta | str | None) -> int | None:
    if value is None:
        return None
    if isinstance(value, str):
        if value.strip().isdigit():  # The CLI reads milliseconds, and here a number is seconds.
            raise _usage(f"{name}: {value[:40]!r} has no unit.", "Add one, as in '90s'.")
        try:
            return parse_duration(value)
        except ValueError as error:
            raise _usage(f"{name}: {error}.") from None
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if not (is_number and 0 <= seconds * 1000 <= DURATION_MS):
        raise _usage(
            f"{name} must be a duration from 0 to {format_duration(DURATION_MS)}.",
            "Pass seconds, a timedelta, or text such as '90s'.",
        )
    return round(seconds * 1000)


def _usage(message: str, hint: str | None = None) -> SimleaseError:
    return SimleaseError("USAGE", message, hint=hint)
