import json

import pytest

from simlease.config.view import get, show
from simlease.contract.errors import SimleaseError

SECRETS = """
[pools.Auth]
devices = ["a"]
reset = "wipe --token=hunter2 --password=$PASSWORD"
tools.token = ["./mint"]
[pools.Auth.env]
API_TOKEN = "hunter2"
dbPassword = "hunter2"
AWS_ACCESS_KEY_ID = "hunter2"
SIM_PIN = 424242
DATABASE_URL = "postgresql://app:hunter2@db/app"
KEYBOARD = "us"
[drivers.farm]
credentials = { user = "hunter2" }
region = "north"
"""


def test_secrets_are_hidden_and_the_rest_is_shown(home, file):
    file.write_text(SECRETS)
    shown = json.dumps(show(home))
    assert "hunter2" not in shown
    assert "424242" not in shown
    assert get(home, "pools.auth.env.API_TOKEN") == "[redacted]"
    assert get(home, "pools.AUTH.env.KEYBOARD") == "us"
    assert get(home, "pools.auth.env.DATABASE_URL") == "postgresql://app:[redacted]@db/app"
    assert get(home, "pools.auth.reset") == "wipe --token=[redacted] --password=$PASSWORD"
    assert get(home, "pools.auth.tools") == {"token": ["./mint"]}
    assert get(home, "drivers.farm.region") == "north"


def test_get_gives_the_value_in_effect(home, file):
    file.write_text('lease.maxTtlMs = "1m"')
    assert get(home, "lease.defaultTtlMs") == 60_000
    assert get(home, "web.executable") is None


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("lease.maxTtl", "Did you mean lease.maxTtlMs?"),
        ("lease.maxTtlMs.more", "lease.maxTtlMs is not a table"),
        ("pools.none.reset", "pools.none is not set"),
        ("update.check", "simlock's"),
        ("lease..x", "is not a key"),
        ("lease.maxTtlMs=5", "is not a key"),
        ("", "is not a key"),
    ],
)
def test_get_refuses_a_key_that_is_not_there(home, key, words):
    with pytest.raises(SimleaseError) as caught:
        get(home, key)
    assert caught.value.code == "USAGE"
    assert words in str(caught.value)
