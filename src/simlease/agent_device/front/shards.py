"""A sharded `test`. Each daemon has one device, so the front deals the scripts and adds up."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from aiohttp import web

from simlease.agent_device.front import errors, replies, rules
from simlease.agent_device.front.entries import Entry
from simlease.agent_device.front.keepalive import KeptAliveReply, last_line
from simlease.agent_device.front.leases import Leases
from simlease.agent_device.front.rpc import Json, Rpc, dig, encode, items, parsed, part
from simlease.agent_device.front.transfers import OF_LEASE
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import SCOPE
from simlease.contract.records import Caller

_MODES = {"shardAll": "all", "shardSplit": "split"}
_OF_THE_CALLERS_LEASE = {*SCOPE, *_MODES, "leaseId", "leaseBackend", "device", "serial", "udid"}
_COUNTS = ("total", "executed", "passed", "failed", "skipped", "notRun")

_Tell = Callable[[Json], Awaitable[None]]


class _Share(NamedTuple):
    entry: Entry
    params: Json
    label: Json
    """What marks a result or an event as this shard's."""


def is_sharded(params: Json) -> bool:
    return params.get("command") == "test" and not _MODES.keys().isdisjoint(part(params, "flags"))


async def run_sharded(
    leases: Leases, reply: KeptAliveReply, caller: Caller, rpc: Rpc
) -> web.StreamResponse:
    held = await leases.held(caller)
    flags = part(rpc.params, "flags")
    (mode, count), *more = ((mode, flags[name]) for name, mode in _MODES.items() if name in flags)
    if more or type(count) is not int or count < 1:
        raise errors.invalid("Give one of --shard-all and --shard-split, with a positive integer.")
    shares = _deal(rpc.params, _choose(held, flags, count), mode)
    if not reply.streamed:
        return await reply.end_with(await _run_all(leases, rpc, shares, _ignore))
    scripts = len(items(flags, "replayScriptSources", dict))
    total = scripts * count if mode == "all" else scripts
    started = False

    async def tell(event: Json) -> None:
        nonlocal started
        if event.get("type") == "replay-test-suite":
            if started:
                return
            started = True
            event |= {"runnable": total - _number(event, "skipped"), "shardMode": mode}
        elif mode == "split" and type(event.get("index")) is int:
            event["index"] = (_number(event, "index") - 1) * count + event["shardIndex"] + 1
        if "total" in event:
            event["total"] = total
        with contextlib.suppress(ConnectionError):
            await reply.write(encode({"type": "progress", "event": event}) + b"\n")

    return await reply.end(last_line(await _run_all(leases, rpc, shares, tell)))


def _choose(held: list[Entry], flags: Json, count: int) -> list[Entry]:
    fitting = [
        entry
        for entry in sorted(held, key=lambda entry: (entry.address, entry.id))
        if entry.is_on(flags.get("platform"))
        and entry.platform != "web"
        and flags.get("target") in (None, entry.target)
    ]
    for address in (flags.get("serial"), flags.get("udid")):
        if address is not None and not any(entry.is_at(address) for entry in fitting):
            raise errors.foreign_device()
    if names := [
        name.strip() for name in str(flags.get("device") or "").split(",") if name.strip()
    ]:
        chosen: list[Entry] = []
        for name in names:
            entry = next((e for e in fitting if e not in chosen and e.is_called(name)), None)
            if entry is None:
                raise errors.foreign_device()
            chosen.append(entry)
        fitting = chosen
    if len(fitting) < count:
        raise errors.Refusal(
            404,
            "DEVICE_NOT_FOUND",
            f"test sharding needs {count} of your leased mobile devices, "
            f"but only {len(fitting)} matched",
            "Lease each first, with `agent-device install` in a session of its own and this token.",
            reason="TOO_FEW_DEVICES",
        )
    return fitting[:count]


def _deal(params: Json, entries: list[Entry], mode: str) -> list[_Share]:
    """Each share is a plain `test`. Its scripts still see their shard's index and count."""
    scripts = items(part(params, "flags"), "replayScriptSources", dict)
    shares = []
    for index, entry in enumerate(entries):
        own = scripts if mode == "all" else scripts[index :: len(entries)]
        if index and not own and mode == "split":
            break
        flags, meta = (
            {n: each for n, each in part(params, name).items() if n not in _OF_THE_CALLERS_LEASE}
            | {"leaseId": entry.id}
            for name in ("flags", "meta")
        )
        shard = {"shardIndex": index, "shardCount": len(entries)}
        flags |= {**shard, "target": entry.target, "replayScriptSources": own}
        share = {**params, "flags": flags, "meta": meta}
        rules.check_command(entry, share)
        device = {"deviceId": entry.address, "deviceName": entry.listed()["name"]}
        shares.append(_Share(entry, share, shard | device))
    return shares


async def _run_all(leases: Leases, rpc: Rpc, shares: list[_Share], tell: _Tell) -> Json:
    async with asyncio.TaskGroup() as group:
        runs = [group.create_task(_run(leases, rpc, share, tell)) for share in shares]
    answers = [run.result() for run in runs]
    if not any(dig(answer, "result", "data") for answer in answers):
        return answers[0]
    return rpc.answer(_add_up([_suite(*each) for each in zip(shares, answers, strict=True)]))


async def _run(leases: Leases, rpc: Rpc, share: _Share, tell: _Tell) -> Json:
    """The share's reply. Its failure does not stop the others."""
    entry, held = share.entry, b""
    leases.begin(entry)
    try:
        blob = await leases.link.relay(entry.caller, rpc.for_daemon(entry.id, share.params), None)
        if not replies.is_stream(blob):
            return parsed(await replies.read_whole(blob))
        async with contextlib.aclosing(blob.chunks) as chunks:
            async for chunk in chunks:
                *lines, held = (held + chunk).split(b"\n")
                if len(held) > replies.WHOLE_BYTES:
                    raise replies.too_long()
                for line in map(parsed, lines):
                    if line.get("type") == "response":
                        return dig(line, "response")
                    await tell(dig(line, "event") | share.label)
        raise SimleaseError("TOOL_FAILED", "agent-device's reply was cut short.")
    except Exception as failure:
        return errors.refusal_of(failure).as_rpc(rpc.id)
    finally:
        entry.running -= 1


async def _ignore(event: Json) -> None:
    """For a caller that asked for no progress."""


def _suite(share: _Share, answer: Json) -> Json:
    number = share.label["shardIndex"] + 1
    suite = dig(answer, "result", "data")
    if not suite:
        scripts = share.params["flags"]["replayScriptSources"] or [{}]
        error = dig(answer, "error", "data") or {"code": "COMMAND_FAILED", "message": "No reply."}
        failed = {"status": "failed", "durationMs": 0, "attempts": 1, "error": error}
        test = {"file": scripts[0].get("entry"), "session": f"shard-{number}", **failed}
        counts = {"total": len(scripts), "executed": 1, "failed": 1, "notRun": len(scripts) - 1}
        suite = {**counts, "tests": [test]}
    suite["tests"] = [dig(test) | share.label for test in _list(suite, "tests")]
    for artifact in map(dig, _list(suite, "artifacts")):
        artifact["artifactId"] = f"{share.entry.id}{OF_LEASE}{artifact.get('artifactId')}"
    return suite


def _add_up(suites: list[Json]) -> Json:
    tests = [test for suite in suites for test in suite["tests"]]
    whole = next((suite for suite in suites if "artifactsDir" in suite), suites[0]).copy()
    whole.pop("snapshotDiagnostics", None)  # One shard's would pass for all.
    whole |= {name: sum(_number(suite, name) for suite in suites) for name in _COUNTS}
    whole["durationMs"] = max(_number(suite, "durationMs") for suite in suites)
    whole["tests"] = tests
    whole["failures"] = [test for test in tests if test.get("status") == "failed"]
    whole["artifacts"] = [each for suite in suites for each in _list(suite, "artifacts")]
    return whole


def _list(holder: Json, name: str) -> list[Any]:
    return value if isinstance(value := holder.get(name), list) else []


def _number(holder: Json, name: str) -> float:
    """0 for anything that the CLI could not count with."""
    value = holder.get(name)
    return value if isinstance(value, int | float) and abs(value) < 2**53 else 0
