"""What a gateway answers while another one serves. It has no tokens to check callers by."""

from collections.abc import Callable

from aiohttp import web

from simlease.api.app import HEADERS, health_reply, is_local
from simlease.api.metrics import scrape_standby
from simlease.api.monitoring import metrics_reply
from simlease.api.replies import error_reply, json_reply
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Host, Status
from simlease.contract.service import DaemonReport


def standby_app(
    report: DaemonReport, host: Host, stopping: Callable[[], bool], self_fences: Callable[[], int]
) -> web.Application:
    async def answer(request: web.Request) -> web.Response:
        route = request.method, request.path
        if route == ("GET", "/v1/healthz"):
            return health_reply(stopping=stopping())
        if route == ("GET", "/metrics"):
            # Anyone may read this, so it describes only the process and not the fleet.
            return metrics_reply(scrape_standby(report.describe(), self_fences()))
        if route == ("GET", "/v1/status") and is_local(request):
            status = Status(
                daemon=report.describe(),
                host=host,
                capacity={},
                devices=[],
                leases=[],
                queue_depth=0,
                waiting=[],
                capabilities=[],
            )
            return json_reply(status, 200, HEADERS)
        if route == ("POST", "/v1/doctor") and is_local(request):
            return json_reply(m.Findings(await report.findings()), 200, HEADERS)
        error = SimleaseError(
            "GATEWAY_STANDBY",
            "This gateway is standing by while another one serves.",
            hint="Try again, or try the other; GET /v1/readyz answers 200 on the one that serves.",
        )
        return error_reply(error, HEADERS)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    return app
