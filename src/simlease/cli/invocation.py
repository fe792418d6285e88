"""One run of a command: its arguments, the daemon that it calls, and how it prints."""

from __future__ import annotations

import argparse
import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from simlease._version import __version__
from simlease.cli import output
from simlease.client.calls import Client, Json
from simlease.client.choose import choose_endpoint, wants_gateway
from simlease.client.endpoint import Endpoint
from simlease.client.simlock_variables import describe_ignored_variables
from simlease.config.home import find_home
from simlease.contract.errors import SimleaseError
from simlease.contract.passwords import without_password

if TYPE_CHECKING:
    from simlease.client.local import LocalEndpoint

Serve = Callable[[str, bool], int]
ServeMcp = Callable[[Endpoint, str, int | None], None]

GLOBAL_VALUES = ("--url", "--token", "--pin")
GLOBAL_SWITCHES = ("--local", "--gateway", "--plain-http")


def usage(message: str, hint: str | None = None) -> SimleaseError:
    return SimleaseError("USAGE", message, hint=hint)


def duration(text: str) -> int:
    from simlease.contract.durations import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def port_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and int(text) <= 65_535):
        raise argparse.ArgumentTypeError(f"{text[:20]!r} is not a port from 0 to 65535")
    return int(text)


def _notice_simlocks_config(home: str) -> None:
    if os.path.exists(os.path.join(home, "config.json")):
        from simlease.config.load import unread_notices  # Too slow for every command.

        for sentence in unread_notices(home):
            output.notice(sentence)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        words = message.removeprefix("argument ").split(" ")
        message = " ".join(map(without_password, words))[:300]
        raise usage(f"{message[:1].upper()}{message[1:]}.", f"See `{self.prog} --help`.")


class Invocation:
    """A command declares its arguments with `add`, then calls `parse`."""

    def __init__(
        self, name: str, summary: str, argv: list[str], serve: Serve, serve_mcp: ServeMcp
    ) -> None:
        self.name = name
        self.serve = serve
        self.serve_mcp = serve_mcp
        self.wants_json = False
        self._argv = argv
        self._args = argparse.Namespace()
        self._flags = {"-h", "--help"}
        self._valued: set[str] = set()
        self._not_built: list[str] = []
        self._parser = _Parser(
            prog=f"simlease {name}",
            description=f"{summary}.",
            allow_abbrev=False,
            # Without a width, argparse imports shutil and three compression modules to find one.
            formatter_class=functools.partial(argparse.HelpFormatter, width=80),
        )

    def add(self, *names: str, **options: Any) -> None:
        self._flags.update(names)
        if self._parser.add_argument(*names, **options).nargs is None:
            self._valued.update(names)

    def switch(self, name: str, help: str) -> None:
        self.add(name, action="store_true", help=help)

    def refuse(self, *flags: str) -> None:
        """Declares flags that simlock has and simlease does not, for a clearer error."""
        self._not_built += flags

    def parse(
        self,
        *,
        json: bool = False,
        tail: str = "",
        tail_after: int = 0,
        tail_has_flags: bool = False,
    ) -> argparse.Namespace:
        """`tail` is the usage text of another program's arguments, returned as `args.tail`.

        They start after `--`, or at the first positional argument after our own `tail_after`.
        With `tail_has_flags`, an unknown flag starts them too.
        """
        if json:
            self.switch("--json", "print JSON")
        self.add("--url", help="call the daemon at this URL (default: SIMLEASE_URL)")
        self.add("--token", help="the token for --url (default: SIMLEASE_TOKEN)")
        self.add("--pin", help="trust only the certificate with this hash (default: SIMLEASE_PIN)")
        self.switch("--plain-http", "allow unencrypted HTTP between machines")
        self.switch("--local", "call this machine's daemon even if SIMLEASE_URL is set")
        self.switch("--gateway", "call this machine's gateway instead of its worker")
        ours, theirs = self._split(tail_after, tail_has_flags) if tail else (self._argv, [])
        self.wants_json = "--json" in ours
        if tail:
            self._parser.usage = f"%(prog)s [flags] {tail}"
        for word in ours:
            if (flag := word.partition("=")[0]) in self._not_built:
                raise usage(f"simlease does not support {flag}.", "Leave it out.")
        self._args, unknown = self._parser.parse_known_args(ours)
        if "--json" in unknown:
            raise usage(f"`simlease {self.name}` takes no --json.", "Leave it out.")
        if unknown:
            # Only the first name is shown, since a misspelt flag's value may be a secret.
            self._parser.error(f"unknown argument {unknown[0].partition('=')[0]!r}")
        if (self._args.local or self._args.gateway) and self._args.url is not None:
            flag = "--local" if self._args.local else "--gateway"
            raise usage(f"{flag} and --url name different daemons.", "Pass one of them.")
        # Completion runs at each Tab, and `daemon run` writes its own log to stderr.
        if self.name not in ("completion", "daemon run") and (said := describe_ignored_variables()):
            output.notice(said)
        self._args.tail = theirs
        return self._args

    @functools.cached_property
    def client(self) -> Client:
        args = self._args
        endpoint = choose_endpoint(
            args.url,
            args.token,
            local=args.local,
            gateway=args.gateway,
            pin=args.pin,
            plain_http=args.plain_http,
        )
        if not endpoint.is_socket:
            return Client(endpoint)
        _notice_simlocks_config(find_home(gateway=self.is_gateway))
        return Client(endpoint, on_version=self.check_version)

    def client_at(self, url: str, token: str, *, ca_file: str | None) -> Client:
        """For a daemon that a file names, in place of the flags and the environment."""
        pin, plain_http = self._args.pin, self._args.plain_http
        return Client(choose_endpoint(url, token, pin=pin, plain_http=plain_http, ca_file=ca_file))

    def home(self) -> str:
        """This machine's home, for a command that ignores SIMLEASE_URL."""
        if self._args.url is not None:
            raise usage(
                f"`simlease {self.name}` works only on this machine.",
                "Leave --url out, or run it where that daemon is.",
            )
        if self.is_gateway:
            # If it were made only as the gateway home's parent, other users could read it.
            with suppress(OSError):
                os.makedirs(find_home(), mode=0o700, exist_ok=True)
        return find_home(gateway=self.is_gateway)

    def daemon(self) -> LocalEndpoint:
        from simlease.client.local import LocalEndpoint

        return LocalEndpoint(self.home(), gateway=self.is_gateway)

    @property
    def is_gateway(self) -> bool:
        return wants_gateway(local=self._args.local, gateway=self._args.gateway)

    @property
    def restart(self) -> str:
        return f"{self.daemon().cli} daemon restart"

    @property
    def shows_table(self) -> bool:
        return not self.wants_json and output.is_terminal(output.STDOUT)

    def show(self, value: Any, view: Callable[[Any], None], *, even_if_piped: bool = False) -> None:
        """Prints `value` with `view` at a terminal, and as JSON in a pipe or with --json."""
        if self.shows_table or (even_if_piped and not self.wants_json):
            view(value)
        else:
            output.result(value)

    def report(self, fields: Json, sentence: str) -> None:
        """Prints the sentence, or the fields with --json."""
        self.show(fields, lambda _: output.text(output.printable(sentence)), even_if_piped=True)

    def confirm(self, question: str) -> None:
        if self._args.yes:
            return
        if not (output.is_terminal(output.STDIN) and output.is_terminal(output.STDERR)):
            raise usage(f"{question} There is no terminal to ask at.", "Pass --yes.")
        output.write(output.STDERR, f"{question} [y/N] ".encode())
        if sys.stdin.buffer.readline().strip().lower() not in (b"y", b"yes"):
            raise usage("Nothing was changed.")

    def check_version(self, version: str) -> None:
        if version != __version__:
            output.notice(
                f"The daemon is simlease {version} and this command is {__version__}. "
                f"Restart it with `{self.restart}`; leases are kept, except agent-device's."
            )

    def _split(self, tail_after: int, tail_has_flags: bool) -> tuple[list[str], list[str]]:
        argv, index, plain = self._argv, 0, 0
        while index < len(argv):
            word = argv[index]
            if word == "--":
                ours = index + 1 + tail_after - plain
                return argv[:index] + argv[index + 1 : ours], argv[ours:]
            if tail_has_flags and word.partition("=")[0] not in (*self._flags, *self._not_built):
                break
            if not word.startswith("-"):
                if plain == tail_after:
                    break
                plain += 1
            index += 2 if word in self._valued else 1
        return argv[:index], argv[index:]
