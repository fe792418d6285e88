"""The baselines that callers of this daemon have saved: their names, teams and latest versions."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import BaselineCopy
from simlease.contract.messages import NewBaseline
from simlease.contract.records import Baseline, BaselineVersion, Caller, Want
from simlease.contract.text import fold_name
from simlease.contract.versions import parse_os_range
from simlease.core.holders import team_of
from simlease.core.lease_index import Indexable
from simlease.core.outcome import Moment, Outcome
from simlease.core.state import StoredBaseline

_LISTED = 20


class Baselines:
    def __init__(
        self, outcome: Outcome[Any], why_stale: Callable[[StoredBaseline], str | None]
    ) -> None:
        self.by_key: dict[str, StoredBaseline] = {}
        self.being_saved: set[str] = set()
        self._outcome = outcome
        self._why_stale = why_stale
        self._known_stale: set[str] = set()

    def restore(self, baselines: Iterable[StoredBaseline]) -> None:
        self.by_key = {baseline.key: baseline for baseline in baselines}

    def readable(self, caller: Caller) -> list[StoredBaseline]:
        sees_all = caller.role in ("operator", "viewer")
        shown = (b for b in self.by_key.values() if sees_all or may_use(b, caller.team_name))
        return sorted(shown, key=lambda baseline: (baseline.latest.name, baseline.key))

    def find(self, caller: Caller, name: str, *, to_change: bool = False) -> StoredBaseline:
        """By NAME or TEAM/NAME. The caller's own team's comes before one that is shared."""
        team = caller.team_name
        if own := self.by_key.get(f"{team}/{name}"):
            return own
        known = [b for b in self.readable(caller) if to_change or may_use(b, team)]
        found = [each for each in known if name in (each.key, each.latest.name)]
        if len(found) > 1:
            message = f"Several teams have a baseline {name}: {', '.join(b.key for b in found)}."
            raise SimleaseError("BAD_REQUEST", message, hint="Name one as TEAM/NAME.")
        if not found:
            raise unknown_baseline(name, team, [each.latest.name for each in known])
        if to_change and caller.role != "operator" and found[0].latest.team != team:
            raise SimleaseError("FORBIDDEN", f"The baseline {name} belongs to another team.")
        return found[0]

    def with_baseline(self, caller: Caller, want: Want, name: str) -> Want:
        baseline = self.find(caller, name)
        if mismatch := _mismatch(want, baseline):
            message = f"The baseline {name} was saved on {mismatch}."
            raise SimleaseError("BASELINE_MISMATCH", message, hint="Leave out what disagrees.")
        if reason := self.why_stale(baseline):
            message = f"The baseline {name} cannot be used any more: {reason}."
            raise SimleaseError("BASELINE_STALE", message, hint="Save it again.")
        return starting_from(want, baseline)

    def why_stale(self, baseline: StoredBaseline) -> str | None:
        reason = self._why_stale(baseline)
        if reason and baseline.copy.id not in self._known_stale:
            self._known_stale.add(baseline.copy.id)
            self._outcome.emit("baseline.stale", **_named(baseline), reason=reason)
        return reason

    def check_room(self, caller: Caller, name: str, most: int) -> None:
        team = caller.team_name
        others = [
            b for b in self.by_key.values() if b.latest.team == team and b.latest.name != name
        ]
        if len(others) >= most:
            message = f"Team {team} has {most} baselines already."
            hint = "Remove one, or raise baselines.maxPerTeam."
            raise SimleaseError("TOO_LARGE", message, hint=hint)

    def add(
        self, caller: Caller, new: NewBaseline, copy: BaselineCopy, now: Moment
    ) -> StoredBaseline:
        team = caller.team_name
        former = self.by_key.get(f"{team}/{new.name}")
        version = former.latest.version + 1 if former else 1
        baseline = StoredBaseline(
            latest=BaselineVersion(new.name, version, team, copy.id, copy.sha256 is not None),
            copy=copy,
            shared=bool(former and former.shared) if new.shared is None else new.shared,
            note=new.note,
            saved_at=now.wall,
        )
        self._outcome.emit("baseline.saved", **_named(baseline), sizeBytes=copy.size_bytes)
        return self.put(baseline)

    def put(self, baseline: StoredBaseline) -> StoredBaseline:
        self.by_key[baseline.key] = baseline
        self._outcome.store("baseline", baseline.key, baseline)
        return baseline

    def ids_in_use(self) -> set[str]:
        return {baseline.copy.id for baseline in self.by_key.values()} | self.being_saved

    def remove_unless_used(self, baseline: StoredBaseline, leases: Iterable[Indexable]) -> None:
        """Only the team's own leases count, or another team could keep it from being removed."""
        of_team = (lease for lease in leases if team_of(lease) == baseline.latest.team)
        if count := sum(lease.baseline == baseline.latest for lease in of_team):
            raise SimleaseError(
                "BASELINE_IN_USE",
                f"The baseline {baseline.latest.name} is in use by {count} of its team's leases.",
                hint="Release them first. `simlease list --leases` shows them.",
            )
        self.remove(baseline)

    def remove(self, baseline: StoredBaseline) -> None:
        del self.by_key[baseline.key]
        self._known_stale.discard(baseline.copy.id)
        self._outcome.store("baseline", baseline.key, None)
        self._outcome.emit("baseline.removed", **_named(baseline))

    def view(self, baseline: StoredBaseline) -> Baseline:
        latest, spec = baseline.latest, baseline.copy.spec
        return Baseline(
            name=latest.name,
            version=latest.version,
            team=latest.team,
            shared=baseline.shared,
            platform=spec.platform,
            model=spec.model,
            os_version=spec.os_version,
            image_tag=spec.image_tag,
            mode=spec.mode or "full",
            note=baseline.note,
            size_bytes=baseline.copy.size_bytes,
            saved_at=baseline.saved_at,
            stale_reason=self.why_stale(baseline),
        )

    def up_to_date(self, wants: Iterable[Want], team: str) -> list[Want]:
        """With their baselines' latest versions. Raises if that team can no longer have one."""
        return [self._up_to_date(want, team) for want in wants]

    def _up_to_date(self, want: Want, team: str) -> Want:
        if want.baseline is None:
            return want
        baseline = self.by_key.get(key_of(want.baseline))
        if baseline is None or not may_use(baseline, team):
            raise unknown_baseline(want.baseline.name, team, [])
        if baseline.copy.spec.platform != want.platform:
            message = f"The baseline {want.baseline.name} was saved again on another platform."
            raise SimleaseError("BASELINE_MISMATCH", message)
        return starting_from(want, baseline)


def key_of(version: BaselineVersion) -> str:
    return f"{version.team}/{version.name}"


def may_use(baseline: StoredBaseline, team: str) -> bool:
    return baseline.shared or baseline.latest.team == team


def starting_from(want: Want, baseline: StoredBaseline) -> Want:
    """A baseline that is not portable needs the very kind of device that it was saved on."""
    want, spec = replace(want, baseline=baseline.latest), baseline.copy.spec
    if baseline.latest.portable:
        return want
    os_version = spec.os_version or None
    want = replace(want, mode=spec.mode or "full")
    return replace(want, model=spec.model, os_version=os_version, image_tag=spec.image_tag)


def unknown_baseline(name: str, team: str, names: list[str]) -> SimleaseError:
    known = f" It can use: {', '.join(sorted(set(names))[:_LISTED])}." if names else ""
    return SimleaseError(
        "UNKNOWN_BASELINE",
        f"Team {team} has no baseline {name}, and none of that name is shared.{known}",
        hint="`simlease baseline save` makes one, and `baseline share` lets other teams use it.",
    )


def _mismatch(want: Want, baseline: StoredBaseline) -> str | None:
    spec = baseline.copy.spec
    if want.platform != spec.platform:
        return f"the platform {spec.platform}"
    if baseline.latest.portable:
        return None
    if want.model and fold_name(want.model) != fold_name(spec.model):
        return f"the model {spec.model}"
    if want.os_version and not parse_os_range(want.os_version).admits(spec.os_version):
        return f"OS {spec.os_version}"
    if want.image_tag and fold_name(want.image_tag) != fold_name(spec.image_tag or ""):
        return f"the image {spec.image_tag}"
    if want.mode == "full" and spec.mode:
        return "a slim device"
    return None


def _named(baseline: StoredBaseline) -> dict[str, Any]:
    latest = baseline.latest
    platform = baseline.copy.spec.platform
    return {
        "name": latest.name,
        "version": latest.version,
        "team": latest.team,
        "platform": platform,
    }
