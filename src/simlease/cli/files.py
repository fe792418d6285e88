"""The `files` commands. They work on the lease's folder, where remote commands run."""

import os
from argparse import Namespace

from simlease.cli import output
from simlease.cli.invocation import Invocation
from simlease.cli.which_lease import add_lease_flag, which_lease
from simlease.client.files import LeaseFiles, destination
from simlease.contract.errors import SimleaseError


def put(call: Invocation) -> None:
    call.add("path", metavar="PATH", help="a file or a folder")
    call.add("name", metavar="NAME", nargs="?", help="its name on the worker (default: the same)")
    args, files = _parse(call)
    own = os.path.basename(os.path.abspath(args.path))
    name = own if args.name is None else args.name + own * args.name.endswith("/")
    output.result({"files": files.upload(args.path, _normalise(name))})


def get(call: Invocation) -> None:
    call.add("name", metavar="NAME", help="a file or a folder")
    call.add("path", metavar="PATH", nargs="?", default=".", help="where to save it (default: .)")
    args, files = _parse(call)
    name = _normalise(args.name)
    if not (found := files.under(name)):
        raise SimleaseError(
            "UNKNOWN_FILE",
            f"The lease's folder has no file {name[:200]!r}.",
            hint="`simlease files list` shows what it has.",
        )
    if os.path.isdir(args.path) or (args.path.endswith("/") and "" in found):
        folder, saved = args.path, os.path.basename(name)
    else:
        folder, saved = destination(args.path)
    files.download({f"{saved}/{p}" if p else saved: file for p, file in found.items()}, folder)
    size = sum(file["size"] for file in found.values())
    output.result({"path": os.path.abspath(os.path.join(folder, saved)), "size": size})


def listing(call: Invocation) -> None:
    output.result({"files": _parse(call)[1].listing()})


def delete(call: Invocation) -> None:
    call.add("name", metavar="NAME", help="a file, or a folder with all that is in it")
    args, files = _parse(call)
    files.delete(name := _normalise(args.name))
    output.result({"deleted": name})


def _parse(call: Invocation) -> tuple[Namespace, LeaseFiles]:
    add_lease_flag(call)
    args = call.parse()
    return args, LeaseFiles(call.client, which_lease(call.client, args.lease))


def _normalise(name: str) -> str:
    return name.removeprefix("./").removesuffix("/")
