"""What a worker or a gateway hands to the API."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from simlease.api.app import Route
from simlease.config.settings import Settings
from simlease.contract.hosting import HostLink
from simlease.contract.service import LeaseService

Reconfigure = Callable[[Settings], Awaitable[None]]
"""Puts new settings to use. If it raises BAD_CONFIG, nothing has changed."""


class Running(NamedTuple):
    service: LeaseService
    host_link: HostLink
    reconfigure: Reconfigure
    routes: Sequence[Route] = ()
