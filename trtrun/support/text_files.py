"""Reading the small text files that users write and edit."""

import logging
import math
import os
import re
from typing import Any

from trtrun.errors import InputError
from trtrun.support.units import MIB, format_bytes

_log = logging.getLogger("trtrun.text_files")

MAX_BYTES = 16 * MIB


def read_bytes(path: Any, kind: str, limit: int = MAX_BYTES) -> bytes:
    """The content of a file of at most `limit` bytes. `kind` is what messages call the file."""
    label = os.fsdecode(path)
    try:
        with open(os.path.expanduser(label), "rb") as file:
            if os.fstat(file.fileno()).st_size <= limit:
                data = file.read(limit + 1)  # a pipe has no size
                if len(data) <= limit:
                    return data
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"cannot read the {kind} {label}: {cause}.") from None
    raise InputError(f"{label} is larger than the limit for a {kind}, {format_bytes(limit)}.")


def read_text(path: Any, kind: str, limit: int = MAX_BYTES) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252."""
    from charset_normalizer import from_bytes  # slow to import, and most programs need none of it

    label, data = os.fsdecode(path), read_bytes(path, kind, limit)
    # The library's statistics are turned off: a list of names is too short for them, and they
    # take "cat" for Chinese. A wrong reading makes more characters, or wider ones, than the right.
    unmarked = ["utf_16_le", "utf_16_be"] if 0 in data[:2] else ["utf_8", "cp1252"]
    readings = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
        cp_isolation=["utf_16", "utf_32", *unmarked],
    )
    best = min(readings, key=lambda reading: len(str(reading).encode()), default=None)
    text = str(best).replace("\ufeff", "").rstrip("\x1a")  # DOS's end-of-file mark
    if best is None or re.search("[\x00-\x08\x0e-\x1f\ufffd]", text):
        raise InputError(f"the {kind} {label} is not text. Save it as plain UTF-8 text.")
    if best.encoding == "cp1252":
        _log.warning("%s is not UTF-8, so it is read as Windows-1252.", label)
    return text
