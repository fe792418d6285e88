"""The suite of examples/web-app, on a browser of this machine."""

from support import browser_clients, web_app


def test_the_suite_passes_on_a_local_browser(lab):
    browser_clients.chromium()
    lab.configure(f"[web]\n{web_app.LOCAL_BROWSER}\n[capacity]\nmemoryBytes = '4GiB'")
    suite = web_app.suite_command(web_app.free_port())
    result = lab.cli("run", "--platform", "web", "--", *suite, timeout=170)
    assert (result.code, web_app.ALL_PASSED in result.stdout) == (0, True), result.stdout
