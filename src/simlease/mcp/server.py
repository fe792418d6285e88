"""The MCP server. Runs each tool call in a thread, and sends progress and lease notices."""

import asyncio
import base64
import itertools
import json
import os
import signal
import threading
import warnings
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, get_args

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPDeprecationWarning

from simlease._version import __version__
from simlease.client.calls import Cancelled, Json
from simlease.client.endpoint import Endpoint
from simlease.client.wording import (
    CONTROL_NOTICES,
    MAX_HOLD,
    describe_control,
    describe_hold_ending,
)
from simlease.contract.errors import SimleaseError, presentable
from simlease.mcp import inputs
from simlease.mcp.call import Call
from simlease.mcp.session import McpSession
from simlease.mcp.tools import TOOLS, Tool

_INSTRUCTIONS = "simlease://instructions"
_CALLS = 32
_NOTICES = 20
_HEARTBEAT_SECONDS = 5
"""Clients that time a call out start their clock over at each progress notification."""
_ANSWER_MS = 45_000
"""Within the 60 s after which most clients give up on a call that reports no progress."""
_LEVELS = get_args(types.LoggingLevel)
_ADVICE = {
    "device_unhealthy": "The device has stopped and is being restarted. It is still yours.",
    "device_recovered": "The device is running again. Start your app again if you need it.",
    "exposed_port_failed": "The device could not reach an exposed port. `cause` says why.",
    "lease_lost": "The device is no longer yours. Stop using it, and call lease_device again.",
    "renewal_refused": "A proxy refuses renewals. Unless that is fixed, the lease will expire.",
    "tunnel_failed": "A connection to the device's address failed. Try it again.",
}

_Context = ServerRequestContext[Any]


def serve(endpoint: Endpoint, instructions: str, answer_ms: int | None) -> None:
    """Until the end of input or a signal. `answer_ms` is `--answer-within`."""
    # Logging messages are deprecated, but are all that reaches an older client between calls.
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(endpoint, instructions, answer_ms))


async def _serve(endpoint: Endpoint, instructions: str, answer_ms: int | None) -> None:
    handlers = _Handlers(endpoint, instructions, answer_ms)
    signalled = asyncio.Event()
    for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signum, signalled.set)

    async def exit_on_signal() -> None:
        await signalled.wait()
        await asyncio.to_thread(handlers.close)
        os._exit(0)  # The SDK's thread that reads standard input cannot be interrupted.

    try:
        async with asyncio.TaskGroup() as tasks:
            background = [
                tasks.create_task(job) for job in (exit_on_signal(), handlers.log_notices())
            ]
            async with stdio_server() as (reader, writer):
                try:
                    options = handlers.server.create_initialization_options()
                    await handlers.server.run(reader, writer, options)
                finally:
                    await asyncio.to_thread(handlers.close)
            for task in background:
                task.cancel()
    except* BrokenPipeError:
        pass  # The client has gone.
    finally:
        handlers.close()


class _Handlers:
    """Answers MCP requests. Tools run in a thread pool, since the client library blocks."""

    def __init__(self, endpoint: Endpoint, instructions: str, answer_ms: int | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._instructions = instructions
        self._answer_ms = answer_ms
        self._session = McpSession(endpoint, self._on_notice)
        self._threads = ThreadPoolExecutor(_CALLS)
        self._calls: set[Call] = set()
        self._closing = threading.Lock()
        self._unread: deque[Json] = deque(maxlen=_NOTICES)
        """For the next result, since few clients show a logging message to the model."""
        self._unlogged: deque[Json] = deque(maxlen=_NOTICES)
        self._has_unlogged = asyncio.Event()
        self._connection: ServerSession | None = None
        self._level = 0
        self.server: Server[Any] = Server(
            "simlease",
            version=__version__,
            instructions=instructions,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_read_resource=self._read_resource,
            on_set_logging_level=self._set_level,
        )

    def close(self) -> None:
        with self._closing:
            for call in self._calls.copy():
                call.cancel()
            self._session.close()

    async def log_notices(self) -> None:
        while True:
            await self._has_unlogged.wait()
            self._has_unlogged.clear()
            while self._unlogged:
                notice = self._unlogged.popleft()
                level: types.LoggingLevel = "warning"
                if notice["event"] == "device_recovered":
                    level = "info"
                if self._connection and _LEVELS.index(level) >= self._level:
                    await self._connection.send_log_message(level, notice, "simlease")

    def _on_notice(self, notice: Json) -> None:
        notice = notice | {"message": _advice(notice)}
        self._unread.append(notice)
        self._unlogged.append(notice)
        self._wake(self._has_unlogged)

    def _wake(self, event: asyncio.Event) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(event.set)

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    description=tool.description,
                    input_schema=inputs.schema(tool.input_type),
                    annotations=types.ToolAnnotations(read_only_hint=tool.is_read_only),
                )
                for name, tool in TOOLS.items()
            ]
        )

    async def _call_tool(
        self, context: _Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if (tool := TOOLS.get(params.name)) is None:
            known = ", ".join(TOOLS)
            raise MCPError(types.INVALID_PARAMS, f"No tool {params.name[:60]!r}. Use: {known}.")
        self._connection = context.session
        try:
            given = inputs.read(tool.input_type, params.arguments or {})
            answer = await self._run_tool(context, tool, given)
        except Exception as failure:
            if isinstance(failure, Cancelled):
                failure = SimleaseError(
                    "REQUEST_CANCELLED", "The wait was given up, or the server is exiting."
                )
            error = presentable(failure).to_wire() | self._take_notices()
            return types.CallToolResult(content=[_text(error)], is_error=True)
        notices = self._take_notices()
        if isinstance(answer, bytes):
            image = types.ImageContent(
                data=base64.b64encode(answer).decode(), mime_type="image/png"
            )
            return types.CallToolResult(content=[image, _text(notices)] if notices else [image])
        answer |= notices
        return types.CallToolResult(content=[_text(answer)], structured_content=answer)

    async def _run_tool(self, context: _Context, tool: Tool, given: inputs.Input) -> Json | bytes:
        if len(self._calls) >= _CALLS:
            raise SimleaseError(
                "DEVICE_BUSY", f"{_CALLS} calls are running.", hint="Wait for one, or cancel one."
            )
        changed = asyncio.Event()
        answer_ms = self._answer_ms
        if answer_ms is None and (context.meta or {}).get("progress_token") is None:
            answer_ms = _ANSWER_MS
        call = Call(lambda: self._wake(changed), answer_ms)
        self._calls.add(call)
        work = self._threads.submit(tool.run, self._session, call, given)

        def on_done(_: Future[Json | bytes]) -> None:
            self._calls.discard(call)
            self._wake(changed)

        work.add_done_callback(on_done)
        steps = itertools.count(1)
        try:
            while not work.done():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_HEARTBEAT_SECONDS):
                        await changed.wait()
                changed.clear()
                if not work.done():
                    await context.session.report_progress(next(steps), message=call.progress)
        except BaseException:
            call.cancel()
            work.add_done_callback(lambda _: self._undo(call))
            raise
        return work.result()

    def _undo(self, call: Call) -> None:
        with suppress(RuntimeError):  # The process is exiting, and `close` has done it.
            self._threads.submit(call.undo)

    def _take_notices(self) -> Json:
        notices = [self._unread.popleft() for _ in range(len(self._unread))]
        return {"notices": notices} if notices else {}

    async def _list_resources(self, *_: object) -> types.ListResourcesResult:
        resource = types.Resource(
            uri=_INSTRUCTIONS,
            name="instructions",
            description="How to use devices that other agents use too.",
            mime_type="text/markdown",
        )
        return types.ListResourcesResult(resources=[resource])

    async def _read_resource(
        self, _: _Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        if params.uri not in (_INSTRUCTIONS, "simlock://instructions"):
            raise MCPError(types.INVALID_PARAMS, f"The only resource is {_INSTRUCTIONS}.")
        text = types.TextResourceContents(
            uri=params.uri, text=self._instructions, mime_type="text/markdown"
        )
        return types.ReadResourceResult(contents=[text])

    async def _set_level(
        self, _: _Context, params: types.SetLevelRequestParams
    ) -> types.EmptyResult:
        self._level = _LEVELS.index(params.level)
        return types.EmptyResult()


def _advice(notice: Json) -> str:
    if notice["event"] == "hold_ending":
        return describe_hold_ending(notice)
    if notice["event"] in CONTROL_NOTICES:
        return describe_control(notice)
    advice = [_ADVICE.get(notice["event"]), notice.get("message")]
    if notice.get("reason") == "max-hold":
        advice.insert(0, MAX_HOLD)
    return " ".join(filter(None, advice)) or str(notice["event"])


def _text(value: Json) -> types.TextContent:
    return types.TextContent(text=json.dumps(value, ensure_ascii=False, separators=(",", ":")))
