"""`seed`: do a model's slow first boot before a lease has to wait for it."""

from simlease.cli.admin import raise_worker_errors
from simlease.cli.invocation import Invocation
from simlease.client.calls import SLOW_WORK
from simlease.contract.errors import SimleaseError


def seed(call: Invocation) -> None:
    call.add("platform", metavar="PLATFORM", help="ios or android")
    call.add("model", metavar="MODEL", help="as `catalog` lists it")
    call.add("--os", metavar="VERSION", help="a version or a range (default: the newest)")
    call.add("--image-tag", metavar="TAG", help="an Android system image's tag")
    args = call.parse(json=True)
    named = {"platform": args.platform, "device": args.model}
    named |= {"os": args.os, "imageTag": args.image_tag}
    body = {name: value for name, value in named.items() if value is not None}
    try:
        reply = call.client.call("POST", "/seeds", body, policy=SLOW_WORK)
    except SimleaseError as error:
        if error.code == "UNKNOWN_REQUEST" and error.hint != "Upgrade the worker.":
            message = "That daemon is too old to prepare seeds."
            raise SimleaseError(error.code, message, hint="Upgrade and restart it.") from None
        raise
    state = "is ready" if reply["outcome"] == "settled" else "was ready already"
    count = len(reply.get("workers", ()))
    where = f" on {count} worker{'s' * (count > 1)}" if count else ""
    call.report(reply, f"The seed of {args.model} {state}{where}.")
    raise_worker_errors(reply)
