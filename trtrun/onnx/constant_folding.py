"""Computing small constant tensors with NumPy, as exporters leave them around shapes."""

import functools
from typing import Any, Callable, Dict, Sequence

import numpy as np

from trtrun.onnx.element_types import INT64
from trtrun.onnx.flow import op_types
from trtrun.onnx.operator_dims import Operands, slices
from trtrun.onnx.ops import Op

_ONLY_RESHAPES = op_types("Identity Reshape Flatten Squeeze Unsqueeze")
# Only functions that round alike on every machine, so that the cache's key need not hold them.
_ELEMENTWISE: Dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Ceil": np.ceil,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
    "Xor": np.logical_xor,
}
_REDUCTIONS: Dict[str, Callable[..., Any]] = {
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
}


def fold(op: Op, items: Sequence[Any], dims: Any) -> Any:
    """Return the node's first output, which has `dims`, or None if it is not computed here.

    Items may hold `Symbol`s, which pass only through the operators that move data. Shape and Size
    are given their input's dims as its items, and ConstantOfShape its value as a second operand.
    """
    kind, first = op.op_type, items[0]
    x = Operands(op, [getattr(array, "shape", None) for array in items], items)
    has_symbols = [array is not None and array.dtype == object for array in items]
    if kind in _ONLY_RESHAPES:
        return first.reshape(dims)
    if kind == "Shape":
        return first[op.get("start") : op.get("end")]
    if kind == "Concat":
        return np.concatenate(items, op.get("axis"))
    if kind == "Cast" and op.get("to") == INT64:
        return first
    if kind == "Size" and not has_symbols[0]:
        return np.prod(first)
    if any(has_symbols[1:]):
        return None
    if kind == "Gather":
        return np.take(first, items[1], op.get("axis", 0))
    if kind == "Slice":
        for axis, indices in slices(x).items():
            first = np.take(first, np.array(indices, np.int64), axis)
        return first
    if has_symbols[0] or op.get("broadcast"):
        return None
    if kind in _ELEMENTWISE:
        return _ELEMENTWISE[kind](*items)
    if kind in _REDUCTIONS and first.size and not op.get("noop_with_empty_axes"):
        return np.reshape(_REDUCTIONS[kind](first, tuple(x.values(1, "axes")) or None), dims)
    if kind in ("Cast", "CastLike"):
        return first  # the caller gives it its type
    if kind == "Mod":
        return np.fmod(*items) if op.get("fmod") else np.mod(*items)
    if kind == "Transpose":
        return first.transpose(op.get("perm") or None)
    if kind in ("Expand", "ConstantOfShape"):
        return np.broadcast_to(first if kind == "Expand" else items[1].reshape(()), dims)
    if kind == "Range":
        return first + np.arange(dims[0]) * items[2]
    return None
