"""What the pytest plugin adds when pytest-playwright is loaded too. See docs/pytest.md."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from playwright.sync_api import Browser, BrowserContext, Page, Playwright

    from simlease.testing._leased_browser import LeasedBrowser


class SharedDeviceName:
    """Gives `device` simlease's meaning in a test that chooses a platform.

    pytest-playwright's `device` is the name after `--device`. It cannot be overridden, because
    fixtures with session scope depend on it, and those may not depend on a test's lease. So they
    keep its value, and only the test and its own fixtures get another.
    """

    def __init__(self, chooses_platform: Callable[[pytest.Item], bool]) -> None:
        self._chooses_platform = chooses_platform

    @pytest.fixture(autouse=True)
    def _simlease_device_argument(self, request: pytest.FixtureRequest) -> None:
        if "device" not in request.fixturenames:
            return
        item = request.node
        names = [name for marker in item.iter_markers("usefixtures") for name in marker.args]
        if isinstance(item, pytest.Function):
            names += inspect.signature(item.function).parameters
        if "device" in names and self._fixture_to_replace(request):
            item.funcargs["device"] = request.getfixturevalue("simlease_device")

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        asks = request.scope == "function" and "device" in fixturedef.argnames
        if not (asks and (theirs := self._fixture_to_replace(request))):
            return (yield)
        cached = theirs.cached_result
        theirs.cached_result = (request.getfixturevalue("simlease_device"), None, None)
        try:
            return (yield)
        finally:
            theirs.cached_result = cached

    def _fixture_to_replace(self, request: pytest.FixtureRequest) -> pytest.FixtureDef[Any] | None:
        """None if the suite has a `device` of its own. No public call tells which is in effect."""
        if not self._chooses_platform(request.node):
            return None
        fixture = request._get_active_fixturedef("device")
        return fixture if fixture.func.__module__.startswith("pytest_playwright") else None


class LeasedBrowserFixtures:
    """With `--simlease-playwright`: pytest-playwright's fixtures, on each test's own browser.

    `keywords` gives a test's arguments for `simlease.leases`, which may be changed until it leases.
    """

    def __init__(self, keywords: Callable[[pytest.Item, str], dict[str, Any]]) -> None:
        self._keywords = keywords

    @pytest.fixture(autouse=True)
    def _simlease_browser_defaults(self, request: pytest.FixtureRequest) -> None:
        """Automatic, so that it comes before whichever fixture takes the lease."""
        if "_simlease_browser" not in request.fixturenames:
            return
        from simlease.testing._leased_browser import local_port

        marker = request.node.get_closest_marker("browser_context_args")
        args = request.getfixturevalue("browser_context_args") | (marker.kwargs if marker else {})
        keywords = self._keywords(request.node, "web")
        keywords.setdefault("expose", local_port(args.get("base_url")))

    @pytest.fixture
    def _simlease_browser(
        self,
        request: pytest.FixtureRequest,
        playwright: Playwright,
        browser_name: str,
        browser_type_launch_args: dict[str, Any],
    ) -> Iterator[LeasedBrowser]:
        from simlease.testing._leased_browser import LeasedBrowser

        if browser_name != "chromium":
            pytest.fail(
                f"simlease: --simlease-playwright lends Chromium, not {browser_name}. "
                "Leave out that flag or --browser.",
                pytrace=False,
            )
        keywords = self._keywords(request.node, "web")
        device = request.getfixturevalue("simlease_device")
        if not (device.address or "").startswith(("http://", "https://", "ws://", "wss://")):
            pytest.fail(
                f"simlease: {device.name}, of platform {keywords['platform']}, has no DevTools "
                'address. Mark the test with @pytest.mark.device("web").',
                pytrace=False,
            )
        slow_mo = browser_type_launch_args.get("slow_mo")
        browser = playwright.chromium.connect_over_cdp(device.address, slow_mo=slow_mo)
        yield LeasedBrowser(browser, keywords)
        browser.close()

    @pytest.fixture
    def browser(self, _simlease_browser: LeasedBrowser) -> Browser:
        """A leased browser that is this test's alone."""
        return _simlease_browser.browser

    @pytest.fixture
    def context(
        self, _simlease_browser: LeasedBrowser, new_context: Callable[[], BrowserContext]
    ) -> BrowserContext:
        """A context with the lease's baseline and options."""
        return _simlease_browser.main_context(new_context)

    @pytest.fixture
    def page(self, _simlease_browser: LeasedBrowser, context: BrowserContext) -> Page:
        """A page of `context`."""
        page = context.new_page()
        _simlease_browser.close_first_tab()
        return page
