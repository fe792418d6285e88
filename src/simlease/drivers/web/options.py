"""The options that a request may set on a browser, and the checks of their values.

Each value is parsed, and only the parsed parts are used, so a holder's text never reaches a flag.
"""

import difflib
import functools
import re
import zoneinfo
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from simlease.contract.driver import Setup
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Option, OptionSpec
from simlease.drivers.web.addresses import Origin, Proxy, parse_origins, parse_proxy
from simlease.drivers.web.ports import RESERVED

SPECS = (
    OptionSpec("viewport", "A page's width and height, in CSS pixels", example="1280x720"),
    OptionSpec("locale", "The language and formats, as a BCP 47 tag", example="de-CH"),
    OptionSpec("timezone", "An IANA time zone", example="Europe/Zurich"),
    OptionSpec(
        "proxy", "An http, https or socks5 proxy", example="http://user:password@proxy.example:3128"
    ),
    OptionSpec(
        "allow",
        "The only origins that pages may reach",
        example="https://example.com,https://*.example.com",
    ),
)
_PIXELS = range(200, 7_681)
_VIEWPORT = re.compile(r"([0-9]{1,5}) ?[xX\N{MULTIPLICATION SIGN}] ?([0-9]{1,5})")
_LOCALE = re.compile(r"([A-Za-z]{2,3})(?:[-_]([A-Za-z]{4}))?(?:[-_]([A-Za-z]{2}|[0-9]{3}))?")
_ZONE = re.compile(r"UTC|[A-Z][A-Za-z]+(?:/[A-Z][A-Za-z0-9_+-]+){1,2}")

_T = TypeVar("_T")


class Size(NamedTuple):
    width: int
    height: int


class Options(NamedTuple):
    viewport: Size | None = None
    locale: str | None = None
    timezone: str | None = None
    proxy: Proxy | None = None
    allow: tuple[Origin, ...] | None = None

    @property
    def is_relayed(self) -> bool:
        """Whether all the browser's connections go through the daemon."""
        return self.proxy is not None or self.allow is not None


def options_of(setup: Setup) -> Options:
    return parse_options({option.name: option.value for option in setup.options})


def parse_options(values: Mapping[str, str]) -> Options:
    """Raises BAD_REQUEST."""

    def parsed(name: str, parse: Callable[[str], _T]) -> _T | None:
        try:
            return parse(values[name].strip()) if name in values else None
        except ValueError as error:
            raise _refusal(Option(name, values[name]), str(error)) from None

    return Options(
        parsed("viewport", _viewport),
        parsed("locale", _locale),
        parsed("timezone", _timezone),
        parsed("proxy", _proxy),
        parsed("allow", parse_origins),
    )


def _refusal(option: Option, why: str) -> SimleaseError:
    # In a malformed URL, any part may be the password.
    is_secret = option.name == "proxy" or "@" in option.value
    what = "is not valid" if is_secret else f"cannot be {option.value[:80]!r}"
    example = next(spec.example for spec in SPECS if spec.name == option.name)
    message = f"The option {option.name} {what}: {why}."
    return SimleaseError("BAD_REQUEST", message, hint=f"For example, {option.name}={example}")


def _viewport(text: str) -> Size:
    match = _VIEWPORT.fullmatch(text)
    if not match or not all(int(side) in _PIXELS for side in match.groups()):
        raise ValueError(f"write WIDTHxHEIGHT, each from {_PIXELS[0]} to {_PIXELS[-1]}")
    return Size(int(match[1]), int(match[2]))


def _locale(text: str) -> str:
    if not (match := _LOCALE.fullmatch(text)):
        raise ValueError("write one tag of the form de, de-CH or zh-Hant-TW")
    language, script, region = match.groups("")
    return "-".join(filter(None, [language.lower(), script.title(), region.upper()]))


def _timezone(text: str) -> str:
    zones = _zones()
    if zone := zones.get(text.lower()):
        return zone
    if not zones and _ZONE.fullmatch(text):  # Chromium has its own copy of the database.
        return text
    city = f"/{text.lower().replace(' ', '_')}"
    near = [name for name in zones if name.endswith(city)]
    near = near or difflib.get_close_matches(text[:80].lower(), zones, cutoff=0.75)
    suggestion = f"; the nearest are {', '.join(zones[name] for name in near)}" if near else ""
    raise ValueError(f"write UTC or an IANA name of the form Area/City{suggestion}")


@functools.cache
def _zones() -> dict[str, str]:
    """By lower-case name. Abbreviations such as EST are left out, since few mean what they seem."""
    names = sorted(zoneinfo.available_timezones())
    return {name.lower(): name for name in names if _ZONE.fullmatch(name)}


def _proxy(text: str) -> Proxy:
    proxy = parse_proxy(text)
    if proxy.port in RESERVED:
        raise ValueError(f"ports {RESERVED[0]} to {RESERVED[-1]} are kept for browsers")
    return proxy
