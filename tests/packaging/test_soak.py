"""One very small soak, so that the real one is known to run."""

import sys

import pytest
from support.stores import Postgres

from benchmarks.soak.run import Shape, soak

pytestmark = pytest.mark.outside

SMALL = Shape(
    agents=5,
    devices_each=1,
    ttls=(1.5,),
    gap=0.2,
    longest_fault=0.5,
    repair_ms=300,
    parts=frozenset(),
)


@pytest.mark.skipif(sys.platform != "linux", reason="the soak reads /proc")
@pytest.mark.skipif(bool(Postgres.missing), reason=str(Postgres.missing))
def test_a_small_fleet_keeps_its_promises_under_real_faults(tmp_path):
    figures = soak(tmp_path, store="postgres", faults=15, seconds=60, seed=1, shape=SMALL)
    assert [str(figure) for figure in figures if not figure.met] == []
