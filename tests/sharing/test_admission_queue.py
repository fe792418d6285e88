"""The requests that wait for their turn at the admission command."""

import asyncio

from simlease.contract.messages import AskForLease
from simlease.contract.policy import AdmissionPolicy
from simlease.contract.records import Caller
from simlease.runtime import admission_command
from simlease.system.ledger import Ledger

GATED = ("sh", "-c", """until [ -e go ]; do sleep 0.02; done; echo '{"priority":1}'""")


def command_in(folder):
    policy = AdmissionPolicy(GATED, timeout_ms=20_000)
    return admission_command.AdmissionCommand(policy, Ledger(folder / "processes"), folder)


def ask(command, token):
    caller = Caller(token, token, "agent", "token")
    return asyncio.create_task(command.priority_for(caller, AskForLease(platform="board")))


def test_a_token_with_too_many_waiting_is_refused_and_others_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr(admission_command, "_MOST_PER_CALLER", 5)

    async def main():
        command = command_in(tmp_path)
        *burst, extra, other = [ask(command, token) for token in "aaaaaab"]
        await asyncio.wait([extra])
        (tmp_path / "go").touch()
        assert await asyncio.gather(*burst, other) == [1] * 6
        assert extra.exception().code == "TOO_MANY_REQUESTS"
        assert await ask(command, "a") == 1

    asyncio.run(main())


def test_the_wait_for_a_turn_has_a_deadline_that_spares_running_commands(tmp_path, monkeypatch):
    monkeypatch.setattr(admission_command, "_WAIT_SECONDS", 0.05)

    async def main():
        command = command_in(tmp_path)
        *running, late = [ask(command, "a") for _ in range(5)]
        await asyncio.wait([late])
        (tmp_path / "go").touch()
        assert await asyncio.gather(*running) == [1] * 4
        assert late.exception().code == "TOO_MANY_REQUESTS"

    asyncio.run(main())
