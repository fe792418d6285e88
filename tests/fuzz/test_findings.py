"""The right result for each input that fuzzing found. test_targets.py checks their run time."""

import asyncio
import json
from types import SimpleNamespace
from unittest import mock

import msgspec
import pytest
from fuzz.harness import lines_of, stretch
from fuzz.hosting import Hosting, translator
from fuzz.targets import devicectl, front, recording_descriptions, simctl, swapper, web_options
from fuzz.targets.translator import call, rpc

from simlease.agent_device.host.translation import Swapper
from simlease.api.params import convert_params
from simlease.config.file import ConfigFile
from simlease.config.urls import parse_url
from simlease.contract.errors import SimleaseError
from simlease.contract.messages import AskForLease
from simlease.contract.policy import ArtifactPolicy
from simlease.contract.records import Option
from simlease.drivers.android import output as android
from simlease.drivers.android.catalog import pairs
from simlease.drivers.android.sdk import Image
from simlease.drivers.ios import devicectl_output, simctl_output
from simlease.drivers.ios.catalog import pairings
from simlease.uplink import dial
from simlease.uplink.frames import ProtocolError, unpack
from simlease.worker.recording.store import RecordingStore

LONG = 200_000
DEEP = b'{"a":' * LONG


def test_a_batch_that_ends_inside_its_header_is_garbled():
    with pytest.raises(ProtocolError, match="cut short"):
        list(unpack(b"\n\x01\x00"))


def test_a_long_run_of_spaces_in_adbs_listing_is_read_like_a_short_one():
    listing = b"List of devices attached\na" + b" " * LONG + b"new-state"
    assert android.attached(listing) == {"a": ("a", "new-state", "usb", None)}


def test_a_profile_whose_id_is_never_closed_is_passed_over():
    listing = b'id: 1 or "' * LONG + b'a\nid: 2 or "b"'
    assert android.profiles(listing) == [("b", "b", None)]


def test_a_model_with_an_absurd_number_is_listed_last():
    number = "1" * 5000
    profiles = [android.Profile(name, name, None) for name in (f"pixel_{number}", "pixel_7")]
    image = Image("package", "35", "default", frozenset({"default"}), "1")
    assert [spec.model for spec in pairs(profiles, [image], {})] == ["pixel_7", f"pixel_{number}"]
    models = [{"identifier": name, "name": f"iPhone {name}"} for name in (number, "16")]
    said = lines_of({"runtimes": [simctl.RUNTIME | {"supportedDeviceTypes": models}]})
    found = pairings(simctl_output.parse_listing(said, "runtimes"), {})
    assert [spec.model for spec in found] == ["iPhone 16", f"iPhone {number}"]


@pytest.mark.parametrize("noise", [DEEP, b"{\n" * 99], ids=["deep", "braces"])
def test_simctls_listing_is_found_behind_noise(noise):
    listing = simctl_output.parse_listing(noise + b"\n" + simctl.LISTING, "runtimes")
    assert [runtime.version for runtime in listing.runtimes] == ["18.4"]


def test_half_a_surrogate_pair_from_an_apple_tool_is_a_failed_read():
    with pytest.raises(ValueError, match=r"surrogate|escape|truncated"):
        simctl_output.parse_listing(simctl.LISTING.replace(b"iPhone", rb"\ud800"), "runtimes")
    with pytest.raises(ValueError, match=r"surrogate|escape|truncated"):
        devicectl_output.parse_result(devicectl.success(name="?").replace(b"?", rb"\ud800"))


def test_json_from_devicectl_that_nests_too_deep_is_a_failed_read():
    with pytest.raises(ValueError, match="recursion"):
        devicectl_output.parse_result(DEEP)


@pytest.mark.parametrize("host", ["a\uff3bb.test", "a\uff3c.test", "a$b.test", "[v1.a]"])
def test_a_host_that_is_neither_a_name_nor_an_address_is_refused(host):
    with pytest.raises(ValueError, match="malformed"):
        parse_url(f"https://{host}")


@pytest.mark.parametrize(
    ("written", "host"),
    [
        ("B\u00fccher.test", "xn--bcher-kva.test"),
        ("my_box", "my_box"),
        ("[FE80::1%en0]", "fe80::1%en0"),
    ],
)
def test_names_and_addresses_are_still_read(written, host):
    assert parse_url(f"https://{written}:1").host == host


def test_a_key_of_very_many_parts_is_refused_as_too_deep():
    with pytest.raises(SimleaseError, match="nests more than 16 levels"):
        ConfigFile("config.toml", "a." * LONG + "a = 1").parse()


async def replay(text):
    request = lines_of(front.command("replay", replayScriptSource=front.script(text)))
    status, reply = await front.post(Hosting(lines_of(front.answer())), request)
    return status, json.loads(reply)


async def test_a_script_full_of_unclosed_variables_is_passed_on():
    assert await replay("open " + "${a:-" * (LONG // 2)) == (200, front.answer())


async def test_a_long_variable_in_many_urls_is_refused_by_their_size():
    status, reply = await replay(front.LONG_VARIABLE.replace("<<<a>>>", "a" * LONG))
    assert (status, reply["error"]["message"]) == (
        400,
        "These scripts' URLs come to over 2 MiB in all.",
    )


@pytest.mark.parametrize("count", ["1", 10**400])
async def test_a_shards_count_that_is_no_count_is_taken_as_none(count):
    request = front.command(
        "test", shardAll=1, replayScriptSources=front.SCRIPTS, meta={"requestProgress": True}
    )
    said = lines_of(
        front.progress(type="replay-test-suite", skipped=count),
        {"type": "response", "response": front.answer(total=count, passed=3)},
        {},
    )
    _, reply = await front.post(Hosting(said), lines_of(request))
    started, last = map(json.loads, reply.splitlines())
    suite = last["response"]["result"]["data"]
    assert (started["event"]["runnable"], suite["total"], suite["passed"]) == (3, 0, 3)


@pytest.mark.parametrize("segment", ["%2e%2E", ".%2e", "%2e"])
def test_a_dot_segment_is_refused_however_it_is_spelled(segment):
    with pytest.raises(SimleaseError, match="is not a request that is passed"):
        translator("a1").request(call("GET", f"/artifacts/{segment}"), has_body=False)


@pytest.mark.parametrize("asked", [rpc("lease.allocate"), call("POST", "/upload/preflight")])
@pytest.mark.parametrize("reply", [DEEP, b'{"upload":{"url":1}}'], ids=["deep", "number"])
def test_a_daemons_reply_that_cannot_be_edited_passes_as_it_is(asked, reply):
    assert translator("a1").request(asked, has_body=False).edit(reply) == reply


def test_overlapping_matches_are_swapped_alike_wherever_the_reply_is_cut():
    reply = b'"session":"a1:s' * 3 + b'"' + b"." * 80
    swapped = b'"session":"mine"session":"a1:s"session":"mine"' + b"." * 80
    for cut in range(len(reply)):
        halves = Swapper(swapper.SWAPS)
        assert halves.feed(reply[:cut], last=False) + halves.feed(reply[cut:], last=True) == swapped


@pytest.mark.parametrize("damaged", recording_descriptions.TARGET.findings, ids=["deep", "path"])
def test_a_damaged_description_costs_only_its_own_recording(tmp_path, damaged):
    whole = msgspec.json.encode({"recording": recording_descriptions.LIVE})
    for name, text in {"rec_a": whole, "rec_b": stretch(damaged + b"<<< >>>", LONG)}.items():
        (folder := tmp_path / "artifacts.v1" / name).mkdir(parents=True)
        (folder / "recording.json").write_bytes(text)
    asyncio.run((store := RecordingStore(tmp_path, None, ArtifactPolicy)).load())
    assert [entry.folder.name for entry in store.by_id.values()] == ["rec_a"]


@pytest.mark.parametrize("welcome", [DEEP, b'{"gatewayId":"\xff"}'], ids=["deep", "not UTF-8"])
def test_a_welcome_that_cannot_be_read_is_not_a_gateways(welcome):
    ws = mock.Mock(receive=mock.AsyncMock(return_value=SimpleNamespace(data=welcome)))
    with pytest.raises(dial._Refused, match="did not answer as a gateway does"):
        asyncio.run(dial.Dialler._read_welcome(None, ws, 10))


@pytest.mark.parametrize("path", ["options", "and[0].options"])
def test_a_bad_name_of_an_option_is_refused_with_its_rule(path):
    kind = {"platform": "web", "options": {"a b": "c"}}
    body = kind if path == "options" else {"platform": "web", "and": [kind]}
    with pytest.raises(SimleaseError) as refused:
        convert_params(body, AskForLease, strict=True)
    rule = "each name must be 1 to 128 letters, digits, dots, - or _"
    assert (refused.value.code, refused.value.message) == ("BAD_REQUEST", f"`{path}`: {rule}.")


def test_a_password_that_looks_like_the_start_of_a_url_is_hidden():
    [url] = web_options.TARGET.findings
    assert Option("proxy", url.decode()).shown().value == "socks5://ana:***@proxy:1080"
