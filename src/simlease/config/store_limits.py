"""What the service behind `gateway.store` demands of the other settings."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, urlsplit

from simlease.config.keys import Problem
from simlease.config.settings import GatewaySettings
from simlease.contract.durations import format_duration

# A gateway rewrites one key three times in each TTL, and these services allow one a second.
_SHORTEST_TTL_MS = 3000
_GOOGLE = "Google Cloud Storage"
_SERVICES = {".storage.googleapis.com": _GOOGLE, ".r2.cloudflarestorage.com": "Cloudflare R2"}
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


def node_ttl_problem(gateway: GatewaySettings, environ: Mapping[str, str]) -> Problem | None:
    """This needs the environment, because a variable may name the store's endpoint."""
    if gateway.node_ttl_ms >= _SHORTEST_TTL_MS or not gateway.store:
        return None
    try:
        service = _limited_service(gateway.store, environ)
    except ValueError:
        return None  # Opening the store reports a malformed URL.
    if service is None:
        return None
    return Problem(
        ("gateway", "nodeTtlMs"),
        f"is {format_duration(gateway.node_ttl_ms)}, which is too short for {service}: it allows "
        "one write a second to a key, and a gateway renews three times in each TTL",
        f"Set it to {_SHORTEST_TTL_MS} or more. The default leaves time to retry a renewal.",
    )


def _limited_service(store: str, environ: Mapping[str, str]) -> str | None:
    url = urlsplit(store.strip())
    if url.scheme != "s3":
        return _GOOGLE if url.scheme == "gs" else None
    endpoints = [value for name, value in parse_qsl(url.query) if "endpoint" in name.lower()]
    endpoints += [environ[name] for name in _ENDPOINT_VARIABLES if environ.get(name)]
    host = f".{urlsplit(endpoints[0]).hostname}" if endpoints else ""
    return next((name for domain, name in _SERVICES.items() if host.endswith(domain)), None)
