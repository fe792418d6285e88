"""`worker list`, `drain`, `undrain` and `remove`."""

from simlease.cli import output, views
from simlease.cli.invocation import Invocation
from simlease.client.urls import route


def listing(call: Invocation) -> None:
    call.parse(json=True)
    call.show(call.client.call("GET", "/workers"), lambda reply: views.workers(reply["workers"]))


def drain(call: Invocation) -> None:
    path = _path(call, "/workers/{}/drain")
    output.result(call.client.call("POST", path))


def undrain(call: Invocation) -> None:
    path = _path(call, "/workers/{}/drain")
    output.result(call.client.call("DELETE", path))


def remove(call: Invocation) -> None:
    path = _path(call, "/workers/{}")
    output.result(call.client.call_once("DELETE", path))


def _path(call: Invocation, template: str) -> str:
    call.add("worker", metavar="WORKER", help="the worker's id or label")
    return route(template, call.parse().worker)
