"""Using a leased device through the daemon: `exec`, the vendors' tools and `screenshot`."""

import functools
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from simlease.cli import output
from simlease.cli.host_paths import HostPaths, host_paths
from simlease.cli.invocation import Invocation, usage
from simlease.cli.which_lease import add_lease_flag, which_lease
from simlease.client.calls import Client, Json
from simlease.client.device_calls import run_tool, shell_exit_code, take_screenshot
from simlease.contract.errors import SimleaseError

# Even if JSON escapes every byte to six, this fits in a request's body.
_INLINE_STDIN_BYTES = 1 << 17
_PLATFORMS = {"adb": "android", "simctl": "ios", "devicectl": "ios"}
_STDIN_HELP = "read standard input to its end, and give it to the tool"


def execute(call: Invocation) -> int:
    call.add("lease", metavar="LEASE", help="the lease's id")
    call.switch("--stdin", _STDIN_HELP)
    args = call.parse(tail="LEASE TOOL [ARGS...]", tail_after=1)
    if not args.tail:
        raise usage("Name a tool after the lease.", "`simlease catalog` lists each platform's.")
    return _run(call.client, args.lease, args.tail[0], args.tail[1:], stdin=args.stdin)


def vendor_tool(call: Invocation) -> int:
    add_lease_flag(call)
    call.switch("--stdin", _STDIN_HELP)
    args = call.parse(tail="ARGS...", tail_has_flags=True)
    if not args.tail:
        raise usage(f"Say what {call.name} should do.", "Write its arguments, less the device.")
    client, tool = call.client, call.name
    lease_id = which_lease(client, args.lease, _PLATFORMS[tool])
    run = functools.partial(_run, client, lease_id, tool, stdin=args.stdin)
    paths = HostPaths() if client.endpoint.is_local else host_paths(tool, args.tail)
    try:
        if not paths.reads and paths.writes is None:
            return run(args.tail)
        from simlease.cli.staging import run_staged
        from simlease.client.files import LeaseFiles

        return run_staged(LeaseFiles(client, lease_id), args.tail, paths, run)
    except SimleaseError as error:
        if error.code == "PASSTHROUGH_REFUSED":  # simlock's scripts look for USAGE here.
            raise usage(error.message, error.hint) from None
        raise


def screenshot(call: Invocation) -> None:
    call.add("lease", metavar="LEASE", help="the lease's id")
    call.add("-o", "--output", metavar="FILE", help="default: LEASE.png; `-` is standard output")
    args = call.parse()
    if args.output == "-" and output.is_terminal(output.STDOUT):
        raise usage("A PNG is no use on a terminal.", "Name a file, or redirect the output.")
    # Before the file is opened, so that a failure leaves an existing one intact.
    image = take_screenshot(call.client, args.lease)
    if args.output == "-":
        output.write(output.STDOUT, image)
        return
    target = f"{args.lease}.png" if args.output is None else args.output
    try:
        with open(target, "wb") as file:
            file.write(image)
    except OSError as error:
        raise usage(f"Cannot write {target!r}: {error.strerror}.", "Pass --output.") from None
    output.result({"path": os.path.abspath(target), "size": len(image)})


def _run(client: Client, lease_id: str, tool: str, args: list[str], *, stdin: bool) -> int:
    body: Json = {"tool": tool, "args": args}
    with ExitStack() as stack:
        if stdin:
            body |= _send_stdin(client, lease_id, stack)
        if client.endpoint.is_local:
            return shell_exit_code(run_tool(client, lease_id, body, _print_output))
        from simlease.cli.acquire import Interrupted, interrupt_on_signals

        # If this process just died, the worker would take that for an outage and let the tool run.
        interrupt_on_signals()
        try:
            return shell_exit_code(run_tool(client, lease_id, body, _print_output))
        except Interrupted as interruption:
            return interruption.exit_code


def _print_output(stream: str, chunk: bytes) -> None:
    output.write(output.STDERR if stream == "stderr" else output.STDOUT, chunk)


def _send_stdin(client: Client, lease_id: str, cleanup: ExitStack) -> Json:
    blocks = _read_stdin()
    first = next(blocks, b"")
    if len(first) < _INLINE_STDIN_BYTES:
        with suppress(UnicodeDecodeError):
            return {"stdin": first.decode()}
    from simlease.client.files import LeaseFiles

    files, name = LeaseFiles(client, lease_id), f"stdin-{os.urandom(6).hex()}"
    files.write(name, itertools.chain([first], blocks))
    cleanup.callback(files.discard, name)
    return {"stdinFile": name}


def _read_stdin() -> Iterator[bytes]:
    try:
        while sys.stdin and (block := sys.stdin.buffer.read(_INLINE_STDIN_BYTES)):
            yield block
    except OSError as error:
        raise usage(f"--stdin: cannot read standard input: {error.strerror}.") from None
