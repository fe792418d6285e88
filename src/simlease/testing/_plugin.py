"""The pytest plugin. See docs/pytest.md.

pytest loads this into every suite, so the client is imported only when a test asks for a device.
"""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

import simlease

_MARKER_HELP = "(platform, **options): choose the device; the options are simlease.lease's"
_DEVICE: pytest.StashKey[simlease.Device] = pytest.StashKey()
_LOSS_IS_REPORTED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # A later plugin's `device` fixture overrides ours, so only earlier plugins need checking.
    if not any(map(_has_device_fixture, pluginmanager.get_plugins())):
        pluginmanager.register(_DeviceAlias(), "simlease-device")
    group = parser.getgroup("simlease")
    for name, default, text in (
        ("platform", "", "the platform of a `device` that no marker chooses"),
        ("screenshots", "simlease-screenshots", "the folder for failed tests' screenshots"),
    ):
        group.addoption(f"--simlease-{name}", metavar=name.upper(), help=text)
        parser.addini(f"simlease_{name}", text, default=default)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"simlease_device{_MARKER_HELP}")
    if not _marker_is_taken(config):
        config.addinivalue_line("markers", f"device{_MARKER_HELP}")


class _DeviceAlias:
    @pytest.fixture
    def device(self, simlease_device: simlease.Device) -> simlease.Device:
        """A clean device that is this test's alone. `@pytest.mark.device("web")` chooses it."""
        return simlease_device


@pytest.fixture
def simlease_device(request: pytest.FixtureRequest) -> Iterator[simlease.Device]:
    """`device`, for a suite in which that name is taken."""
    item = request.node
    item.stash[_LOSS_IS_REPORTED] = False
    try:
        with ExitStack() as stack:
            item.stash[_DEVICE] = stack.enter_context(simlease.lease(**_options(item)))
            stack.callback(item.stash.__delitem__, _DEVICE)
            yield item.stash[_DEVICE]
    except simlease.SimleaseError as error:
        if not (isinstance(error, simlease.LeaseLost) and item.stash[_LOSS_IS_REPORTED]):
            raise _failure(f"{error} [{error.code}]") from None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    result = yield
    if device := item.stash.get(_DEVICE, None):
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
    # The screenshot is taken before the test's other fixtures close what is on the screen.
    if report.failed and _DEVICE in item.stash and not item.stash[_LOSS_IS_REPORTED]:
        text = _save_screenshot(item, item.stash[_DEVICE])
        if add_section := getattr(report.longrepr, "addsection", None):
            add_section("simlease", text)  # Unlike `sections`, shown whatever --show-capture says.
        else:
            report.sections.append(("simlease", text))
    return report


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


def _options(item: pytest.Item) -> dict[str, Any]:
    from inspect import signature

    from simlease.contract.limits import LABEL_CHARS

    config = item.config
    name = "simlease_device" if _marker_is_taken(config) else "device"
    marker = next((m for m in item.iter_markers() if m.name in (name, "simlease_device")), None)
    options = {
        "platform": config.getoption("simlease_platform") or config.getini("simlease_platform"),
        "label": re.sub(r"[^ -~]", "?", item.nodeid)[-LABEL_CHARS:],
    }
    if marker:
        try:
            options |= (
                signature(simlease.lease).bind_partial(*marker.args, **marker.kwargs).arguments
            )
        except TypeError as error:
            raise _failure(f"@pytest.mark.{marker.name}: {error}.") from None
    if not options["platform"]:
        raise _failure(
            f'No platform was chosen. Mark the test with @pytest.mark.{name}("web"), '
            "pass --simlease-platform, or set simlease_platform in pytest's configuration."
        )
    return options


def _has_device_fixture(plugin: object) -> bool:
    return any(
        type(value) is type(simlease_device) and getattr(value, "name", name) == "device"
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
