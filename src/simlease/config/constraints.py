"""Constraints that a key's type cannot express. Breaking one stops the daemon from starting."""

import re
from collections import Counter
from collections.abc import Iterator

from simlease.config.alerts import check_destinations
from simlease.config.keys import Key, Problem, quote
from simlease.config.settings import GatewaySettings, Http, Pool, Settings, option_variable
from simlease.config.urls import PIN_FIX, is_pin, parse_url
from simlease.contract.durations import format_duration
from simlease.contract.limits import LABEL_CHARS, NAME_CHARS, OPTION_VALUE_CHARS
from simlease.contract.text import is_one_line
from simlease.contract.versions import parse_os_range

# Built-in platforms, and the other keys of `capacity` in a status.
_RESERVED = ("web", "ios", "android", "global", "rambudget")
_HOOKS = ("create", "destroy", "start", "reset", "check", "stop", "screenshot", "save", "restore")
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_NAME_FIX = "Use up to 64 letters, digits, dots, - and _, and begin with a letter or a digit."
_ADDRESS = r"(?:[A-Za-z0-9][A-Za-z0-9_.-]{0,252}|\[[0-9A-Fa-f:.]+\]):([1-9][0-9]{0,4})"
_URL_FIX = "Write it as https://HOST:PORT."

ADMISSION_COMMAND = ("gateway", "admission", "command")
ARGV_FIX = 'List the program and its arguments, as in ["./admit", "--strict"]. No shell reads them.'


def check_constraints(settings: Settings) -> Iterator[Problem]:
    for address in settings.android.network_devices:
        if not (match := re.fullmatch(_ADDRESS, address)) or int(match[1]) > 65_535:
            fault, fix = f"has {quote(address)}", 'Write HOST:PORT, as in "192.0.2.7:5555".'
            yield Problem(("android", "networkDevices"), f"{fault}, which is no address", fix)
    lease = settings.lease
    if lease.default_ttl_ms > lease.max_ttl_ms:
        default = format_duration(lease.default_ttl_ms, exact=True)
        most = format_duration(lease.max_ttl_ms, exact=True)
        yield Problem(
            ("lease", "defaultTtlMs"),
            f"is {default}, which is more than lease.maxTtlMs ({most})",
            "Lower the default, or raise the maximum first.",
        )
    for place, target in enumerate(settings.warm_pool.targets):
        try:
            parse_os_range(target.os_version or "0")
        except ValueError:
            yield Problem(
                ("warmPool", "targets", place, "osVersion"),
                f"cannot be {quote(target.os_version)}",
                'Write a version or a range, as in "18.1", ">=18 <26" or "18 - 26".',
            )
    yield from _check_modes(settings)
    yield from _check_http(settings.http)
    yield from _check_uplink(settings.gateway)
    yield from check_destinations(settings.alerts)
    if (command := settings.gateway.admission.command) and not command[0].strip():
        yield Problem(ADMISSION_COMMAND, "names no program", ARGV_FIX)
    seen: dict[str, str] = {}
    for name, pool in settings.pools.items():
        key = ("pools", name)
        if not re.fullmatch(_NAME, name):
            yield Problem(key, "cannot be the name of a pool", _NAME_FIX)
        elif name.lower() in _RESERVED:
            yield Problem(key, "has a name that simlease uses itself", "Choose another name.")
        elif (other := seen.setdefault(name.lower(), name)) != name:
            yield Problem(key, f"differs from pools.{other} only in case", "Rename one of them.")
        yield from _check_devices(key, pool)
        yield from _check_commands(key, pool)
        yield from _check_baseline_hooks(key, pool)
        yield from _check_options(key, pool)


def _check_modes(settings: Settings) -> Iterator[Problem]:
    ios = settings.ios
    if not ios.modes:
        yield Problem(("ios", "modes"), "is empty", 'List "full", "slim" or both.')
    elif ios.default_mode and ios.default_mode not in ios.modes:
        fault = f"is {quote(ios.default_mode)}, which ios.modes lacks"
        yield Problem(("ios", "defaultMode"), fault, "Add it there, or leave this out.")
    if not ios.slim.launchd_folder.startswith("/") or "\0" in ios.slim.launchd_folder:
        key = ("ios", "slim", "launchdFolder")
        yield Problem(key, "is not an absolute path", "Leave it out, or begin it with /.")
    for place, target in enumerate(settings.warm_pool.targets):
        mode = target.mode or ios.default_mode or ("full" if "full" in ios.modes else "slim")
        if target.slim_except and (target.platform.lower() != "ios" or mode == "full"):
            fix = 'Set platform = "ios" and mode = "slim", or leave it out.'
            where = ("warmPool", "targets", place, "except")
            yield Problem(where, "is only for slim iOS simulators", fix)


def _check_http(http: Http) -> Iterator[Problem]:
    if (http.tls_cert is None) != (http.tls_key is None):
        fault = "has only one of tlsCert and tlsKey"
        yield Problem(("http",), fault, "Set both, or neither.", incomplete=True)
    if http.tls is False and http.tls_cert is not None:
        yield Problem(("http",), "has a tlsCert, but tls is false", "Remove one of them.")
    try:
        if http.public_url is not None:
            parse_url(http.public_url)
    except ValueError as why:
        yield Problem(("http", "publicUrl"), f"cannot be used: {why}", _URL_FIX)


def _check_uplink(gateway: GatewaySettings) -> Iterator[Problem]:
    pins = as_tuple(gateway.pin)
    if not all(map(is_pin, pins)):
        yield Problem(("gateway", "pin"), "is malformed", PIN_FIX)
    token, label = gateway.token or "", gateway.label or ""
    if not (token.isascii() and token.isprintable()):
        yield Problem(("gateway", "token"), "has characters that no token has", "Paste it again.")
    if len(label) > LABEL_CHARS or not is_one_line(label):
        fix = f"A label is one line of up to {LABEL_CHARS} characters, none a control character."
        yield Problem(("gateway", "label"), f"cannot be {quote(label)}", fix)
    key = ("gateway", "url")
    if gateway.url == ():
        yield Problem(key, "is empty", "List at least one gateway, or leave it out.")
    for text in as_tuple(gateway.url):
        try:
            url = parse_url(text, websocket=True)
        except ValueError as why:
            yield Problem(key, f"cannot be used: {why}", _URL_FIX)
            continue
        if text != text.strip():
            yield Problem(key, "has space around it", "Remove the space.")
        elif pins and not url.secure:
            yield Problem(key, "is not https, so its pin would check nothing", _URL_FIX)
        elif url.is_exposed and not gateway.plain_http:
            fix = "Use https. On a network that you trust, set gateway.plainHttp (--plain-http)."
            yield Problem(key, "would send the token in the clear", fix)
    if gateway.url and not token:
        fix = "`simlease --gateway token create --role worker` makes one on the gateway."
        yield Problem(("gateway",), "has a url but no token", fix, incomplete=True)


def as_tuple(value: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value or ()


def _check_devices(key: Key, pool: Pool) -> Iterator[Problem]:
    either = 'Give it either devices = ["a", "b"], or a create command and max.'
    if pool.devices is None:
        if pool.create is None:
            yield Problem(key, "has no devices", either, incomplete=True)
        elif pool.max is None:
            fix = "Set max to the most devices that may exist at once."
            yield Problem(key, "has create but no max", fix, incomplete=True)
        return
    for name in ("create", "destroy", "max"):
        if getattr(pool, name) is not None:
            fix = "Use maxRunning to limit a fixed list." if name == "max" else either
            yield Problem(key, f"has both devices and {name}", fix)
    key = (*key, "devices")
    if not pool.devices:
        yield Problem(key, "is empty", "List at least one device, or remove the pool.")
    for device, count in Counter(pool.devices).items():
        if not (0 < len(device) <= NAME_CHARS and is_one_line(device)) or device != device.strip():
            fix = (
                f"A name is one line of 1 to {NAME_CHARS} characters, "
                "with no control character and no space around it."
            )
            yield Problem(key, f"cannot list {quote(device)}", fix)
        elif count > 1:
            fix = "List it once, or it would be lent to two holders."
            yield Problem(key, f"lists {quote(device)} more than once", fix)


def _check_baseline_hooks(key: Key, pool: Pool) -> Iterator[Problem]:
    if (pool.save is None) != (pool.restore is None):
        fault = "has only one of save and restore"
        yield Problem(key, fault, "Set both, or neither.", incomplete=True)
    elif pool.restore is not None and pool.devices is not None and pool.reset is None:
        fix = "Add a reset hook that removes a baseline's state, or the next holder would get it."
        yield Problem(key, "has restore but no reset", fix, incomplete=True)


def _check_options(pool_key: Key, pool: Pool) -> Iterator[Problem]:
    seen: dict[str, str] = {}
    for name, option in pool.options.items():
        key = (*pool_key, "options", name)
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            fix = "Use up to 64 letters, digits, - and _, and begin with a letter."
            yield Problem(key, "cannot be the name of an option", fix)
        elif (other := seen.setdefault(option_variable(name), name)) != name:
            yield Problem(key, f"would have the same variable as {other}", "Rename one of them.")
        texts = (*(option.choices or ()), option.default or "", option.description or "")
        if not all(len(text) <= OPTION_VALUE_CHARS and is_one_line(text) for text in texts):
            fix = f"Keep each to one line of up to {OPTION_VALUE_CHARS} characters."
            yield Problem(key, "has a text that is too long, or has a control character", fix)
        elif option.choices == ():
            yield Problem((*key, "choices"), "is empty", "Leave it out to accept any value.")
        elif option.choices and option.default not in (None, *option.choices):
            yield Problem((*key, "default"), "is not among its choices", "Add it to them.")


def _check_commands(key: Key, pool: Pool) -> Iterator[Problem]:
    for name, argv in pool.tools.items():
        if not re.fullmatch(_NAME, name):
            yield Problem((*key, "tools", name), "cannot be the name of a tool", _NAME_FIX)
        elif not argv or not argv[0].strip():
            fix = 'List the program and its first arguments, as in ["./flash", "--fast"].'
            yield Problem((*key, "tools", name), "names no program", fix)
    for name in pool.env:
        if name in _HOOKS:
            # A hook written below the [pools.x.env] header becomes a variable, and never runs.
            fix = "Move the line above the env table, or rename the variable."
            yield Problem((*key, "env", name), "looks like a hook that is in the wrong table", fix)
        elif not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            fix = "Use letters, digits and _, and do not begin with a digit."
            yield Problem((*key, "env", name), "cannot be the name of a variable", fix)
