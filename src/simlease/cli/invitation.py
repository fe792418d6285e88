"""The command that `token create` shows for using the new token on another machine."""

import shlex

from simlease.client.calls import Json
from simlease.client.endpoint import Endpoint
from simlease.config.urls import is_loopback, parse_url, split_list


def invitation(daemon: Json, endpoint: Endpoint, role: str, secret: str) -> tuple[str, str] | None:
    """Returns an instruction and the command, or None if the token cannot be used anywhere."""
    url, pin = daemon.get("publicUrl") or daemon.get("url"), daemon.get("pin")
    if not endpoint.is_socket and (not url or _is_loopback_only(url)):
        url, pin = endpoint.variables["SIMLEASE_URL"], endpoint.variables.get("SIMLEASE_PIN")
    if not url or (role == "worker" and daemon["mode"] != "gateway"):
        return None
    plain = any(parse_url(each).is_exposed for each in split_list(url))
    if role == "worker":
        words = ["simlease", "join", url, "--token", secret]
        words += [*(["--pin", pin] if pin else []), *(["--plain-http"] if plain else [])]
        command = shlex.join(words)
    else:
        values = {"URL": url, "TOKEN": secret, "PIN": pin, "PLAIN_HTTP": plain and "1"}
        pairs = (f"SIMLEASE_{name}={shlex.quote(value)}" for name, value in values.items() if value)
        command = f"export {' '.join(pairs)}"
    if _is_loopback_only(url):
        return "On this machine (`daemon start --listen` lets others in), paste:", command
    return f"On the {role}'s machine, paste:", command


def _is_loopback_only(urls: str) -> bool:
    return all(is_loopback(parse_url(url).host) for url in split_list(urls))
