"""Every target on its seeds and its kept findings, and the harness on code that is at fault."""

import importlib
import logging
import pkgutil
from pathlib import Path

import pytest
from fuzz.harness import NAMES, TooSlow, load, pieces, run_timed, run_watched


@pytest.mark.parametrize("name", NAMES)
def test_a_target_passes_its_seeds_and_what_it_once_failed_on(name):
    target = load(name)
    assert target.seeds
    for data in (*target.seeds, *target.findings):
        run_timed(target.check, data)


@pytest.mark.parametrize("name", NAMES)
def test_what_a_target_claims_to_cover_exists(name):
    for covered in load(name).covers:
        pkgutil.resolve_name(f"simlease.{covered}")
        importlib.import_module(f"simlease.{covered.partition(':')[0]}")


def test_every_target_is_named():
    modules = Path(__file__).with_name("targets").glob("*.py")
    assert sorted(path.stem for path in modules) == sorted(NAMES)


def run_with_cost(seconds_for, data):
    spent = []
    run_timed(lambda data: spent.append(seconds_for(len(data))), data, lambda: sum(spent))


def test_time_that_grows_faster_than_the_input_is_a_finding():
    run_with_cost(lambda size: size / 1e4, b"<<<a>>>")
    run_with_cost(lambda size: max(size - 16_300, 0) / 1e5, b"<<<a>>>")
    with pytest.raises(TooSlow, match="4 times the input took 16 times as long"):
        run_with_cost(lambda size: size**2 / 1e10, b"<<<a>>>")


def test_a_short_input_that_takes_seconds_is_a_finding():
    with pytest.raises(TooSlow, match="30 bytes took"):
        run_with_cost(lambda size: 2**size / 1e8, b"a" * 30)


def test_a_failure_that_is_only_logged_is_a_finding():
    async def swallow():
        logging.getLogger("simlease").error("unforeseen", exc_info=KeyError("a"))

    with pytest.raises(KeyError):
        run_watched(swallow())


def test_pieces_add_up_to_the_input():
    data = bytes(range(200))
    assert len(pieces(data)) > 1
    assert b"".join(pieces(data)) == data
