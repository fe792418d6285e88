"""`simlease config set`: changes one key and leaves the rest of the file as its owner wrote it."""

import contextlib
import copy
import fcntl
import json
import os
import re
import time
import tomllib
from collections.abc import Iterable, Iterator, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from msgspec import inspect
from tomlkit.exceptions import TOMLKitError

from simlease.config import schema
from simlease.config.decode import Checked, check
from simlease.config.file import DEPTH, FILE_BYTES, ConfigFile, file_error, read_file
from simlease.config.home import CONFIG_FILE
from simlease.config.keys import Problem, dotted, fold_pool_name, lookup, parse_key, quote
from simlease.config.redact import redact
from simlease.config.settings import VERSION
from simlease.config.simlock_keys import ALIASES
from simlease.config.unknown_keys import kind_at
from simlease.config.values import BadValue
from simlease.config.view import as_shown
from simlease.contract.limits import too_deep
from simlease.system.private_files import write_private

UNSET = "null"

_LOCK_FILE = ".config.lock"
_LOCK_SECONDS = 10

_Key = tuple[str, ...]


def set_key(home: str, key: str, text: str) -> Any:
    """Store `text` under `key`, or remove the key if it is `null`. Returns what `get` would.

    Raises USAGE for a bad key or value and BAD_CONFIG for a file that cannot be edited. Either
    way the file is as it was.
    """
    path = os.path.join(home, CONFIG_FILE)
    parts = parse_key(key)
    parts = ALIASES.get(parts, parts)
    with _writing(path), _locked(home):
        edited, checked = _edit(read_file(path), parts, text)
        _save(edited)
    return lookup(as_shown(checked.settings), *fold_pool_name(parts))


@contextlib.contextmanager
def set_keys(home: str, changes: Iterable[tuple[str, str]]) -> Iterator[bool]:
    """Sets several keys in one write, which is undone if the block raises.

    Yields whether a setting changed.
    """
    path = os.path.join(home, CONFIG_FILE)
    with contextlib.ExitStack() as stack:
        with _writing(path):
            stack.enter_context(_locked(home))
            existed = os.path.exists(path)
            edited = before = read_file(path)
            for key, text in changes:
                edited = _edit(edited, parse_key(key), text)[0]
            _save(edited)
        try:
            yield edited.parse() != before.parse()
        except BaseException:
            with _writing(path):
                _save(before) if existed else os.unlink(path)
            raise


@contextlib.contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Check the folder's owner and mode, and the free space."
        raise file_error(path, f"it cannot be written ({error.strerror})", fix) from None


def _edit(file: ConfigFile, key: _Key, text: str) -> tuple[ConfigFile, Checked]:
    before = file.parse()
    old = check(before)
    version = before.get("version")
    if isinstance(version, int) and version > VERSION:
        raise old.errors[0].error("BAD_CONFIG", file.path)
    key = _as_spelt_in(before, key)
    for alias in [theirs for theirs, ours in ALIASES.items() if ours == key]:
        if lookup(before, *alias) is not None:
            _put(before, alias, None)
            file = _rewrite(file, alias, None, before)
    kind = kind_at(key)
    if isinstance(kind, Problem):
        # Removing a misspelt key is a repair.
        if text != UNSET or lookup(before, *key) is None:
            raise kind.error("USAGE", file.path)
        value = None
    else:
        try:
            value = None if text == UNSET else _parse_value(kind, key, text)
        except BadValue as bad:
            problem = Problem(key, f"cannot be {quote(redact(key, text))}", str(bad))
            raise problem.error("USAGE", file.path) from None
    if too_deep(value, max(DEPTH - len(key), 0)) or len(key) > DEPTH:
        raise Problem(key, "nests too deeply", "Flatten it.").error("USAGE", file.path)
    after = copy.deepcopy(before)
    _put(after, key, value)
    new = check(after)
    for problem in (*new.errors, *new.warnings):
        # Old problems in other keys are allowed. Otherwise two bad values could never be fixed.
        known = problem in old.errors or problem in old.warnings
        if not problem.incomplete and (problem.key[: len(key)] == key or not known):
            raise problem.error("USAGE", file.path)
    edited = _rewrite(file, key, value, after)
    if len(edited.to_bytes()) > FILE_BYTES:
        fix = "Move long hooks into scripts."
        raise Problem(key, "would take the file past 1 MiB", fix).error("USAGE", file.path)
    return edited, new


def _as_spelt_in(tables: dict[str, Any], key: _Key) -> _Key:
    pools = tables.get("pools")
    if key[0] == "pools" and key[1:] and isinstance(pools, dict) and key[1] not in pools:
        name = next((name for name in pools if name.lower() == key[1].lower()), key[1])
        return ("pools", name, *key[2:])
    return key


def looks_like_list_or_table(text: str) -> bool:
    text = text.strip()
    if re.fullmatch(r"\[ [^,]* \]|\[\[ .* \]\]", text):
        return False  # The shell's test, as in [ "$READY" ].
    # The second is a list whose quotes a shell has removed.
    return isinstance(_parse_data(text), list | dict) or bool(re.fullmatch(r"\[\S[^]]*,.*\]", text))


def is_variable(key: _Key) -> bool:
    """A variable is always text, and often JSON."""
    return len(key) == 4 and (key[0], key[2]) == ("pools", "env")


def _parse_value(kind: inspect.Type, key: _Key, text: str) -> object:
    """Text stays as typed. Anything else is read as TOML or JSON, and checked with the file."""
    choices = schema.choices(kind)
    is_list = text.lstrip().startswith("[") and list in map(schema.shape_of, choices)
    is_text = not is_list and any(isinstance(choice, inspect.StrType) for choice in choices)
    if is_text and (is_variable(key) or not looks_like_list_or_table(text)):
        return re.sub(r"\r\n?", "\n", text)
    if is_text:
        raise BadValue(
            "It takes text, not a list or a table. If that is the text, write it in config.toml."
        )
    value = _parse_data(text)
    if isinstance(value, str) and (is_list or looks_like_list_or_table(text)):
        raise BadValue("""Quote each item, and the whole for the shell: '["first", "second"]'.""")
    return value


def _parse_data(text: str) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        [value] = tomllib.loads(f"value = {text}").values()
        return value
    with contextlib.suppress(ValueError, RecursionError):
        # JSON's null is an unset key.
        return json.loads(text, object_hook=lambda d: {k: v for k, v in d.items() if v is not None})
    return text


def _put(
    table: MutableMapping[str, Any], key: _Key, value: object, *, inline: bool = False
) -> None:
    """Takes plain dicts as well as tomlkit's tables, so that the two results can be compared."""
    name, rest = key[0], key[1:]
    if rest and isinstance(table.get(name), dict):
        _put(table[name], rest, value, inline=inline)
    elif value is not None:
        for inner in reversed(rest):
            value = {inner: value}
        table[name] = _inline(value) if inline else value
    elif not rest and name in table:
        del table[name]


def _inline(value: object) -> object:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({name: _inline(inner) for name, inner in value.items()})
    return table


def _rewrite(file: ConfigFile, key: _Key, value: object, expected: dict[str, Any]) -> ConfigFile:
    # A new [header] among dotted keys captures the lines below it, so the result is read back.
    for inline in (False, True):
        with contextlib.suppress(TOMLKitError, ValueError, TypeError):
            document = tomlkit.parse(file.text)
            _put(document, key, value, inline=inline)
            text = document.as_string()
            if _without_empty_tables(tomllib.loads(text)) == _without_empty_tables(expected):
                return file._replace(text=text)
    fault = f"{dotted(key)} cannot be changed without disturbing other keys"
    raise file_error(file.path, fault, "Change it in an editor.")


def _without_empty_tables(value: object) -> object:
    """A table with no header of its own disappears when its last key is removed."""
    if not isinstance(value, dict):
        return value
    inner = ((name, _without_empty_tables(item)) for name, item in value.items())
    return {name: item for name, item in inner if item != {}}


@contextlib.contextmanager
def _locked(home: str) -> Iterator[None]:
    os.makedirs(home, mode=0o700, exist_ok=True)
    path = os.path.join(home, _LOCK_FILE)
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb") as lock:
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    fault = f"another simlease command has held it for {_LOCK_SECONDS} s"
                    raise file_error(path, fault, "End that one and try again.") from None
                time.sleep(0.01)
        yield


def _save(file: ConfigFile) -> None:
    # A link into a dotfiles repository stays a link.
    write_private(Path(os.path.realpath(file.path)), file.to_bytes(), sync=True)
