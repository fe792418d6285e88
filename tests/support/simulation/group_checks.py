"""The check that a group is granted whole or not at all.

Each request's label is unique, and shows which leases on the workers' disks were made for it.
"""

from collections import defaultdict

# Longer than it takes to find that an uplink is half open, and to dial again.
_TAKE_BACK_SECONDS = 90


class GroupChecks:
    def __init__(self, world, checker):
        self._world, self._checker = world, checker
        self._by_label = {}
        self._listed = defaultdict(set)
        self._refused_at = {}

    def asked(self, group):
        self._by_label[group.label] = group

    def waiting(self):
        return [g for g in self._by_label.values() if g.request_id and not (g.settled or g.left)]

    def was_refused(self, held):
        """Its caller was told that it has no device, so nobody but the product will release it."""
        return self._by_label.get(held.label) in self._refused_at

    def shown(self, group, request, answer):
        if request.state == "granted":
            self._granted(group, request)
        elif request.lease or request.members:
            self._fail(group, f"is {request.state}, and shows a lease")
        elif request.state in ("failed", "cancelled") and not self._checker.is_stale(answer):
            self._world.paths[f"group {request.state}"] += 1
            if not self._is_left_to_its_caller(group, request, answer):
                self.refused(group)

    def refused(self, group):
        self._refused_at.setdefault(group, self._world.timeline.now)
        if group.local_to:  # A gateway has yet to reach its workers, but a worker has no excuse.
            self._check_none_is_held(group)

    def listed(self, leases, local_to):
        """A worker's own list shows a gateway's leases one by one, as it grants them."""
        for label in sorted({lease.label for lease in leases} & self._by_label.keys()):
            if (group := self._by_label[label]).local_to is not local_to:
                continue
            ids = {lease.id for lease in leases if lease.label == label}
            made, forgotten = self._made_for(group), self._checker.was_forgotten
            gone = {held.id for held in made if held.reason or forgotten(held, group)}
            if not len(ids) <= len(group.members) <= len(ids | gone):
                self._fail(group, f"has {len(ids)} leases in a list")
            self._listed[group] |= ids
            self._check_listed(group)

    def check_overdue(self, since):
        for group, at in self._refused_at.items():
            if self._world.timeline.now > max(at, since) + _TAKE_BACK_SECONDS:
                self._check_none_is_held(group)

    def _granted(self, group, request):
        leases = [member.lease for member in request.members]
        if len(leases) != len(group.members) or request.lease != leases[0]:
            return self._fail(group, f"was granted {len(leases)} devices")
        if group in self._refused_at and not group.members[0].held:
            self._fail(group, "was granted after its caller was told that it has none")
        for member, lease in zip(group.members, leases, strict=True):
            platform, name = member.wanted
            if lease.platform != platform or name not in (None, lease.udid):
                self._fail(group, f"was granted {lease.udid} for {name or platform}")
            self._checker.granted(member, lease.udid, lease.fence)
        self._check_listed(group)
        if not group.settled:
            self._count(group, leases)
        return None

    def _count(self, group, leases):
        paths = self._world.paths
        paths["group on a worker's socket" if group.local_to else "group through a gateway"] += 1
        paths["group across workers"] += len({lease.worker_id for lease in leases}) > 1
        paths["group of mixed devices"] += len({each.wanted for each in group.members}) > 1
        paths["group granted at a later try"] += len(self._made_for(group)) > len(leases)

    def _is_left_to_its_caller(self, group, request, answer):
        """A member has ended, and the caller may be using the rest, for all that the daemon knows.

        The error then lists them, for the caller to release.
        """
        made = self._made_for(group)
        restarted = any(held.stored_at < answer.process.serving_since for held in made)
        if not (request.error and "leaseIds" in request.error):
            return False
        if len(set(request.error["leaseIds"])) != len(group.members):
            self._fail(group, f"lost a member, and its error lists {request.error['leaseIds']}")
        return restarted or any(held.ask for held in made)

    def _check_listed(self, group):
        granted = {member.held.id for member in group.members if member.held}
        if granted and (others := self._listed[group] - granted):
            self._fail(group, f"had {min(others)} in a list, and was not granted that")

    def _check_none_is_held(self, group):
        for held in self._made_for(group):
            if held.reason is None:
                self._fail(group, f"was told that it has none, and its worker keeps {held}")

    def _made_for(self, group):
        return [held for held in self._checker.leases.values() if held.label == group.label]

    def _fail(self, group, what):
        self._checker.fail("partial", f"group {group.label} of {len(group.members)} {what}")
