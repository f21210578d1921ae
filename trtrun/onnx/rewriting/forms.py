"""Forms of an operator that a parser misreads or refuses: how to tell each, and its rewrite."""

from typing import Any, Dict, List, Sequence

import numpy as np

from trtrun.onnx.element_types import FLOAT16, FLOAT32, FLOAT64, INT32, INT64
from trtrun.onnx.rewriting.site import NotRewritableError, Operand, Site, ints
from trtrun.profiles import volume

_END = 2**31 - 1  # for Slice: past the end of any axis, in TensorRT 8's 32 bits
_MAX_INDICES = 1 << 20


def _indices(count: int) -> np.ndarray:
    if count > _MAX_INDICES:
        raise NotRewritableError
    return np.arange(count, dtype=np.int64)


def is_foldable(at: Site) -> bool:
    return all(fact.value is not None for fact in at.results())


def fold(at: Site) -> List[str]:
    return [at.add("Constant", value=fact.value) for fact in at.results()]


def rounds_a_size(at: Site) -> bool:
    """Whether a Cast turns a float that is known into an integer that decides a shape."""
    if at.get("to") not in (INT32, INT64) or not at.decides_a_shape():
        return False
    return at.fact().element_type in (FLOAT32, FLOAT64) and is_foldable(at)


def foldable_operands(at: Site, positions: Sequence[int]) -> Dict[int, Any]:
    """Return the values of those inputs that are computed, but only from constants and shapes."""
    values = {i: at.fact(i).value for i in positions if at.is_computed(i)}
    return {position: value for position, value in values.items() if value is not None}


def keeps_an_axis(at: Site) -> bool:
    """Whether a reduction has an input 'axes', and would differ if it reduced every axis."""
    axes = at.listed(1)
    if not axes:
        return axes is None
    dims = at.fact().dims
    if dims is None:
        return True
    kept = {n for axis, n in enumerate(dims) if axis not in axes and axis - len(dims) not in axes}
    return not kept <= ({1} if at.get("keepdims", 1) else set())


def axes_as_attribute(at: Site) -> List[str]:
    return at.again(at.op.inputs[:1], axes=tuple(at.values(1)) or None, noop_with_empty_axes=None)


def log_sum_exp(at: Site) -> str:
    powers = at.add("Exp", at.operand(0))
    return at.add("Log", at.reduce("ReduceSum", powers, at.values(1), at.get("keepdims", 1)))


def reduces_nothing(at: Site) -> bool:
    return bool(at.get("noop_with_empty_axes")) and not at.get("axes") and at.listed(1) == []


def without_reducing(at: Site) -> str:
    """Apply what a reduction does to each element besides reducing."""
    x, kind = at.operand(0), at.op.op_type
    if kind == "ReduceSumSquare":
        return at.add("Mul", x, x)
    return at.add(
        {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}.get(kind, "Identity"), x
    )


def reorders_axes(at: Site) -> bool:
    axes, dims = at.get("axes", ()), at.fact().dims if at.get("axes") else None
    count = len(axes if dims is None else dims)
    return axes not in (tuple(range(count)), tuple(range(-count, 0)))


def resize_all_axes(at: Site) -> List[str]:
    x, axes, rank = at.operand(0), at.get("axes"), len(at.dims())
    # Each axis takes its number from the input, or else from a list of defaults behind that.
    picks = np.arange(rank, dtype=np.int64) + len(axes)
    picks[list(axes)] = range(len(axes))
    if at.operand(3):
        sizes = at.add("Gather", at.add("Concat", at.operand(3), at.add("Shape", x), axis=0), picks)
        return at.again([x, "", "", sizes], axes=None)
    scales = np.array(at.values(2) + [1] * rank, np.float32)[picks]
    return at.again([x, "", scales], axes=None)


def pads_with_a_value(at: Site) -> bool:
    is_constant = at.get("mode", "constant") == "constant"
    return is_constant and at.listed(2) not in ([], [0])


def pad_all_axes(at: Site) -> List[str]:
    if not at.operand(3):
        return at.again()
    axes = at.values(3)
    # Each end of each axis takes its number from the pads, or else from a zero behind them.
    picks = np.full((2, len(at.dims())), 2 * len(axes), np.int64)
    picks[:, axes] = np.arange(2 * len(axes)).reshape(2, -1)
    pads: Operand
    if at.listed(1) is None:
        pads = at.add("Gather", at.add("Concat", at.operand(1), ints(0), axis=0), picks.ravel())
    else:
        pads = ints(*at.values(1), 0)[picks.ravel()]
    return at.again([at.operand(0), pads, at.operand(2)])


def pad_value_is_no_float32(at: Site) -> bool:
    is_other = not at.is_computed(2) and at.fact(2).element_type not in (0, FLOAT32, FLOAT64)
    return is_other and pads_with_a_value(at)


def pad_by_zeros(at: Site) -> str:
    if at.element_type(2) == FLOAT16:
        value = np.array(at.values(2)[0], np.float32)
        return at.from_float32(at.again([at.as_float32(), at.operand(1), value])[0])
    (padded,) = at.again([at.add("Sub", at.operand(0), at.operand(2)), at.operand(1)])
    return at.add("Add", padded, at.operand(2))  # exact for integers, even if they overflow


def pad_by_gathering(at: Site) -> str:
    x, pads = at.operand(0), at.values(1) or at.get("pads")
    if min(pads) < 0 or max(pads) > _MAX_INDICES:
        raise NotRewritableError
    for axis, ends in enumerate(zip(pads, pads[len(pads) // 2 :])):
        if any(ends):
            indices = np.pad(_indices(at.size(axis)), ends, at.get("mode"))
            x = at.add("Gather", x, indices, axis=axis)
    return x


def splits_unevenly(at: Site) -> bool:
    if at.get("num_outputs", 1) == 1:
        return False
    dims = at.fact().dims
    size = dims and dims[at.get("axis", 0)]
    return not isinstance(size, int) or size % at.get("num_outputs") != 0


def split_by_slices(at: Site) -> List[str]:
    x, axis, parts = at.operand(0), at.get("axis", 0), at.get("num_outputs")
    if parts != len(at.op.outputs):
        raise NotRewritableError
    dims = at.fact().dims
    cuts: List[Operand]
    if dims and isinstance(dims[axis], int):
        cuts = [ints(-(-dims[axis] // parts) * part) for part in range(1, parts)]
    else:
        size = at.add("Slice", at.add("Shape", x), ints(axis), ints(axis + 1 or _END), ints(0))
        chunk = at.add("Div", at.add("Add", size, ints(parts - 1)), ints(parts))
        cuts = [at.add("Mul", chunk, ints(part)) for part in range(1, parts)]
    pairs = zip([ints(0), *cuts], [*cuts, ints(_END)])
    return [at.add("Slice", x, start, end, ints(axis)) for start, end in pairs]


def slices_the_shape(at: Site) -> bool:
    part = slice(at.get("start", 0), at.get("end"))
    if part == slice(0, None):
        return False
    dims = at.fact().dims
    return dims is None or dims[part] != dims


def shape_and_slice(at: Site) -> str:
    (shape,) = at.again(start=None, end=None)
    return at.add("Slice", shape, ints(at.get("start", 0)), ints(at.get("end", _END)), ints(0))


def top_k_of_negated(at: Site) -> List[str]:
    values, indices = at.again(at.replacing({0: at.add("Neg", at.operand(0))}), largest=None)
    return [values and at.add("Neg", values), indices]


def scales_axis_one(at: Site) -> bool:
    if at.opset < 13 or "axis" in at.op.attributes or at.is_computed(1):
        return False
    count = volume(at.fact(1).dims or ())
    if count == 1:
        return False
    # Some old exporters leave the axis out and mean 0. Their scales do not fit axis 1.
    dims = at.fact().dims
    return dims is None or (len(dims) > 1 and (dims[1] == count or not isinstance(dims[1], int)))


def sequence_first(at: Site) -> List[str]:
    """Run a recurrent operator with its batch on the second axis."""
    states = [position for position in (0, 5, 6) if at.operand(position)]
    swapped: Dict[int, Operand] = {
        position: at.add("Transpose", at.operand(position), perm=(1, 0, 2)) for position in states
    }
    outputs = at.again(at.replacing(swapped), layout=None)
    orders = [(2, 0, 1, 3), (1, 0, 2), (1, 0, 2)]
    return [name and at.add("Transpose", name, perm=order) for name, order in zip(outputs, orders)]


def blocks_by_channel(at: Site) -> str:
    """Reorder SpaceToDepth's channels from its usual mode to CRD."""
    channels, cells = at.size(1), at.get("blocksize") ** 2
    order = _indices(cells * channels).reshape(cells, channels).T.ravel()
    return at.add("Gather", at.again(mode=None)[0], order, axis=1)


def flattens_a_matrix(at: Site) -> bool:
    dims, axis = at.fact().dims, at.get("axis", 1)
    return dims is not None and len(dims) <= 2 and (len(dims), abs(axis)) != (2, 1)


def flatten_by_reshape(at: Site) -> str:
    is_row = not at.dims()[: at.get("axis", 1)]
    return at.add("Reshape", at.operand(0), ints(1, -1) if is_row else ints(-1, 1))
