"""What a worker or a gateway hands to the API."""

from collections.abc import Sequence
from typing import NamedTuple

from simlease.api.app import Route
from simlease.contract.hosting import HostLink
from simlease.contract.service import LeaseService


class Running(NamedTuple):
    service: LeaseService
    host_link: HostLink
    routes: Sequence[Route] = ()
