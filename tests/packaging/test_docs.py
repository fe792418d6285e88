"""The README and docs/ against the repository, and the getting-started page against the CLI."""

import json
import re
import shlex
from pathlib import Path

from support.lab import OFFLINE_BROWSER
from support.waiting import until

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def commands(heading):
    """The words of each shell command in one section of the getting-started page."""
    page = (ROOT / "docs/getting-started.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    lines = "".join(re.findall(r"(?s)```sh\n(.*?)```", section)).splitlines()
    return [shlex.split(line) for line in lines]


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        (page.name, target.name, anchor)
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_every_path_that_a_page_names_exists():
    pattern = r"`((?:benchmarks|docs|examples|scripts|src|tests)/[\w./-]*)"
    named = {(page.name, path) for page in PAGES for path in re.findall(pattern, prose(page))}
    assert named
    assert [(page, path) for page, path in named if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {target for target, _ in links(README)} == {README}


def test_getting_started_leases_a_browser_and_its_uninstall_leaves_no_process(lab):
    lab.configure(f"[web]\n{OFFLINE_BROWSER}")
    printed = {}
    for program, *words in commands("Lease a browser") + commands("Uninstall"):
        if program == "simlease":
            done = lab.cli(*words)
            assert done.code == 0, (words, done)
            printed[words[0]] = done.stdout
    assert "webSocketDebuggerUrl" in json.loads(printed["run"])
    assert (lab.root / "first.png").read_bytes().startswith(b"\x89PNG")
    until(lambda: not lab.processes())
