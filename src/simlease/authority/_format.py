"""What nodes and cells keep in a store, and under which keys. This is format version 1.

nodes/<node>.json                        a node's lease
cells/<cell>/owner.json                  who owns a cell, and at which epoch
cells/<cell>/e<epoch>/<number>.segment   the writes that shared one upload
cells/<cell>/e<epoch>/<number>.snapshot  the state after that segment
probes/<random>                          a probe of the store, while it runs
"""

import dataclasses
import json
import re
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from ._errors import StoreDamaged, StoreTooNew

FORMAT = 1
PROBES = "probes/"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_PART = re.compile(r"e([0-9]+)/([0-9]+)\.(segment|snapshot)")
_HEADER = struct.Struct("!4sHI")
_MAGIC = b"CELL"
_LENGTH = struct.Struct("!I")
_RESTORE = "Restore the store from a backup."


@dataclass(frozen=True, slots=True)
class NodeRecord:
    node: str
    session: str
    renewals: int
    ttl_ms: int
    expires_ms: int
    """By the holder's time of day, for people. Others go by how long the record stays the same."""
    released: bool = False


@dataclass(frozen=True, slots=True)
class OwnerRecord:
    node: str
    session: str
    epoch: int
    seeded: bool
    """The cell has had a snapshot, so finding none is damage and not a new cell."""
    released: bool = False


PartKind = Literal["segment", "snapshot"]
R = TypeVar("R", NodeRecord, OwnerRecord)


class Part(NamedTuple):
    epoch: int
    number: int
    kind: PartKind

    def key(self, cell: str) -> str:
        return f"{cell_prefix(cell)}e{self.epoch}/{self.number:012}.{self.kind}"


def checked_name(what: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"a {what}'s name is up to 128 letters, digits, '.', '_' and '-': {name!r}"
        )
    return name


def node_key(node: str) -> str:
    return f"nodes/{node}.json"


def cell_prefix(cell: str) -> str:
    return f"cells/{cell}/"


def owner_key(cell: str) -> str:
    return f"{cell_prefix(cell)}owner.json"


def parts_of(cell: str, keys: Sequence[str]) -> list[Part]:
    found = (_PART.fullmatch(key.removeprefix(cell_prefix(cell))) for key in keys)
    return sorted(
        Part(int(part[1]), int(part[2]), "segment" if part[3] == "segment" else "snapshot")
        for part in found
        if part
    )


def encode_record(record: NodeRecord | OwnerRecord) -> bytes:
    return json.dumps({"format": FORMAT, **dataclasses.asdict(record)}).encode()


def decode_record(key: str, data: bytes, shape: type[R]) -> R:
    try:
        stored = json.loads(data)
        _check_format(key, stored["format"])
        fields = {field.name: stored[field.name] for field in dataclasses.fields(shape)}
        if all(type(fields[field.name]) is field.type for field in dataclasses.fields(shape)):
            return shape(**fields)
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise StoreDamaged(f"{key} cannot be read", hint=_RESTORE)


def pack(payloads: Sequence[bytes]) -> bytes:
    body = b"".join(_LENGTH.pack(len(payload)) + payload for payload in payloads)
    return _HEADER.pack(_MAGIC, FORMAT, zlib.crc32(body)) + body


def unpack(key: str, data: bytes) -> list[bytes]:
    try:
        magic, version, checksum = _HEADER.unpack_from(data)
        if magic == _MAGIC:
            _check_format(key, version)
        if magic == _MAGIC and zlib.crc32(data[_HEADER.size :]) == checksum:
            payloads, start = [], _HEADER.size
            while start < len(data):
                end = start + _LENGTH.size + _LENGTH.unpack_from(data, start)[0]
                payloads.append(data[start + _LENGTH.size : end])
                start = end
            return payloads
    except struct.error:
        pass
    raise StoreDamaged(f"{key} is cut short or overwritten", hint=_RESTORE)


def missing(what: str) -> StoreDamaged:
    return StoreDamaged(f"{what} is missing from the store", hint=_RESTORE)


def _check_format(key: str, version: int) -> None:
    if version > FORMAT:
        raise StoreTooNew(
            f"{key} has format {version}, and this version reads up to {FORMAT}",
            hint="Upgrade this node.",
        )
