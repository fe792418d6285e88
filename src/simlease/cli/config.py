"""`config`, `config get`, `config set` and `config check`, which start no daemon."""

import os

from simlease.cli import output
from simlease.cli.invocation import Invocation
from simlease.cli.reloading import apply_saved
from simlease.config import edit, view
from simlease.config.home import CONFIG_FILE
from simlease.config.keys import parse_key
from simlease.config.load import load_settings, unread_notices

_SHOW_SECRETS = "print tokens and passwords too"


def show(call: Invocation) -> None:
    call.switch("--show-secrets", _SHOW_SECRETS)
    args = call.parse()
    settings = view.show(call.home(), secrets=args.show_secrets)
    for warning in load_settings(call.home())[1]:
        output.notice(warning)
    output.result(settings, indent=output.is_terminal(output.STDOUT))


def get(call: Invocation) -> None:
    call.add("key", metavar="KEY", help="as in lease.defaultTtlMs")
    call.switch("--show-secrets", _SHOW_SECRETS)
    args = call.parse()
    value = view.get(call.home(), args.key, secrets=args.show_secrets)
    for notice in unread_notices(call.home()):
        output.notice(notice)
    output.result(value, indent=output.is_terminal(output.STDOUT))


def put(call: Invocation) -> None:
    call.add("key", metavar="KEY", help="as in lease.defaultTtlMs")
    call.add("value", metavar="VALUE", help="`null` unsets it; put `--` before a value such as -1")
    args = call.parse()
    value = edit.set_key(call.home(), args.key, args.value)
    output.result({"key": args.key, "value": value})
    if edit.is_variable(parse_key(args.key)) and edit.looks_like_list_or_table(args.value):
        output.notice("A variable holds text, so that is stored as text.")
    for notice in unread_notices(call.home()):
        output.notice(notice)
    apply_saved(call)


def check(call: Invocation) -> None:
    from simlease.config.lint import lint  # It imports ssl, which the others do not need.

    call.parse(json=True)
    problems = lint(call.home(), gateway=call.is_gateway)
    if problems:
        for problem in problems[:-1]:
            output.error(problem, as_json=call.wants_json)
        raise problems[-1]
    path = os.path.join(call.home(), CONFIG_FILE)
    found = "has no problem" if os.path.exists(path) else "does not exist, so the defaults apply"
    call.report({"status": "ok", "file": path}, f"{path} {found}.")
