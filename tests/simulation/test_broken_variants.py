"""Each check catches a product that was broken on purpose."""

import itertools
from typing import NamedTuple

import pytest
from simulation.test_broken_variants_in_scenarios import VARIANTS as RARE_VARIANTS
from support.simulation import broken_variants as broken
from support.simulation.checker import CHECKS
from support.simulation.world import GROUPS_EVERY, RUSH_EVERY, areas_of, simulate

from simlease.alerts.outbox import Outbox
from simlease.core import queue
from simlease.core.baselines import Baselines
from simlease.core.teams import Teams
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.placement import WorkerPlacement
from simlease.gateway.fleet.registry import WorkerRegistry
from simlease.gateway.forwarding import Forwarder
from simlease.resident import _takeover
from simlease.runtime.engine import Engine
from simlease.system.tasks import Tasks
from simlease.worker.files import LeaseFolder
from simlease.worker.pool.leases import Leases
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.plan import Plan
from simlease.worker.pool.supply import Supply
from simlease.worker.resources import LeaseResources, ResourceTracker
from simlease.worker.steps import StepRunner
from simlease.worker.streams import Stream, Streams
from simlease.worker.uplink_session import UplinkSession


class Variant(NamedTuple):
    check: str
    owner: object
    name: str
    broken: object
    seed: int
    """One that catches it. A change to the product may change that, and then others are tried."""
    area: str | None = None


VARIANTS = [
    Variant("holder", Lifecycle, "failed", broken.take_a_failed_reset_for_a_good_one, 2),
    Variant("lost", Engine, "__aexit__", broken.answer_before_the_write_is_stored, 10),
    Variant("ended", Forwarder, "_route", broken.take_silence_for_an_ending, 4),
    Variant("reach", LeaseResources, "close", broken.leave_streams_running_after_the_lease, 4),
    Variant("setup", Plan, "_ready", broken.grant_a_ready_device_whatever_its_setup, 8),
    Variant("bytes", Stream, "write", broken.drop_what_the_window_has_no_room_for, 0),
    Variant(
        "resume", Streams, "holder_called", broken.give_a_stream_up_at_its_holders_next_call, 5
    ),
    Variant("window", Stream, "write", broken.write_without_waiting_for_room, 5),
    Variant("partial", Fleet, "_lease_reported", broken.list_each_member_as_it_is_granted, 9),
    Variant("limit", Teams, "began", broken.count_only_what_workers_have_granted, 18),
    Variant("hold", Leases, "_warn", broken.give_no_warning, 5),
    Variant("hold", Leases, "renew", broken.renew_past_the_limit, 0),
    Variant("starved", WorkerPlacement, "_plan_group", broken.set_nothing_aside_for_a_group, 0),
    Variant("starved", queue, "rank", broken.never_let_waiting_make_up_for_priority, 21),
    Variant("left", Fleet, "abandon_confirmed", broken.keep_a_recalled_dispatch, 0),
    Variant("left", UplinkSession, "connected", broken.leave_a_task_behind_each_link, 0),
    Variant("error", ResourceTracker, "end_soon", broken.cut_a_holder_off_twice_at_once, 0),
    Variant("file", LeaseFolder, "put", broken.write_an_upload_in_place, 34, "transfers"),
    Variant("phone", Supply, "remove", broken.lend_a_phone_that_was_removed, 37, "phones"),
    Variant("baseline", StepRunner, "_restore", broken.reset_in_place_of_restoring, 4, "baselines"),
    Variant("lost", Baselines, "put", broken.keep_a_baseline_only_in_memory, 31, "baselines"),
    Variant("alert", Outbox, "failed", broken.give_up_an_alert_that_failed, 6, "alerts"),
    Variant("alert", Outbox, "begin_try", broken.give_each_try_a_new_id, 6, "alerts"),
    Variant("claim", _takeover, "take_over", broken.leave_a_frozen_daemon_running, 22, "claims"),
    Variant(
        "claim",
        _takeover,
        "_wait_until_replaceable",
        broken.replace_a_daemon_that_answers,
        61,
        "claims",
    ),
    Variant("exit", Engine, "_fence", broken.carry_on_after_an_exception, 16, "exceptions"),
    Variant("exit", Tasks, "_report", broken.ignore_a_task_that_failed, 15, "exceptions"),
    Variant("lost", WorkerRegistry, "remove", broken.list_a_worker_that_was_removed, 4, "removals"),
]


def likely_seeds(variant):
    """Those in which the check has most to judge."""
    if variant.area:
        return (seed for seed in itertools.count(1) if variant.area in areas_of(seed))
    steps = {"starved": RUSH_EVERY, "partial": GROUPS_EVERY, "limit": GROUPS_EVERY}
    if step := steps.get(variant.check):
        return itertools.count(step, step)
    return (seed for seed in itertools.count(1) if seed % RUSH_EVERY and seed % GROUPS_EVERY)


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.broken.__name__)
def test_a_broken_variant_is_caught(monkeypatch, variant):
    monkeypatch.setattr(variant.owner, variant.name, variant.broken)
    for seed in (variant.seed, *itertools.islice(likely_seeds(variant), 1_000)):
        violation = simulate(seed).violation
        if violation and violation.check == variant.check:
            assert str(violation).endswith(f"scripts/simulate --seed {seed} --trace")
            if seed != variant.seed:
                print(f"Name seed {seed} for {variant.broken.__name__}, to save the search.")
            return
    pytest.fail(f"no seed broke '{CHECKS[variant.check]}'")


def test_every_check_has_a_broken_variant():
    assert {check for check, *_ in [*VARIANTS, *RARE_VARIANTS.values()]} == CHECKS.keys()
