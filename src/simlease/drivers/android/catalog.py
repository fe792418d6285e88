"""Pairs device profiles with the system images that suit them. avdmanager accepts any pair."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from simlease.config.settings import Models
from simlease.contract.driver import Kind
from simlease.contract.records import DeviceClass, Spec
from simlease.contract.versions import version_key
from simlease.drivers.android.output import Profile
from simlease.drivers.android.sdk import Image
from simlease.drivers.default_models import preference

_CLASS_BY_TAG: Mapping[str, DeviceClass] = {
    "android-tv": "tv",
    "google-tv": "tv",
    "android-wear": "watch",
    "android-automotive": "auto",
    "android-desktop": "desktop",
    "android-xr": "vision",
    "google-xr": "vision",
}
_HANDHELD_TAGS = ("default", "google_", "aosp_")
# Images without the Play Store come first, because they allow `adb root`.
_BEST_TAGS = ("google_apis", "google_apis_playstore", "default")
_TABLET = re.compile(r"tablet|nexus (7|9|10)\b|pixel c\b", re.IGNORECASE)
_UNUSUAL_SHAPE = re.compile(r"fold|rollable|resizable|freeform", re.IGNORECASE)


class Pair(NamedTuple):
    kind: Kind
    profile: Profile
    image: Image


def pairs(
    profiles: Iterable[Profile], images: Sequence[Image], defaults: Mapping[str, Models]
) -> dict[Spec, Pair]:
    """Best first."""
    found: dict[Spec, Pair] = {}
    candidates = [(p, image) for p in profiles for image in images if _suits(p, image)]
    for profile, image in sorted(candidates, key=lambda pair: _rank(pair[0], pair[1], defaults)):
        spec = Spec("android", profile.name, image.api, False, image.tag)
        aliases = () if profile.id == profile.name else (profile.id,)
        found.setdefault(spec, Pair(Kind(spec, class_of(profile), aliases), profile, image))
    return found


def class_of(profile: Profile) -> DeviceClass | None:
    if profile.tag and not profile.tag.startswith(_HANDHELD_TAGS):
        return _class_of_tags([profile.tag])
    return "tablet" if _TABLET.search(profile.name) else "phone"


def is_named(profile: Profile, name: str) -> bool:
    return name.casefold() in (profile.name.casefold(), profile.id.casefold())


def _class_of_tags(tags: Iterable[str]) -> DeviceClass | None:
    return next(
        (c for tag in tags for name, c in _CLASS_BY_TAG.items() if tag.startswith(name)), None
    )


def _suits(profile: Profile, image: Image) -> bool:
    wanted = class_of(profile)
    if wanted is None:
        return profile.tag in image.tags
    if wanted not in ("phone", "tablet"):
        return wanted == _class_of_tags(image.tags)
    for_tablets = any("tablet" in tag for tag in image.tags)
    handheld = image.tag.startswith(_HANDHELD_TAGS) and _class_of_tags(image.tags) is None
    return handheld and (wanted == "tablet" or not for_tablets)


def _rank(profile: Profile, image: Image, defaults: Mapping[str, Models]) -> tuple[object, ...]:
    pixel = re.fullmatch(r"pixel_([0-9]{1,9}|tablet)", profile.id)
    return (
        preference(defaults.get(class_of(profile) or ""), lambda name: is_named(profile, name)),
        not pixel,
        -int(pixel[1]) if pixel and pixel[1].isdigit() else 0,
        not profile.id.startswith("medium_"),
        bool(_UNUSUAL_SHAPE.search(profile.name)),
        profile.name,
        [-part for part in (*version_key(image.api), 0, 0)[:2]],
        _BEST_TAGS.index(image.tag) if image.tag in _BEST_TAGS else len(_BEST_TAGS),
        image.tag,
    )
