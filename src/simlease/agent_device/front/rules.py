"""What a command may not ask for. No I/O.

The host confines each daemon as well. These rules refuse explicitly where the daemon would silently
use its own device, and they cover URLs, which it does not check.
"""

import itertools
import re
from collections.abc import Iterator

from simlease.agent_device.front.entries import Entry
from simlease.agent_device.front.errors import Refusal, foreign_device, invalid, refused
from simlease.agent_device.front.rpc import Json, dig, list_at, object_at

_DEVICE_SETS = frozenset({"iosSimulatorDeviceSet", "androidDeviceAllowlist"})
_HOST_PATHS = frozenset(
    {"saveScript", "sessionSaveScript", "launchConsole", "baseline", "stepsFile", "searchPath"}
    | {"metroProjectRoot", "metroRuntimeFile"}
    | {"iosXctestrunFile", "iosXctestDerivedDataPath", "iosXctestEnvDir"}
)
_FORBIDDEN_FIELDS = _DEVICE_SETS | _HOST_PATHS
_NOT_AS_A_STEP = ("devices", "batch", "test")
_IGNORED_IN_URLS = re.compile(r"[\x00-\x20\x7f\ufeff\s]")
_FILE_URL = re.compile(r"(?:[a-z-]+:)*file:", re.IGNORECASE)
_PAGE = re.compile(r"https?://|about:blank$|\w[\w.-]*(?::\d+)?(?:[/?#]|$)", re.IGNORECASE)
_WORD = re.compile(r'"(?:[^"\\]|\\.)*+"?|\S+')
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))")
_VARIABLE = re.compile(r"\$\{([\w.]+)(?::-([^}]*))?\}")
_FLOW_FILE_URL = re.compile(r"""(?:^|[\s"'])file:/""", re.IGNORECASE)
_CHECKED_IN_SCRIPTS = ("open", "runtime", "push", "install", "reinstall", "boot", "shutdown")
_OPTIONS_WITH_VALUES = ("--metro", "--bundle", "--platform")
_URLS = 10_000
_URL_CHARS = 2_000
_ALL_URLS_CHARS = 2 << 20


def check_key(entry: Entry, key: object) -> None:
    """An adopted lease takes the first key that a call names."""
    if key is None or key == entry.device_key:
        return
    if entry.device_key is not None or not isinstance(key, str) or len(key) > 500:
        raise foreign_device()
    entry.device_key = key


def check_selectors(entry: Entry, fields: Json) -> None:
    if not _FORBIDDEN_FIELDS.isdisjoint(fields):
        check_no_host_input(fields)
    if (
        not entry.matches(fields)
        or (fields.get("serial") is not None and not entry.has_address(fields["serial"]))
        or (fields.get("udid") is not None and not entry.has_address(fields["udid"]))
        or (fields.get("device") is not None and not entry.has_name(fields["device"]))
        or fields.get("leaseId") not in (None, entry.id)
    ):
        raise foreign_device()
    check_key(entry, fields.get("deviceKey"))


def check_no_host_input(fields: Json) -> None:
    if not _DEVICE_SETS.isdisjoint(fields):
        raise foreign_device()
    if named := _HOST_PATHS.intersection(fields):
        raise _host_path(min(named))


def check_command(entry: Entry, params: Json, uploaded: bool | None = None) -> None:
    """`uploaded` is given for a step of a batch."""
    command, positionals = params.get("command"), list_at(params, "positionals", str)
    if type(command) is not str:
        raise invalid("`command` must be a string.")
    command = command.strip().lower()
    flags, meta = object_at(params, "flags"), object_at(params, "meta")
    given, runtime = object_at(params, "input"), object_at(params, "runtime")
    if uploaded is None:
        uploaded = bool(meta.get("uploadedArtifactId"))
    elif command in _NOT_AS_A_STEP:
        raise refused(f"`{command}` cannot be a step of a batch", "Run it by itself.")
    check_selectors(entry, flags)
    check_selectors(entry, meta)
    if given:
        # In `input`, `target` names the element to act on, not a kind of device.
        check_selectors(entry, {name: each for name, each in given.items() if name != "target"})
    for fields in (flags, meta, given, runtime):
        if not fields:
            continue
        if "installSource" in fields or "source" in fields:
            _check_source(dig(fields, "installSource") or dig(fields, "source"), uploaded)
        if "launchUrl" in fields:
            _check_url(entry, str(fields["launchUrl"]))
    if runtime:
        check_no_host_input(runtime)
    _check_arguments(entry, command, positionals, uploaded)
    if command == "open":
        for name in given.keys() & {"url", "app"}:
            _check_url(entry, str(given[name]))
    for step in list_at(flags, "batchSteps", dict):
        check_command(entry, step, uploaded)
    if "replayScriptSource" in flags or "replayScriptSources" in flags:
        _check_scripts(entry, flags)


def _check_arguments(entry: Entry, command: str, words: list[str], uploaded: bool) -> None:
    if command in ("boot", "shutdown"):
        raise refused(
            f"simlease does not pass on `{command}`",
            "`open` boots a device, and `close` gives it back.",
        )
    if command in ("install", "reinstall") and not uploaded:
        raise _host_path("the app")
    if command == "push" and len(words) > 1 and not words[1].lstrip().startswith("{"):
        raise _host_path("the payload")
    if command == "open":
        for word in words:
            _check_url(entry, word)


def _check_source(source: Json, uploaded: bool) -> None:
    if source.get("kind") == "path" and not uploaded:
        raise _host_path("installSource")
    if _FILE_URL.match(_IGNORED_IN_URLS.sub("", str(source.get("url")))):
        raise _bad_url()


def _check_url(entry: Entry, url: str) -> None:
    url = _IGNORED_IN_URLS.sub("", url)
    if _FILE_URL.match(url) or (entry.platform == "web" and not _PAGE.match(url)):
        raise _bad_url()


def _check_scripts(entry: Entry, flags: Json) -> None:
    bundles = [object_at(flags, "replayScriptSource"), *list_at(flags, "replayScriptSources", dict)]
    text = "\n".join(
        str(each) for bundle in bundles for each in object_at(bundle, "files").values()
    )
    if _FLOW_FILE_URL.search(text):
        raise _bad_url()
    lines = [
        list(map(_unquote, words)) for line in text.split("\n") if (words := _WORD.findall(line))
    ]
    defined = ["".join(words[1:]) for words in lines if words[0] == "env"]
    defined += [f"{name}={value}" for name, value in object_at(flags, "replayShellEnv").items()]
    values: dict[str, set[str]] = {}
    for definition in defined + list_at(flags, "replayEnv", str):
        name, _, value = definition.partition("=")
        values.setdefault(name.strip().removeprefix("AD_VAR_"), set()).add(_unquote(value))
    urls: set[str] = set()
    for command, *words in lines:
        if command not in _CHECKED_IN_SCRIPTS:
            continue
        plain = []
        for option, word in itertools.pairwise(["", *words]):
            if option in ("--device", "--serial", "--udid"):
                check_selectors(entry, {option[2:]: word})
            elif option == "--launch-url":
                urls.add(word)
            elif not (word.startswith("--") or option.startswith(_OPTIONS_WITH_VALUES)):
                plain.append(word)
        if command == "open":
            urls.update(plain)
        else:
            _check_arguments(entry, command, plain, uploaded=False)
    expansions = (each for url in urls for each in _expansions(url, values, depth=8))
    chars = 0
    for count, url in enumerate(expansions):
        if count == _URLS:
            raise invalid(f"These scripts could open over {_URLS} different apps and URLs.")
        # One long variable may be used in every URL.
        if (chars := chars + len(url)) > _ALL_URLS_CHARS:
            raise invalid(f"These scripts' URLs come to over {_ALL_URLS_CHARS >> 20} MiB in all.")
        _check_url(entry, url)


def _expansions(word: str, values: dict[str, set[str]], depth: int) -> Iterator[str]:
    """What a word may become, whichever definition of each variable wins."""
    # Up to the last brace, or each `${a:-` that is never closed would be read to the word's end.
    variable = _VARIABLE.search(word, 0, word.rfind("}") + 1)
    if variable is None:
        yield word
        return
    before = word[: variable.start()]
    if "." in before or "/" in before:
        yield before  # No value can give it another scheme.
        return
    choices = values.get(variable[1], set())
    # A built-in variable, such as the script's own name, could be anything.
    if depth == 0 or len(word) > _URL_CHARS or variable[1].startswith("AD_"):
        raise _bad_url()
    for value in itertools.chain(
        choices, [variable[2]] if variable[2] is not None or not choices else []
    ):
        expanded = before + ("unset" if value is None else value)
        yield from _expansions(expanded + word[variable.end() :], values, depth - 1)


def _unquote(word: str) -> str:
    if len(word) < 2 or word[0] != '"' or word[-1] != '"':
        return word
    return _ESCAPE.sub(
        lambda e: chr(int(e[1], 16)) if e[1] else "" if e[2] in "bfnrt" else e[2], word[1:-1]
    )


def _host_path(what: str) -> Refusal:
    return refused(
        f"{what} names a path on the worker",
        "Leave it out. `agent-device install APP FILE`, run by itself, uploads a file of yours.",
    )


def _bad_url() -> Refusal:
    return refused(
        "that URL could show the worker's files",
        "Serve the page over http or https, and give its URL in full.",
    )
