"""What agents are told: `instructions` prints it, and `mcp` serves it beside its tools."""

from simlease.cli import output
from simlease.cli.invocation import Invocation, duration

TEXT = """\
## Devices

Other agents share the simulators, emulators, phones and browsers here, so lease one from simlease
before you use it. Use only the device that you were given. Never pick one from a list, and never
boot, shut down, erase or delete one yourself.

- If you have simlease's MCP tools, call `lease_device`, use `run_on_device` and `screenshot`,
  then call `release_device`. That lease is renewed for you. On STILL_QUEUED, call `lease_device`
  again with the same input, which keeps your place.
- To open, click and type in a browser, use the MCP server simlease-browser, which has tools such
  as browser_navigate. It leases its own browser at the first call, so do not call `lease_device`
  for it. If you lack that server, ask the user to run `simlease setup --browser-mcp`.
- For one command: `simlease run --platform PLATFORM -- COMMAND`. The command gets
  SIMLEASE_DEVICE (the UDID or serial) and, for a browser, SIMLEASE_DEVICE_ADDRESS (its DevTools
  URL). The device is released when the command ends.
- For several steps: `simlease lease --platform PLATFORM --detach --ttl 15m` prints JSON with your
  LEASE as `lease.id`. Run `simlease lease renew LEASE` before the TTL runs out, and
  `simlease release LEASE` as soon as you are done, also after a failure.
- If you need several devices at once, ask for them together: `--count 2`, `--and platform=ios`, or
  `count` in `lease_device`. Taking them one by one can deadlock. `run` then sets
  SIMLEASE_DEVICE_1, SIMLEASE_DEVICE_2 and so on.
- `--baseline NAME` starts from a saved state, such as a login. `--option viewport=390x844` sets
  one of the options that the catalog lists. `lease_device` takes `baseline` and `options`.
  `simlease baseline save NAME --lease LEASE` saves one, and ends that lease.
- `--label TEXT` tells others what a lease is for. Give a task's leases the same `--run ID`, and
  `simlease release --run ID` ends them all.
- The device may be on another machine. For it to open your dev server as `localhost:3000`, add
  `--expose 3000` to `run`, or `expose: [3000]` to `lease_device`. For a detached lease, keep
  `simlease expose 3000 --lease LEASE` running.
- Act on your device with `simlease adb --lease LEASE ARGS`, `simlease simctl --lease LEASE ARGS`
  and `simlease screenshot LEASE --output screen.png`. Leave the device out of ARGS.
- If a person must step in, as at a login, give them the link that `simlease watch LEASE --no-open`
  prints. Notices say when they take control and return it. Leave the device alone in between.
- `simlease catalog` lists the platforms and models. `simlease status` shows who holds what.
- Waiting in the queue is normal. Never end another agent's lease to get a device sooner.
- Exit code 14, LEASE_ENDED or a `lease_lost` notice means that the device is no longer yours. Stop
  using it, and lease another. Errors have a `code`, and most have a `hint` that gives the fix."""


def instructions(call: Invocation) -> None:
    call.parse(json=True)
    call.show({"instructions": f"{TEXT}\n"}, lambda _: output.text(TEXT), even_if_piped=True)


def mcp(call: Invocation) -> None:
    call.add(
        "--answer-within",
        type=duration,
        metavar="DURATION",
        help="answer a waiting call with STILL_QUEUED after this long "
        "(default: 45s, or never if the call has a progress token)",
    )
    args = call.parse()
    if output.is_terminal(output.STDIN):
        output.notice("Waiting for an MCP client on standard input. Ctrl-C exits.")
    call.serve_mcp(call.client.endpoint, TEXT, args.answer_within)
