"""`device add` and `device remove`: which phones an operator lends."""

from simlease.cli.invocation import Invocation
from simlease.client.calls import SLOW_WORK, Json
from simlease.client.urls import route


def add(call: Invocation) -> None:
    call.add("--platform", required=True, help="ios or android")
    call.add("id", metavar="ID", help="the phone's UDID or adb serial")
    args = call.parse(json=True)
    body = {"platform": args.platform, "id": args.id}
    _report(call, "Enrolled", call.client.call_once("POST", "/devices", body, policy=SLOW_WORK))


def remove(call: Invocation) -> None:
    call.add("id", metavar="ID", help="the phone's UDID or adb serial, or simlease's id for it")
    args = call.parse(json=True)
    _report(call, "Removed", call.client.call_once("DELETE", route("/devices/{}", args.id)))


def _report(call: Invocation, done: str, device: Json) -> None:
    kind = "{model}, {platform} {osVersion}".format_map(device["spec"])
    call.report(device, f"{done} {device['driverDeviceId']} ({kind}), {device['id']}.")
