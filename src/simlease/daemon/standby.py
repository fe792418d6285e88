"""What a standby answers, with the reload that lets it take over with the current settings."""

from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from simlease.api import standby
from simlease.api.app import HEADERS, is_local
from simlease.api.replies import error_reply, json_reply
from simlease.contract.errors import SimleaseError
from simlease.contract.messages import Params
from simlease.contract.operations import SETTINGS_OPERATIONS
from simlease.contract.records import LOCAL
from simlease.contract.service import DaemonReport
from simlease.daemon.reloader import Reloader
from simlease.runtime.host import this_host


def standby_app(
    report: DaemonReport,
    reloader: Reloader,
    stopping: Callable[[], bool],
    self_fences: Callable[[], int],
) -> web.Application:
    [reload] = SETTINGS_OPERATIONS

    @web.middleware
    async def answer_reload(request: web.Request, handler: Handler) -> web.StreamResponse:
        if (request.method, request.path) != (reload.method, reload.path) or not is_local(request):
            return await handler(request)
        try:
            return json_reply(await reloader.reload(LOCAL, Params()), 200, HEADERS)
        except SimleaseError as error:
            return error_reply(error, HEADERS)

    app = standby.standby_app(report, this_host(), stopping, self_fences)
    app.middlewares.append(answer_reload)
    return app
