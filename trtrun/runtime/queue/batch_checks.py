"""Refusing `batch_wait=` for a model whose first axis is not a batch of independent rows."""

import logging
import math
from typing import Dict, List, Optional, Set, Tuple

import numpy as np

from trtrun.errors import Error, InputError, ShapeError
from trtrun.profiles import Shape, format_shape, volume
from trtrun.runtime.context import Context
from trtrun.runtime.graphs import agree
from trtrun.runtime.runtime import Runtime
from trtrun.runtime.signature import Key
from trtrun.shapes.planning import batch_axis
from trtrun.verification.report import compare

Batch = List[np.ndarray]
Answers = Dict[str, List[np.ndarray]]

_log = logging.getLogger(__name__)

_ADVICE = "Leave batch_wait= out for this model."
# fp32 leaves room for TF32. A ready plan does not tell its precision, so it may be int8.
_TOLERANCES = {"fp32": 1e-2, "fp16": 5e-2, "int8": 2e-1, None: 2e-1}


def refuse_unbatchable(runtime: Runtime) -> None:
    _check_inputs(runtime)
    _check_output_shapes(runtime)
    failure = ""
    for key, rows in _small_batches(runtime):
        pool = runtime.pools[0]
        try:
            shapes = runtime.output_shapes(key)
            mixed = pool.lane.call(pool.run_uncounted, key, _output_that_mixes_rows)
            has_rows = all(shape[:1] == key[0][:1] for shape in shapes.values())
            may_differ = has_rows and not mixed and rows < key[0][0]
            differs = may_differ and _output_that_differs_alone(runtime, key, rows)
        except Error as error:
            failure = str(error)
            continue
        check_rows(shapes, key[0][0])
        if mixed:
            raise InputError(
                f"batch_wait= joins calls along the first axis, but a row of output '{mixed}' "
                f"changes with the input's other rows, so that axis is no batch. {_ADVICE}"
            )
        if differs:
            raise InputError(
                f"output '{differs}' differs between a batch and the same call run alone, so it "
                f"depends on a row's position or on the batch's size. {_ADVICE}"
            )
        return
    if failure:
        _log.warning("No trial batch ran, so nothing shows that batching is safe: %s", failure)


def check_rows(shapes: Dict[str, Shape], rows: int) -> None:
    for name, shape in shapes.items():
        if shape[:1] != (rows,):
            raise InputError(
                f"batch_wait= needs a batch axis first in every output, but for a batch of {rows} "
                f"'{name}' is {format_shape(shape)}. {_ADVICE}"
            )


def _check_inputs(runtime: Runtime) -> None:
    signature = runtime.model.signature
    for name, _, shape in signature.inputs:
        if name in signature.shape_inputs or shape[:1] != (-1,):
            raise InputError(
                f"batch_wait= needs every input to vary in its first axis, but '{name}' is "
                f"{format_shape(shape)}. Declare a larger batch with shapes= or max_batch=."
            )
    model = runtime.model.model
    for info in model.inputs if model else ():
        axis = model and batch_axis(model, info)
        if axis:
            raise InputError(
                f"batch_wait= joins calls along the first axis, but the model names axis "
                f"{axis} of '{info.name}' as its batch. Leave batch_wait= out, or export the "
                "model with its batch first."
            )


def _check_output_shapes(runtime: Runtime) -> None:
    """Check the outputs' first axis at two batch sizes, since one could match by chance."""
    model = runtime.model
    corners = {
        model.signature.key_of(profile, corner)
        for profile in model.dispatcher.profiles
        for corner in ("min", "opt", "max")
    }
    checked: List[int] = []
    for key in sorted(corners):
        if len(checked) < 2 and key[0][0] not in checked:
            try:
                shapes = runtime.output_shapes(key)
            except ShapeError:
                continue
            check_rows(shapes, key[0][0])
            checked.append(key[0][0])


def _small_batches(runtime: Runtime) -> List[Tuple[Key, int]]:
    """List batches to try, each with the rows of the smallest call that the plan takes for it.

    The best are first: those with a smaller call to compare; then exact profiles, which get a
    context anyway; then `opt`, which is likelier to run than `min`.
    """
    signature, dispatcher = runtime.model.signature, runtime.model.dispatcher
    least = {max(1, signature.key_of(profile, "min")[0][0]) for profile in dispatcher.profiles}
    sizes = sorted(least | {2 * rows for rows in least})
    found = []
    for profile in dispatcher.profiles:
        for corner in ("opt", "min"):
            shapes = signature.key_of(profile, corner)
            keys = [tuple((rows, *shape[1:]) for shape in shapes) for rows in sizes]
            held = list(filter(dispatcher.holders, keys))[:2]
            if held and held[-1][0][0] > 1:
                rank = len(held) < 2, not profile.is_exact, corner == "min"
                found.append((rank, sum(map(volume, held[-1])), held[-1], held[0][0][0]))
    return list(dict.fromkeys((key, rows) for *_, key, rows in sorted(found)))


def _output_that_differs_alone(runtime: Runtime, key: Key, rows: int) -> Optional[str]:
    """Find an output for which a batch of `key` disagrees with calls of `rows` rows.

    The two may run different kernels, so only a difference that three batches show counts.
    """
    random, dtypes = np.random.RandomState(1), [i.dtype for i in runtime.model.signature.inputs]
    suspects = {info.name for info in runtime.model.plan.outputs}
    tolerance = _TOLERANCES[runtime.model.precision]
    for scale in (1, 0.5, 0.25):
        batch = [_noise(random, shape, dtype) for shape, dtype in zip(key, dtypes)]
        batch = [array * scale if array.dtype.kind == "f" else array for array in batch]
        together, alone = _run_both_ways(runtime, batch, rows)
        errors = {name: _error(together[name], alone[name]) for name in suspects}
        if max(errors.values()) <= tolerance:
            return None
        # A nudge makes all that follows round anew. That shows how far rounding alone moves an
        # output, which is far indeed where it reorders near ties, as in a TopK.
        nudged = _run_both_ways(runtime, [_nudge(random, x, tolerance / 10) for x in batch], rows)
        for name, error in errors.items():
            noise = max(map(_error, [n[name] for n in nudged], (together[name], alone[name])))
            if error <= tolerance + 3 * noise:
                suspects.remove(name)
        if not suspects:
            return None
    return min(suspects)


def _run_both_ways(runtime: Runtime, batch: Batch, rows: int) -> Tuple[Answers, Answers]:
    """Run a batch, and its first and last `rows` alone. Gives each way's answers for those."""

    def run(arrays: Batch) -> Dict[str, np.ndarray]:
        pool, key = runtime.pools[0], tuple(array.shape for array in arrays)
        return pool.lane.call(pool.run_uncounted, key, lambda context: context.infer(arrays))

    ends, whole = (slice(rows), slice(-rows, None)), run(batch)
    calls = [run([array[end] for array in batch]) for end in ends]
    together = {name: [answer[end] for end in ends] for name, answer in whole.items()}
    return together, {name: [call[name] for call in calls] for name in whole}


def _error(answers: Batch, others: Batch) -> float:
    """Return the worst error as `verify` measures it: infinite for a NaN or another shape."""
    errors = (compare("", "", a, b, 0, is_late=False).error for a, b in zip(answers, others))
    return max(math.inf if error is None else error for error in errors)


def _nudge(random: np.random.RandomState, array: np.ndarray, share: float) -> np.ndarray:
    steps = np.resize(random.choice([-1, 1], 4099), array.shape)
    if array.dtype.kind == "f":
        return (array * (1 + share * steps)).astype(array.dtype)
    return array + (steps > 0) if array.dtype == np.uint8 else array


def _output_that_mixes_rows(context: Context) -> Optional[str]:
    """Find an output in which one row's answer depends on another row's input."""
    random = np.random.RandomState(0)
    batch = [_noise(random, info.shape, info.dtype) for info in context.inputs.values()]
    for changed, others in ((0, slice(1, None)), (-1, slice(-1))):
        other_batch = _with_another_row(batch, changed)
        moved = _outputs_that_move(context, batch, other_batch, others)
        if moved:  # a refusal must not rest on one stray answer
            moved &= _outputs_that_move(context, batch, other_batch, others)
        if moved:
            return min(moved)
    return None


def _outputs_that_move(context: Context, batch: Batch, other: Batch, rows: slice) -> Set[str]:
    """Name the outputs whose `rows` differ between the batches, but not from run to run."""
    before, changed, after = map(context.infer, (batch, other, batch))
    return {
        name
        for name, answer in before.items()
        if answer.ndim
        and agree(after[name], answer)
        and not agree(changed[name][rows], answer[rows])
    }


def _noise(random: np.random.RandomState, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Make random data from 0 to 1, which is valid as an index too. uint8 goes up to 100."""
    values = np.resize(random.rand(4099), shape) * (100 if dtype == np.uint8 else 1)
    return (values if dtype.kind == "f" else values.round()).astype(dtype)


def _with_another_row(batch: Batch, row: int) -> Batch:
    batch = [array.copy() for array in batch]
    for array in batch:
        # Where the type allows, its range moves too: a network may scale by the batch's.
        if array.dtype.kind == "f":
            array[row] = 3 - 4 * array[row]
        else:
            array[row] = (255 if array.dtype == np.uint8 else 1) - array[row]
    return batch
