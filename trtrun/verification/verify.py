"""`trtrun.verify`: an engine's answers against ONNX Runtime's."""

import contextlib
import logging
import math
import numbers
import os
from typing import Any, Iterable, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from trtrun.backends.selection import BY_NAME
from trtrun.building.samples import name_arrays
from trtrun.errors import Error, InputError, OutOfMemoryError
from trtrun.onnx.model import read_model
from trtrun.profiles import at_corner, format_shape
from trtrun.shapes import limits
from trtrun.support import board
from trtrun.support.checks import option_error
from trtrun.support.units import MIB, format_bytes
from trtrun.verification.overflow import Overflow, find_overflow, peak
from trtrun.verification.reference import (
    DEFAULT_RANGE,
    NO_BOXES,
    Feed,
    Reference,
    default_tolerance,
    may_be_too_dark,
)
from trtrun.verification.report import FAILED, OK, SKIPPED, Comparison, Report

_log = logging.getLogger("trtrun.building")

_WIDE_SCALE = 1000  # inputs of unknown range are also tried this large, as pixels or millimetres
_MAX_GENERATED_BYTES = 256 * MIB
_TRACE_GROWTH = 256  # the memory of all a network's tensors, as a multiple of its inputs'


class _Call(NamedTuple):
    label: str
    feed: Feed
    is_generated: bool


def verify(
    engine: Any,
    model: Any,
    inputs: Any = None,
    *,
    input_range: Optional[Tuple[float, float]] = None,
    tolerance: Optional[float] = None,
) -> Report:
    """Run an engine and ONNX Runtime on the same inputs, and compare every output.

    The calls are `inputs`, then random data at the opt, min and max shapes of each profile, and
    at each declared shape. This needs the onnxruntime package.

    Args:
        engine: The `Engine` to check.
        model: The ONNX model that the engine's plan was built from, as a path or as bytes.
        inputs: Real inputs to compare on: what `Engine.infer` takes, the path of a .npy or .npz
            file, or a list of those.
        input_range: The (low, high) range of the random floats; (0, 1) by default.
        tolerance: The largest error that passes. For floats, the error is the norm of the
            difference over that of ONNX Runtime's output; for other types, the share of elements
            that differ. By default 0.01 for fp32, 0.05 for fp16 or a ready plan, 0.2 for int8.

    Returns:
        A report, which is true if the engine passes and prints as a table. Its `comparisons`
        has a row per call and output, and `keep_fp32` names the nodes that overflow fp16.
    """
    if not all(hasattr(engine, name) for name in ("infer", "profiles", "_source")):
        raise InputError(f"verify takes an Engine and then its ONNX model, not {engine!r:.100}.")
    bounds = DEFAULT_RANGE if input_range is None else _read_range(input_range)
    with contextlib.closing(_Verifier(engine, model, tolerance)) as verifier:
        for call in verifier.given_calls(_named_inputs(inputs)):
            verifier.run(call)
        verifier.run_corners(bounds)
        return _report(verifier, range_is_unknown=inputs is None and input_range is None)


def verify_calls(
    engine: Any, model: Any, calls: Iterable[Tuple[str, Any]], tolerance: Optional[float]
) -> Report:
    """Like `verify`, on these calls alone. Each is a name for the report, and the inputs."""
    with contextlib.closing(_Verifier(engine, model, tolerance)) as verifier:
        for call in verifier.given_calls(calls):
            verifier.run(call)
        return _report(verifier, range_is_unknown=False)


def _named_inputs(inputs: Any) -> Iterator[Tuple[str, Any]]:
    items = [] if inputs is None else inputs if isinstance(inputs, (list, tuple)) else [inputs]
    for index, item in enumerate(items):
        yield os.fspath(item) if isinstance(item, (str, os.PathLike)) else f"inputs[{index}]", item


def _report(verifier: "_Verifier", range_is_unknown: bool) -> Report:
    engine, tolerance = verifier.engine, verifier.tolerance
    notes = []
    if BY_NAME[engine.backend].is_reference:
        notes.append(
            "The engine runs on the CPU back end, so this only compares ONNX Runtime with "
            "itself. It says nothing of TensorRT: verify on the board."
        )
        _log.warning("%s", notes[-1])
    if verifier.reference.is_rewritten:
        notes.append(
            f"This ONNX Runtime cannot load the model (opset {verifier.model.opset}), so it ran it "
            "as trtrun rewrites it. That checks TensorRT's work, but not the rewrites."
        )
    passed = [row for row in verifier.rows if row.status == OK]
    if {row.output for row in passed} - {row.output for row in passed if row.remark != NO_BOXES}:
        notes.append(
            "The model finds nothing in these inputs, so no box was compared. Verify it on "
            "inputs that show an object: -i FILE, or a vision command's --verify PHOTOS."
        )
        _log.warning("%s", notes[-1])
    overflow, advice = verifier.look_for_overflow(range_is_unknown)
    if overflow:
        notes.append(advice + _overflow_note(overflow))
    failures = [row for row in verifier.rows if row.status == FAILED]
    if failures and all(row.error is not None and row.error < 3 * tolerance for row in failures):
        remedy = "tf32=False (--no-tf32)" if engine.precision == "fp32" else "a higher precision"
        notes.append(
            "The errors are near the tolerance, so they may be only rounding, which random data "
            f"exaggerates. Judge by your own inputs, or build with {remedy}."
        )
    failed = verifier.failed_call
    if range_is_unknown and failed and may_be_too_dark(failed.feed, failures):
        notes.append(
            "If the model takes raw pixels, and only then, pass input_range=(0, 255) "
            "(--input-range 0 255): to it, 0 to 1 is a black picture, which magnifies rounding."
        )
    ok, summary = verifier.verdict()
    nodes = tuple(overflow.nodes) if overflow else ()
    return Report(ok, summary, verifier.tolerance, tuple(verifier.rows), tuple(notes), nodes)


class _Verifier:
    """Runs calls through the engine and ONNX Runtime, and collects the comparisons in `rows`."""

    def __init__(self, engine: Any, source: Any, tolerance: Optional[float]) -> None:
        if tolerance is not None and not (_is_number(tolerance) and tolerance >= 0):
            raise option_error(tolerance, "tolerance", "a number such as 0.01")
        model = read_model(source)
        if tolerance is None:
            tolerance = default_tolerance(model, engine.precision)
        self.engine, self.model, self.tolerance = engine, model, float(tolerance)
        self.rows: List[Comparison] = []
        self.failed_call: Optional[_Call] = None  # the smallest that failed
        # The user's passing call with the largest values, or else the first generated one.
        self._largest_passed: Optional[_Call] = None
        self._input_names = [info.name for info in engine.inputs]
        used = {name for graph in model.graph.walk() for n in graph.nodes for name in n.inputs}
        known = [info.name for info in model.inputs]
        if not used.intersection(known) <= set(self._input_names) <= set(known):
            raise InputError(
                f"the engine takes the inputs {self._input_names}, but {model.label} has {known}. "
                "Pass the model that the engine was built from."
            )
        self.reference = Reference(model, engine.profiles)

    def close(self) -> None:
        self.reference.close()

    def given_calls(self, inputs: Iterable[Tuple[str, Any]]) -> Iterator[_Call]:
        taken = [info for info in self.model.inputs if info.name in self._input_names]
        for what, item in inputs:
            feed = {**self._unused_inputs(), **name_arrays(item, taken, what)}
            shapes = ", ".join(
                f"{name}:{format_shape(feed[name].shape)}" for name in self._input_names
            )
            yield _Call(f"{what}: {shapes}", feed, is_generated=False)

    def run(self, call: _Call) -> None:
        rows = self._compare(call)
        self.rows += rows
        is_smaller = self.failed_call is None or _size(call) < _size(self.failed_call)
        if is_smaller and any(row.status == FAILED for row in rows):
            self.failed_call = call
        largest = self._largest_passed
        may_be_larger = largest is None or (not call.is_generated and _peak(call) > _peak(largest))
        if may_be_larger and any(row.status == OK for row in rows):
            self._largest_passed = call

    def run_corners(self, bounds: Tuple[float, float]) -> None:
        """Run random data at the opt, min and max shapes of each profile, and declared ones."""
        limit = min(_MAX_GENERATED_BYTES, board.available_memory() // 16)
        seen = set()
        named = [(f"profile {i} {{}}", profile) for i, profile in enumerate(self.engine.profiles)]
        for name, profile in named + [("declared", p) for p in self.engine._source.common]:
            for corner in ("opt", "min", "max"):
                shapes = at_corner(profile, corner)
                if str(shapes) in seen:
                    continue
                seen.add(str(shapes))
                label = f"{name.format(corner)}: {shapes}"
                size = limits.input_bytes(self.engine.inputs, profile, corner)
                if size > limit:
                    remark = f"{format_bytes(size)} of inputs is too much to make up"
                    self.rows += self._rows_for_all_outputs(label, SKIPPED, remark)
                else:
                    feed = self.reference.random_feed(shapes, bounds)
                    self.run(_Call(label, feed, is_generated=True))

    def look_for_overflow(self, range_is_unknown: bool) -> Tuple[Optional[Overflow], str]:
        """Find an fp16 overflow that explains a failure, or that could cause one elsewhere.

        Also returns the text that goes before its note. With `range_is_unknown`, inputs up to 1000
        are tried as well.
        """
        if self.engine.precision == "fp32":
            return None, ""
        if self.failed_call:
            return self._trace(self.failed_call), ""
        call, scope = self._largest_passed, ""
        if call and range_is_unknown:
            scope = "Inputs from 0 to 1 were checked, and then inputs up to 1000. "
            feed = {
                name: np.asarray(array * _WIDE_SCALE, array.dtype)
                if array.dtype.kind == "f"
                else array
                for name, array in call.feed.items()
            }
            call = _Call("", feed, is_generated=True)
            statuses = {row.status for row in self._compare(call)}
            if FAILED in statuses:
                advice = f"{scope}On those the engine is wrong. If yours get that large: "
                return self._trace(call), advice
            if OK not in statuses:
                return None, ""
        if call is None or self.engine.precision != "fp16":
            return None, ""
        is_affordable = _TRACE_GROWTH * _size(call) <= board.available_memory()
        overflow = self._trace(call) if is_affordable else None
        if overflow is None or set(overflow.nodes) <= set(self.engine._source.keep_fp32):
            return None, ""
        return overflow, (
            f"{scope}This plan copes, perhaps as its fused kernels compute in fp32, but one for "
            "another GPU or TensorRT may not: "
        )

    def verdict(self) -> Tuple[bool, str]:
        counts = {s: sum(row.status == s for row in self.rows) for s in (OK, FAILED, SKIPPED)}
        passed = {row.output for row in self.rows if row.status == OK}
        unchecked = [info.name for info in self.model.outputs if info.name not in passed]
        tally = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
        text = f"{tally} at tolerance {self.tolerance:g}, with {self.engine.description}."
        if counts[FAILED]:
            return False, f"FAILED: {text}"
        if unchecked:
            return False, f"FAILED: no call could check {unchecked}; pass real inputs. {text}"
        return True, f"OK: {text}"

    def _compare(self, call: _Call) -> List[Comparison]:
        try:
            expected = self.reference.run(call.feed)
        except Exception as error:
            reason = f"ONNX Runtime cannot run it: {' '.join(str(error).split())}"
            if call.is_generated:
                return self._rows_for_all_outputs(call.label, SKIPPED, reason[:200])
            raise InputError(f"{call.label} does not fit {self.model.label}. {reason}") from None
        if call.is_generated and not self.reference.is_finite(expected):
            return self._rows_for_all_outputs(
                call.label, SKIPPED, "the model gives NaN or Inf on random data"
            )
        try:
            got = self.engine.infer({name: call.feed[name] for name in self._input_names})
        except Error as error:
            if not call.is_generated and isinstance(error, ValueError):
                raise
            is_too_large = call.is_generated and isinstance(error, OutOfMemoryError)
            return self._rows_for_all_outputs(
                call.label, SKIPPED if is_too_large else FAILED, str(error)
            )
        return self.reference.judge(call.label, got, expected, self.tolerance)

    def _rows_for_all_outputs(self, label: str, status: str, remark: str) -> List[Comparison]:
        return [Comparison(label, info.name, status, remark=remark) for info in self.model.outputs]

    def _trace(self, call: _Call) -> Optional[Overflow]:
        try:
            return find_overflow(self.model, self.engine.profiles, call.feed)
        except Exception as error:  # such as no memory for every tensor at once
            _log.warning("The search for an fp16 overflow failed: %s", error)
            return None

    def _unused_inputs(self) -> Feed:
        return {
            name: np.zeros(tuple(map(abs, shape)), dtype)
            for name, dtype, shape in self.model.inputs
            if name not in self._input_names
        }


def _size(call: _Call) -> int:
    return sum(array.nbytes for array in call.feed.values())


def _peak(call: _Call) -> float:
    return max(map(peak, call.feed.values()))


def _overflow_note(overflow: Overflow) -> str:
    return (
        f"fp16 ends at 65504, and {overflow.where} is the first to pass that, with "
        f"{overflow.value:.3g}. Build with keep_fp32={overflow.nodes} "
        f"(--keep-fp32 {','.join(overflow.nodes)})."
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _read_range(bounds: Any) -> Tuple[float, float]:
    is_pair = isinstance(bounds, (tuple, list)) and len(bounds) == 2
    if not (is_pair and all(map(_is_number, bounds)) and 0 <= bounds[1] - bounds[0] < math.inf):
        raise option_error(bounds, "input_range", "(low, high), as (0, 255)")
    return float(bounds[0]), float(bounds[1])
