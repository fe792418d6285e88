"""Setting a fleet up and looking after it, as a person does: with the CLI alone."""

import hashlib
import json
import re
import shlex
import shutil
import signal
import socket
import ssl
import subprocess

import pytest
from support.canned import Canned
from support.fleet import BOARD, lease_ids, pool
from support.lab import json_lines
from support.terminal import Terminal
from support.waiting import until

from simlease.config.settings import Http
from simlease.daemon import tls

TLS = "[http]\nport = 0\ntls = true\n"
WRONG_PIN = f"sha256:{'0' * 64}"
# The system reads this as 127.0.0.1, while simlease takes it for another machine's name.
ELSEWHERE = "127.1"


def setup_words(gateway, role):
    return shlex.split(gateway.cli("token", "create", "--role", role).json["setup"])


def exported(words):
    return dict(word.split("=", 1) for word in words[1:])


def test_the_manuals_commands_set_up_a_fleet_over_tls(fleet, lab, pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "fleet.md").read_text()
    lines = "".join(re.findall(r"(?s)```sh\n(.*?)```", manual)).splitlines()
    gateway, pasted, agent, printed = fleet.gateway, [], {}, {}
    gateway.configure(TLS)  # Off loopback, where no test goes, that is the default.
    lab.configure(BOARD + "start = 'echo SIMLEASE_DEVICE_ADDRESS=ws://b1:1/x >$SIMLEASE_OUTPUT'")
    own_lease = lab.lease("board")["lease"]["id"]
    for line in lines:
        words = shlex.split(line.replace("0.0.0.0:4700", "127.0.0.1:0").replace("web", "board"))
        if words[0] == "export":
            agent = exported(pasted[1])
            assert list(agent) == list(exported(words))
            continue
        if words[1] == "join":
            assert pasted[0][1::2] == words[1::2]
            done = lab.cli(*pasted[0][1:])
            assert lab.cli("release", own_lease).code == 0
        elif words[1] == "--gateway":
            done = gateway.cli(*words[2:])
        else:
            done = lab.cli(*words[1:], env=agent)
        assert done.code == 0, (line, done)
        printed[words[-1]] = done.stdout
        if "create" in words:
            pasted.append(shlex.split(done.json["setup"]))
    assert re.fullmatch(r"ws://127\.0\.0\.1:\d+/x\n", printed["SIMLEASE_DEVICE_ADDRESS"])
    assert [w["connection"] for w in json.loads(printed["list"])["workers"]] == ["connected"]
    assert re.search(r"Workers\n.*\n.* connected ", printed["status"])
    assert "Gateway: connected" in lab.cli("status").stdout
    assert (gateway.home / "tls-key.pem").stat().st_mode & 0o777 == 0o600

    assert "pinned" in lab.cli("whoami", env=agent | {"SIMLEASE_PIN": WRONG_PIN}).error["message"]
    assert "SIMLEASE_PIN" in lab.cli("whoami", env=agent | {"SIMLEASE_PIN": ""}).error["message"]
    gateway.cli("daemon", "stop")
    gateway.start()
    either = {"SIMLEASE_PIN": f"{WRONG_PIN},{agent['SIMLEASE_PIN']}"}
    trusted = {"SIMLEASE_PIN": "", "SSL_CERT_FILE": str(gateway.home / "tls-cert.pem")}
    assert [lab.cli("whoami", env=agent | env).code for env in (either, trusted)] == [0, 0]

    assert lab.cli("leave", "--json").json == {"status": "left"}
    assert "uplink" not in lab.status()
    assert "slk_" not in (lab.home / "config.toml").read_text()


def test_a_join_that_fails_says_why_and_leaves_the_machine_as_it_was(fleet, lab):
    fleet.start(TLS)
    join = setup_words(fleet.gateway, "worker")[1:]
    lab.configure(f"# Mine.\n{BOARD}")
    before = (lab.home / "config.toml").read_bytes()
    assert "pinned" in lab.cli(*join[:-1], WRONG_PIN).error["message"]
    assert lab.cli("daemon", "status", "--json").json == {"status": "not-running"}
    lease = lab.lease("board")["lease"]
    assert "token is unknown" in lab.cli(*join, "--token", "slk_no").error["message"]
    pid = lab.daemon.pid
    with Canned({}) as server:
        url = server.url.replace("127.0.0.1", ELSEWHERE)
        for words in (("status", "--url", url), ("join", url)):
            assert "in the clear" in lab.cli(*words, "--token", "t").error["message"]
    assert server.seen == []
    assert (lab.home / "config.toml").read_bytes() == before
    assert (lab.daemon.pid, [x["id"] for x in lab.status()["leases"]]) == (pid, [lease["id"]])


def test_listen_is_kept_unless_it_fails_and_says_when_it_needs_a_restart(fleet):
    gateway = fleet.gateway
    before = (gateway.home / "config.toml").read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        assert listen in gateway.cli("daemon", "start", "--listen", listen).error["message"]
        assert (gateway.home / "config.toml").read_bytes() == before
        gateway.start()
        again = gateway.cli("daemon", "start", "--listen", listen)
        assert "simlease --gateway daemon restart" in again.stderr
    gateway.cli("daemon", "stop")
    gateway.cli("config", "set", "http.publicUrl", "http://lab.invalid/pool/")
    assert gateway.start().url == f"http://{listen}"
    words = setup_words(gateway, "worker")
    assert (words[2], words[-1]) == ("http://lab.invalid/pool", "--plain-http")
    assert exported(setup_words(gateway, "agent"))["SIMLEASE_PLAIN_HTTP"] == "1"


def test_tls_is_the_default_off_loopback_only():
    hosts = ("0.0.0.0", "::", "lab.invalid", "127.0.0.1", "::1", "localhost")
    assert [tls.is_wanted(Http(host=host)) for host in hosts] == [True] * 3 + [False] * 3
    assert not tls.is_wanted(Http(host="0.0.0.0", tls=False))


def test_a_gateway_that_others_can_reach_serves_plain_http_only_when_told_to(fleet, lab):
    gateway, listen = fleet.gateway, ("daemon", "start", "--listen", f"{ELSEWHERE}:0")
    assert f"https://{ELSEWHERE}:" in gateway.cli(*listen).stdout
    gateway.cli("daemon", "stop")
    assert f"http://{ELSEWHERE}:" in gateway.cli(*listen, "--plain-http").stdout
    agent = exported(setup_words(gateway, "agent"))
    assert lab.cli("whoami", "--json", env=agent).json["role"] == "agent"


def test_a_person_pastes_a_join_that_trusts_an_operators_certificate(fleet, lab, tmp_path):
    tls.load(Http(tls=True), tmp_path)
    certificate, key = tmp_path / "tls-cert.pem", tmp_path / "tls-key.pem"
    fleet.start(f"[http]\nport = 0\ntlsCert = '{certificate}'\ntlsKey = '{key}'")
    with Terminal(fleet.gateway, "--gateway", "token", "create", "--role", "worker") as terminal:
        shown = until(lambda: re.search(r"\n  simlease (join https://.*)\n", terminal.text))[1]
    assert "--pin" not in shown
    lab.env["SSL_CERT_FILE"] = str(certificate)
    assert lab.cli(*shlex.split(shown)).code == 0
    assert lab.status()["uplink"]["connected"]


def test_a_worker_passes_over_a_stranger_and_keeps_its_link_after_a_failed_join(fleet, lab):
    join = setup_words(fleet.start(TLS).gateway, "worker")[1:]
    assert "join with --pin" in lab.cli(*join[: join.index("--pin")]).error["message"]
    with Canned({}, tls=tls.load(Http(tls=True), lab.root).context) as stranger:
        assert lab.cli("join", f"{stranger.url},{fleet.url}", *join[2:]).code == 0
        before = (lab.home / "config.toml").read_bytes()
        failed = lab.cli(*join, "--token", fleet.gateway.token("agent"))
        assert "not a worker token" in failed.error["message"]
        assert (lab.home / "config.toml").read_bytes() == before
        until(lambda: lab.status()["uplink"]["connected"])
    assert [seen for seen in stranger.seen if seen.line or seen.headers] == []


def test_an_operators_certificate_is_served_and_a_missing_one_is_named(lab, tmp_path):
    tls.load(Http(tls=True), tmp_path)
    certificate, key = tmp_path / "tls-cert.pem", tmp_path / "tls-key.pem"
    lab.configure(f"[http]\nport = 0\ntlsCert = '{certificate}'\ntlsKey = 'key.pem'")
    assert "key.pem" in lab.cli("daemon", "start").error["message"]
    shutil.copy(key, lab.home / "key.pem")
    agent = exported(setup_words(lab, "agent"))
    assert list(agent) == ["SIMLEASE_URL", "SIMLEASE_TOKEN"]
    digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate.read_text())).hexdigest()
    assert lab.cli("whoami", "--pin", f"sha256:{digest}", env=agent).code == 0


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_node_can_be_told_to_trust_the_certificate_that_a_daemon_made(lab):
    lab.configure(TLS)
    script = f"fetch('{lab.start().url}/v1/healthz').then(reply => console.log(reply.status))"
    env = lab.env | {"NODE_EXTRA_CA_CERTS": str(lab.home / "tls-cert.pem")}
    done = subprocess.run([shutil.which("node"), "-e", script], env=env, capture_output=True)
    assert done.stdout == b"200\n", done.stderr


def test_an_operator_drains_and_removes_a_worker_and_sees_what_is_out_of_reach(fleet):
    gateway, mac = fleet.start().gateway, fleet.worker("mac")
    inner = 'simlease exec "$SIMLEASE_LEASE_ID" sh pwd'
    folder = gateway.cli("run", "--platform", "board", "--", "sh", "-c", inner).stdout
    assert folder.startswith(str(mac.home))
    lease_id = gateway.lease("board")["lease"]["id"]
    assert gateway.cli("worker", "drain", "mac").json["drained"]
    assert not gateway.cli("worker", "undrain", fleet.view(mac)["id"]).json["drained"]
    assert gateway.cli("worker", "remove", "mac").error["code"] == "WORKER_CONNECTED"
    fleet.cut(mac)
    assert re.search(rf"{lease_id} .* unreachable .* mac", gateway.cli("status").stdout)
    assert [row["state"] for row in gateway.cli("list", "--leases").json] == ["unreachable"]
    assert re.search(r"mac +disconnected", gateway.cli("status").stdout)
    assert "Gateway: disconnected" in mac.cli("status").stdout
    for words in (("release", "--all"), ("nuke",)):
        partial = gateway.cli(*words, "--yes")
        assert json.loads(partial.stdout)["unreachable"] == partial.error["leaseIds"] == [lease_id]
    assert gateway.cli("worker", "remove", "mac").json["removed"]


def test_run_and_a_held_lease_outlast_a_cut_link_and_a_gateway_restart(fleet):
    mac, agent = fleet.start().worker("mac", pool("board", ("b1", "b2"))), fleet.agent()
    flags = "--platform", "board", "--ttl", "12s"
    script = "echo {}; read line; exit 7"
    run = agent.spawn("run", *flags, "--", "sh", "-c", script, stdin=subprocess.PIPE)
    held = agent.spawn("lease", *flags)
    run.first_json(), held.first_json()
    leases = set(lease_ids(mac))
    fleet.cut(mac)
    fleet.restart()
    before = len(mac.events("lease.renewed"))
    fleet.restore(mac)
    until(lambda: {event["leaseId"] for event in mac.events("lease.renewed")[before:]} == leases)
    run.process.stdin.close()
    held.send(signal.SIGTERM)
    assert (run.wait().code, held.wait().code) == (7, 0)
    assert {event["leaseId"] for event in mac.events("lease.released")} == leases


def test_a_release_waits_for_the_link_and_says_so_if_it_never_comes(fleet):
    mac, agent = fleet.start().worker("mac"), fleet.agent()
    for ttl in ("60s", "3s"):
        script = "echo {}; read line; exit 7"
        flags = ("--platform", "board", "--ttl", ttl, "--", "sh", "-c", script)
        job = agent.spawn("run", *flags, stdin=subprocess.PIPE)
        job.first_json()
        mac.relay.cut()
        job.process.stdin.close()
        if ttl == "60s":
            until(lambda job=job: "Still trying" in job.stderr)
            fleet.restore(mac)
            assert (job.wait().code, mac.status()["leases"]) == (7, [])
    assert job.wait().code == 7
    assert "Could not give the device back" in json_lines(job.stderr)[-1]["notice"]


def test_a_signal_ends_the_wait_for_a_release(fleet):
    mac, agent = fleet.start().worker("mac"), fleet.agent()
    job = agent.spawn(
        "run", "--platform", "board", "--", "sh", "-c", "echo {}; cat", stdin=subprocess.PIPE
    )
    job.first_json()
    mac.relay.cut()
    job.process.stdin.close()
    until(lambda: "Still trying" in job.stderr)
    job.send(signal.SIGINT)
    assert "A signal ended the attempts" in job.wait().stderr
