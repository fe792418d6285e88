"""The routes for operators' tools."""

from collections.abc import Callable

from aiohttp import web

from simlease.api.app import HEADERS, Route
from simlease.api.metrics import Metrics
from simlease.api.openapi import document
from simlease.api.replies import tagged_reply
from simlease.contract.journal import Journal
from simlease.contract.messages import Params
from simlease.contract.records import Caller
from simlease.contract.service import LeaseService


def metrics_reply(body: bytes) -> web.Response:
    kind = "text/plain; version=0.0.4; charset=utf-8"
    return web.Response(body=body, headers={**HEADERS, "Content-Type": kind})


def monitoring_routes(
    service: LeaseService, journal: Journal, self_fences: Callable[[], int]
) -> list[Route]:
    counted = Metrics(journal)

    async def metrics(request: web.Request, caller: Caller) -> web.Response:
        body = await counted.scrape(await service.status(caller, Params()), self_fences())
        return metrics_reply(body)

    async def openapi(request: web.Request, caller: Caller) -> web.Response:
        return tagged_reply(request, document(), HEADERS)

    return [
        Route("GET", "/metrics", "inspect", metrics, "listing"),
        Route("GET", "/v1/openapi.json", "read", openapi, "listing"),
    ]
