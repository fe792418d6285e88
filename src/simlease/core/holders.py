"""Whom a request or a lease is for, as events show it."""

from typing import Protocol


class Holder(Protocol):
    """A request or a lease."""

    @property
    def owner(self) -> str: ...
    @property
    def team(self) -> str | None: ...


class NamedHolder(Holder, Protocol):
    @property
    def requester(self) -> str: ...
    @property
    def token_label(self) -> str | None: ...
    @property
    def label(self) -> str | None: ...
    @property
    def run_id(self) -> str | None: ...


def team_of(holder: Holder) -> str:
    return holder.team or holder.owner


def holder_fields(holder: NamedHolder) -> dict[str, str]:
    fields = {
        "requester": holder.requester,
        "team": team_of(holder),
        "tokenLabel": holder.token_label,
        "label": holder.label,
        "runId": holder.run_id,
    }
    return {name: value for name, value in fields.items() if value}
