"""Real pytest runs in which pytest-playwright is loaded too."""

import re

import pytest
from support import login_site

# pytest warns about one of pytest-playwright's own fixtures.
PLAYWRIGHT = ("-p", "playwright", "-W", "ignore:Session-scoped fixtures defined as instance")
OURS = ("-p", "simlease")
ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

NAMES = """
import pytest

@pytest.fixture
def name(device):
    return device.name

@pytest.fixture(scope="session")
def emulated(device):
    return device

@pytest.mark.device("board")
def test_marked(device, name, emulated, browser_context_args):
    assert device.name == name in ("b1", "b2")
    assert (emulated, browser_context_args["is_mobile"]) == ("Pixel 7", True)

def test_unmarked(device):
    assert device == "Pixel 7"

@pytest.mark.device("no-such-platform")
def test_no_lease_is_taken_for_their_fixtures(browser_context_args): ...

@pytest.mark.device("board")
class TestTheSuitesOwn:
    @pytest.fixture
    def device(self):
        return "own"

    def test_it_wins(self, device):
        assert device == "own"
"""

PAGES = """
import pytest

SEEN = "[innerWidth, innerHeight, navigator.language, new Date(0).getTimezoneOffset()]"
OPTIONS = {"viewport": "390x600", "locale": "de-CH", "timezone": "Asia/Tokyo"}

@pytest.mark.device("web", baseline="login", options=OPTIONS)
@pytest.mark.browser_context_args(viewport={"width": 800, "height": 800}, locale="fr")
def test_the_marker_is_in_effect(device, page, new_context):
    page.goto("/")
    assert page.title() == "cookie:ana storage:ana"
    assert page.evaluate(SEEN) == [390, 600, "de-CH", -540]
    assert device.screenshot().startswith(b"\\x89PNG")
    assert new_context().cookies() == []

@pytest.mark.device("web", baseline="login", options=OPTIONS, expose=PORT)
class TestWithoutArguments:
    @pytest.fixture
    def browser_context_args(self):
        return {}

    def test_the_default_context_is_used(self, browser, context, page, base_url):
        page.goto(base_url)
        assert page.title() == "cookie:ana storage:ana"
        assert page.evaluate(SEEN) == [390, 600, "de-CH", -540]
        assert (browser.contexts, context.pages) == ([context], [page])

def test_unmarked_and_emulated(page):
    page.goto("/")
    assert page.title() == "cookie: storage:"
    assert "Pixel 7" in page.evaluate("navigator.userAgent")
"""


def manual(pytestconfig):
    text = (pytestconfig.rootpath / "docs/pytest.md").read_text()
    return re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)


@pytest.mark.outside
@pytest.mark.parametrize("plugins", [PLAYWRIGHT + OURS, OURS + PLAYWRIGHT], ids=["theirs", "ours"])
def test_both_device_fixtures_work_whichever_is_loaded_first(
    browsers, python, tmp_path, pytestconfig, plugins
):
    (tmp_path / "test_a_manual.py").write_text(manual(pytestconfig)[0])
    (tmp_path / "test_names.py").write_text(NAMES)
    done = python(browsers, "-m", "pytest", *plugins, "--device=Pixel 7", env=ALONE)
    assert " 5 passed in " in done.stdout, done.stdout


@pytest.mark.outside
def test_pages_are_on_leased_browsers_of_another_machine(isolated_fleet, python, tmp_path):
    client = isolated_fleet.client
    with login_site.serving() as port:
        login_site.save_login(isolated_fleet.gateway, port)
        isolated_fleet.gateway.http("POST", "/v1/baselines/login", {"shared": True})
        (tmp_path / "test_pages.py").write_text(PAGES.replace("PORT", str(port)))
        flags = "--simlease-playwright", f"--base-url=http://localhost:{port}", "--device=Pixel 7"
        flags += "-pxdist", "-n2", "--tracing=on"
        done = python(client, "-m", "pytest", *OURS, *PLAYWRIGHT, *flags, env=ALONE)
    assert " 3 passed in " in done.stdout, done.stdout
    assert len(list(tmp_path.glob("test-results/*/trace*.zip"))) == 4
    assert len(isolated_fleet.worker.events("lease.granted")) == 3
    assert isolated_fleet.worker.status()["leases"] == []


@pytest.mark.outside
def test_the_manuals_page_is_local_and_what_cannot_be_lent_is_refused(
    browsers, python, tmp_path, pytestconfig
):
    text = (pytestconfig.rootpath / "docs/pytest.md").read_text()
    [example] = re.findall(r"^```py\n(.*?)^```", text, re.M | re.S)
    (tmp_path / "test_it.py").write_text(
        f"{example}\n@pytest.mark.device('board')\ndef test_board(page): ...\n"
    )
    (tmp_path / "pytest.ini").write_text("[pytest]\nsimlease_playwright = true\n")
    flags = "--browser=chromium", "--browser=firefox"
    done = python(browsers, "-m", "pytest", *PLAYWRIGHT, *OURS, *flags, env=ALONE)
    assert " 1 passed, 3 errors in " in done.stdout, done.stdout
    assert "lends Chromium, not firefox" in done.stdout
    assert "of platform board, has no DevTools address" in done.stdout


def test_the_flag_needs_pytest_playwright(lab, python):
    done = python(lab, "-m", "pytest", *OURS, "--simlease-playwright", env=ALONE)
    assert (done.code, "needs pytest-playwright" in done.stderr) == (4, True), done
