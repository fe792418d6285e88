"""The pytest plugin. See docs/pytest.md.

pytest loads this into every suite, so the client is imported only when a test asks for a device.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from typing import Any

import pytest

import simlease

_MARKER_HELP = "(platform, **keywords): choose the devices; the keywords are simlease.leases'"
_DEVICES: pytest.StashKey[tuple[simlease.Device, ...]] = pytest.StashKey()
_KEYWORDS: pytest.StashKey[dict[str, Any]] = pytest.StashKey()
_LOSS_IS_REPORTED = pytest.StashKey[bool]()
_RECORDED: pytest.StashKey[tuple[simlease.Device, ...]] = pytest.StashKey()
"""Unlike `_DEVICES`, it lasts until the test's last report."""
_KEEPS_RECORDINGS = pytest.StashKey[bool]()
_RECORD_MODES = ("off", "always", "on-failure")


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # A later plugin's fixture overrides ours, so only earlier plugins need checking.
    for name, alias in (("device", _DeviceAlias), ("devices", _DevicesAlias)):
        if not any(_has_fixture(plugin, name) for plugin in pluginmanager.get_plugins()):
            pluginmanager.register(alias(), f"simlease-{name}")
    group = parser.getgroup("simlease")
    for name, default, text in (
        ("platform", "", "the platform of a `device` that no marker chooses"),
        ("screenshots", "simlease-screenshots", "the folder for failed tests' screenshots"),
    ):
        group.addoption(f"--simlease-{name}", metavar=name.upper(), help=text)
        parser.addini(f"simlease_{name}", text, default=default)
    text = "when to keep a recording of a test's devices: off, always or on-failure"
    group.addoption("--simlease-record", choices=_RECORD_MODES, metavar="WHEN", help=text)
    parser.addini("simlease_record", text, default="off")
    text = "put pytest-playwright's `page`, `context` and `browser` on a leased browser"
    group.addoption("--simlease-playwright", action="store_true", help=text)
    parser.addini("simlease_playwright", text, type="bool", default=False)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"simlease_device{_MARKER_HELP}")
    if not _marker_is_taken(config):
        config.addinivalue_line("markers", f"device{_MARKER_HELP}")
    with suppress(OSError):  # There may be no standard error.
        handler, logger = _LiveWarnings(), logging.getLogger("simlease")
        logger.addHandler(handler)
        config.add_cleanup(handler.stream.close)
        config.add_cleanup(lambda: logger.removeHandler(handler))


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Every other plugin is loaded by now, so fixtures that are registered here come last."""
    config = session.config
    loaded = {getattr(plugin, "__name__", "") for plugin in config.pluginmanager.get_plugins()}
    is_sync = "pytest_playwright.pytest_playwright" in loaded
    leases_pages = config.getoption("simlease_playwright") or config.getini("simlease_playwright")
    if leases_pages and not is_sync:
        raise pytest.UsageError(
            "--simlease-playwright needs pytest-playwright, which is not loaded. Install it; "
            "pytest-playwright-asyncio will not do."
        )
    if is_sync or "pytest_playwright_asyncio.pytest_playwright" in loaded:
        from simlease.testing._playwright_plugin import LeasedBrowserFixtures, SharedDeviceName

        if leases_pages:
            config.pluginmanager.register(LeasedBrowserFixtures(_keywords), "simlease-playwright")
        # Second, because it may take the lease, for which the fixtures above set defaults.
        config.pluginmanager.register(SharedDeviceName(_chooses_platform), "simlease-device-name")


class _LiveWarnings(logging.Handler):
    """Prints a warning while its test runs. pytest would hold it back, and a deadlock never ends.

    Create it while nothing is captured. An xdist worker shares its controller's standard error.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stream = os.fdopen(os.dup(2), "wb", buffering=0)
        self._said_once: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        kind = getattr(record, "simlease_warning", None)
        if kind is None or (text := record.getMessage()) in self._said_once:
            return
        if kind == "priority_lowered":  # Every test of the suite would repeat it.
            self._said_once.add(text)
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
        line = ": ".join(filter(None, ["simlease", test, text]))
        with suppress(OSError, ValueError):
            self.stream.write(f"\n{line}\n".encode(errors="replace"))


class _DeviceAlias:
    @pytest.fixture
    def device(self, simlease_device: simlease.Device) -> simlease.Device:
        """A clean device that is this test's alone. `@pytest.mark.device("web")` chooses it."""
        return simlease_device


class _DevicesAlias:
    @pytest.fixture
    def devices(self, simlease_devices: tuple[simlease.Device, ...]) -> tuple[simlease.Device, ...]:
        """Clean devices, granted together. `@pytest.mark.device("web", count=2)` chooses them."""
        return simlease_devices


@pytest.fixture
def simlease_device(simlease_devices: tuple[simlease.Device, ...]) -> simlease.Device:
    """`device`, for a suite in which that name is taken."""
    return simlease_devices[0]


@pytest.fixture
def simlease_devices(request: pytest.FixtureRequest) -> Iterator[tuple[simlease.Device, ...]]:
    """`devices`, for a suite in which that name is taken."""
    item = request.node
    item.stash[_LOSS_IS_REPORTED] = False
    try:
        with ExitStack() as stack:
            when = _when_to_record(item)
            keywords: dict[str, Any] = {**_keywords(item), "record": when != "off"}
            item.stash[_DEVICES] = stack.enter_context(simlease.leases(**keywords))
            item.stash[_RECORDED] = item.stash[_DEVICES] if when != "off" else ()
            item.stash[_KEEPS_RECORDINGS] = when == "always"
            stack.callback(item.stash.__delitem__, _DEVICES)
            yield item.stash[_DEVICES]
    except simlease.SimleaseError as error:
        if not (isinstance(error, simlease.LeaseLost) and item.stash[_LOSS_IS_REPORTED]):
            raise _failure(f"{error} [{error.code}]") from None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    result = yield
    for device in item.stash.get(_DEVICES, ()):
        try:
            device.check()  # What a test saw on a device that was no longer its own proves nothing.
        except simlease.LeaseLost as error:
            item.stash[_LOSS_IS_REPORTED] = True
            raise _failure(error.message) from None
    return result


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    lines: list[str] = []
    # The screenshot is taken before the test's other fixtures close what is on the screen.
    if report.failed and _DEVICES in item.stash and not item.stash[_LOSS_IS_REPORTED]:
        # A loss gives the same line for each device of a group.
        lines += dict.fromkeys(_save_screenshot(item, device) for device in item.stash[_DEVICES])
    if item.stash.get(_RECORDED, ()):
        lines += _keep_or_discard_recordings(item, report)
    if text := "\n".join(lines):
        if add_section := getattr(report.longrepr, "addsection", None):
            add_section("simlease", text)  # Unlike `sections`, shown whatever --show-capture says.
        else:
            report.sections.append(("simlease", text))
    return report


def _keep_or_discard_recordings(item: pytest.Item, report: pytest.TestReport) -> list[str]:
    """Returns the lines for a failure's report."""
    from simlease.testing._recordings import describe, discard_all

    devices = item.stash[_RECORDED]
    item.stash[_KEEPS_RECORDINGS] |= report.failed
    if report.when == "teardown":
        del item.stash[_RECORDED]
        if not item.stash[_KEEPS_RECORDINGS]:
            discard_all(devices)
            return []
        # For JUnit XML, which takes a test's properties from its last report.
        report.user_properties += [("simlease_recording", each.lease_id) for each in devices]
    return [describe(device) for device in devices] if report.failed else []


def _when_to_record(item: pytest.Item) -> str:
    config = item.config
    configured = config.getoption("simlease_record") or config.getini("simlease_record")
    when = _keywords(item).get("record", configured)
    if isinstance(when, bool):
        return "always" if when else "off"
    if when not in _RECORD_MODES:
        raise _failure(f"record cannot be {when!r}. Use one of {', '.join(_RECORD_MODES)}.")
    return str(when)


def _save_screenshot(item: pytest.Item, device: simlease.Device) -> str:
    """Saves a screenshot, and returns a line for the report."""
    config = item.config
    if given := config.getoption("simlease_screenshots"):
        folder = config.invocation_params.dir / given
    else:
        folder = config.rootpath / config.getini("simlease_screenshots")
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", item.nodeid).strip("-")[-120:]
    path = folder / f"{stem}-{device.lease_id}.png"
    try:
        image = device.screenshot()
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(image)
    except simlease.LeaseLost as error:
        item.stash[_LOSS_IS_REPORTED] = True
        return error.message
    except (simlease.SimleaseError, OSError) as error:
        return f"No screenshot of {device.name}: {error}"
    item.user_properties.append(("simlease_screenshot", str(path)))
    return f"Screenshot of {device.name}: {path}"


def _keywords(item: pytest.Item, default_platform: str = "") -> dict[str, Any]:
    """The test's arguments for `simlease.leases`. Each call returns the same dict."""
    if _KEYWORDS not in item.stash:
        item.stash[_KEYWORDS] = _read_marker(item, default_platform)
    return item.stash[_KEYWORDS]


def _chooses_platform(item: pytest.Item) -> bool:
    return bool(_marker(item) or _configured_platform(item.config))


def _configured_platform(config: pytest.Config) -> str:
    return str(config.getoption("simlease_platform") or config.getini("simlease_platform"))


def _marker_name(config: pytest.Config) -> str:
    return "simlease_device" if _marker_is_taken(config) else "device"


def _marker(item: pytest.Item) -> pytest.Mark | None:
    names = (_marker_name(item.config), "simlease_device")
    return next((marker for marker in item.iter_markers() if marker.name in names), None)


def _read_marker(item: pytest.Item, default_platform: str) -> dict[str, Any]:
    from inspect import signature

    from simlease.client.request_fields import Options
    from simlease.contract.limits import LABEL_CHARS

    # Others see the label, and a parameter in the test's id may be a proxy's URL.
    test_id = re.sub(r"(://[^:/]*):.*@", r"\1:***@", item.nodeid)
    keywords: dict[str, Any] = {
        "platform": _configured_platform(item.config) or default_platform,
        "label": re.sub(r"[^ -~]", "?", test_id)[-LABEL_CHARS:],
    }
    if marker := _marker(item):
        given = dict(marker.kwargs)
        keywords |= {key: given.pop(key) for key in ("count", "others") if key in given}
        try:
            keywords |= signature(simlease.lease).bind_partial(*marker.args, **given).arguments
        except TypeError as error:
            raise _failure(f"@pytest.mark.{marker.name}: {error}.") from None
    if isinstance(keywords.get("options"), dict):
        keywords["options"] = Options(keywords["options"])
    if not keywords["platform"]:
        name = _marker_name(item.config)
        raise _failure(
            f'No platform was chosen. Mark the test with @pytest.mark.{name}("web"), '
            "pass --simlease-platform, or set simlease_platform in pytest's configuration."
        )
    return keywords


def _has_fixture(plugin: object, wanted: str) -> bool:
    return any(
        type(value) is type(simlease_device) and getattr(value, "name", name) == wanted
        for owner in (plugin, *type(plugin).__mro__)
        for name, value in getattr(owner, "__dict__", {}).items()
    )


def _marker_is_taken(config: pytest.Config) -> bool:
    return any(
        re.match(r"\s*device\s*([:(]|$)", line) and not line.endswith(_MARKER_HELP)
        for line in config.getini("markers")
    )


def _failure(message: str) -> BaseException:
    return pytest.fail.Exception(f"simlease: {message}", pytrace=False)
