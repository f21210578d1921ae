"""The report that `verify` returns, and the comparison of one output with its reference."""

import math
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from trtrun.profiles import Shape, format_shape

OK, FAILED, SKIPPED = "ok", "failed", "skipped"

# The norm hides a few wrong elements among millions, so the worst one has a limit too.
PEAK_TOLERANCES = 10
_FEWEST_SCORES = 4  # fewer values may lie from 0 to 1 by chance
_SMALLEST_SCALE = 1e-6  # outputs that should be zero have no scale of their own


class Comparison(NamedTuple):
    """The result for one output of one call. `error` is what the tolerance applies to."""

    call: str
    output: str
    status: str  # "ok", "failed" or "skipped"
    shape: Optional[Shape] = None
    error: Optional[float] = None
    remark: str = ""


class Report(NamedTuple):
    """The result of `trtrun.verify`. It is true when `ok`, and prints as a table.

    Attributes:
        ok: Whether no comparison failed, and every output passed at least once.
        summary: The verdict in one line.
        tolerance: The tolerance that was used.
        comparisons: A `Comparison` for each call and output.
        notes: Advice, such as where fp16 overflows.
        keep_fp32: The nodes that meet values beyond fp16's range, for the option of that name.
    """

    ok: bool
    summary: str
    tolerance: float
    comparisons: Tuple[Comparison, ...]
    notes: Tuple[str, ...]
    keep_fp32: Tuple[str, ...]

    def __bool__(self) -> bool:
        return self.ok

    def as_dict(self) -> Dict[str, Any]:
        """Return the report as plain JSON values."""
        return dict(self._asdict(), comparisons=[row._asdict() for row in self.comparisons])

    def __str__(self) -> str:
        lines: List[str] = []
        width = max((len(row.output) for row in self.comparisons), default=0)
        call = None
        for row in self.comparisons:
            if row.call != call:
                call = row.call
                lines.append(call)
            shape = "-" if row.shape is None else format_shape(row.shape)
            error = "-" if row.error is None else f"{row.error:.1e}"
            cells = f"{row.output:{width}}  {shape:16} {error:8} {row.status:8} {row.remark}"
            lines.append(f"  {cells}".rstrip())
        return "\n".join([*lines, *self.notes, self.summary])


def compare(
    call: str, output: str, got: np.ndarray, expected: np.ndarray, tolerance: float, is_late: bool
) -> Comparison:
    """Compare an output with its reference.

    A float's error is the relative norm of the difference, and another type's is the share of
    elements that differ. `is_late` marks an output whose shape depends on the data.
    """

    def result(status: str, error: Optional[float] = None, remark: str = "") -> Comparison:
        return Comparison(call, output, status, got.shape, error, remark)

    if got.shape != expected.shape:
        remark = f"ONNX Runtime gives {format_shape(expected.shape)}"
        is_near = abs(got.size - expected.size) <= tolerance * expected.size
        if is_late and is_near and got.ndim == expected.ndim and got.size != expected.size:
            return result(SKIPPED, remark=f"{remark}: rounding can move a count this far")
        return result(FAILED, remark=remark)
    if not got.size:
        return result(OK, 0.0)
    if expected.dtype.kind != "f":
        wrong = int(np.count_nonzero(got != expected))
        remark = f"{wrong} of {got.size} differ" if wrong else ""
        return result(OK if wrong <= tolerance * got.size else FAILED, wrong / got.size, remark)
    for array, whose in ((got, ""), (expected, " in ONNX Runtime's")):
        broken = array.size - np.count_nonzero(np.isfinite(array))
        if broken:
            return result(FAILED, remark=f"{broken} of {array.size} are NaN or Inf{whose}")
    reference = expected.astype(np.float64).ravel()
    difference = np.abs(got.ravel() - reference)
    floor = _SMALLEST_SCALE * math.sqrt(got.size)
    error = float(np.linalg.norm(difference)) / max(float(np.linalg.norm(reference)), floor)
    peak = difference.max() / max(np.abs(reference).max(), _SMALLEST_SCALE)
    if error <= tolerance and peak > PEAK_TOLERANCES * tolerance:
        return result(FAILED, error, f"one element is off by {peak:.0%} of the largest value")
    if error <= tolerance:
        slip = _worst_in_scores(expected, difference.reshape(got.shape))
        if slip > PEAK_TOLERANCES * tolerance:
            return result(FAILED, error, f"a column of values from 0 to 1 is off by {slip:.2g}")
    return result(OK if error <= tolerance else FAILED, error)


def is_score(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= 1)


def _worst_in_scores(expected: np.ndarray, difference: np.ndarray) -> float:
    """Return the largest difference in a table's rows or columns that lie from 0 to 1.

    A detector's scores share one output with its boxes, whose pixels would hide any error in them.
    """
    if expected.ndim not in (2, 3):
        return 0.0
    worst = 0.0
    for axis in (-1, -2):
        if expected.shape[axis] >= _FEWEST_SCORES:
            worst = max(worst, (difference.max(axis) * is_score(expected).all(axis)).max())
    return float(worst)
