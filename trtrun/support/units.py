"""Amounts of memory, as people type and read them."""

import numbers
import re
from typing import Union

from trtrun.errors import InputError

MIB = 1 << 20
GIB = 1 << 30

_AMOUNT = re.compile(r"\s*(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)


def parse_bytes(amount: Union[int, float, str], option: str) -> int:
    """Read a number of bytes, or text such as "512MiB" or "1.5G". Suffixes are base 2."""
    count = 0.0
    if isinstance(amount, str):
        match = _AMOUNT.fullmatch(amount)
        if match:
            count = float(match.group(1)) * 1024 ** " kmgt".index((match.group(2) or " ").lower())
    elif isinstance(amount, numbers.Real) and not isinstance(amount, bool):
        count = float(amount)
    if not 1 <= count < 2**63:
        raise InputError(
            f"{option} is {amount!r}, but it takes a number of bytes, or text such as '512MiB'."
        )
    return int(count)


def format_bytes(count: int) -> str:
    for unit, size in (("GiB", GIB), ("MiB", MIB), ("KiB", 1024)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
