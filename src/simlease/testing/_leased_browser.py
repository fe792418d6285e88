"""Makes Playwright's contexts on a leased browser follow the lease's baseline and options."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from simlease.client.request_fields import baseline_variable

if TYPE_CHECKING:
    from playwright.sync_api import Browser, BrowserContext, StorageState

_ARGUMENTS_OF_OPTIONS = {
    "viewport": ("viewport", "no_viewport"),
    "locale": ("locale",),
    "timezone": ("timezone_id",),
    "proxy": ("proxy",),
}
"""The arguments of `new_context` that would override each option."""


class LeasedBrowser:
    """Replaces `browser.new_context`, which is how pytest-playwright's fixtures get contexts."""

    def __init__(self, browser: Browser, keywords: Mapping[str, Any]) -> None:
        self.browser = browser
        self._options: Mapping[str, str] = keywords.get("options") or {}
        baseline = keywords.get("baseline")
        self._has_baseline = bool(baseline_variable() if baseline is None else baseline)
        self._default = browser.contexts[0]
        self._first_tabs = self._default.pages
        self._is_next_main = False
        self._new_context = browser.new_context
        new_page = browser.new_page
        vars(browser).update(
            new_context=self._make_context,
            new_page=lambda **args: new_page(**self._with_viewport(args)),
        )

    def main_context(self, make: Callable[[], BrowserContext]) -> BrowserContext:
        """The context of `make`, with the baseline, and with options that win over arguments."""
        self._is_next_main = True
        return make()

    def close_first_tab(self) -> None:
        """A test expects `context.pages` to hold only the pages that it opened."""
        if len(self._default.pages) > len(self._first_tabs):  # A browser quits with its last tab.
            for tab in self._first_tabs:
                if tab.url == "about:blank":
                    tab.close()

    def _make_context(self, **args: Any) -> BrowserContext:
        is_main, self._is_next_main = self._is_next_main, False
        if is_main:
            lost = {arg for name in self._options for arg in _ARGUMENTS_OF_OPTIONS.get(name, ())}
            args = {name: value for name, value in args.items() if name not in lost}
        if is_main and self._has_baseline:
            if not args:
                return self._default  # It has the baseline whole, but takes no arguments.
            args["storage_state"] = self._copy_of_baseline(args.get("base_url"))
        return self._new_context(**self._with_viewport(args))

    def _with_viewport(self, args: dict[str, Any]) -> dict[str, Any]:
        """Playwright gives a context a size of its own. It inherits the other options."""
        size = re.findall(r"\d+", self._options.get("viewport", ""))
        if len(size) != 2 or "viewport" in args or args.get("no_viewport"):
            return args
        return args | {"viewport": {"width": int(size[0]), "height": int(size[1])}}

    def _copy_of_baseline(self, base_url: str | None) -> StorageState:
        """Playwright reads the storage only of origins that it has seen, and nothing lists them.

        So a page first opens the likely ones. It is answered from here, and no site is contacted.
        """
        session = self.browser.new_browser_cdp_session()
        origins = [_origin_of(each) for each in session.send("Storage.getCookies")["cookies"]]
        session.detach()
        if base_url and (parts := urlsplit(base_url)).scheme in ("http", "https"):
            origins.append(f"{parts.scheme}://{parts.netloc}")
        page = self._default.new_page()
        page.route("**/*", lambda route: route.fulfill(body="", content_type="text/html"))
        for origin in dict.fromkeys(origins):
            page.goto(origin)
        state = self._default.storage_state(indexed_db=True)
        page.close()
        return state


def local_port(url: str | None) -> int | None:
    """The port of `url` if that is on this machine, where a remote browser would not find it."""
    parts = urlsplit(url or "")
    host = parts.hostname or ""
    if host in ("localhost", "127.0.0.1", "::1") or host.endswith(".localhost"):
        return parts.port or (443 if parts.scheme == "https" else 80)
    return None


def _origin_of(cookie: Mapping[str, Any]) -> str:
    scheme = "https" if cookie["sourceScheme"] == "Secure" else "http"
    port = f":{cookie['sourcePort']}" if cookie["sourcePort"] > 0 else ""
    return f"{scheme}://{cookie['domain'].lstrip('.')}{port}"
