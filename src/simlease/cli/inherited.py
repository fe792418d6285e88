"""Tells a caller when its device gets other variables than the caller's own."""

from collections.abc import Iterator
from contextlib import contextmanager

from simlease.cli import output
from simlease.client.calls import Client
from simlease.client.inherited import describe_differences


@contextmanager
def noting_differences(client: Client, platform: str) -> Iterator[None]:
    """Compares after the request, which may start the daemon, or fail because of a difference."""
    try:
        yield
    finally:
        if sentence := describe_differences(client.endpoint, platform):
            output.notice(sentence)
