"""`warm forget`: what a worker has learned to keep ready."""

from typing import get_args

from simlease.cli.admin import raise_worker_errors
from simlease.cli.invocation import Invocation
from simlease.client.calls import SLOW_WORK
from simlease.client.urls import route
from simlease.contract.modes import Mode


def forget(call: Invocation) -> None:
    call.add("platform", metavar="PLATFORM", help="as `status` shows it under Kept ready")
    call.add("model", metavar="MODEL", nargs="?", help="only this model")
    call.add("os", metavar="OS", nargs="?", help="only this OS version")
    call.add("--image-tag", help="only this Android image")
    call.add("--mode", type=str.lower, choices=get_args(Mode), help="only devices of this mode")
    args = call.parse(json=True)
    which = {"platform": args.platform, "model": args.model, "os": args.os}
    path = route("/warm-pool/learned", **which, imageTag=args.image_tag, mode=args.mode)
    reply = call.client.call_once("DELETE", path, policy=SLOW_WORK)
    count = reply["forgotten"]
    done = f"Forgot {count} learned {'kind' if count == 1 else 'kinds'}."
    call.report({"forgotten": count}, done if count else "Nothing like that has been learned.")
    raise_worker_errors(reply)
