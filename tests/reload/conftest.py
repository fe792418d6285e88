import pytest


@pytest.fixture
def reload():
    """Writes a lab's config.toml, applies it, and returns the keys that changed."""

    def reload(lab, toml):
        lab.configure(toml)
        reply = lab.http("POST", "/v1/reload", {})
        assert reply.status == 200, reply
        return reply.json["changed"]

    return reload
