"""How the flags for groups, setups, priorities, runs, metadata and tags become a request."""

import os
import shlex
from unittest import mock

import pytest

from simlease.cli.invocation import Invocation
from simlease.cli.request_flags import add_request_flags, request_body
from simlease.contract.errors import SimleaseError


def body_of(flags, **variables):
    call = Invocation("lease", "", ["--platform", "web", *shlex.split(flags)], None, None)
    add_request_flags(call)
    with mock.patch.dict(os.environ, variables, clear=True):
        body = request_body(call.parse(), "me")
    assert (body.pop("platform"), body.pop("requesterId")) == ("web", "me")
    return body


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("platform=ios,os=18", {"os": "18"}),
        (" Platform = ios , os=>=18 <26,", {"os": ">=18 <26"}),
        ("device=iPhone14,2,physical,platform=ios", {"device": "iPhone14,2", "physical": True}),
        ("platform=ios,model=iPad (A16),count=2", {"device": "iPad (A16)", "count": 2}),
        ("platform=ios,class=Tablet,physical=False", {"class": "tablet", "physical": False}),
        (
            "except=store, Siri,mode=SLIM,except=web,platform=ios",
            {"mode": "slim", "except": ["siri", "store", "web"]},
        ),
        ("platform=ios,image-tag=a", {"imageTag": "a"}),
        (
            "option=allow=a.test,b.test,option=k=x=y,baseline=qa/bo,platform=ios",
            {"baseline": "qa/bo", "options": {"allow": "a.test,b.test", "k": "x=y"}},
        ),
    ],
)
def test_and_describes_another_device(text, kind):
    assert body_of(f"--and '{text}'") == {"and": [{"platform": "ios", **kind}]}


def test_the_other_flags_and_their_variables():
    flags = (
        "--count 2 --priority -5 --run a.1 --meta k=a=b --meta é= --requires 'x, y' --requires x"
    )
    assert body_of(flags, SIMLEASE_RUN="other") == {
        "count": 2,
        "priority": -5,
        "runId": "a.1",
        "metadata": {"k": "a=b", "é": ""},
        "requires": ["x", "y"],
    }
    assert body_of("--priority 0", SIMLEASE_RUN="") == {}
    assert body_of("", SIMLOCK_RUN="theirs") == {"runId": "theirs"}
    assert body_of("", SIMLOCK_RUN="theirs", SIMLEASE_RUN="ours") == {"runId": "ours"}
    with pytest.raises(SimleaseError, match="The run id in SIMLEASE_RUN must be"):
        body_of("", SIMLEASE_RUN="refs/heads/main")


def test_a_baseline_comes_from_its_flag_or_a_variable_and_is_for_the_first_kind_only():
    both = {"SIMLOCK_BASELINE": "theirs", "SIMLEASE_BASELINE": "ours"}
    assert body_of("--baseline qa/login --option a=b=c --option d=", **both) == {
        "baseline": "qa/login",
        "options": {"a": "b=c", "d": ""},
    }
    assert body_of("--and platform=a", **both) == {"baseline": "ours", "and": [{"platform": "a"}]}
    assert body_of("", SIMLOCK_BASELINE="theirs") == {"baseline": "theirs"}
    assert body_of("--baseline ''", **both) == {}
    with pytest.raises(SimleaseError, match="The baseline in SIMLOCK_BASELINE must be"):
        body_of("", SIMLOCK_BASELINE="Log In")


@pytest.mark.parametrize(
    "flags",
    [
        "--option URL",
        "--option URL?a=b",
        "--option 'proxy=URL\n'",
        "--option proxy=URL --option proxy=URL/",
        "--option proxy URL",
        "--proxy=URL",
        "--baseline URL",
        "--and option=proxy=URL",
        "--and platform=a,URL",
        "--and platform=a,option=proxy=http://ana:x,secret=secret@proxy.test",
    ],
)
def test_no_refusal_repeats_a_password(flags):
    with pytest.raises(SimleaseError) as refused:
        body_of(flags.replace("URL", "http://ana:secret@proxy.test"))
    assert "secret" not in str(refused.value.to_wire())


def pairs(count, value="v"):
    return " ".join(f"--meta k{number}={value}" for number in range(count))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--count 0", "count must be a whole number from 1 to 32"),
        ("--count two", "not a whole number"),
        ("--count 31 --and platform=a,count=2", "at most 32 devices, not 33"),
        ("--count 2 --lease-id x", "one lease id cannot be chosen"),
        ("--and ios", "'ios' is not a key"),
        ("--and ''", "needs a platform"),
        ("--and platform=", "platform needs a value"),
        ("--and platform=a,os>=18", "'os>' is not a key"),
        ("--and platform=a,platform=b", "given twice"),
        ("--and platform=a,class=fridge", "class must be one of"),
        ("--and platform=a,class=tv,device=b", "cannot go together"),
        ("--and platform=a,physical=maybe", "true or false"),
        ("--and platform=a,count=x", "not a whole number"),
        ("--and platform=a,count=-1", "from 1 to 32"),
        ("--priority 1001", "from -1000 to 1000"),
        ("--run ''", "1 to 128 letters"),
        ("--run 'a\n'", "1 to 128 letters"),
        ("--run ..", "dots alone"),
        ("--requires a,,b", "A required tag must be"),
        ("--requires a,b,c,d,e,f,g,h,i", "at most 8"),
        ("--baseline Login", "NAME or TEAM/NAME"),
        ("--baseline /a", "NAME or TEAM/NAME"),
        ("--option viewport", "KEY=VALUE"),
        ("--option 'a b=c'", "An option's name must be"),
        ("--and platform=a,option=b=c,d=e", "its own option="),
        ("--meta k", "KEY=VALUE"),
        ("--meta =v", "1 to 64 characters"),
        ("--meta k=1 --meta k=2", "two values"),
        ("--meta k=\udcff", "must be text"),
        pytest.param(pairs(1, "v" * 257), "at most 256 characters", id="long value"),
        pytest.param(pairs(17), "at most 16 keys", id="many keys"),
        pytest.param(pairs(8, "v" * 255), "at most 2048 characters in all", id="much metadata"),
    ],
)
def test_a_mistake_is_refused_with_its_limit(flags, words):
    with pytest.raises(SimleaseError) as refused:
        body_of(flags)
    assert (refused.value.code, words in refused.value.message) == ("USAGE", True), refused.value
