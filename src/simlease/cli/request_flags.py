"""The flags with which `lease` and `run` describe what they ask for."""

from __future__ import annotations

from argparse import ArgumentTypeError, Namespace

from simlease.cli.invocation import Invocation, duration, usage
from simlease.client.calls import Json
from simlease.client.ports import parse_ports, ports_on_wire
from simlease.client.request_fields import checked
from simlease.contract.errors import SimleaseError
from simlease.contract.passwords import without_password

_CLASSES = ("phone", "tablet", "watch", "tv", "vision", "auto", "desktop")
_KIND_KEYS = (
    "platform",
    "device",
    "class",
    "os",
    "image-tag",
    "physical",
    "mode",
    "except",
    "count",
    "baseline",
    "option",
)
_KIND_FIELDS = {key: key for key in _KIND_KEYS} | {
    "model": "device",
    **dict.fromkeys(("image-tag", "image_tag", "imagetag"), "imageTag"),
}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def add_request_flags(call: Invocation, *, can_fail: bool = False) -> None:
    """`can_fail`: the command knows if its work failed, so it takes --record=on-failure."""

    def repeatable(flag: str, metavar: str, text: str, **options: str) -> None:
        help_text = f"{text}; repeatable"
        call.add(flag, action="append", default=[], metavar=metavar, help=help_text, **options)

    call.add("--platform", help="required: web, or another that `simlease catalog` lists")
    call.add("--device", metavar="MODEL", help="a model that the catalog lists")
    call.add(
        "--class",
        dest="device_class",
        type=str.lower,
        choices=_CLASSES,
        metavar="CLASS",
        help=", ".join(_CLASSES),
    )
    call.add("--os", metavar="RANGE", help="18.1, '>=18 <26' or '18 - 26' (default: the newest)")
    call.add("--image-tag", metavar="TAG", help="an Android system image's tag")
    call.add("--mode", metavar="MODE", help="slim or full: a slim iOS simulator takes less memory")
    repeatable(
        "--except", "CATEGORY,...", "services that a slim simulator keeps", dest="slim_except"
    )
    call.switch("--physical", "ask for an enrolled phone")
    call.add(
        "--baseline",
        metavar="NAME",
        help="start from this saved state (default: SIMLEASE_BASELINE)",
    )
    repeatable("--option", "KEY=VALUE", "a setting that the catalog lists, as in viewport=390x844")
    call.add("--count", type=_whole_number, metavar="N", help="this many devices, all or none")
    repeatable(
        "--and", "KIND", "another device in the group, as in platform=ios,os=18", dest="others"
    )
    repeatable("--requires", "TAG,...", "use only a worker that has these tags")
    call.add(
        "--ttl",
        type=duration,
        help="how long the lease lasts without a renewal, as in 90s; a bare number is milliseconds",
    )
    call.add("--timeout", type=duration, help="how long to wait for a device (default: no limit)")
    call.switch("--no-wait", "fail instead of joining the queue")
    call.switch("--allow-download", "download the exact --os if it is missing")
    call.add(
        "--priority",
        type=_whole_number,
        metavar="N",
        help="from -1000 to 1000; higher is served first (default: 0)",
    )
    call.add("--agent-id", metavar="NAME", help="the requester, which holds one lease at a time")
    call.add("--lease-id", metavar="ID", help="choose the lease's id")
    call.add("--label", metavar="TEXT", help="a note to show with the lease")
    call.add("--run", metavar="ID", help="a name for `release --run` (default: SIMLEASE_RUN)")
    repeatable("--meta", "KEY=VALUE", "a fact for the admission command")
    repeatable(
        "--expose", "PORT[:MINE]", "let the device reach this machine's port MINE as localhost:PORT"
    )
    call.add(
        "--record",
        nargs="?",
        const="always",
        choices=("always", "on-failure") if can_fail else ("always",),
        metavar="WHEN",
        help="keep a video and the logs, for `artifacts get`"
        + ("; --record=on-failure discards them after a success" if can_fail else ""),
    )
    call.add("--bind-pid", type=int, metavar="PID", help="release the lease when this process ends")


def request_body(args: Namespace, default_requester: str) -> Json:
    if not args.platform:
        raise usage("--platform is required.", "`simlease catalog` lists the platforms.")
    if args.device is not None and args.device_class is not None:
        raise usage("--device and --class cannot go together.", "Pass one of them.")
    body = {
        "platform": args.platform,
        "device": args.device,
        "class": args.device_class,
        "os": args.os,
        "imageTag": args.image_tag,
        "physical": args.physical or None,
        "mode": args.mode,
        "except": args.slim_except,
        "baseline": args.baseline,
        "options": _read_pairs("--option", args.option),
        "count": args.count,
        "and": [_read_kind(text) for text in args.others],
        "requires": args.requires,
        "ttlMs": args.ttl,
        "timeoutMs": args.timeout,
        "noWait": args.no_wait or None,
        "allowDownload": args.allow_download,
        "record": args.record is not None,
        "priority": args.priority,
        "leaseId": args.lease_id,
        "requesterId": default_requester if args.agent_id is None else args.agent_id,
        "label": args.label,
        "runId": args.run,
        "metadata": _read_pairs("--meta", args.meta),
        "expose": ports_on_wire(parse_ports(args.expose)) or None,
    }
    return checked(body)


def _whole_number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text[:20]!r} is not a whole number") from None


def _read_kind(text: str) -> Json:
    """The device that one `--and` describes."""

    def refuse(problem: str) -> SimleaseError:
        hint = f"Write it as platform=ios,os=18. The keys are {', '.join(_KIND_KEYS)}."
        return usage(f"--and {without_password(text)[:60]!r}: {problem}.", hint)

    kind: Json = {}
    field = ""
    options: list[str] = []
    for part in filter(str.strip, text.split(",")):
        key, has_value, value = (word.strip() for word in part.partition("="))
        if not has_value and field == "device" and key.lower() not in _KIND_FIELDS:
            kind[field] += f",{part.rstrip()}"  # A model's name may have a comma: iPhone14,2.
            continue
        if not has_value and field == "except" and key.lower() not in _KIND_FIELDS:
            kind[field] += f",{key}"
            continue
        if field == "option" and key.lower() not in _KIND_FIELDS:
            if has_value:  # The key is not repeated, since it may be the end of a password.
                raise refuse("each option needs its own option=, as in option=locale=de")
            options[-1] += f",{part.rstrip()}"  # A list, as in allow=a.test,b.test.
            continue
        if not (field := _KIND_FIELDS.get(key.lower(), "")):
            raise refuse(f"{without_password(key)[:30]!r} is not a key")
        if field == "except" and field in kind:
            value = f"{kind.pop(field)},{value}"
        if field in kind:
            raise refuse(f"{key} is given twice")
        if not value and (has_value or field != "physical"):
            raise refuse(f"{key} needs a value")
        if field == "option":
            options.append(value)
        else:
            kind[field] = value or "true"
    kind["options"] = _read_pairs("option= in --and", options)
    if "platform" not in kind:
        raise refuse("it needs a platform")
    if "class" in kind:
        kind["class"] = kind["class"].lower()
        if "device" in kind:
            raise refuse("device and class cannot go together")
        if kind["class"] not in _CLASSES:
            raise refuse(f"the class must be one of {', '.join(_CLASSES)}")
    if "physical" in kind:
        kind["physical"] = _BOOLEANS.get(kind["physical"].lower())
        if kind["physical"] is None:
            raise refuse("physical must be true or false")
    if "count" in kind:
        try:
            kind["count"] = _whole_number(kind["count"])
        except ArgumentTypeError as error:
            raise refuse(f"the count {error}") from None
    return kind


def _read_pairs(flag: str, pairs: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        key, has_value, value = pair.partition("=")
        if not has_value:
            raise usage(f"{flag} takes KEY=VALUE.", "Pass it once for each key.")
        if values.setdefault(key, value) != value:
            raise usage(f"{flag} gives {key[:64]!r} two values.", "Pass one of them.")
    return values
