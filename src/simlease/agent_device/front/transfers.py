"""Uploads, artifacts and diagnostics: the routes that name their lease in a header."""

import functools
import re
from urllib.parse import unquote

from aiohttp import web

from simlease.agent_device.front import errors
from simlease.agent_device.front.keepalive import KeptAliveReply
from simlease.agent_device.front.leases import Leases
from simlease.agent_device.front.replies import read_whole
from simlease.agent_device.front.rpc import dig, lease_id_of, parsed
from simlease.agent_device.host.translation import returned_headers
from simlease.api.body import check_size, read_body, read_chunks
from simlease.api.replies import NO_SNIFF, stream_blob
from simlease.config.urls import Url, authority
from simlease.contract import limits
from simlease.contract.hosting import HostCall
from simlease.contract.messages import Blob
from simlease.contract.records import Caller

PREFIX = "/v1/agent-device"
LEASE_SEPARATOR = "~"
"""Joins a lease's id to that of its artifact, for a caller that is on another lease."""

_NAME = r"(?!(?:\.|%2[eE]){1,2}(?:/|$))[\w.~%:@!*'()+,=-]{1,400}"
_ROUTE = re.compile(
    rf"GET /artifacts/?|GET /artifacts/(?:(?P<lease>[\w-]+){LEASE_SEPARATOR})?(?P<artifact>{_NAME})"
    rf"|GET /sessions/{_NAME}/requests/(?P<record>{_NAME})/diagnostics"
    rf"|POST /upload(?P<step>/preflight|/finalize)?|PUT /upload/direct/{_NAME}",
    re.ASCII,
)
_SENT = re.compile(r"content-type|content-range|x-artifact-[a-z-]{1,40}")
_HOST = re.compile(r"[\w.\[\]:-]{1,260}", re.ASCII)


async def transfer(
    leases: Leases,
    request: web.Request,
    reply: KeptAliveReply,
    caller: Caller,
    public_url: Url | None,
) -> web.StreamResponse:
    path = request.rel_url.raw_path.removeprefix(PREFIX)
    route = _ROUTE.fullmatch(f"{request.method} {path}")
    if route is None:
        hint = "simlease serves /health, /rpc, uploads, artifacts and diagnostics."
        raise errors.refused(f"{request.method} {path[:100]!a} is not served", hint, 404)
    lease_id = lease_id_of(route["lease"] or request.headers.get("x-agent-device-lease-id"))
    if route["artifact"]:
        path = f"/artifacts/{route['artifact']}"
    download = request.method == "GET"
    body = None
    if route["step"]:
        small = await read_body(request)
        if type(size := parsed(small).get("sizeBytes")) is int:
            check_size(size, limits.FILE_BYTES)
        body = Blob.of(small)
    elif not download:
        check_size(request.content_length, limits.FILE_BYTES)
        body = Blob(read_chunks(request, limits.FILE_BYTES), request.content_length)
    call = HostCall(id=lease_id, method=request.method, path=path, headers=_sent_headers(request))
    base_url = _base_url(request, public_url) if route["step"] == "/preflight" else None
    # Only a POST is kept alive: blank lines would corrupt a download, and a PUT needs its status.
    answers_in_json = request.method == "POST"
    if answers_in_json:
        reply.keep_alive()
    entry = await leases.find(caller, lease_id, download=download)
    with leases.in_use(entry):
        blob = await leases.link.relay(caller, call, body)
        if not answers_in_json:
            name = unquote(route["artifact"] or route["record"] or "")
            headers = returned_headers(blob.headers) | NO_SNIFF
            fetched = functools.partial(leases.fetched, entry, name)
            return await stream_blob(request, blob, blob.status, headers, on_sent=fetched)
        answer = parsed(await read_whole(blob))
    if base_url and (upload := dig(answer, "upload")):
        upload["url"] = f"{base_url}{PREFIX}{upload.get('url')}"
        # The CLI adds no credentials of its own to this request.
        upload["headers"] = dig(upload, "headers") | {
            "authorization": request.headers["Authorization"],
            "x-agent-device-lease-id": lease_id,
        }
    return await reply.end_with(answer, blob.status)


def _sent_headers(request: web.Request) -> dict[str, str]:
    headers = {
        n.lower(): value for n, value in request.headers.items() if _SENT.fullmatch(n.lower())
    }
    # Node writes a header as Latin-1, which reaches us as escapes that JSON cannot carry.
    return {
        name: value if value.isascii() else re.sub(r"[\ud800-\udfff]", "_", value)
        for name, value in headers.items()
    }


def _base_url(request: web.Request, public_url: Url | None) -> str:
    """Where this caller reaches us. Only it gets the answer, so its headers can be trusted.

    The CLI sends its token to that URL. A proxy does not say which path it has removed, so where
    that is in doubt this refuses, and the CLI then uploads in one request to its own base URL.
    """
    scheme, host = (
        request.headers.get(name, "").partition(",")[0].strip()
        for name in ("X-Forwarded-Proto", "X-Forwarded-Host")
    )
    if public_url and (not host or _matches_url(public_url, host.lower(), scheme)):
        return str(public_url)
    if public_url and public_url.prefix:
        hint = "Use POST /upload, or reach simlease at its http.publicUrl."
        raise errors.refused("a resumable upload is served only at http.publicUrl", hint, 404)
    host = host or request.headers.get("Host", "")
    if not _HOST.fullmatch(host):
        raise errors.invalid("The Host header does not name a host.")
    return f"{scheme if scheme in ('http', 'https') else request.scheme}://{host}"


def _matches_url(url: Url, host: str, scheme: str) -> bool:
    """Whether a proxy's headers fit `url`. Many proxies leave out the port, or the scheme."""
    hosts = authority(url.host, None), authority(url.host, url.port)
    return host in hosts and scheme in ("", "https" if url.secure else "http")
