"""Warns when the daemon gives devices environment variables that differ from the caller's."""

from collections.abc import Iterator
from contextlib import contextmanager

from simlease.cli import output
from simlease.client.calls import Client
from simlease.client.inherited import describe_differences


@contextmanager
def noting_differences(client: Client, platform: str) -> Iterator[None]:
    """Compares afterwards, since the request may start the daemon. A failure warns too."""
    try:
        yield
    finally:
        if sentence := describe_differences(client.endpoint, platform):
            output.notice(sentence)
