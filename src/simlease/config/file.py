"""Reads and parses config.toml, in any encoding and with any line ends."""

import json
import os
import re
import stat
import tomllib
import unicodedata
from typing import Any, NamedTuple

from simlease.contract.errors import SimleaseError
from simlease.contract.limits import too_deep

FILE_BYTES = 1 << 20
DEPTH = 16

# A key with 100 parts is refused unparsed, since tomllib's cost grows with their number squared.
_ENDLESS_KEY = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}"""


class ConfigFile(NamedTuple):
    path: str
    text: str = ""
    """Without a byte-order mark, and with \\n for every line end."""
    encoding: str = "utf-8"
    """A codec that writes a byte-order mark if the file had one."""
    line_end: str = "\n"

    def to_bytes(self) -> bytes:
        return self.text.replace("\n", self.line_end).encode(self.encoding, "surrogateescape")

    def parse(self) -> dict[str, Any]:
        try:
            if not re.search(_ENDLESS_KEY, self.text):
                tables = tomllib.loads(self.text)
                if not too_deep(tables, DEPTH):
                    return tables
        except tomllib.TOMLDecodeError as error:
            fix = _syntax_fix(self.text, str(error))
            raise file_error(self.path, f"it is not valid TOML: {error}"[:300], fix) from None
        except ValueError:
            raise file_error(self.path, "a number in it is too long", "Shorten it.") from None
        except RecursionError:
            pass
        raise file_error(self.path, f"it nests more than {DEPTH} levels deep", "Flatten it.")


def file_error(path: str, fault: str, fix: str) -> SimleaseError:
    return SimleaseError("BAD_CONFIG", f"{path}: {fault}.", hint=fix, file=path)


def read_file(path: str) -> ConfigFile:
    """A missing file reads as an empty one."""
    data = _read_bytes(path)
    encoding = json.detect_encoding(data)
    try:
        # Bytes of a legacy code page are harmless in a comment. In a value they are refused later.
        text = data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "strict")
    except UnicodeDecodeError:
        raise file_error(path, f"it is damaged {encoding.upper()}", "Save it as UTF-8.") from None
    line_end = re.search(r"\r\n|\r|\n", text)
    text = re.sub(r"\r\r\n|\r\n|\r", "\n", text)
    # TOML allows neither, but files with them must keep loading: a byte-order mark where two
    # files were joined, and the Ctrl-Z with which `copy a+b` ends a file.
    text = re.sub("(?m)^\ufeff+", "", text).rstrip("\x1a")
    return ConfigFile(path, text, encoding, line_end[0] if line_end else "\n")


def _read_bytes(path: str) -> bytes:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise file_error(path, "it is not a file", "Move it away, or put a file there.")
        with open(path, "rb") as file:
            data = file.read(FILE_BYTES + 1)
    except FileNotFoundError:
        if os.path.islink(path):
            raise file_error(path, "it links to a missing file", "Mend or remove it.") from None
        return b""
    except OSError as error:
        fix = "Check its owner and mode, and that SIMLEASE_HOME names a folder."
        raise file_error(path, f"it cannot be read ({error.strerror})", fix) from None
    if len(data) > FILE_BYTES:
        raise file_error(path, "it is over the limit of 1 MiB", "Move long hooks into scripts.")
    return data


def _syntax_fix(text: str, complaint: str) -> str:
    """Names the usual causes. It never quotes the line, which may hold a secret."""
    place = re.search(r"at line (\d+), column (\d+)", complaint)
    lines = text.split("\n")
    line = lines[int(place[1]) - 1] if place else lines[-1]
    char = line[int(place[2]) - 1 :][:1] if place else ""
    if text.lstrip().startswith("{"):
        return "This looks like JSON. Write [table] headers and key = value lines."
    if "\0" in text:
        return "Part of it is UTF-16 or binary. Save the whole file as UTF-8."
    if char and char in "\u201c\u201d\u201e\u2018\u2019":
        return 'Replace the curly quotes with straight ones (").'
    if char and not (char.isascii() and char.isprintable()):
        name = unicodedata.name(char, "a control character, or not UTF-8")
        return f"Remove the character U+{ord(char):04X} ({name}), or put it inside quotes."
    if re.search("twice|overwrite|redefine|mutate", complaint):
        return "Keep one of the two."
    if "\\" in line:
        return "Put text that has backslashes in single quotes, or double each backslash."
    if re.match(r"""[^=]*=\s*[^\s"'\[{]""", line):
        return (
            'Put text and durations in quotes, as in "15m", and write true and false in lower case.'
        )
    return 'Each line is a [table], a key = "value" or a # comment. Close every quote and bracket.'
