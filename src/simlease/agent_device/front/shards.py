"""A sharded `test`. Each daemon has one device, so the front splits it and merges results."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from aiohttp import web

from simlease.agent_device.front import errors, replies, rules
from simlease.agent_device.front.entries import Entry
from simlease.agent_device.front.keepalive import KeptAliveReply, last_line
from simlease.agent_device.front.leases import Leases
from simlease.agent_device.front.rpc import (
    Json,
    Rpc,
    dig,
    dig_list,
    encode,
    list_at,
    object_at,
    parsed,
)
from simlease.agent_device.front.transfers import LEASE_SEPARATOR
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import SCOPE
from simlease.contract.records import Caller

_MODES = {"shardAll": "all", "shardSplit": "split"}
_PER_LEASE = {*SCOPE, *_MODES, "leaseId", "leaseBackend", "device", "serial", "udid"}
_COUNTS = ("total", "executed", "passed", "failed", "skipped", "notRun")

_ReportProgress = Callable[[Json], Awaitable[None]]


class _Shard(NamedTuple):
    entry: Entry
    params: Json
    label: Json
    """What marks a result or an event as this shard's."""


def is_sharded(params: Json) -> bool:
    is_test = params.get("command") == "test"
    return is_test and not _MODES.keys().isdisjoint(object_at(params, "flags"))


async def run_sharded(
    leases: Leases, reply: KeptAliveReply, caller: Caller, rpc: Rpc
) -> web.StreamResponse:
    held = await leases.held(caller)
    flags = object_at(rpc.params, "flags")
    (mode, count), *more = ((mode, flags[name]) for name, mode in _MODES.items() if name in flags)
    if more or type(count) is not int or count < 1:
        raise errors.invalid("Give one of --shard-all and --shard-split, with a positive integer.")
    shards = _split(rpc.params, _choose(held, flags, count), mode)
    if not reply.streamed:
        return await reply.end_with(await _run_all(leases, rpc, shards, _ignore))
    scripts = len(list_at(flags, "replayScriptSources", dict))
    total = scripts * count if mode == "all" else scripts
    started = False

    async def report(event: Json) -> None:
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

    return await reply.end(last_line(await _run_all(leases, rpc, shards, report)))


def _choose(held: list[Entry], flags: Json, count: int) -> list[Entry]:
    fitting = [
        entry
        for entry in sorted(held, key=lambda entry: (entry.address, entry.id))
        if entry.matches(flags) and entry.platform != "web"
    ]
    for address in (flags.get("serial"), flags.get("udid")):
        if address is not None and not any(entry.has_address(address) for entry in fitting):
            raise errors.foreign_device()
    if names := [
        name.strip() for name in str(flags.get("device") or "").split(",") if name.strip()
    ]:
        chosen: list[Entry] = []
        for name in names:
            entry = next((e for e in fitting if e not in chosen and e.has_name(name)), None)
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


def _split(params: Json, entries: list[Entry], mode: str) -> list[_Shard]:
    """Each shard is a plain `test`. Its scripts still see their shard's index and count."""
    scripts = list_at(object_at(params, "flags"), "replayScriptSources", dict)
    shards = []
    for index, entry in enumerate(entries):
        own = scripts if mode == "all" else scripts[index :: len(entries)]
        if index and not own and mode == "split":
            break
        flags, meta = (
            {n: each for n, each in object_at(params, name).items() if n not in _PER_LEASE}
            | {"leaseId": entry.id}
            for name in ("flags", "meta")
        )
        position = {"shardIndex": index, "shardCount": len(entries)}
        flags |= {**position, "target": entry.target, "replayScriptSources": own}
        own_params = {**params, "flags": flags, "meta": meta}
        rules.check_command(entry, own_params)
        device = {"deviceId": entry.address, "deviceName": entry.live.lease.device}
        shards.append(_Shard(entry, own_params, position | device))
    return shards


async def _run_all(leases: Leases, rpc: Rpc, shards: list[_Shard], report: _ReportProgress) -> Json:
    async with asyncio.TaskGroup() as group:
        runs = [group.create_task(_run(leases, rpc, shard, report)) for shard in shards]
    answers = [run.result() for run in runs]
    if not any(dig(answer, "result", "data") for answer in answers):
        return answers[0]
    return rpc.answer(_merge([_suite(*each) for each in zip(shards, answers, strict=True)]))


async def _run(leases: Leases, rpc: Rpc, shard: _Shard, report: _ReportProgress) -> Json:
    """The shard's reply. Its failure does not stop the others."""
    entry = shard.entry
    try:
        with leases.in_use(entry):
            call = rpc.for_daemon(entry.id, shard.params)
            blob = await leases.link.relay(entry.caller, call, None)
            if not replies.is_stream(blob):
                return parsed(await replies.read_whole(blob))
            partial_line = b""
            async with contextlib.aclosing(blob.chunks) as chunks:
                async for chunk in chunks:
                    *lines, partial_line = (partial_line + chunk).split(b"\n")
                    if len(partial_line) > replies.WHOLE_BYTES:
                        raise replies.too_long()
                    for line in map(parsed, lines):
                        if line.get("type") == "response":
                            return dig(line, "response")
                        await report(dig(line, "event") | shard.label)
        raise SimleaseError("TOOL_FAILED", "agent-device's reply was cut short.")
    except Exception as failure:
        return errors.refusal_of(failure).as_rpc(rpc.id)


async def _ignore(event: Json) -> None:
    """For a caller that asked for no progress."""


def _suite(shard: _Shard, answer: Json) -> Json:
    number = shard.label["shardIndex"] + 1
    suite = dig(answer, "result", "data")
    if not suite:
        scripts = shard.params["flags"]["replayScriptSources"] or [{}]
        error = dig(answer, "error", "data") or {"code": "COMMAND_FAILED", "message": "No reply."}
        failed = {"status": "failed", "durationMs": 0, "attempts": 1, "error": error}
        test = {"file": scripts[0].get("entry"), "session": f"shard-{number}", **failed}
        counts = {"total": len(scripts), "executed": 1, "failed": 1, "notRun": len(scripts) - 1}
        suite = {**counts, "tests": [test]}
    suite["tests"] = [dig(test) | shard.label for test in dig_list(suite, "tests")]
    for artifact in map(dig, dig_list(suite, "artifacts")):
        artifact["artifactId"] = f"{shard.entry.id}{LEASE_SEPARATOR}{artifact.get('artifactId')}"
    return suite


def _merge(suites: list[Json]) -> Json:
    tests = [test for suite in suites for test in suite["tests"]]
    merged = next((suite for suite in suites if "artifactsDir" in suite), suites[0]).copy()
    merged.pop("snapshotDiagnostics", None)  # One shard's would be mistaken for the whole run's.
    merged |= {name: sum(_number(suite, name) for suite in suites) for name in _COUNTS}
    merged["durationMs"] = max(_number(suite, "durationMs") for suite in suites)
    merged["tests"] = tests
    merged["failures"] = [test for test in tests if test.get("status") == "failed"]
    merged["artifacts"] = [each for suite in suites for each in dig_list(suite, "artifacts")]
    return merged


def _number(holder: Json, name: str) -> float:
    """0 for anything but a number that JavaScript holds exactly."""
    value = holder.get(name)
    return value if isinstance(value, int | float) and abs(value) < 2**53 else 0
