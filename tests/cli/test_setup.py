"""`setup`, on a PATH that has nothing but stand-ins for the agents' programs."""

import json
import shutil
from pathlib import Path

import pytest
from support.lab import SIMLEASE, Lab

STAND_IN = Path(__file__).parents[1] / "stand_ins" / "coding_agent"


@pytest.fixture(scope="module")
def daemon():
    lab = Lab()
    yield lab.start()
    lab.close()


@pytest.fixture
def setup(daemon, tmp_path):
    """Runs `setup` with `tmp_path` as the user's home, in its folder `project`."""
    for name in ("bin", "project"):
        (tmp_path / name).mkdir()

    def run(*flags, programs=(), **env):
        for name in programs:
            shutil.copy(STAND_IN, tmp_path / "bin" / name)
        env = {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin"), **env}
        return daemon.cli("setup", *flags, env=env, cwd=tmp_path / "project")

    return run


def statuses(done):
    tools = json.loads(done.stdout)["tools"]
    return {t["tool"]: [t[part]["status"] for part in ("skill", "mcp") if part in t] for t in tools}


def test_each_agent_that_is_here_gets_the_skill_and_the_server(setup, daemon, tmp_path):
    assert "--tool" in setup().error["hint"]
    done = setup("--mcp", "--json", programs=("claude", "codex"))
    assert statuses(done) == {"claude-code": ["wrote", "added"], "codex": ["wrote", "added"]}
    assert "--browser-mcp" in done.json["findings"][-1]["message"]
    assert "needs npx" in setup("--browser-mcp").error["message"]
    for folder in (".claude", ".agents"):
        skill = (tmp_path / folder / "skills/simlease/SKILL.md").read_text()
        assert skill.startswith("---\nname: simlease\ndescription: ")
        assert skill.endswith(daemon.cli("instructions").stdout)
    added = f"simlease -- {SIMLEASE} mcp\n"
    assert (tmp_path / "claude.calls").read_text() == f"mcp add --scope user {added}"
    assert (tmp_path / "codex.calls").read_text() == f"mcp add {added}"
    again = setup("--mcp", "--tool", "Claude-Code", "--json")
    assert (again.code, statuses(again)) == (0, {"claude-code": ["unchanged", "unchanged"]})


def test_a_project_gets_nothing_of_this_machine_and_an_agents_token_will_do(
    setup, daemon, tmp_path
):
    remote = {"SIMLEASE_URL": daemon.url, "SIMLEASE_TOKEN": daemon.token("agent")}
    done = setup("--project", "--mcp", "--json", programs=("claude", "codex"), **remote)
    assert done.code == 0
    assert statuses(done) == {"claude-code": ["wrote", "added"], "codex": ["wrote", "skipped"]}
    written = {str(path.relative_to(tmp_path).parents[2]) for path in tmp_path.rglob("SKILL.md")}
    assert written == {"project/.claude", "project/.agents"}
    called = (tmp_path / "claude.calls").read_text()
    assert called == "mcp add --scope project simlease -- simlease mcp\n"


def test_an_old_skill_is_replaced_and_someones_own_is_kept(setup, tmp_path):
    moved = {"CLAUDE_CONFIG_DIR": str(tmp_path / "project")}
    assert "claude-code  skill  wrote" in setup(**moved).stdout
    file = tmp_path / "project/skills/simlease/SKILL.md"
    ours = file.read_text()
    file.write_text(ours.replace("## Devices", "## Old"), "utf-8-sig", newline="\r\n")
    assert (setup(**moved).code, file.read_text()) == (0, ours)
    file.write_text("mine")
    assert (statuses(setup("--json", **moved)), file.read_text()) == (
        {"claude-code": ["skipped"]},
        "mine",
    )


def test_a_failure_names_its_cause_and_the_rest_is_still_done(setup, tmp_path):
    missing = setup("--tool", "codex", "--mcp", "--json")
    assert (missing.code, statuses(missing)) == (1, {"codex": ["wrote", "failed"]})
    assert "is codex on the PATH?" in missing.error["message"]
    (tmp_path / ".claude").write_text("a file")
    refused = setup("--mcp", programs=["claude"], REFUSAL="not signed in").error["message"]
    assert "Cannot write" in refused
    assert "exited with 3: not signed in" in refused
