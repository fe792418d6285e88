"""Which of a driver's kinds satisfy a request, or why none can."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from simlease.contract import recordings
from simlease.contract.driver import Handle, Kind, Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import AskForHostedLease
from simlease.contract.limits import EXPOSED_PORTS, GROUP_DEVICES
from simlease.contract.messages import AskForDevices, AskForLease
from simlease.contract.modes import EXCEPT_OPTION, SLIM_PLATFORM
from simlease.contract.records import Capability, ExposedPort, Option, Spec, Want
from simlease.contract.text import fold_name
from simlease.contract.versions import parse_os_range, version_key
from simlease.core.modes import as_slim, except_option, gets_slim

_LISTED = 30


class Fit(NamedTuple):
    """Which of a driver's devices would satisfy a request."""

    specs: frozenset[Spec]
    best: Kind
    """The kind to create, if a new device is needed."""
    name: str | None = None
    """Set when the request names one fixed device."""

    def admits(self, spec: Spec, name: str) -> bool:
        return spec in self.specs and self.name in (None, name)


def wants_of(
    ask: AskForLease, with_baseline: Callable[[Want, str], Want] = lambda want, name: want
) -> tuple[Want, ...]:
    """One for each device that is asked for. `with_baseline` looks up a baseline's name."""
    size = sum(each.count for each in (ask, *ask.others))
    if size > GROUP_DEVICES:
        message = f"A group can have at most {GROUP_DEVICES} devices, and this one has {size}."
        raise SimleaseError("BAD_REQUEST", message)
    if size > 1 and ask.lease_id:
        raise SimleaseError(
            "BAD_REQUEST", "Each member of a group gets its own id; drop `leaseId`."
        )
    if ask.allow_download and all(each.physical for each in (ask, *ask.others)):
        message = "Nothing is downloaded for a physical device; drop `allowDownload`."
        raise SimleaseError("BAD_REQUEST", message)
    hosted, ports = isinstance(ask, AskForHostedLease), merge_ports((), ask.expose)
    requires = tuple(sorted(set(ask.requires)))
    wants: list[Want] = []
    for each in (ask, *ask.others):
        _check(each)
        kind = (each.device, each.device_class, each.os, each.image_tag, each.physical)
        options = tuple(Option(*pair) for pair in sorted(each.options.items()))
        if each.slim_except:
            options += except_option(each.slim_except)
        platform = each.platform.strip().lower()
        want = Want(platform, *kind, hosted, ports, requires, options, mode=each.mode)
        want = replace(want, record=True) if ask.record else want
        wants += [with_baseline(want, each.baseline) if each.baseline else want] * each.count
    return tuple(wants)


def _check(ask: AskForDevices) -> None:
    if ask.device and ask.device_class:
        raise SimleaseError("BAD_REQUEST", "`device` and `class` exclude each other; give one.")
    if ask.physical and ask.image_tag:
        raise SimleaseError("BAD_REQUEST", "A physical device has no `imageTag`; leave it out.")
    if ask.physical and (ask.mode or ask.slim_except):
        message = "A physical device has no `mode` or `except`; leave them out."
        raise SimleaseError("BAD_REQUEST", message)
    if ask.slim_except and (ask.mode == "full" or ask.platform.strip().lower() != SLIM_PLATFORM):
        raise SimleaseError("BAD_REQUEST", "`except` is only for slim iOS simulators.")
    if ask.baseline and (ask.device_class or ask.physical):
        raise SimleaseError("BAD_REQUEST", "`baseline` cannot go with `class` or `physical`.")
    if ask.os is not None:
        try:
            parse_os_range(ask.os)
        except ValueError as error:
            raise SimleaseError("BAD_REQUEST", f"`os`: {error}.") from None


def merge_ports(old: Sequence[ExposedPort], new: Sequence[ExposedPort]) -> tuple[ExposedPort, ...]:
    """Each port once, in order. Raises if one would lead to two places, or there are too many."""
    by_port: dict[int, ExposedPort] = {}
    for each in (*old, *new):
        if (first := by_port.setdefault(each.port, each)) != each:
            raise SimleaseError(
                "BAD_REQUEST",
                f"The device's port {each.port} cannot lead to both {first.to} and {each.to}.",
                hint="Expose one of them on another port.",
            )
    if len(by_port) > EXPOSED_PORTS:
        raise SimleaseError("BAD_REQUEST", f"A lease can expose at most {EXPOSED_PORTS} ports.")
    return tuple(by_port[port] for port in sorted(by_port))


def cannot_expose(platform: str) -> SimleaseError:
    return SimleaseError(
        "CAPABILITY_MISSING",
        f"These {platform} devices cannot reach an exposed port.",
        hint="`simlease catalog` lists `expose` for those that can. A worker needs 0.2.0 for it.",
    )


def no_baselines(platform: str) -> SimleaseError:
    return SimleaseError(
        "CAPABILITY_MISSING",
        f"These {platform} devices have no baselines.",
        hint="`simlease catalog` lists `baselines` for those that do. A scripted pool needs the "
        "hooks `save` and `restore`.",
    )


def build_of(spec: Spec, offer: Offer) -> str | None:
    key = spec.os_version, spec.image_tag
    return next((b.name for b in offer.builds if (b.os_version, b.image_tag) == key), None)


def why_stale(want: Want, offer: Offer, saved_with: str | None) -> str | None:
    """Why a baseline's `want` no longer fits the machine that has the baseline."""
    try:
        build = build_of(resolve(want, offer).best.spec, offer)
    except SimleaseError as error:
        return error.message.rstrip(".")
    if saved_with and build and build != saved_with:
        return f"it was saved with {saved_with}, and the worker now has {build}"
    return None


def names_of(tags: Iterable[str], capabilities: Iterable[Capability]) -> set[str]:
    """What a request's `requires` may name on one worker."""
    return {*tags, *(each.name for each in capabilities if each.state == "available")}


def lacks_required(want: Want, had: set[str]) -> SimleaseError:
    """`had` is what the workers that lend such a device have between them."""
    missing = [name for name in want.requires if name not in had] or list(want.requires)
    return SimleaseError(
        "CAPABILITY_MISSING",
        f"No worker that lends such a {want.platform} device has {' and '.join(missing)}. "
        f"Tags and capabilities: {_listing(sorted(had))}.",
        hint="`tags` in a worker's config.toml gives it tags.",
        capabilities=missing,
    )


def no_driver(want: Want, platforms: Iterable[str]) -> SimleaseError:
    known = sorted(set(platforms))
    what = f"physical {want.platform}" if want.physical else want.platform
    return SimleaseError(
        "NO_DRIVER",
        f"Nothing here lends {what} devices. Platforms: {_listing(known)}.",
        hint="On a machine with devices, `simlease doctor` says what is missing, "
        "and [pools.NAME] in config.toml adds a platform.",
        platforms=known,
    )


def by_name(offer: Offer) -> dict[str, Handle]:
    return {handle.name: handle for handle in reversed(offer.fixed or ())}


def resolve(want: Want, offer: Offer, named: Mapping[str, Handle] | None = None) -> Fit:
    """Raises if the driver could never serve `want`. `named` is a cached `by_name(offer)`."""
    kinds, name = _by_model(want, offer, named)
    if want.expose and "expose" not in offer.abilities:
        raise cannot_expose(want.platform)
    if want.record and recordings.ABILITY not in offer.abilities:
        raise recordings.cannot_record(want.platform)
    if want.baseline and "baselines" not in offer.abilities:
        raise no_baselines(want.platform)
    for option in want.options:
        if option.name != EXCEPT_OPTION:
            _check_option(want.platform, option, offer)
    fitting = [kind for kind in kinds if _has_runtime(want, kind.spec)]
    if not fitting:
        raise _runtime_missing(want, kinds, offer)
    best = offer.best_of(fitting)
    if offer.fixed is None:
        # An OS or image that the request leaves open means the default, not whatever is warm.
        fitting = [
            kind
            for kind in fitting
            if kind.spec.image_tag == best.spec.image_tag
            and (want.os_version or kind.spec.os_version == best.spec.os_version)
        ]
    if gets_slim(want, offer, best):
        best, fitting = as_slim(best), [as_slim(kind) for kind in fitting if kind.can_be_slim]
    return Fit(frozenset(kind.spec for kind in fitting), best, name)


def _by_model(
    want: Want, offer: Offer, named: Mapping[str, Handle] | None
) -> tuple[Sequence[Kind], str | None]:
    if not offer.kinds:
        if want.physical:
            raise SimleaseError(
                "UNKNOWN_MODEL",
                f"No physical {want.platform} device is enrolled.",
                hint=f"Plug one in and run `simlease device add --platform {want.platform} ID`.",
            )
        raise _runtime_missing(want, (), offer)
    if want.model is not None:
        model = fold_name(want.model)
        if handle := (named or by_name(offer)).get(want.model):
            return [kind for kind in offer.kinds if kind.spec == handle.spec], handle.name
        kinds = [k for k in offer.kinds if model in map(fold_name, (k.spec.model, *k.aliases))]
    else:
        wanted = want.device_class or offer.default_class
        kinds = [kind for kind in offer.kinds if wanted in (None, kind.device_class)]
    if kinds:
        return kinds, None
    models = list(dict.fromkeys(kind.spec.model for kind in offer.kinds))
    classes = sorted({kind.device_class for kind in offer.kinds if kind.device_class})
    asked = repr(want.model) if want.model else f"of class {wanted}"
    raise SimleaseError(
        "UNKNOWN_MODEL",
        f"{want.platform} has no model {asked}. "
        f"Models: {_listing(models)}. Classes: {_listing(classes)}.",
        hint=f"`simlease catalog --platform {want.platform}` lists them all.",
        models=models,
        classes=classes,
    )


def _check_option(platform: str, option: Option, offer: Offer) -> None:
    spec = next((each for each in offer.options if each.name == option.name), None)
    if spec is None:
        names = [each.name for each in offer.options]
        message = f"{platform} has no option {option.name}. Options: {_listing(names)}."
        hint = f"`simlease catalog --platform {platform}` explains them."
        raise SimleaseError("BAD_REQUEST", message, hint=hint, choices=names)
    if spec.choices and option.value not in spec.choices:
        message = f"The option {spec.name} cannot be {option.shown().value[:80]!r}."
        message += f" Choices: {_listing(spec.choices)}."
        raise SimleaseError("BAD_REQUEST", message, choices=list(spec.choices))


def _has_runtime(want: Want, spec: Spec) -> bool:
    if want.image_tag is not None and fold_name(want.image_tag) != fold_name(spec.image_tag or ""):
        return False
    return want.os_version is None or parse_os_range(want.os_version).admits(spec.os_version)


def _runtime_missing(want: Want, kinds: Sequence[Kind], offer: Offer) -> SimleaseError:
    pairs = {(kind.spec.os_version, kind.spec.image_tag or "") for kind in kinds}
    ordered = sorted(pairs, key=lambda pair: (version_key(pair[0]), pair))
    runtimes = list(dict.fromkeys(version for version, _ in ordered if version))
    asked = " ".join(filter(None, ["OS", want.os_version, want.image_tag]))
    hint = offer.install_hint
    if hint:
        exact = want.os_version if (want.os_version or "").replace(".", "").isalnum() else None
        hint = hint.replace("{os}", exact or "VERSION")
        hint = hint.replace("{tag}", want.image_tag or "google_apis")
    return SimleaseError(
        "RUNTIME_MISSING",
        f"{want.model or want.platform} is not available with {asked}. "
        f"Installed: {_listing([' '.join(pair).strip() for pair in ordered if any(pair)])}.",
        hint=hint,
        runtimes=runtimes,
        platform=want.platform,
        osVersion=want.os_version,
        downloadable=False,
    )


def _listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more if names else "none"
