"""Finds leaks by comparing the idle fleet's resources before and after the faults."""

import asyncio
import contextlib
import os
import re
from collections import Counter
from typing import NamedTuple

import psutil

from simlease.authority import open_store

# A snapshot is due after 128 segments, and more may be written while it is being stored.
_MOST_PARTS = 160
# A gateway keeps as many as it has needed at once.
_MOST_STORE_CONNECTIONS = 20
# A daemon keeps up to this many files and folders, with random names, to use on a full disk.
_MOST_SPARES = 192
_PART = re.compile(r"cells/gateway/(e\d+)/\d+\.(segment|snapshot)")
# There is one of each, however often it is written.
_COMES_AND_GOES = re.compile(r"/(self-fences\.v1|daemon\.log\.\d)$")
_SPARES = "/spares.v1/"
_TO_THE_STORE = "connection to the store"


class ResourceCount(NamedTuple):
    processes: Counter
    """Besides the daemons and agents themselves, by command line."""
    files: Counter
    descriptors: dict[str, Counter]
    """Of each daemon and agent, by kind."""
    objects: list[str]
    """The store's keys."""


def count_resources(site):
    own = {member.pid for member in site.members}
    processes = Counter()
    for process in site.processes():
        if process.pid not in own:
            with contextlib.suppress(psutil.Error):
                processes[" ".join(process.cmdline()) or "a zombie"] += 1
    files = Counter(
        # The ledger names each file after a random tag.
        re.sub(r"(/processes/[^/]+/).*(\.\w+)$", r"\1*\2", f"{name}/{path.relative_to(folder)}")
        for name, folder in site.folders().items()
        for path in _walk(folder)
    )
    ports = {gateway.store_link.port for gateway in site.gateways}
    descriptors = {role: _descriptors(member.pid, ports) for role, member in site.by_role().items()}
    return ResourceCount(processes, files, descriptors, asyncio.run(_keys(site.store_url)))


def most_of(first, second):
    """One baseline from two counts, which allows whatever either of them had."""
    descriptors = {
        role: first.descriptors.get(role, Counter()) | second.descriptors.get(role, Counter())
        for role in first.descriptors | second.descriptors
    }
    objects = sorted({*first.objects, *second.objects})
    return ResourceCount(
        first.processes | second.processes, first.files | second.files, descriptors, objects
    )


def leaked_processes(before, after):
    return _listed(after.processes - before.processes)


def leaked_files(before, after):
    spares = Counter(path.partition(_SPARES)[0] for path in after.files if _SPARES in path)
    more = {
        path: count
        for path, count in (after.files - before.files).items()
        if _SPARES not in path and not _COMES_AND_GOES.search(path)
    }
    return _listed(more) + [
        f"{n} spares in {home}" for home, n in spares.items() if n > _MOST_SPARES
    ]


def leaked_descriptors(before, after):
    found = []
    for role, kinds in after.descriptors.items():
        allowed = before.descriptors.get(role, Counter()).copy()
        allowed[_TO_THE_STORE] = _MOST_STORE_CONNECTIONS
        found += [f"{role}: {each}" for each in _listed(kinds - allowed)]
        if not kinds:
            found.append(f"{role}: not running, so it could not be counted")
    return found


def leaked_objects(before, after):
    parts = [part for key in after.objects if (part := _PART.fullmatch(key))]
    found = [key for key in after.objects if key not in before.objects and not _PART.fullmatch(key)]
    if len(epochs := sorted({part[1] for part in parts})) > 1:
        found.append(f"parts of epochs {', '.join(epochs)}")
    if len(parts) > _MOST_PARTS:
        found.append(f"{len(parts)} segments and snapshots")
    return found


CHECKS = {
    "processes leaked": leaked_processes,
    "files leaked": leaked_files,
    "descriptors leaked": leaked_descriptors,
    "store objects leaked": leaked_objects,
}


def _listed(counts):
    return [f"{count} more of {what}" for what, count in sorted(counts.items())]


def _walk(folder):
    """Unlike `rglob`, this tolerates files that are deleted during the walk."""
    for parent, folders, files in os.walk(folder):
        yield from (folder / parent / name for name in folders + files)


def _descriptors(pid, store_ports):
    kinds = Counter()
    with contextlib.suppress(psutil.Error, FileNotFoundError):
        connections = psutil.Process(pid).net_connections("tcp")
        to_store = {c.fd for c in connections if c.raddr and c.raddr.port in store_ports}
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                target = os.readlink(f"/proc/{pid}/fd/{fd}")
                # Digits are removed, since a socket's inode and an output file's number vary.
                kind = re.sub(r"\d", "", os.path.basename(target))
                kinds[_TO_THE_STORE if int(fd) in to_store else kind] += 1
    return kinds


async def _keys(url):
    store = open_store(url)
    try:
        return [key for top in ("cells/", "nodes/", "probes/") for key in await store.keys(top)]
    finally:
        await store.close()
