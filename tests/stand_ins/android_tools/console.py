"""The emulator's console socket, and `adb emu`, which is its client."""

import contextlib
import os
import socket
import sys
import threading

from .world import World, fail

HELP = "Android Console: type 'help' for a list of commands"


def _token_file():
    return os.path.expanduser("~/.emulator_console_auth_token")


def _token():
    with contextlib.suppress(OSError), open(_token_file()) as file:
        return file.read().strip()
    return ""


def serve(listener, serial, answer):
    """`answer(world, guest, words)` gives a reply's lines, or None for an unknown command."""
    with World():  # Its lock keeps another emulator from reading the file half written.
        if not os.path.exists(_token_file()):
            with open(_token_file(), "w") as file:
                file.write(os.urandom(8).hex())

    def accept():
        while True:
            client = listener.accept()[0]
            threading.Thread(target=_talk, args=(client, serial, answer), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def _talk(client, serial, answer):
    def say(*lines):
        client.sendall("".join(f"{line}\r\n" for line in lines).encode())

    # An empty token file turns authentication off.
    world, token = World(), _token()
    with contextlib.suppress(OSError), client:
        if token:
            say(
                "Android Console: Authentication required",
                "Android Console: type 'auth <auth_token>' to authenticate",
                "Android Console: you can find your <auth_token> in ",
                f"'{_token_file()}'",
                "OK",
            )
        else:
            say(HELP, "OK")
        for words in map(str.split, client.makefile()):
            if words == ["quit"]:
                return
            if token and words == ["auth", token]:
                token = ""
                say(HELP, "OK")
            elif token and words[:1] == ["auth"]:
                say("KO: authentication token does not match ~/.emulator_console_auth_token")
            elif token:
                say("KO: unknown command, try 'help'")
            else:
                world.log("console", serial, *words)
                with world as state:
                    hangs = words[:3] == ["avd", "snapshot", "load"] and world.fault("load-hangs")
                    lines = [] if hangs else answer(world, state["emulators"][serial], words)
                if hangs:
                    world.hang()
                if lines is None:
                    world.unknown("console", *words)
                say(*lines or ["KO: unknown command, try 'help'"])
                if words == ["kill"]:
                    os._exit(0)


def adb_emu(serial, words):
    """It dials the console itself, and exits 0 whatever that says."""
    try:
        client = socket.create_connection(("127.0.0.1", int(serial[9:])))
    except OSError:
        return fail(f"error: could not connect to TCP port {serial[9:]}: Connection refused")
    auth = f"auth {_token()}\n" if _token() and not os.path.islink(_token_file()) else ""
    said = b""
    with client, contextlib.suppress(OSError):
        client.sendall(f"{auth}{' '.join(words)}\nquit\n".encode())
        while chunk := client.recv(4096):
            said += chunk
    # It takes the first two OKs for the greeting's and the token's, even if it sent no token.
    sys.stdout.buffer.write(said.split(b"OK\r\n", 2)[-1])
    return 0
