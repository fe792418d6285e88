"""What each tool takes. The schemas that an agent reads are made from these."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta, UnsetType, field

from simlease.client.ports import parse_ports, ports_on_wire
from simlease.client.request_fields import checked, without_unset
from simlease.contract import limits
from simlease.contract.errors import SimleaseError, bad_request
from simlease.contract.modes import Mode, SlimCategory
from simlease.contract.records import DeviceClass, Orientation

_TEXT = {"type": "string"}  # For clients that want a type beside an enum.


def _name(description: str) -> Meta:
    return Meta(min_length=1, max_length=limits.NAME_CHARS, description=description)


class Input(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class ListDevices(Input, frozen=True):
    platform: Annotated[str, _name("Show only this platform.")] | UnsetType = UNSET


class DeviceKind(Input, frozen=True):
    platform: Annotated[str, _name("ios, android, web, or another that list_devices shows.")]
    model: Annotated[str, _name("A model from list_devices. Not with class.")] | UnsetType = UNSET
    device_class: (
        Annotated[
            DeviceClass,
            Meta(description="Any model of this kind. Not with model.", extra_json_schema=_TEXT),
        ]
        | UnsetType
    ) = field(default=UNSET, name="class")
    os_version: (
        Annotated[str, _name("A version such as 18.1, or a range such as '>=18 <26'.")] | UnsetType
    ) = UNSET
    image_tag: Annotated[str, _name("An Android system image's tag.")] | UnsetType = UNSET
    physical: Annotated[bool, Meta(description="Ask for a real phone.")] = False
    baseline: (
        Annotated[str, Meta(description="A saved state to start from, such as a login.")]
        | UnsetType
    ) = UNSET
    options: Annotated[
        dict[str, str],
        Meta(description='Settings that list_devices shows, such as {"viewport": "390x844"}.'),
    ] = {}
    mode: (
        Annotated[
            Mode,
            Meta(
                description="A slim iOS simulator takes less memory, but lacks services such as "
                "push, StoreKit and photos.",
                extra_json_schema=_TEXT,
            ),
        ]
        | UnsetType
    ) = UNSET
    slim_except: Annotated[
        list[Annotated[SlimCategory, Meta(extra_json_schema=_TEXT)]],
        Meta(description="The categories of services that a slim simulator keeps."),
    ] = field(default_factory=list, name="except")
    count: (
        Annotated[
            int,
            Meta(ge=1, le=limits.GROUP_DEVICES),
            Meta(description="How many such devices. You get all of them or none."),
        ]
        | UnsetType
    ) = UNSET

    def kind(self) -> dict[str, Any]:
        """As /v1 names the fields."""
        if self.model and self.device_class:
            raise bad_request("model and class cannot go together.", "Pass one of them.")
        names = {"model": "device", "osVersion": "os"}
        return {names.get(k, k): v for k, v in msgspec.to_builtins(self).items()}


class LeaseSimulator(DeviceKind, frozen=True):
    others: Annotated[
        list[DeviceKind],
        Meta(description="Other kinds of device that you need at the same time."),
    ] = field(default_factory=list, name="and")
    requires: Annotated[
        list[str], Meta(description="Tags that the device's machine must have.")
    ] = []
    label: (
        Annotated[
            str,
            Meta(max_length=limits.LABEL_CHARS, description="Tells people what it is for."),
        ]
        | UnsetType
    ) = UNSET
    priority: Annotated[
        int,
        Meta(ge=-limits.PRIORITY, le=limits.PRIORITY),
        Meta(description="Higher is served first. Leave it out unless you were told one."),
    ] = 0
    run_id: Annotated[str, _name("The job that this lease belongs to.")] | UnsetType = UNSET
    metadata: Annotated[
        dict[str, str], Meta(description="Facts for the operator's admission command.")
    ] = {}
    no_wait: Annotated[bool, Meta(description="Fail with NO_CAPACITY rather than queue.")] = False
    allow_download: Annotated[
        bool,
        Meta(description="Download a missing osVersion. It takes gigabytes, so ask your user."),
    ] = False
    record: Annotated[
        bool,
        Meta(description="Keep a video and the logs, for `simlease artifacts get` afterwards."),
    ] = False
    timeout_ms: (
        Annotated[int, Meta(ge=0, description="Fail with QUEUE_TIMEOUT after this long a wait.")]
        | UnsetType
    ) = UNSET
    ttl_ms: (
        Annotated[
            int,
            Meta(
                ge=limits.MIN_TTL_MS,
                description="How long the lease outlasts this server or an outage; default 60000. "
                "It does not limit how long you hold the device.",
            ),
        ]
        | UnsetType
    ) = UNSET
    expose: Annotated[
        list[int | str],
        Meta(
            description="Ports of this machine for the device to reach, such as your dev server's. "
            'With [3000], localhost:3000 on the device is your port 3000. With ["3000:5173"] it is '
            "your port 5173."
        ),
    ] = []
    lease_id: Annotated[str, _name("Choose the lease's id. Rarely needed.")] | UnsetType = UNSET
    idempotency_key: (
        Annotated[
            str,
            Meta(pattern="^[!-~]+$", max_length=limits.IDEMPOTENCY_KEY_CHARS),
            Meta(description="Repeating a call with the same key returns the same lease."),
        ]
        | UnsetType
    ) = UNSET

    def asks_the_same(self, other: "LeaseSimulator") -> bool:
        """A model that repeats a call may reword the label, or give another timeout."""
        return other == msgspec.structs.replace(
            self, label=other.label, timeout_ms=other.timeout_ms
        )

    def body(self) -> dict[str, Any]:
        """The request for /v1."""
        if self.idempotency_key and self.idempotency_key.endswith("\n"):  # `$` lets one through.
            raise bad_request("idempotencyKey ends with a line break.", "Leave that out.")
        fields = self.kind() | {"and": [other.kind() for other in self.others]}
        fields.pop("idempotencyKey", None)
        try:
            fields["expose"] = ports_on_wire(parse_ports(self.expose)) or None
            return checked(fields)
        except SimleaseError as error:
            raise bad_request(error.message, error.hint) from None


class ReleaseSimulator(Input, frozen=True):
    lease_id: Annotated[str, _name("`lease.id`, or the `requestId` of a wait to give up.")]


class OnDevice(Input, frozen=True, kw_only=True):
    lease_id: (
        Annotated[str, _name("Which device, if you hold several. By default the first.")]
        | UnsetType
    ) = UNSET


class RotateDevice(OnDevice, frozen=True):
    orientation: Annotated[
        Orientation,
        Meta(
            description="landscape_left is a quarter turn anticlockwise.",
            extra_json_schema=_TEXT,
        ),
    ]


class RunOnDevice(OnDevice, frozen=True):
    tool: Annotated[str, _name("One of the platform's `tools` in list_devices, such as adb.")]
    args: Annotated[
        list[str], Meta(description="One word each; no shell reads them. Leave the device out.")
    ] = []
    stdin: Annotated[str, Meta(description="Text for standard input.")] | UnsetType = UNSET


_I = TypeVar("_I", bound=Input)


def schema(kind: type[Input]) -> dict[str, Any]:
    """It has no `$ref`, which some clients cannot follow."""
    definitions = msgspec.json.schema(kind)["$defs"]

    def described(name: str) -> dict[str, Any]:
        return {key: value for key, value in definitions[name].items() if key != "title"}

    whole = described(kind.__name__)
    for each in whole["properties"].values():
        if reference := each.get("items", {}).get("$ref"):
            each["items"] = described(reference.rpartition("/")[2])
    return whole


def read(kind: type[_I], arguments: dict[str, Any]) -> _I:
    # Some models send null for what they mean to leave out.
    given = without_unset(arguments)
    if isinstance(others := given.get("and"), list):
        given["and"] = [without_unset(each) if isinstance(each, dict) else each for each in others]
    if given.get("baseline") is False:  # Release 0.1.0 took this for "none".
        given["baseline"] = ""
    if kind is LeaseSimulator:  # It took false for these too.
        given = {k: v for k, v in given.items() if v is not False or k not in ("mode", "except")}
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        takes = ", ".join(each.encode_name for each in msgspec.structs.fields(kind))
        raise bad_request(
            f"{str(error)[:300]}.", f"This tool takes {takes or 'no input'}."
        ) from None
