import pytest

from simlease.config.settings import GatewaySettings
from simlease.config.store_limits import node_ttl_problem

_R2 = "https://account.eu.r2.cloudflarestorage.com"


@pytest.mark.parametrize(
    ("store", "environ", "service"),
    [
        ("gs://b/p", {}, "Google"),
        ("s3://b/p?endpoint=https://storage.googleapis.com", {}, "Google"),
        (f"s3://b/p?region=auto&aws_endpoint_url={_R2}:443", {}, "R2"),
        ("s3://b/p", {"AWS_ENDPOINT_URL": _R2}, "R2"),
        ("s3://b/p?endpoint=http://127.0.0.1:9000", {"AWS_ENDPOINT_URL": _R2}, None),
        ("s3://b/p", {}, None),
        ("s3://[", {}, None),
        ("postgresql://db/leases", {"AWS_ENDPOINT_URL": _R2}, None),
    ],
)
def test_a_ttl_under_three_seconds_is_refused_only_where_writes_are_limited(
    store, environ, service
):
    problem = node_ttl_problem(GatewaySettings(store=store, node_ttl_ms=2999), environ)
    assert service in problem.message if service else problem is None
    assert node_ttl_problem(GatewaySettings(store=store, node_ttl_ms=3000), environ) is None
