"""`simlease.lease` and `simlease.leases`. See docs/python.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TypedDict, Unpack

from simlease.client._blocks import GroupBlock, LeaseBlock
from simlease.client.calls import Client, Json
from simlease.client.choose import choose_endpoint
from simlease.client.ports import as_list, parse_ports, ports_on_wire
from simlease.client.request_fields import checked, without_unset
from simlease.contract.durations import format_duration, parse_duration
from simlease.contract.errors import SimleaseError
from simlease.contract.limits import DURATION_MS

_KIND_KEYS = (
    "platform",
    "model",
    "device_class",
    "os",
    "image_tag",
    "physical",
    "baseline",
    "options",
    "mode",
    "slim_except",
    "count",
)


def lease(
    platform: str,
    *,
    model: str | None = None,
    device_class: str | None = None,
    os: str | None = None,
    image_tag: str | None = None,
    physical: bool = False,
    baseline: str | None = None,
    options: Mapping[str, str] | None = None,
    mode: str | None = None,
    slim_except: str | Sequence[str] | None = None,
    ttl: float | timedelta | str | None = None,
    timeout: float | timedelta | str | None = None,
    wait: bool = True,
    allow_download: bool = False,
    record: bool = False,
    label: str | None = None,
    expose: int | str | Sequence[int | str] | None = None,
    priority: int = 0,
    run_id: str | None = None,
    metadata: Mapping[str, str] | None = None,
    requires: str | Sequence[str] | None = None,
    url: str | None = None,
    token: str | None = None,
    pin: str | None = None,
) -> LeaseBlock:
    """Hold a device for a `with` or `async with` block, and give it back however that ends.

    Durations are seconds, a `timedelta`, or text such as "90s". `ttl` is 60 s unless given, and
    `timeout` limits the wait for a device. Leaving the block raises `LeaseLost` if the lease did
    not last; if the block raised, its exception gets that as a note.

    `baseline` names a saved state to start from. `options` are the driver's settings, as in
    `{"viewport": "390x844"}`.

    `mode="slim"` asks for an iOS simulator with fewer services, which takes less memory, and
    `slim_except` names the categories of services that it keeps.

    With `allow_download`, a worker downloads the exact `os` if it is missing.

    With `record`, a video and the logs outlast the lease. `get_artifacts` fetches them.

    With `expose=3000`, the device reaches this machine's port 3000 as `localhost:3000`. With
    `expose="3000:5173"`, that address leads to port 5173. A list names several ports.
    """
    _check_texts(label=label, url=url, token=token, pin=pin)
    body = {
        **_kind(platform, model, device_class, os, image_tag, physical, baseline, options),
        "mode": mode,
        "except": slim_except,
        "ttlMs": _milliseconds("ttl", ttl),
        "timeoutMs": _milliseconds("timeout", timeout),
        "noWait": not wait or None,
        "allowDownload": allow_download,
        "record": record,
        "label": label,
        "expose": ports_on_wire(parse_ports(as_list(expose))) or None,
        "priority": priority,
        "runId": run_id,
        "metadata": metadata,
        "requires": requires,
    }
    return LeaseBlock(Client(choose_endpoint(url, token, pin=pin)), checked(body))


class _LeaseKeywords(TypedDict, total=False):
    """The keywords of `lease`."""

    model: str | None
    device_class: str | None
    os: str | None
    image_tag: str | None
    physical: bool
    baseline: str | None
    options: Mapping[str, str] | None
    mode: str | None
    slim_except: str | Sequence[str] | None
    ttl: float | timedelta | str | None
    timeout: float | timedelta | str | None
    wait: bool
    allow_download: bool
    record: bool
    label: str | None
    expose: int | str | Sequence[int | str] | None
    priority: int
    run_id: str | None
    metadata: Mapping[str, str] | None
    requires: str | Sequence[str] | None
    url: str | None
    token: str | None
    pin: str | None


def leases(
    platform: str,
    *,
    count: int = 1,
    others: Sequence[Mapping[str, object]] = (),
    **keywords: Unpack[_LeaseKeywords],
) -> GroupBlock:
    """`lease` for several devices, which are granted together or not at all.

    The block gets a tuple: `count` devices of the kind that `platform` and `keywords` describe,
    and then those of `others`, as in `[{"platform": "ios", "os": "18"}]`. Losing one raises
    `LeaseLost` from them all, and leaving the block releases the rest.
    """
    first = lease(platform, **keywords)
    if not (isinstance(others, list | tuple) and all(isinstance(x, Mapping) for x in others)):
        raise _usage("others must be a list of dicts.", 'As in [{"platform": "ios", "os": "18"}].')
    body = {**first.body, "count": count, "and": [_other_kind(each) for each in others]}
    return GroupBlock(first.client, checked({"baseline": keywords.get("baseline"), **body}))


def _other_kind(given: Mapping[str, object]) -> Json:
    if unknown := [key for key in given if key not in _KIND_KEYS]:
        raise _usage(f"others: {unknown[0]!r} is not a key.", f"Use {', '.join(_KIND_KEYS)}.")
    if "platform" not in given:
        raise _usage("others: each needs a platform.")
    kind = dict(given)
    rest = {"count": kind.pop("count", None), "mode": kind.pop("mode", None)}
    rest["except"] = kind.pop("slim_except", None)
    return without_unset({**_kind(**kind), **rest})


def _kind(
    platform: object,
    model: object = None,
    device_class: object = None,
    os: object = None,
    image_tag: object = None,
    physical: object = False,
    baseline: object = None,
    options: object = None,
) -> Json:
    if model is not None and device_class is not None:
        raise _usage("model and device_class cannot go together.", "Pass one of them.")
    if not isinstance(platform, str):
        raise _usage(f"platform must be a string, not {type(platform).__name__}.")
    _check_texts(model=model, device_class=device_class, os=os, image_tag=image_tag)
    return {
        "platform": platform,
        "device": model,
        "class": device_class and str(device_class).lower(),
        "os": os,
        "imageTag": image_tag,
        "physical": physical or None,
        "baseline": baseline,
        "options": options,
    }


def _check_texts(**texts: object) -> None:
    for name, text in texts.items():
        if not isinstance(text, str | None):
            raise _usage(f"{name} must be a string, not {type(text).__name__}.")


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
