"""Checks the fields of a request before it is sent, and adds those that variables set.

The daemon checks them too. Here a mistake is refused at once, and no daemon is started for it.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import get_args

from simlease.client.calls import Json
from simlease.contract import limits
from simlease.contract.errors import SimleaseError
from simlease.contract.modes import SLIM_PLATFORM, Mode, SlimCategory
from simlease.contract.passwords import without_password

_PLAIN_NAME = "1 to 128 letters, digits, dots, - or _"


class Options(dict[str, str]):
    """Its repr hides a proxy's password, since pytest prints the arguments in a traceback."""

    def __repr__(self) -> str:
        return repr({name: without_password(str(value)) for name, value in self.items()})


def checked(fields: Json) -> Json:
    """The body for `fields`, which are named as in /v1. One that is None is left out.

    An empty `baseline` asks for none, whatever SIMLEASE_BASELINE says.
    """
    body = without_unset(fields)
    if "baseline" not in body and (variable := baseline_variable()):
        body["baseline"] = os.environ[variable].strip()
        _check_baseline(body["baseline"], f"The baseline in {variable}")
    body = _with_checked_setup(body)
    if "and" in body:
        body["and"] = [_with_checked_setup(kind) for kind in body["and"]]
    for kind in (body, *body.get("and", ())):
        _check_range("count", kind.get("count", 1), 1, limits.GROUP_DEVICES)
    if (size := group_size(body)) > limits.GROUP_DEVICES:
        raise _usage(f"A group can have at most {limits.GROUP_DEVICES} devices, not {size}.")
    if size > 1 and "leaseId" in body:
        raise _usage(
            "Each device of a group has a lease of its own, so one lease id cannot be chosen.",
            "Leave it out. A run id names several leases.",
        )
    _check_range("priority", body.get("priority", 0), -limits.PRIORITY, limits.PRIORITY)
    if not isinstance(allowed := body.get("allowDownload", False), bool):
        raise _usage(f"allow_download must be True or False, not {_shown(allowed)}.")
    if not isinstance(record := body.get("record", False), bool):
        raise _usage(f"record must be True or False, not {_shown(record)}.")
    if "runId" in body:
        check_run_id(body["runId"])
    elif run_id := _inherited_run_id():
        body["runId"] = run_id
    if "requires" in body:
        body["requires"] = _required_names(body["requires"])
    if "metadata" in body:
        body["metadata"] = _metadata(body["metadata"])
    # These say nothing when empty, and a 0.1.0 daemon would refuse them.
    optional = ("and", "priority", "requires", "metadata", "allowDownload", "record")
    return {name: value for name, value in body.items() if value or name not in optional}


def without_unset(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def group_size(body: Json) -> int:
    return sum(kind.get("count", 1) for kind in (body, *body.get("and", ())))


def check_run_id(run_id: object, source: str = "The run id") -> None:
    if not _is_plain_name(run_id):
        raise _usage(f"{source} must be {_PLAIN_NAME}, not {_shown(run_id)}.")
    if not str(run_id).strip("."):  # No URL could name it to release it.
        raise _usage(f"{source} cannot be dots alone.")


def too_old_for(what: str) -> SimleaseError:
    return SimleaseError(
        "CAPABILITY_MISSING",
        f"The daemon or gateway is too old for {what}.",
        hint="Upgrade it to simlease 0.2.0 or later, and restart it.",
    )


@contextmanager
def if_no_route(explanation: SimleaseError) -> Iterator[None]:
    """Raise `explanation` if the daemon is too old to have the route that the block calls."""
    try:
        yield
    except SimleaseError as error:
        if error.code != "UNKNOWN_REQUEST":
            raise
        raise explanation from None


def baseline_variable() -> str | None:
    """The name of the variable that sets the baseline of a request that names none."""
    names = ("SIMLEASE_BASELINE", "SIMLOCK_BASELINE")
    return next((name for name in names if os.environ.get(name, "").strip()), None)


def _with_checked_setup(kind: Json) -> Json:
    """Leaves out an empty baseline, options or except, which a 0.1.0 daemon would refuse."""
    if kind.get("baseline", "") != "":
        _check_baseline(kind["baseline"], "The baseline")
    kind = kind | {"options": _options(kind.get("options", {}))}
    kind |= _mode_fields(kind)
    return {k: v for k, v in kind.items() if v or k not in ("baseline", "options", "except")}


def _mode_fields(kind: Json) -> Json:
    given, fields = kind.get("except", ()), dict[str, object]()
    items = [given] if isinstance(given, str) else given
    if not isinstance(items, list | tuple | set | frozenset):
        raise _usage(f"except must be a list of categories, not {type(given).__name__}.")
    names = [name for item in items for name in (item.split(",") if _is_text(item) else [item])]
    fields["except"] = sorted({_choice("A category in except", n, SlimCategory) for n in names})
    if "mode" in kind:
        fields["mode"] = _choice("The mode", kind["mode"], Mode)
    if kind.get("physical") and (names or "mode" in kind):
        raise _usage("A physical device has no mode.", "Leave out mode and except.")
    is_ios = str(kind.get("platform")).strip().lower() == SLIM_PLATFORM
    if names and (fields.get("mode") == "full" or not is_ios):
        raise _usage("except is only for slim iOS simulators.", "Leave it out, or ask for one.")
    return fields


def _choice(what: str, given: object, literal: object) -> str:
    choices = get_args(literal)
    if isinstance(given, str) and (name := given.strip().lower()) in choices:
        return name
    raise _usage(f"{what} cannot be {_shown(given)}.", f"Use one of {', '.join(choices)}.")


def _check_baseline(given: object, source: str) -> None:
    team, has_team, name = given.rpartition("/") if isinstance(given, str) else ("", "", "")
    is_name = re.fullmatch(limits.BASELINE_NAME_PATTERN, name)
    if not is_name or (has_team and not _is_plain_name(team)):
        raise _usage(
            f"{source} must be NAME or TEAM/NAME, not {_shown(given)}. A name is up to 64 "
            "lower-case letters, digits, dots, - or _, and starts with a letter or digit.",
            "`simlease baseline list` shows the names.",
        )


def _options(given: object) -> dict[str, str]:
    """A value may hold a proxy's password, so no message repeats one."""
    if not isinstance(given, Mapping):
        raise _usage(f"options must be a dict of strings, not {type(given).__name__}.")
    if len(given) > limits.OPTIONS:
        raise _usage(f"A device can have at most {limits.OPTIONS} options.")
    for name, value in given.items():
        if not _is_plain_name(name):
            raise _usage(
                f"An option's name must be {_PLAIN_NAME}.", "`simlease catalog` lists the options."
            )
        is_one_line = _is_text(value) and not re.search(r"[\x00-\x1f\x7f]", value)
        if not (is_one_line and len(value) <= limits.OPTION_VALUE_CHARS):
            raise _usage(
                f"The option {name} must be one line of text, of at most "
                f"{limits.OPTION_VALUE_CHARS} characters."
            )
    return Options(given)


def _inherited_run_id() -> str | None:
    for name in ("SIMLEASE_RUN", "SIMLOCK_RUN"):
        if run_id := os.environ.get(name, "").strip():
            check_run_id(run_id, f"The run id in {name}")
            return run_id
    return None


def _required_names(given: object) -> list[str]:
    """Each item may be several names with commas between them."""
    items = [given] if isinstance(given, str) else given
    if not isinstance(items, list | tuple | set | frozenset):
        raise _usage(f"requires must be a list of names, not {type(given).__name__}.")
    names: dict[str, None] = {}
    for item in items:
        for name in map(str.strip, item.split(",")) if isinstance(item, str) else [item]:
            if not _is_plain_name(name):
                raise _usage(
                    f"A required tag must be {_PLAIN_NAME}, not {_shown(name)}.",
                    "Put commas between several, as in gpu,eu.",
                )
            names[name] = None
    if len(names) > limits.REQUIRED_NAMES:
        raise _usage(f"A request can require at most {limits.REQUIRED_NAMES} tags.")
    return list(names)


def _metadata(given: object) -> dict[str, str]:
    """A value may be a secret, so no message repeats one."""
    if not isinstance(given, Mapping):
        raise _usage(f"metadata must be a dict of strings, not {type(given).__name__}.")
    if len(given) > limits.METADATA_KEYS:
        raise _usage(f"The metadata can have at most {limits.METADATA_KEYS} keys.")
    for key, value in given.items():
        if not (_is_text(key) and 0 < len(key) <= limits.METADATA_KEY_CHARS):
            raise _usage(
                f"A metadata key must be text of 1 to {limits.METADATA_KEY_CHARS} characters, "
                f"not {_shown(key)}."
            )
        if not (_is_text(value) and len(value) <= limits.METADATA_VALUE_CHARS):
            raise _usage(
                f"The metadata's {key!r} must be text of at most "
                f"{limits.METADATA_VALUE_CHARS} characters."
            )
    if sum(len(key) + len(value) for key, value in given.items()) > limits.METADATA_CHARS:
        raise _usage(f"The metadata can have at most {limits.METADATA_CHARS} characters in all.")
    return dict(given)


def _check_range(name: str, value: object, lowest: int, highest: int) -> None:
    if isinstance(value, bool) or not (isinstance(value, int) and lowest <= value <= highest):
        raise _usage(
            f"The {name} must be a whole number from {lowest} to {highest}, not {_shown(value)}."
        )


def _is_plain_name(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(limits.PLAIN_NAME_PATTERN, name) is not None


def _is_text(value: object) -> bool:
    """A surrogate stands for a byte of the command line that was not UTF-8."""
    return isinstance(value, str) and not any("\ud800" <= each <= "\udfff" for each in value)


def _shown(value: object) -> str:
    if isinstance(value, str):
        return repr(without_password(value)[:40])
    return without_password(repr(value))[:40]


def _usage(message: str, hint: str | None = None) -> SimleaseError:
    return SimleaseError("USAGE", message, hint=hint)
