"""Operators that a parser lacks, spelled in older ones."""

import math
from typing import List, Sequence, Tuple

import numpy as np

from trtrun.onnx.element_types import BOOL
from trtrun.onnx.rewriting.site import Site, ints

_MOST_DIMS = 8


def hard_swish(at: Site) -> str:
    x = at.operand(0)
    return at.add("Mul", x, at.add("HardSigmoid", x, alpha=1 / 6, beta=0.5))


def mish(at: Site) -> str:
    x = at.operand(0)
    return at.add("Mul", x, at.add("Tanh", at.add("Softplus", x)))


def swish(at: Site) -> str:
    x, alpha = at.operand(0), at.get("alpha", 1.0)
    scaled = x if alpha == 1 else at.add("Mul", x, at.like(alpha))
    return at.add("Mul", x, at.add("Sigmoid", scaled))


def gelu(at: Site) -> str:
    x = at.operand(0)
    if at.get("approximate") == "tanh":
        factor = at.add("Add", at.add("Mul", at.add("Mul", x, x), at.like(0.044715)), at.like(1))
        inner = at.add("Mul", at.add("Mul", x, factor), at.like(math.sqrt(2 / math.pi)))
        step = at.add("Tanh", inner)
    else:
        step = at.add("Erf", at.add("Div", x, at.like(math.sqrt(2))))
    return at.add("Mul", at.add("Mul", x, at.add("Add", step, at.like(1))), at.like(0.5))


def _centre(at: Site, x: str, axes: Sequence[int]) -> Tuple[str, str]:
    mean = at.reduce("ReduceMean", x, axes)
    return at.add("Sub", x, mean), mean


def _root_mean_square(at: Site, x: str, axes: Sequence[int], epsilon: float) -> str:
    mean = at.reduce("ReduceMean", at.add("Mul", x, x), axes)
    return at.add("Sqrt", at.add("Add", mean, np.array(epsilon, np.float32)) if epsilon else mean)


def _trailing_axes(at: Site) -> Sequence[int]:
    axis = at.get("axis", -1)
    return range(-_MOST_DIMS, 0)[axis:] if axis < 0 else range(axis, len(at.dims()))


def layer_normalization(at: Site) -> List[str]:
    axes = _trailing_axes(at)
    centred, mean = _centre(at, at.as_float32(), axes)
    deviation = _root_mean_square(at, centred, axes, at.get("epsilon", 1e-5))
    y = at.add("Mul", at.from_float32(at.add("Div", centred, deviation)), at.operand(1))
    y = at.add("Add", y, at.operand(2)) if at.operand(2) else y
    return [y, mean, at.add("Reciprocal", deviation) if any(at.op.outputs[2:]) else ""]


def rms_normalization(at: Site) -> str:
    x = at.as_float32()
    root = _root_mean_square(at, x, _trailing_axes(at), at.get("epsilon", 1e-5))
    return at.add("Mul", at.from_float32(at.add("Div", x, root), 1), at.operand(1))


def group_normalization(at: Site) -> str:
    groups = at.get("num_groups")
    per_group = at.size(0, 1) // groups  # one scale for each group, or from opset 21 each channel
    grouped = at.add("Reshape", at.as_float32(), ints(0, groups, per_group, -1))
    centred, _ = _centre(at, grouped, (2, 3))
    deviation = _root_mean_square(at, centred, (2, 3), at.get("epsilon", 1e-5))
    scale, bias = (at.add("Reshape", at.operand(i), ints(groups, per_group, 1)) for i in (1, 2))
    y = at.add(
        "Add", at.add("Mul", at.from_float32(at.add("Div", centred, deviation)), scale), bias
    )
    return at.add("Reshape", y, at.add("Shape", at.operand(0)))


def mean_variance_normalization(at: Site) -> str:
    axes = at.get("axes", (0, 2, 3))
    centred, _ = _centre(at, at.as_float32(), axes)
    epsilon = np.array(at.get("epsilon", 1e-9), np.float32)
    deviation = at.add("Add", _root_mean_square(at, centred, axes, 0), epsilon)
    return at.from_float32(at.add("Div", centred, deviation))


def mod(at: Site) -> str:
    a, b = at.op.inputs

    def remainder(dividend: str, quotient: str) -> str:
        return at.add("Sub", dividend, at.add("Mul", quotient, b))

    # Without fmod the operands are integers, until opset 28.
    if (not at.get("fmod") and at.opset < 28) or at.like(0).dtype.kind != "f":
        rest = remainder(a, at.add("Div", a, b))  # Div truncates, so this has the sign of a
        if at.get("fmod"):
            return rest
        shifted = at.add("Add", rest, b)
        return remainder(shifted, at.add("Div", shifted, b))
    a, b = at.as_float32(0), at.as_float32(1)
    ratio = at.add("Div", a, b)
    whole = at.add("Floor", ratio)
    if at.get("fmod"):
        is_negative = at.add("Less", ratio, np.zeros((), np.float32))
        whole = at.add("Where", is_negative, at.add("Ceil", ratio), whole)
    return at.from_float32(remainder(a, whole))


def cast_like(at: Site) -> str:
    return at.add("Cast", at.operand(0), to=at.element_type(1))


def trilu(at: Site) -> str:
    x, rank = at.operand(0), len(at.dims())
    shape, zero, one = at.add("Shape", x), np.array(0, np.int64), np.array(1, np.int64)
    rows, columns = (
        at.add("Range", zero, at.add("Gather", shape, np.array(axis, np.int64)), one)
        for axis in (rank - 2, rank - 1)
    )
    diagonal = at.add("Sub", columns, at.add("Reshape", rows, ints(-1, 1)))
    is_cut = at.add("Less" if at.get("upper", 1) else "Greater", diagonal, at.operand(1) or zero)
    if at.fact().element_type == BOOL:  # Where takes no bools
        return at.add("And", x, at.add("Not", is_cut))
    return at.add("Where", is_cut, at.like(0), x)


def xor(at: Site) -> str:
    either, both = (at.add(op_type, *at.op.inputs) for op_type in ("Or", "And"))
    return at.add("And", either, at.add("Not", both))


def sign(at: Site) -> str:
    x, zero = at.operand(0), at.like(0)
    not_positive = at.add("Where", at.add("Less", x, zero), at.like(-1), x)  # NaN stays
    return at.add("Where", at.add("Greater", x, zero), at.like(1), not_positive)


def is_nan(at: Site) -> str:
    return at.add("Not", at.add("Equal", at.operand(0), at.operand(0)))


def is_inf(at: Site) -> str:
    # With no infinite constant, as TensorRT 8.5 compares wrongly with one.
    x, one = at.as_float32(), np.array(1, np.float32)
    is_half_itself = at.add("Equal", at.add("Mul", x, np.array(0.5, np.float32)), x)
    above, below = at.add("Greater", x, one), at.add("Less", x, np.array(-1, np.float32))
    signs = {(1, 0): above, (0, 1): below}
    wanted = at.get("detect_positive", 1), at.get("detect_negative", 1)
    has_sign = signs.get(wanted) or at.add("Or" if all(wanted) else "And", above, below)
    return at.add("And", is_half_itself, has_sign)
