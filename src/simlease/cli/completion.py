"""Shell completion. At each Tab, the shell's script calls `completion --line`."""

import shlex
from contextlib import suppress
from typing import Any, NoReturn

from simlease.cli import output
from simlease.cli.invocation import GLOBAL_SWITCHES, GLOBAL_VALUES, Invocation
from simlease.cli.main import COMMANDS, find_command, load_command

# Each script completes file names when there is no suggestion.
_SCRIPTS = {
    "bash": """\
_simlease() {
    local word
    COMPREPLY=()
    while IFS= read -r word; do
        COMPREPLY+=("$word")
    done < <(simlease completion bash --line="${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
}
complete -o default -F _simlease simlease""",
    "zsh": """\
_simlease() {
    local -a offers
    offers=(${(f)"$(simlease completion zsh --line="${words[1,CURRENT-1]} $PREFIX" 2>/dev/null)"})
    if (( $#offers )); then _describe simlease offers; else _files; fi
}
compdef _simlease simlease""",
    "fish": """\
function __simlease
    set -l line (commandline -cp | string collect)
    simlease completion fish --line="$line" 2>/dev/null
end
complete -c simlease -n 'count (__simlease) >/dev/null' -f -a '(__simlease)'""",
}

Suggestions = dict[str, str]
"""Each suggested word, with its description."""


def completion(call: Invocation) -> None:
    call.add("shell", choices=tuple(_SCRIPTS))
    call.add("--line", help="print the completions of this line (the scripts use it)")
    args = call.parse()
    if args.line is None:
        output.text(_SCRIPTS[args.shell])
        return
    try:
        # The added character keeps shlex from dropping an empty last word.
        *before, word = shlex.split(f"{args.line}_")
    except ValueError:  # Inside quotes.
        return
    for offer, meaning in _suggest(call, before[1:], word[:-1]).items():
        if not offer.startswith(word[:-1]):
            continue
        if args.shell == "bash":
            output.text(offer.rpartition("=")[2])  # To bash, `=` starts a new word.
        else:
            separator = ":" if args.shell == "zsh" else "\t"
            output.text(f"{offer}{separator}{meaning}" if meaning else offer)


class _Declared(BaseException):
    pass


class _Declaration(Invocation):
    """Runs a command only as far as `parse`, by which time it has declared its arguments."""

    def __init__(self, call: Invocation, name: str) -> None:
        super().__init__(name, "", [], call.serve, call.serve_mcp)
        self.flags: Suggestions = dict.fromkeys((*GLOBAL_VALUES, *GLOBAL_SWITCHES, "--help"), "")
        self.positionals: list[Suggestions] = []
        self.values: dict[str, Suggestions] = {flag: {} for flag in GLOBAL_VALUES}
        self.tail_after: int | None = None
        self.tail_has_flags = False
        if name in COMMANDS:
            with suppress(_Declared):
                load_command(name)(self)

    def add(self, *names: str, **options: Any) -> None:
        super().add(*names, **options)
        choices = dict.fromkeys(map(str, options.get("choices") or ()), "")
        for name in names:
            if not name.startswith("-"):
                self.positionals.append(choices)
                continue
            self.flags[name] = options.get("help", "")
            if name in self._valued:
                self.values[name] = choices

    def parse(self, **options: Any) -> NoReturn:
        if options.get("json"):
            self.flags["--json"] = "print JSON"
        self.tail_after = options.get("tail_after", 0) if "tail" in options else None
        self.tail_has_flags = options.get("tail_has_flags", False)
        raise _Declared


def _suggest(call: Invocation, before: list[str], word: str) -> Suggestions:
    name, rest = find_command(before)
    following = _next_words(name)
    if name not in COMMANDS and not following:
        return {}
    declared = _Declaration(call, name)
    words, place = iter(rest), 0
    for each in words:
        is_theirs = declared.tail_has_flags and each.partition("=")[0] not in declared.flags
        if each == "--" or is_theirs:
            return {}
        if each in declared.values and next(words, None) is None:
            return declared.values[each]
        if not each.startswith("-"):
            if place == declared.tail_after:
                return {}
            place += 1
    flag, equals, _ = word.partition("=")
    if equals:
        return {f"{flag}={value}": "" for value in declared.values.get(flag, {})}
    if word.startswith("-"):
        return declared.flags if name else declared.flags | {"--version": ""}
    if following and find_command([*before, next(iter(following))])[0] != name:
        return following
    return declared.positionals[place] if place < len(declared.positionals) else {}


def _next_words(name: str) -> Suggestions:
    start = f"{name} ".lstrip()
    words = [command[len(start) :].split()[0] for command in COMMANDS if command.startswith(start)]
    return {word: COMMANDS[start + word][2] if start + word in COMMANDS else "" for word in words}
