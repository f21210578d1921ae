"""The check of values after each build.

It runs on made-up data, unasked, so it speaks only of errors that rounding cannot explain.
"""

import contextlib
import logging
from typing import Iterable, Iterator, List, Optional, Sequence, Set, Tuple

from trtrun.backends.interface import Plan
from trtrun.backends.single_run import run_once
from trtrun.onnx.model import Model
from trtrun.profiles import Profile, at_corner
from trtrun.shapes import limits
from trtrun.support import board
from trtrun.verification.reference import (
    Feed,
    Reference,
    default_tolerance,
    is_image,
    may_be_too_dark,
)
from trtrun.verification.report import FAILED, Comparison

_log = logging.getLogger("trtrun.building")

_TOLERANCES = 3  # of those of `verify`
# ONNX Runtime's memory, as multiples of the weights while it loads them, and of the inputs.
_WEIGHT_COPIES, _ACTIVATION_FACTOR = 4, 64
_ONLY_ON_PIXELS = (
    "The new plan of %s is right on data from 0 to 255, but off by %.0f%% on 0 to 1. That is only "
    "rounding if the model takes raw pixels. Otherwise, check it with `trtrun verify`."
)


def check_values(
    model: Model,
    profiles: Sequence[Profile],
    plan: Plan,
    precision: str,
    tf32: bool,
    samples: Optional[Iterable[Feed]],
) -> None:
    """Warn if a new plan's outputs are far from ONNX Runtime's. It never fails the build.

    `profiles` are the plan's, with their repeats. `samples` are those that int8 was calibrated on.
    """
    try:
        _check(model, profiles, plan, precision, tf32, samples)
    except Exception as error:  # such as an opset that ONNX Runtime lacks, or no memory
        _log.info("The plan's values are not checked: %s", error)


def _check(
    model: Model,
    profiles: Sequence[Profile],
    plan: Plan,
    precision: str,
    tf32: bool,
    samples: Optional[Iterable[Feed]],
) -> None:
    tolerance = _TOLERANCES * default_tolerance(model, precision)
    weights = len(model.data) + sum(path.stat().st_size for path in model.external_files)
    room = board.available_memory() - _WEIGHT_COPIES * weights
    is_int8 = precision == "int8" or model.is_quantized
    # Random data lies outside the ranges that int8 was calibrated for.
    sample = next(iter(samples or ()), None) if is_int8 else None
    if room <= 0 or _is_random(model) or (is_int8 and sample is None):
        _log.info("The plan's values are not checked: too little memory, or nothing to compare.")
        return
    rounds = precision != "fp32" or (tf32 and plan.device.info.compute_capability >= (8, 0))

    def faults(index: int, label: str, feed: Feed) -> Optional[List[Comparison]]:
        """The outputs that are wrong, or None if they cannot be judged."""
        try:
            expected = reference.run(feed)
            if not reference.is_finite(expected):
                return None
            got = run_once(plan, min(index, len(plan.profiles) - 1), feed)  # static: just one
        except Exception as error:  # such as data that it cannot take, or no GPU memory
            _log.info("The plan's values on %s are not checked: %s", label, error)
            return None
        rows = reference.judge(label, got, expected, tolerance)
        return [row for row in rows if _is_wrong(row, model, precision, tolerance)]

    with contextlib.closing(Reference(model, profiles)) as reference:
        for index, label, feed in _calls(model, profiles, reference, sample, room):
            wrong = faults(index, label, feed)
            if not wrong:
                continue
            if rounds and sample is None and may_be_too_dark(feed, wrong):
                pixels = {name: x * 255 if is_image(x) else x for name, x in feed.items()}
                if faults(index, label, pixels) == []:
                    _log.info(_ONLY_ON_PIXELS, model.label, 100 * (wrong[0].error or 0))
                    continue
            _warn(model, precision, wrong)
            return


def _calls(
    model: Model,
    profiles: Sequence[Profile],
    reference: Reference,
    sample: Optional[Feed],
    room: int,
) -> Iterator[Tuple[int, str, Feed]]:
    """Yield a call for each profile, as each has its own kernels: its index, a name, the inputs."""
    for profile in dict.fromkeys(profiles):
        index = profiles.index(profile)
        if sample is not None:
            is_held = all(profile.shapes[name].holds(x.shape) for name, x in sample.items())
            if is_held and _ACTIVATION_FACTOR * sum(x.nbytes for x in sample.values()) <= room:
                yield index, "the first calibration sample", sample
            continue
        for corner in ("opt", "min"):
            if _ACTIVATION_FACTOR * limits.input_bytes(model.inputs, profile, corner) <= room:
                shapes = at_corner(profile, corner)
                yield index, f"random data at {shapes}", reference.random_feed(shapes)
                break


def _is_random(model: Model) -> bool:
    return any(name.startswith(("Random", "Multinomial", "Bernoulli")) for name in model.operators)


def _is_wrong(row: Comparison, model: Model, precision: str, tolerance: float) -> bool:
    """Leave out what a threshold can cause: a few elements, a count, or an ArgMax below fp32."""
    if row.status != FAILED:
        return False
    if row.error is None:
        return row.output not in model.late_outputs
    is_float = any(info.name == row.output and info.dtype.kind == "f" for info in model.outputs)
    is_smooth = is_float and row.output not in _chosen_by_arg_max(model)
    return row.error > tolerance and (is_smooth or precision == "fp32")


def _chosen_by_arg_max(model: Model) -> Set[str]:
    """Find the tensors that follow from an ArgMax, as the peak of a heat map does."""
    chosen: Set[str] = set()
    for node in model.nodes:
        if node.op_type in ("ArgMax", "ArgMin") or not chosen.isdisjoint(node.inputs):
            chosen.update(filter(None, node.outputs))
    return chosen


def _warn(model: Model, precision: str, rows: List[Comparison]) -> None:
    first = rows[0]
    _log.warning(
        "The new %s plan of %s differs from ONNX Runtime on %s: %s%s. Check it on real inputs "
        "with `trtrun verify` or trtrun.verify, and the same options. The plan is kept, so this "
        "warning will not come again.",
        precision,
        model.label,
        first.call,
        f"in output '{first.output}', {first.remark}"
        if first.error is None
        else f"output '{first.output}' is off by {first.error:.0%}",
        f", and {len(rows) - 1} more are off too" if len(rows) > 1 else "",
    )
