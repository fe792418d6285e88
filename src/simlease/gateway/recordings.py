"""The operations on recordings, which stay on workers. A gateway stores nothing about them."""

from msgspec.structs import replace

from simlease.contract import messages as m
from simlease.contract import recordings as r
from simlease.contract.errors import SimleaseError
from simlease.contract.journal import Journal
from simlease.contract.records import Caller
from simlease.gateway.admin import FleetAdmin, errors_of
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.leases import worker_in
from simlease.gateway.fleet.workers import KnownWorker
from simlease.gateway.routing import former_location
from simlease.gateway.uplinks import Uplinks

_Answers = list[tuple[KnownWorker, r.Recordings | SimleaseError]]


class FleetRecordings:
    def __init__(self, fleet: Fleet, uplinks: Uplinks, journal: Journal, admin: FleetAdmin) -> None:
        self._fleet = fleet
        self._uplinks = uplinks
        self._journal = journal
        self._admin = admin

    async def list_recordings(self, caller: Caller, params: r.ListRecordings) -> r.Recordings:
        answers = await self._ask(caller, params)
        missing = [(worker, answer) for worker, answer in answers if not _is_too_old(answer)]
        return r.Recordings(_newest_first(answers)[: params.limit], errors_of(missing))

    async def get_recording(self, caller: Caller, params: r.GetRecording) -> r.OneRecording:
        worker, found = await self._locate(caller, params.id)
        remote, exact = self._uplinks.remote(worker), replace(params, id=found.id)
        answer = await remote.ask("get_recording", caller, exact, r.OneRecording)
        return r.OneRecording(_as_ours(answer.recording, worker))

    async def get_artifact(self, caller: Caller, params: m.ByFile) -> m.Blob:
        worker, found = await self._locate(caller, params.id)
        remote = self._uplinks.remote(worker)
        blob = await remote.blob("get_artifact", caller, replace(params, id=found.id))
        return blob._replace(media_type=m.BYTES)

    async def delete_recording(self, caller: Caller, params: m.ById) -> None:
        worker, found = await self._locate(caller, params.id)
        await self._uplinks.remote(worker).tell("delete_recording", caller, m.ById(found.id))

    async def _locate(self, caller: Caller, named: str) -> tuple[KnownWorker, r.Recording]:
        answers = await self._ask(caller, r.ListRecordings(named, limit=1))
        found = _newest_first(answers)
        # An id that its holder chose may have been used on several workers. The last one counts.
        last = self._fleet.views.locations.get(named) or former_location(
            self._fleet, self._journal, named
        )
        for worker, answer in answers:
            is_last = last is not None and last.worker_id == worker.id
            if isinstance(answer, r.Recordings):
                if is_last and answer.recordings:
                    return worker, _as_ours(answer.recordings[0], worker)
            elif not _is_too_old(answer):
                if is_last or not found:
                    raise answer if worker.reachable else _away(worker, named)
            elif is_last or worker_in(named):
                message = f"Worker {worker.stored.label} is too old to record leases."
                raise SimleaseError("CAPABILITY_MISSING", message, hint="Upgrade it.")
        if not found:
            raise r.unknown_recording(named)
        return next(w for w, _ in answers if w.id == found[0].worker_id), found[0]

    async def _ask(self, caller: Caller, params: r.ListRecordings) -> _Answers:
        """Ask the worker that the id names, or else all."""
        if (worker_id := worker_in(params.id or "")) is None:
            return await self._admin.ask_all("list_recordings", caller, params, r.Recordings)
        self._journal.admit()
        if (worker := self._fleet.workers.get(worker_id)) is None:
            return []
        try:
            remote = self._uplinks.remote(worker)
            return [(worker, await remote.ask("list_recordings", caller, params, r.Recordings))]
        except SimleaseError as error:
            return [(worker, error)]


def _newest_first(answers: _Answers) -> list[r.Recording]:
    found = [
        _as_ours(recording, worker)
        for worker, answer in answers
        if isinstance(answer, r.Recordings)
        for recording in answer.recordings
        if worker_in(recording.lease_id) in (None, worker.id)  # None speaks for another's lease.
    ]
    return sorted(found, key=lambda recording: recording.started_at, reverse=True)


def _as_ours(recording: r.Recording, worker: KnownWorker) -> r.Recording:
    def ours(time: int) -> int:
        return min(max(time + worker.shift, 0), r.LATEST_MS)

    started_at, ended_at = recording.started_at, recording.ended_at
    return replace(
        recording,
        started_at=ours(started_at),
        ended_at=ended_at and ours(ended_at),
        worker_id=worker.id,
    )


def _is_too_old(answer: r.Recordings | SimleaseError) -> bool:
    return isinstance(answer, SimleaseError) and answer.code == "UNKNOWN_REQUEST"


def _away(worker: KnownWorker, named: str) -> SimleaseError:
    return SimleaseError(
        "WORKER_UNREACHABLE",
        f"A recording of {named} may be on worker {worker.stored.label}, which is not connected.",
        hint="Try again when it is back, or run `simlease artifacts get` on that machine.",
        workerId=worker.id,
    )
