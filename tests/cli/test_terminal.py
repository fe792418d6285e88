"""What a person at a terminal sees."""

import json
import signal

from support.boards import BOARD, held, with_boards
from support.terminal import Terminal


def screen(lab, *args):
    with Terminal(lab, *args) as terminal:
        terminal.wait()
        return terminal.text


def test_tables_show_what_users_wrote_as_text(lab):
    label = "[red]x[/] :smile: \x9b2J\u202e"
    lease = with_boards(lab).lease("board", "--label", label)["lease"]["id"]
    with Terminal(lab, "status") as terminal:
        assert terminal.wait() == 0
        assert "\x1b[" in terminal.raw
        assert r"[red]x[/] :smile: \x9b2J\u202e" in terminal.text
    assert screen(lab, "list").split()[0] == "DEVICE"
    assert json.loads(screen(lab, "list", "--leases", "--json"))[0]["id"] == lease
    assert "no tokens" in screen(lab, "token", "list")
    assert "nothing to clean up" in screen(lab, "cleanup")
    assert not screen(lab, "doctor").startswith("{")


def test_an_error_is_a_sentence_unless_json_was_asked_for(lab):
    assert screen(lab, "list", "--\x1b[2J") == (
        "simlease: Unknown argument '--\\x1b[2J'.\nSee `simlease list --help`.\n"
    )
    assert json.loads(screen(lab, "list", "--all", "--json"))["error"]["code"] == "USAGE"


def test_a_waiter_sees_one_live_line_that_the_grant_replaces(lab):
    with_boards(lab, "reset = 'until test -e clean; do sleep 0.02; done'")
    (lab.home / "clean").touch()
    lease = lab.lease("board")["lease"]["id"]
    (lab.home / "clean").unlink()
    with Terminal(lab, "lease", *BOARD) as terminal:
        terminal.expect("number 1 in the queue")
        lab.http("DELETE", f"/v1/leases/{lease}")
        terminal.expect("Resetting the device")
        (lab.home / "clean").touch()
        terminal.expect("Ctrl-C releases it")
        assert json.loads(terminal.text.splitlines()[0])["device"]["driverDeviceId"] == "b1"
        terminal.type("\x03")
        assert (terminal.wait(), held(lab)) == (0, [])


def test_a_command_keeps_the_terminal_and_gets_each_interrupt_once(lab):
    program = """if True:
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
        print("hello", input("name? "))
        while True:
            print("got", signal.sigwait([signal.SIGINT, signal.SIGUSR1]).name)
    """
    with Terminal(with_boards(lab), "run", *BOARD, "python", "-c", program) as terminal:
        terminal.expect("name? ")
        terminal.type("ana\n")
        terminal.expect("hello ana")
        # Stopped, so that a forwarded copy could not merge with the terminal's own.
        terminal.process.send_signal(signal.SIGSTOP)
        terminal.type("\x03")
        terminal.expect("got SIGINT")
        terminal.process.send_signal(signal.SIGCONT)
        terminal.process.send_signal(signal.SIGUSR1)
        terminal.expect("got SIGUSR1")
        assert terminal.text.count("got SIGINT") == 1
        terminal.process.terminate()
        assert terminal.wait() == 143


def test_ending_every_lease_asks_first(lab):
    with_boards(lab).lease("board")
    for answer, code, left in (("\n", 2, 1), ("y\n", 0, 0)):
        with Terminal(lab, "release", "--all") as terminal:
            terminal.expect("[y/N]")
            terminal.type(answer)
            assert (terminal.wait(), len(held(lab))) == (code, left)
