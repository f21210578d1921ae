"""Option checks that only the vision classes need. The general ones are in support/checks.py."""

import math
import numbers
from typing import Any, List, Tuple

import numpy as np

from trtrun.errors import InputError
from trtrun.support.checks import check_number, option_error


def finite_numbers(value: Any) -> List[float]:
    """Every number in `value`, however it is nested; none if it holds anything else."""
    try:
        items = np.array(value, dtype=object).ravel().tolist()
    except ValueError:
        return []
    if all(isinstance(item, numbers.Real) and not isinstance(item, bool) for item in items):
        return [float(item) for item in items] if all(map(math.isfinite, items)) else []
    return []


def per_channel(value: Any, name: str, channels: int) -> Tuple[float, ...]:
    values = finite_numbers(value)
    if len(values) not in (1, channels):
        wanted = "one number or three" if channels == 3 else "one number for this gray model"
        raise option_error(value, name, f"{wanted}, on the 0..255 scale")
    return tuple(values * (channels // len(values)))


def opacity(alpha: Any) -> float:
    value = check_number(alpha, "alpha", 0, 255)
    if 0 < value < 1:
        raise InputError(f"alpha is {alpha}, but its scale is 0..255: pass {round(value * 255)}.")
    return value


def results_of_one_image(results: Any, name: str, kind: type) -> List[Any]:
    if not isinstance(results, (list, tuple)) or not all(isinstance(x, kind) for x in results):
        raise option_error(results, name, f"one image's list of {kind.__name__}s")
    return list(results)
