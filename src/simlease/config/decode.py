"""Decodes parsed TOML into `Settings`, and collects every error and warning on the way."""

from typing import Any, NamedTuple

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from simlease.config import schema
from simlease.config.alerts import DESTINATIONS
from simlease.config.constraints import ADMISSION_COMMAND, ARGV_FIX, check_constraints
from simlease.config.keys import Key, Problem, quote
from simlease.config.redact import redact
from simlease.config.settings import VERSION, Settings
from simlease.config.simlock_keys import lacking_key, translate
from simlease.config.unknown_keys import unknown_key
from simlease.config.values import PLAIN_FIX, BadValue, is_plain_name, read_value
from simlease.contract.alerts import AlertSettings
from simlease.contract.policy import LeasePolicy


class Checked(NamedTuple):
    settings: Settings
    """A bad value is left at its default, so that the rest can still be checked."""
    errors: list[Problem]
    warnings: list[Problem]


def check(tables: dict[str, Any]) -> Checked:
    reader = _Reader()
    tables, as_written, reader.warnings = translate(tables)
    clean = reader.read(schema.root(), (), tables)
    for problem in [each for each in reader.errors if each.key in as_written]:
        # Only a warning, because release 0.1.0 started with any value in these keys.
        reader.errors.remove(problem)
        reader.warnings.append(problem._replace(key=as_written[problem.key]))
    if clean.get("version", VERSION) > VERSION:
        # A newer version may give the other keys new meanings, so they are not checked.
        fault = f"is {clean['version']}, and this simlease reads version {VERSION}"
        return Checked(Settings(), [Problem(("version",), fault, "Upgrade simlease.")], [])
    lease = clean.get("lease", {})
    if "maxTtlMs" in lease:
        lease.setdefault("defaultTtlMs", min(lease["maxTtlMs"], LeasePolicy().default_ttl_ms))
    if clean.get("idle"):  # Whoever has said when idle devices stop does not expect them kept.
        clean.setdefault("warmPool", {}).setdefault("learn", False)
    try:
        settings = msgspec.convert(clean, Settings)
    except msgspec.ValidationError as error:  # A constraint that the reader does not know.
        fault, _, place = str(error).partition(" - at `$.")
        problem = Problem(tuple(place.rstrip("`").split(".")), "is not valid", f"{fault}.")
        return Checked(Settings(), [*reader.errors, problem], reader.warnings)
    errors = [*reader.errors, *check_constraints(settings)]
    checked = Checked(_fold_platform_names(settings), errors, reader.warnings)
    if DESTINATIONS in as_written:
        return _without_bad_destinations(checked, as_written[DESTINATIONS])
    return checked


def _without_bad_destinations(checked: Checked, written: Key) -> Checked:
    """Under simlock's key a fault is only a warning, as above, and then no alert is sent."""
    bad = [problem for problem in checked.errors if problem.key[:2] == DESTINATIONS]
    if not bad:
        return checked
    warnings = [
        Problem((*written, *each.key[2:]), each.fault, f"{each.fix} Until then no alert is sent.")
        for each in bad
    ]
    return Checked(
        replace(checked.settings, alerts=AlertSettings()),
        [problem for problem in checked.errors if problem not in bad],
        [*checked.warnings, *warnings],
    )


def _fold_platform_names(settings: Settings) -> Settings:
    warm = settings.warm_pool
    targets = tuple(replace(target, platform=target.platform.lower()) for target in warm.targets)
    pools = {name.lower(): pool for name, pool in settings.pools.items()}
    return replace(settings, pools=pools, warm_pool=replace(warm, targets=targets))


class _Reader:
    """Each method returns None for a value that it has refused."""

    def __init__(self) -> None:
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []

    def read(self, kind: inspect.Type, key: Key, value: object) -> Any:
        shape = type(value) if isinstance(value, dict | list) else None
        choices = schema.choices(kind)
        kind = next((c for c in choices if schema.shape_of(c) is shape), choices[0])
        wanted = schema.shape_of(kind)
        try:
            if isinstance(value, dict) and wanted in (dict, object):
                return self._read_table(kind, key, value)
            if isinstance(value, list) and wanted in (list, object):
                inner = getattr(kind, "item_type", kind)
                items = [self.read(inner, (*key, n), item) for n, item in enumerate(value)]
                return None if None in items else items
            if wanted in (dict, list):
                raise BadValue(_shape_fix(kind, key))
            return read_value(kind, str(key[-1]), value)
        except BadValue as bad:
            self.errors.append(Problem(key, f"cannot be {quote(redact(key, value))}", str(bad)))
            return None

    def _read_table(
        self, kind: inspect.Type, key: Key, table: dict[str, object]
    ) -> dict[str, object] | None:
        struct = kind if isinstance(kind, inspect.StructType) else None
        clean: dict[str, object] = {}
        for name, value in table.items():
            inner_key = (*key, name)
            inner = schema.child(kind, name)
            if inner is None:
                strict = struct is not None and struct.forbid_unknown_fields
                (self.errors if strict else self.warnings).extend(
                    unknown_key(kind, inner_key, value)
                )
            elif key == ("teams",) and not is_plain_name(name):
                self.errors.append(Problem(inner_key, "cannot be the name of a team", PLAIN_FIX))
            elif key[:1] == ("drivers",) and (unsupported := lacking_key(inner_key)):
                self.warnings.append(unsupported)
            elif struct and isinstance(value, str) and not value.strip():
                # An empty hook would do nothing, and an empty host would mean every interface.
                self.errors.append(Problem(inner_key, "is empty", "Fill it in, or leave it out."))
            elif (read := self.read(inner, inner_key, value)) is not None:
                clean[name] = read
        required = [f.encode_name for f in struct.fields if f.required] if struct else []
        for name in required:
            if name not in table:
                self.errors.append(Problem(key, f"has no {name}", f"Add {name} to it."))
        return clean if clean.keys() >= set(required) else None


def _shape_fix(kind: inspect.Type, key: Key) -> str:
    if key == ADMISSION_COMMAND:
        return ARGV_FIX
    if not isinstance(kind, inspect.CollectionType):
        return "It is a table: write a [header] in single brackets, with its keys below it."
    if isinstance(kind.item_type, inspect.StructType):
        return "It is a list of tables: write [{ key = value }], or a [[header]] for each."
    return 'Write a list, as in ["first", "second"].'
