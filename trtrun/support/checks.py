"""Checks on the options that users pass. Each gives the value back in its plain form."""

import numbers
from typing import Any, Optional, Sequence

from trtrun.errors import InputError


def check_count(value: Any, name: str, low: int = 1, high: Optional[int] = None) -> int:
    if not _is_in_range(value, numbers.Integral, low, high):
        span = f"from {low}" if high is None else f"from {low} to {high}"
        raise option_error(value, name, f"a whole number {span}")
    return int(value)


def check_number(value: Any, name: str, low: float, high: float) -> float:
    if not _is_in_range(value, numbers.Real, low, high):
        raise option_error(value, name, f"a number from {low} to {high}")
    return float(value)


def check_choice(value: Any, name: str, choices: Sequence[Any]) -> Any:
    """The choice that equals `value`. Text may be in any case."""
    plain = value.strip().lower() if isinstance(value, str) else value
    if not (getattr(plain, "size", 1) == 1 and plain in choices):  # an array has no one answer
        *others, last = map(repr, choices)
        raise option_error(value, name, f"{', '.join(others)} or {last}")
    return choices[choices.index(plain)]


def option_error(value: Any, name: str, wanted: str) -> InputError:
    return InputError(f"{name} is {value!r:.200}, but it takes {wanted}.")


def _is_in_range(value: Any, kind: Any, low: float, high: Optional[float]) -> bool:
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    return is_number and low <= value and (high is None or value <= high)
