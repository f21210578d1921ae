"""Refusing `batch_wait=` for a model whose first axis is not a batch of independent rows."""

import logging
from typing import Dict, List, Optional, Set

import numpy as np

from trtrun.building.planning import batch_axis
from trtrun.errors import Error, InputError, ShapeError
from trtrun.profiles import Shape, format_shape, volume
from trtrun.runtime.context import Context
from trtrun.runtime.core import Core
from trtrun.runtime.graphs import agree
from trtrun.runtime.signature import Key

Batch = List[np.ndarray]

_log = logging.getLogger(__name__)

_ADVICE = "Leave batch_wait= out for this model."


def refuse_unbatchable(core: Core) -> None:
    _check_inputs(core)
    _check_output_shapes(core)
    failure = ""
    for key in _small_batches(core):
        pool = core.pools[0]
        try:
            shapes = core.output_shapes(key)
            mixed = pool.lane.call(pool.try_out, key, _output_that_mixes_rows)
        except Error as error:
            failure = str(error)
            continue
        check_rows(shapes, key[0][0])
        if mixed:
            raise InputError(
                f"batch_wait= joins calls along the first axis, but a row of output '{mixed}' "
                f"changes with the input's other rows, so that axis is no batch. {_ADVICE}"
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


def _check_inputs(core: Core) -> None:
    signature = core.setup.signature
    for name, _, shape in signature.inputs:
        if name in signature.shape_inputs or shape[:1] != (-1,):
            raise InputError(
                f"batch_wait= needs every input to vary in its first axis, but '{name}' is "
                f"{format_shape(shape)}. Declare a larger batch with shapes= or max_batch=."
            )
    model = core.source.model
    for info in model.inputs if model else ():
        axis = model and batch_axis(model, info)
        if axis:
            raise InputError(
                f"batch_wait= joins calls along the first axis, but the model names axis "
                f"{axis} of '{info.name}' as its batch. Leave batch_wait= out, or export the "
                "model with its batch first."
            )


def _check_output_shapes(core: Core) -> None:
    """Two batch sizes tell a batch axis from one that is as long by chance."""
    setup = core.setup
    corners = {
        setup.signature.key_of(profile, corner)
        for profile in setup.dispatcher.profiles
        for corner in ("min", "opt", "max")
    }
    checked: List[int] = []
    for key in sorted(corners):
        if len(checked) < 2 and key[0][0] not in checked:
            try:
                shapes = core.output_shapes(key)
            except ShapeError:
                continue
            check_rows(shapes, key[0][0])
            checked.append(key[0][0])


def _small_batches(core: Core) -> List[Key]:
    """Best first. Exact profiles get a context anyway, and `opt` is likelier to run than `min`."""
    signature, dispatcher = core.setup.signature, core.setup.dispatcher
    found = []
    for profile in dispatcher.profiles:
        rows = max(2, signature.key_of(profile, "min")[0][0])
        for corner in ("opt", "min"):
            key = tuple((rows, *shape[1:]) for shape in signature.key_of(profile, corner))
            if dispatcher.holders(key):
                found.append((not profile.is_exact, corner == "min", sum(map(volume, key)), key))
    return list(dict.fromkeys(key for *_, key in sorted(found)))


def _output_that_mixes_rows(context: Context) -> Optional[str]:
    """Change one row, and see if another's answer moves. One shape means the same rounding."""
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
    """Those that differ from run to run anyway tell nothing."""
    before, changed, after = map(context.infer, (batch, other, batch))
    return {
        name
        for name, answer in before.items()
        if answer.ndim
        and agree(after[name], answer)
        and not agree(changed[name][rows], answer[rows])
    }


def _noise(random: np.random.RandomState, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """From 0 to 1, which suits an index too; but bytes are pixels."""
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
