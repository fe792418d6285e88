"""`simlease console`: open the daemon's web page, signed in."""

import os
import sys
import webbrowser

from simlease.cli import output
from simlease.cli.invocation import Invocation, duration, usage
from simlease.client.calls import Client, Json
from simlease.client.urls import route
from simlease.config.urls import split_list
from simlease.contract.errors import SimleaseError
from simlease.contract.limits import LABEL_CHARS

_TOKENS_KEPT = 5


def console(call: Invocation) -> None:
    call.switch("--no-open", "print the URL instead of opening a browser")
    call.switch("--read-only", "sign in as a viewer")
    call.add("--ttl", type=duration, default="12h", help="how long to sign in for (default: 12h)")
    args = call.parse()
    client = call.client
    caller = client.call("GET", "/identity")
    if caller["role"] not in ("operator", "viewer"):
        raise SimleaseError(
            "FORBIDDEN",
            f"The role {caller['role']} may not use the console.",
            hint="Use a token with the role viewer or operator.",
        )
    url = page_url(call, client.call("GET", "/status")["daemon"])
    if caller["role"] == "operator":
        role = "viewer" if args.read_only else "operator"
        url += f"#token={_sign_in(client, caller, role, args.ttl)}"
    else:
        # A browser's history keeps URLs, so only a token that expires is put in one.
        output.notice("Only an operator can make a sign-in link. Paste your token into the page.")
    open_page(url, only_print=args.no_open)


def open_page(url: str, *, only_print: bool) -> None:
    if only_print:
        output.text(url)
    elif _has_browser() and webbrowser.open(url):
        output.notice(f"Opened {url.partition('#')[0]} in your browser.")
    else:
        output.notice("No browser could be opened here. Open this URL in one.")
        output.text(url)


def page_url(call: Invocation, daemon: Json) -> str:
    endpoint = call.client.endpoint
    if not endpoint.is_socket:
        door = endpoint.addresses[0]  # The one that has just answered.
        urls = split_list(endpoint.variables["SIMLEASE_URL"])
        url = next(each for each in urls if each.endswith(f"//{door.headers['Host']}{door.prefix}"))
    elif not (url := daemon.get("url", "")):
        raise usage(
            "The page needs the daemon's TCP port, and `http.enabled` is false.",
            f"Run `{call.daemon().cli} config set http.enabled true`, then `{call.restart}`.",
        )
    return f"{url}/"


def _sign_in(client: Client, caller: Json, role: str, ttl_ms: int) -> str:
    """Returns a new token's secret, and revokes all but the caller's newest sign-ins."""
    label = f"console for {caller['name']}"[:LABEL_CHARS]
    tokens = client.call("GET", "/tokens")["tokens"]
    earlier = [token for token in tokens if token.get("label") == label and "expiresAt" in token]
    made = client.call_once("POST", "/tokens", {"role": role, "label": label, "ttlMs": ttl_ms})
    for token in earlier[: 1 - _TOKENS_KEPT]:
        client.call("DELETE", route("/tokens/{}", token["id"]))
    return str(made["secret"])


def _has_browser() -> bool:
    """Without a display, `webbrowser` would start a text browser, which cannot run the page."""
    return sys.platform == "darwin" or any(
        os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
    )
