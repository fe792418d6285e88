"""Which models run on which runtimes, best first."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from simlease.config.settings import Models
from simlease.contract.driver import Kind
from simlease.contract.records import DeviceClass, Spec
from simlease.contract.versions import version_key
from simlease.drivers.default_models import preference
from simlease.drivers.ios.simctl_output import Listing, Model, Runtime
from simlease.drivers.ios.xcrun import PLATFORM

_CLASSES: dict[str, DeviceClass] = {
    "iPhone": "phone",
    "iPad": "tablet",
    "Apple Watch": "watch",
    "Apple TV": "tv",
    "Apple Vision": "vision",
}


class Pairing(NamedTuple):
    kind: Kind
    model_id: str
    runtime_id: str
    builds: tuple[str, ...]
    """Of every runtime with that id, since simctl picks among them."""

    def is_called(self, name: str | None) -> bool:
        names = (self.kind.spec.model, *self.kind.aliases)
        return name is not None and name.strip().casefold() in map(str.casefold, names)


def pairings(listing: Listing, defaults: Mapping[str, Models | None]) -> dict[Spec, Pairing]:
    """`defaults` names the models to prefer in each class."""
    details = {model.identifier: model for model in listing.models}
    by_id: dict[str, list[Runtime]] = {}
    for runtime in sorted(listing.runtimes, key=lambda r: version_key(r.version), reverse=True):
        if runtime.is_available:
            by_id.setdefault(runtime.identifier, []).append(runtime)

    ranked = []
    for runtime, *others in by_id.values():
        builds = tuple(sorted(each.buildversion for each in (runtime, *others)))
        for model in (details.get(m.identifier, m) for m in runtime.supported_device_types):
            kind = kind_of(model, runtime.version)
            pairing = Pairing(kind, model.identifier, runtime.identifier, builds)
            place = preference(defaults.get(pairing.kind.device_class or ""), pairing.is_called)
            ranked.append(((place, _rank(model)), pairing))

    # By model first, since the newest runtime may support only an unusual one, such as iPhone Duo.
    found: dict[Spec, Pairing] = {}
    for _, pairing in sorted(ranked, key=lambda entry: entry[0]):
        found.setdefault(pairing.kind.spec, pairing)
    return found


def kind_of(model: Model, version: str) -> Kind:
    # The id's last part gives an ASCII alias, which one model's non-ASCII name needs.
    slug = model.identifier.rpartition(".")[2]
    names = (" ".join(slug.replace("-", " ").split()), slug, model.model_identifier)
    aliases = tuple(name for name in dict.fromkeys(names) if name and name != model.name)
    spec = Spec(PLATFORM, model.name, version, False)
    return Kind(spec, _CLASSES.get(model.product_family), aliases)


def _rank(model: Model) -> tuple[int, int, int, str]:
    """The plain iPhone with the highest number; otherwise the newest, plainest model."""
    plain = re.fullmatch(r"iPhone (\d{1,9})", model.name)
    return -int(plain[1]) if plain else 0, -model.min_runtime_version, len(model.name), model.name
