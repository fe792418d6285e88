"""The order in which waiting requests are served."""

from simlease.core.state import StoredRequest

Rank = tuple[int, str]
"""A request's place in the order, lowest first. It ends with the id, so no two are equal."""


def rank(request: StoredRequest) -> Rank:
    """First come, first served."""
    return request.arrival, request.id
