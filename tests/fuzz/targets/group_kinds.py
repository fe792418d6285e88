"""The text of `--and`: it is refused, or is a device that the daemon reads in the same way."""

from fuzz.harness import Target, as_text

from simlease.api.params import convert_params
from simlease.cli.request_flags import _read_kind
from simlease.client.request_fields import checked
from simlease.contract.errors import SimleaseError
from simlease.contract.messages import AskForLease

PASSWORD = "hunter2"


def written(kind):
    """As `--and` would have it."""
    parts = [f"{key}={value}" for key, value in kind.items() if key != "options"]
    return ",".join([*parts, *(f"option={k}={v}" for k, v in kind["options"].items())])


def check(data):
    text = as_text(data)
    check_password_is_hidden(text)
    try:
        kind = _read_kind(text)
        body = checked({"platform": "web", "baseline": "", "and": [kind]})
    except SimleaseError as error:
        assert error.code == "USAGE"
        assert len(error.message.encode()) < 4_000
        return
    assert kind["platform"]
    assert not ("device" in kind and "class" in kind)
    assert _read_kind(written(kind)) == kind
    try:
        [other] = convert_params(body, AskForLease, strict=True).others
    except SimleaseError as error:
        assert error.code == "BAD_REQUEST"
        return
    assert (other.count, other.device) == (kind.get("count", 1), kind.get("device"))


def check_password_is_hidden(text):
    if PASSWORD in text:
        return
    proxy = f"option=proxy=http://ana:{PASSWORD}@proxy.test"
    for whole in (f"{proxy},{text}", f"{text},{proxy}"):
        try:
            checked({"platform": "web", "baseline": "", "and": [_read_kind(whole)]})
        except SimleaseError as error:
            assert PASSWORD not in str(error)


TARGET = Target(
    check,
    covers=["cli.request_flags:_read_kind", "cli.request_flags:_read_pairs"],
    seeds=[
        b"platform=ios,model=iPhone14,2,os=18,mode=slim,except=siri,photos,count=2",
        b" Platform = android , class=TV, image_tag=default, physical=no, baseline=team/a",
        b"platform=web,option=allow=a.test,b.test,option=locale=de",
        b"platform=ios,physical",
        b"platform=ios,device=a<<<,b>>>",
    ],
    words=[",", "=", " ", "option=", "except=", "device=", "class=", "count=", "physical", "@"],
)
