"""The answers of a proxy that will be the same if the call is repeated."""

from simlease.client.http import Exchange
from simlease.contract.errors import SimleaseError

_REDIRECT = ("USAGE", "simlease follows no redirect. Use the daemon's final URL, with no sign-in.")
_REFUSALS = {
    401: ("UNAUTHENTICATED", "Have the proxy pass the Authorization header on to simlease."),
    403: ("FORBIDDEN", "Have the proxy allow this machine, and the daemon's host and port."),
    407: ("UNAUTHENTICATED", "Set HTTPS_PROXY to http://USER:PASSWORD@HOST:PORT."),
    413: ("TOO_LARGE", "Raise the proxy's limit on bodies (client_max_body_size in nginx)."),
}


def proxy_refusal(reply: Exchange, proxy: str) -> SimleaseError | None:
    """The error for a reply that is not simlease's own, or None if a retry may succeed."""
    status, answer = reply.status, f"HTTP {reply.status}"
    if 300 <= status < 400:
        from simlease.config.proxies import redirect_target

        code, hint = _REDIRECT
        answer += f", a redirect to {redirect_target(reply.headers.get('location', ''))}"
    elif status in _REFUSALS:
        code, hint = _REFUSALS[status]
    else:
        return None
    message = f"The call did not reach simlease: {proxy} answered {answer}."
    return SimleaseError(code, message, hint=hint, proxyStatus=status)


def is_from_proxy(error: SimleaseError) -> bool:
    return "proxyStatus" in error.details
