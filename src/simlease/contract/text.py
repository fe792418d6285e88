"""What counts as one line of text in a name or a label.

`str.isprintable` is too strict for that. It also refuses no-break and ideographic spaces, the
joiners that Persian and emoji need, and every character that is newer than this Python.
"""

import re

# Control characters, line and paragraph separators, overrides of the writing direction, and
# surrogates, which stand for bytes that were not UTF-8.
_NOT_IN_A_LINE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def is_one_line(text: str) -> bool:
    return re.search(_NOT_IN_A_LINE, text) is None


def fold_name(name: str) -> str:
    """Models and image tags are compared in this form, which ignores case and spacing."""
    import unicodedata  # The CLI imports this module at every start, and never gets here.

    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def as_one_line(text: str) -> str:
    return re.sub(_NOT_IN_A_LINE, "", text)
