"""A fleet through a real CONNECT proxy, from a network namespace with no other way out."""

import shutil
import subprocess
import sys

import pytest
from support.lab import SIMLEASE

pytestmark = pytest.mark.outside

# The gateway and the proxy are in one new namespace. Its users are in a second, which is joined to
# the first by a veth pair and has no route to the gateway's address.
SCRIPT = r"""
set -eu
ip link set lo up
ip addr add 192.0.2.1/32 dev lo
unshare -n sleep 300 & inner=$!
trap 'set +e; simlease daemon stop; simlease --gateway daemon stop; kill -9 $inner ${proxy:-}' EXIT
retry() { for _ in $(seq 200); do "$@" && return; sleep 0.05; done; return 1; }
is_apart() { [ "$(readlink /proc/$inner/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; }
inside() { nsenter -t $inner -n "$@"; }
retry is_apart
ip link add outer type veth peer name inner netns $inner
ip addr add 198.51.100.1/24 dev outer; ip link set outer up
inside sh -c 'ip addr add 198.51.100.2/24 dev inner; ip link set inner up; ip link set lo up'
printf 'Port 3128\nListen 198.51.100.1\nBasicAuth ana hidden\n' > proxy.conf
tinyproxy -d -c proxy.conf > proxy.log 2>&1 & proxy=$!
retry grep -q 'Accepting connections' proxy.log
simlease --gateway daemon start --listen 192.0.2.1:4700
token() { simlease --gateway token create --role $1 | grep -o 'slk_[A-Za-z0-9_-]*' | head -1; }
pin=$(simlease --gateway token create --role agent | grep -o 'sha256:[0-9a-f]*' | head -1)
url=https://192.0.2.1:4700 agent=$(token agent) worker=$(token worker)
wrong=sha256:$(printf '%064d' 0)
export HTTPS_PROXY=http://ana:hidden@198.51.100.1:3128
inside simlease join $url --token $worker --pin $wrong 2> join-pin || true
inside simlease join $url --token $worker --pin $pin
at="--url $url --token $agent --pin"
inside simlease run $at $pin --platform board -- echo through > run
inside simlease catalog $at $wrong 2> pin || true
inside env NO_PROXY=192.0.2.0/24 simlease catalog $at $pin 2> exempt || true
inside env HTTPS_PROXY=198.51.100.1:3128 simlease catalog $at $pin 2> anonymous || true
HTTPS_PROXY=http://198.51.100.1:1 simlease catalog $at $pin > direct
HTTPS_PROXY=http://198.51.100.1:3128 simlease catalog $at $pin >> direct
kill -STOP $proxy
simlease catalog $at $pin >> direct
"""


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("tinyproxy"), reason="needs Linux and tinyproxy"
)
def test_a_worker_and_an_agent_use_a_gateway_that_only_a_proxy_can_reach(lab):
    lab.configure('[pools.board]\ndevices = ["b1"]\nreset = "true"\n')
    done = subprocess.run(
        ["unshare", "-rn", "bash", "-c", f'simlease() {{ "{SIMLEASE}" "$@"; }}\n{SCRIPT}'],
        env=lab.env | {"PATH": f"{lab.env['PATH']}:/usr/sbin:/sbin"},
        cwd=lab.root,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    names = ("join-pin", "run", "pin", "exempt", "anonymous", "direct")
    said = {name: (lab.root / name).read_text() for name in names}
    assert said["run"] == "through\n"
    assert "not the one that was pinned" in said["pin"]
    assert "not the one that was pinned" in said["join-pin"]
    assert "Cannot reach" in said["exempt"]
    assert "proxy" not in said["exempt"]
    assert "HTTP 407" in said["anonymous"]
    assert "board" in said["direct"]
    assert "hidden" not in "".join([*said.values(), *lab.lines("daemon.log")])
