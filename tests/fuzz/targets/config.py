"""config.toml, in any encoding: it loads, or is refused as BAD_CONFIG with a way to mend it.

An input that is a JSON object stands for the same tables in TOML, so that the mutator can edit it.
"""

import contextlib
import json
import re
import tomllib
from pathlib import Path

import msgspec
from fuzz.harness import Target, lines_of, scratch

from simlease.config.decode import check as check_tables
from simlease.config.file import read_file
from simlease.config.load import load_settings
from simlease.config.view import as_shown
from simlease.contract.errors import SimleaseError

MANUAL = Path(__file__).parents[3] / "docs" / "configuration.md"


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list | tuple) else value


def as_toml(value, top=False):
    if isinstance(value, dict):
        pairs = [f"{json.dumps(key)} = {as_toml(each)}" for key, each in value.items()]
        return "\n".join(pairs) if top else f"{{{', '.join(pairs)}}}"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def check(data):
    with contextlib.suppress(ValueError, RecursionError):
        data = as_toml(json.loads(data), top=True).encode()
    path = scratch() / "config.toml"
    path.write_bytes(data)
    try:
        settings, warnings = load_settings(str(path.parent))
    except SimleaseError as error:
        assert (error.code, bool(error.hint)) == ("BAD_CONFIG", True)
        assert str(error).encode()
        return
    assert "".join(warnings).encode() or not warnings
    shown = as_shown(settings)
    json.dumps(shown, allow_nan=False, ensure_ascii=False).encode()
    assert shown["gateway"]["token"] in (None, "[redacted]")
    again = check_tables(without_nulls(msgspec.to_builtins(settings)))
    assert not again.errors, "the settings in effect would be refused"
    file = read_file(str(path))
    path.write_bytes(file.to_bytes())
    assert read_file(str(path)).parse() == file.parse(), "saving it changes it"


WORKER = """version = 1
[http]
port = 0
publicUrl = "https://a.test"
tls = true
tlsCert = "a"
tlsKey = "b"
[gateway]
label = "one"
pin = "sha256:0000000000000000000000000000000000000000000000000000000000000000"
url = ["wss://a.test"]
token = "slk_1"
[capacity]
memoryBytes = "4GiB"
[warmPool]
targets = [{ platform = "Web", count = "2", class = "Phone", osVersion = ">=18" }]
quarantine.retryBackoffMultiplier = 1.5
[pools.vm]
create = "curl https://ana:pw@a.test --token=1"
destroy = "b"
max = 2
env = { KEY = "a" }
[drivers.toy]
waitMs = "1s"
more = [1, { a = 1.5 }]
"""
EXAMPLES = re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
TARGET = Target(
    check,
    covers=[
        f"config.{name}"
        for name in ("file", "decode", "values", "constraints", "unknown_keys", "redact")
    ],
    seeds=[
        *(text.encode() for text in (WORKER, *EXAMPLES)),
        *(lines_of(tomllib.loads(text)) for text in (WORKER, *EXAMPLES)),
        "[lease]\r\nmaxTtlMs = '1h'\r\n".encode("utf-16"),
        b"\xef\xbb\xbf[health]\nenabled = 'True' # \xff\n",
        b"[leese]\nttl = 1\n",
    ],
    words=[
        *sorted(set(re.findall(r"`([a-z]+(?:\.[a-z]\w+)+)`", MANUAL.read_text()))),
        *(" = 1\n", ' = "a"\n', " = []\n", " = {}\n", "1979-05-27", "07:32:00", "nan", "inf"),
        *("web", "Board", "reset", "http://a.test", "maxTtlMs"),
        *("0xf", "\\u0000", "\u201c", "\n[drivers.a]\n", "\n[[warmPool.targets]]\n", "a.", "://a:"),
    ],
    findings=[b"<<<a.>>>a = 1", b"""a = { <<<'a' . "\\"".>>>a = 1 }"""],
)
