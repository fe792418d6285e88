"""simlock's documented commands, routes and fields. docs/simlock.md lists what differs."""

import json
import shlex

import pytest
from support.api import ask, take
from support.lab import Lab
from support.waiting import until

from simlease import __version__
from simlease.cli.main import main

POOL = (
    "[pools.vm]\ncreate = 'sleep 0.05; echo vm1'\nstart = 'sleep 0.05'\ndestroy = 'true'\nmax = 1"
)
LEASE = (
    "id deviceId requesterId ownerId grantedAt ttlMs ttlDeadline lastRenewedAt idChosenByRequester"
)
CAPACITY = "running maxRunning reserved overLimit warm"
WAITING = "id requesterId spec createdAt stage queuePosition reason"
DEVICE = "id spec.platform spec.model spec.osVersion spec.physical state physical"


def under(path, names):
    return " ".join(f"{path}.{name}" for name in names.split())


def missing(value, paths):
    """Those of the dotted paths that lead nowhere. `0` is an array's first item."""

    def exists(found, path):
        try:
            for step in path.split("."):
                found = found[int(step) if step.isdigit() else step]
        except (LookupError, TypeError):
            return False
        return True

    return [path for path in paths.split() if not exists(value, path)]


@pytest.fixture(scope="module")
def daemon():
    """Its one device is leased to ana as `mine`, and bo waits for it."""
    lab = Lab()
    lab.configure(f"[lease]\nabandonAfterMs = '1h'\n{POOL}")
    try:
        take(lab.start(), platform="vm", leaseId="mine", requesterId="ana", runId="r1", label="x")
        lab.waiter = ask(lab, platform="vm", requesterId="bo").json["request"]["id"]
        ask(lab, platform="vm", requesterId="cy", noWait=True)
        lab.token("viewer")
        yield lab
    finally:
        lab.close()


@pytest.fixture
def cli(daemon, monkeypatch, capfd):
    """`main` in this process, since starting one for each row would take too long."""
    for name in ("SIMLEASE_URL", "SIMLOCK_URL", "SIMLEASE_GATEWAY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in daemon.env.items():
        monkeypatch.setenv(name, value)

    def run(line):
        code = main(shlex.split(line), serve=None, serve_mcp=None)
        return code, *capfd.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("status --json", "daemon.health daemon.mode host.os host.osVersion host.arch cliVersion"),
        ("status --json", "queueDepth physicalQueueDepth installs capabilities.0.state"),
        ("status --json", "warmPool.enabled warmPool.targets capacity.vm.limit capacity.vm.used"),
        ("status --json", f"{under('capacity.global', CAPACITY)} {under('capacity.vm', CAPACITY)}"),
        ("status --json", under("capacity.ramBudget", "limitBytes usedBytes overLimit")),
        ("status --json", f"{under('leases.0', LEASE)} {under('waiting.0', WAITING)}"),
        ("catalog --json", under("platforms.0", "platform models runtimes modelRuntimes")),
        ("catalog --json", under("platforms.0", "modelAliases modelClasses classDefaults")),
        ("list", under("0", DEVICE)),
        ("list --leases", under("0", f"{LEASE} runId label")),
        ("list --requests --json", under("0", WAITING)),
        ("list --rules", "0.name 1.name"),
        ("lease renew mine --ttl 20m", LEASE),
        ("release --run nothing", "leaseIds requestIds"),
        ("stats --json", "window totals platforms workers requesters series"),
        ("whoami --json", "principal name role via"),
        ("instructions --json", "instructions"),
        ("doctor", "findings.0.kind"),
        (
            "token create --role agent --label x",
            "secret " + under("token", "id role label createdAt"),
        ),
        ("token list", "tokens.0.id"),
        ("token revoke tok_none", "revoked"),
        ("daemon status --json", "status"),
        ("daemon logs --json", "logs"),
        ("config --show-secrets", "lease.defaultTtlMs"),
    ],
)
def test_a_command_prints_simlocks_fields(cli, line, fields):
    code, stdout, stderr = cli(line)
    assert code == 0, stderr
    assert missing(json.loads(stdout), fields) == []


@pytest.mark.parametrize(
    ("flags", "exit_code", "code", "details"),
    [
        ("--agent-id ana", 13, "REQUESTER_ALREADY_LEASED", "existingLeaseId requesterId"),
        ("--lease-id mine", 13, "LEASE_ID_TAKEN", ""),
        ("--os 99", 12, "RUNTIME_MISSING", "platform osVersion downloadable"),
        ("--device none", 12, "UNKNOWN_MODEL", ""),
        ("--requires gpu", 12, "CAPABILITY_MISSING", "capabilities"),
        ("--no-wait --meta a=b", 11, "NO_CAPACITY", "capacityReason"),
        ("--timeout 50ms", 10, "QUEUE_TIMEOUT", "requestId"),
        ("--os ^18", 2, "BAD_REQUEST", ""),
    ],
)
def test_a_refusal_has_simlocks_code_and_details(daemon, flags, exit_code, code, details):
    done = daemon.cli("lease", "--platform", "vm", "--detach", *flags.split())
    assert (done.code, done.error["code"]) == (exit_code, code)
    assert missing(done.error, details) == []


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("healthz", "ok"),
        ("lease-requests", under("requests.0", WAITING)),
        ("lease-requests/{waiter}", under("request", "id createdAt state queuePosition")),
        ("leases/mine", under("lease", "id requestId platform device os udid deviceId dataPlane")),
        ("leases/mine", under("lease", "createdAt expiresAt ttlMs")),
        ("leases/mine/files", "files"),
        ("devices", under("devices.0", DEVICE)),
        ("events?limit=1", under("events.0", "id seq timestamp event payload module")),
    ],
)
def test_a_route_answers_with_simlocks_fields(daemon, path, fields):
    reply = daemon.http("GET", f"/v1/{path.format(waiter=daemon.waiter)}")
    assert (missing(reply.json, fields), reply.headers["Cache-Control"]) == ([], "no-store")


@pytest.mark.parametrize(
    ("event", "fields"),
    [
        ("lease.requested", "requestId requestSpec requester waitPolicy"),
        ("lease.queued", "requestId queuePosition"),
        ("lease.granted", "leaseId deviceId requester requestId source"),
        ("lease.rejected", "requestId requester reason requestSpec"),
        ("device.provisioned", "deviceId spec driver duration"),
        ("device.ready", "deviceId platform bootDuration"),
        ("queue.changed", "depth"),
        ("capacity.changed", under("vm", "running maxRunning reserved warm")),
    ],
)
def test_an_event_has_simlocks_fields(daemon, event, fields):
    assert missing(until(lambda: daemon.events(event))[-1], fields) == []


def test_the_creation_and_the_boot_are_timed_apart(daemon):
    events = {each["event"]: each for each in daemon.http("GET", "/v1/events").json["events"]}
    created, ready = events["device.provisioned"], events["device.ready"]
    assert created["payload"]["duration"] >= 40
    assert ready["payload"]["bootDuration"] >= 40
    [granted] = daemon.events("lease.granted")
    assert created["payload"]["duration"] + ready["payload"]["bootDuration"] <= granted["waitedMs"]


def test_the_version_the_rules_and_the_instructions_are_as_in_simlock(cli):
    assert cli("-v") == (0, f"simlease {__version__}\n", "")
    assert json.loads(cli("list --rules")[1]) == [
        {"name": "idle-shutdown"},
        {"name": "idle-destroy"},
    ]
    assert json.loads(cli("instructions --json")[1]) == {"instructions": cli("instructions")[1]}


def test_a_variable_or_a_file_that_is_ignored_gets_a_notice(daemon):
    (daemon.home / "config.json").write_text("{}")
    done = daemon.cli("whoami", env={"SIMLOCK_HOME": "elsewhere"})
    (daemon.home / "config.json").unlink()
    assert done.code == 0
    assert "SIMLOCK_HOME is set" in done.stderr
    assert "config.json is not read" in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        *("update", "worker update"),
        "nuke --platform",
    ],
)
def test_what_is_not_built_is_refused_by_name_and_is_in_the_manual(cli, pytestconfig, line):
    name = line.removeprefix("lease ")
    code, _, stderr = cli(line)
    message = json.loads(stderr)["error"]["message"]
    assert code == 2
    assert f"has no `{name}` command" in message or f"support {name.split()[-1]}" in message
    manual = (pytestconfig.rootpath / "docs" / "simlock.md").read_text()
    assert f"`{name}`" in manual.partition("**Not built**")[2]
