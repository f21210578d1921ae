"""Showing names in a terminal as plain text."""

import re

# Control characters, also as a file name's undecoded bytes, and those that break or reorder a line.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\udc80-\udc9f\u2028-\u202e\u2066-\u2069]")


def as_typed(word: str) -> str:
    """Return an argument or file name as text. Under LANG=C, Python 3.6 leaves UTF-8 undecoded."""
    try:
        return word.encode("utf-8", "surrogateescape").decode("utf-8")
    except UnicodeError:
        return word


def printable(text: str) -> str:
    """Spell out each character of `text` that a terminal would obey, newlines included."""
    return _CONTROLS.sub(lambda match: ascii(match.group())[1:-1], as_typed(text))
