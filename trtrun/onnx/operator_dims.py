"""The dims of each common operator's outputs, from those of its inputs.

An operand whose rank or value is unknown is None, and a function that needs it raises.
"""

import math
from operator import floordiv
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from trtrun.onnx.flow import REDUCTIONS, op_types
from trtrun.onnx.ops import Op
from trtrun.profiles import volume


class Symbol:
    """A size that is not known. One object stands for one size, wherever it appears."""

    def __init__(self, origin: Optional[Tuple[str, int]] = None) -> None:
        self.origin = origin  # the input and the axis, if it is one of theirs


Dims = Tuple[Any, ...]  # each is an int or a Symbol


class Operands:
    """A node with its inputs' dims and items."""

    def __init__(self, op: Op, dims: Sequence[Any], items: Sequence[Any]) -> None:
        self.op, self.get, self.dims, self._items = op, op.get, dims, items

    def values(self, position: int, attribute: str = "") -> Any:
        """Return an input as a list, or else the attribute that it was in older opsets."""
        if self.op.operand(position):
            return self._items[position].ravel().tolist()
        return list(self.get(attribute, ()))

    def axis(self, default: Optional[int] = 0) -> int:
        return range(len(self.dims[0]))[self.get("axis", default)]


def is_fixed(dims: Sequence[Any]) -> bool:
    return all(isinstance(dim, int) and dim >= 0 for dim in dims)


def output_dims(op: Op, dims: Sequence[Any], items: Sequence[Any]) -> List[Dims]:
    """Return the dims of the node's first outputs, as far as they can be told."""
    x = Operands(op, dims, items)
    if op.op_type == "Split":
        return _split(x)
    if op.op_type not in _FUNCTIONS:
        return []
    first = tuple(_FUNCTIONS[op.op_type](x))
    return [first] * (2 if op.op_type == "TopK" else 1)


def slices(x: Operands) -> Dict[int, Any]:
    """Return the indices that a Slice takes on each axis that it names, or None if unknown."""
    starts, ends = x.values(1, "starts"), x.values(2, "ends")
    axes = x.values(3, "axes") or range(len(starts))
    found: Dict[int, Any] = {}
    for axis, start, end, step in zip(axes, starts, ends, x.values(4) or [1] * len(starts)):
        axis = range(len(x.dims[0]))[axis]
        size, found[axis] = x.dims[0][axis], None
        if all(isinstance(n, int) for n in (size, start, end, step)):
            start, end = (n + size * (n < 0) for n in (start, end))
            last = size - (step < 0)
            found[axis] = range(min(max(start, 0), last), min(max(end, -(step < 0)), last), step)
    return found


def _sized(function: Callable[..., Any], *sizes: Any) -> Any:
    return Symbol() if any(isinstance(n, Symbol) for n in sizes) else int(function(*sizes))


def _product(dims: Sequence[Any]) -> Any:
    rest = [dim for dim in dims if dim != 1]
    return rest[0] if len(rest) == 1 else _sized(lambda *sizes: volume(sizes), *rest)


def _with(dims: Dims, axis: int, *sizes: Any) -> Dims:
    return (*dims[:axis], *sizes, *dims[axis + 1 :])


def _broadcast(*operands: Sequence[Any]) -> List[Any]:
    result = []
    for axis in range(-max(map(len, operands)), 0):
        sizes = {dims[axis] for dims in operands if len(dims) >= -axis} - {1} or {1}
        sizes = {size for size in sizes if isinstance(size, int)} or sizes
        result.append(sizes.pop() if len(sizes) == 1 else Symbol())
    return result


def _elementwise(x: Operands) -> Any:
    return x.dims[0] if x.get("broadcast") else _broadcast(*x.dims)  # as before opset 7


def _windows(x: Operands, kernel: Sequence[int]) -> List[Any]:
    count, padding = len(kernel), x.get("auto_pad", "NOTSET")
    pads = x.get("pads") if padding == "NOTSET" and x.get("pads") else (0,) * 2 * count
    result = []
    for axis, size in enumerate(x.dims[0][2:]):
        stride, dilation = ((x.get(n) or (1,) * count)[axis] for n in ("strides", "dilations"))
        slack = pads[axis] + pads[axis + count] - (kernel[axis] - 1) * dilation - 1
        if isinstance(size, Symbol):
            result.append(size if (stride, slack) == (1, -1) else Symbol())
        elif padding.startswith("SAME"):
            result.append(-(-size // stride))
        elif x.get("ceil_mode") and (size + slack) % stride:  # runtimes differ on the last window
            result.append(Symbol())
        else:
            result.append((size + slack) // stride + 1)
    return result


def _conv(x: Operands) -> Any:
    return [x.dims[0][0], x.dims[1][0], *_windows(x, x.dims[1][2:])]


def _conv_transpose(x: Operands) -> Any:
    channels = _product([x.dims[1][1], x.get("group", 1)])
    return [x.dims[0][0], channels, *(Symbol() for _ in x.dims[0][2:])]


def _matmul(x: Operands) -> Any:
    a, b = x.dims
    return [*_broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]


def _gemm(x: Operands) -> Any:
    (m, k), (_, n) = x.dims[0], x.dims[1][:: -1 if x.get("transB") else 1]
    return [k if x.get("transA") else m, n]


def _reshape(x: Operands) -> Any:
    old, wanted = x.dims[0], x.values(1, "shape")
    new = []
    for axis, size in enumerate(wanted):
        if size == 0 and not x.get("allowzero"):
            size = Symbol() if old is None else old[axis]
        # A computed size may be -1 or 0. An input's own size is neither.
        new.append(Symbol() if isinstance(size, Symbol) and not size.origin else size)
    if -1 not in new:
        return new
    left = [Symbol()] if old is None else list(old)
    divisors = []
    for size in new:
        if isinstance(size, Symbol) and size in left:
            left.remove(size)
        elif size != -1:
            divisors.append(size)
    return _with(tuple(new), new.index(-1), _sized(floordiv, _product(left), _product(divisors)))


def _flatten(x: Operands) -> Any:
    axis = x.get("axis", 1)
    return [_product(x.dims[0][:axis]), _product(x.dims[0][axis:])]


def _squeeze(x: Operands) -> Any:
    dims = x.dims[0]
    axes = [range(len(dims))[axis] for axis in x.values(1, "axes")]
    axes = axes or [axis for axis, size in enumerate(dims) if int(size) == 1]
    return [size for axis, size in enumerate(dims) if axis not in axes]


def _unsqueeze(x: Operands) -> Any:
    dims, axes = list(x.dims[0]), x.values(1, "axes")
    for axis in sorted(range(len(dims) + len(axes))[axis] for axis in axes):
        dims.insert(axis, 1)
    return dims


def _concat(x: Operands) -> Any:
    joined = _sized(lambda *sizes: sum(sizes), *(dims[x.axis(None)] for dims in x.dims))
    dims = [next((n for n in sizes if isinstance(n, int)), sizes[0]) for sizes in zip(*x.dims)]
    return _with(tuple(dims), x.axis(None), joined)


def _split(x: Operands) -> List[Dims]:
    size, count = x.dims[0][x.axis()], len(x.op.outputs)
    sizes = x.values(1, "split")
    if not sizes:
        chunk = _sized(lambda n: -(-n // count), size)
        sizes = [chunk] * (count - 1) + [_sized(lambda n: n - chunk * (count - 1), size)]
    return [_with(x.dims[0], x.axis(), n) for n in sizes]


def _slice(x: Operands) -> Any:
    taken = {axis: Symbol() if at is None else len(at) for axis, at in slices(x).items()}
    return [taken.get(axis, size) for axis, size in enumerate(x.dims[0])]


def _reduce(x: Operands) -> Any:
    dims = x.dims[0]
    axes = [x.axis()] if x.op.op_type.startswith("Arg") else x.values(1, "axes")
    if not axes and not x.get("noop_with_empty_axes"):
        axes = range(len(dims))
    axes = [range(len(dims))[axis] for axis in axes]
    keeps = x.get("keepdims", 1)
    return [1 if axis in axes else n for axis, n in enumerate(dims) if keeps or axis not in axes]


def _pad(x: Operands) -> Any:
    dims, pads = list(x.dims[0]), x.values(1, "pads")
    axes = x.values(3) or range(len(dims))
    for index, axis in enumerate(axes):
        ends = pads[index], pads[index + len(axes)]
        if ends != (0, 0):
            dims[axis] = _sized(lambda *sizes: sum(sizes), dims[axis], *ends)
    return dims


def _resize(x: Operands) -> Any:
    dims = list(x.dims[0])
    axes = x.get("axes") or range(len(dims))
    try:
        scales = [] if x.op.operand(3) else x.values(min(2, len(x.op.inputs) - 1) or 1, "scales")
        sizes = x.values(3)
    except AttributeError:  # they are computed, which leaves only the rank known
        return [Symbol() for _ in dims]
    for axis, scale in zip(axes, scales):
        if scale != 1:
            dims[axis] = _sized(lambda n, by: np.float32(n) * np.float32(by), dims[axis], scale)
    for axis, size in zip(axes, sizes):
        dims[axis] = size if x.get("keep_aspect_ratio_policy", "stretch") == "stretch" else Symbol()
    return dims


def _move_blocks(x: Operands) -> Any:
    (batch, *sizes), block = x.dims[0], x.get("blocksize")
    deep, flat = (block**2, 1) if x.op.op_type == "SpaceToDepth" else (1, block**2)
    rows = [_sized(lambda n: n * block // deep, size) for size in sizes[1:]]
    return [batch, _sized(lambda n: n * deep // flat, sizes[0]), *rows]


def _range(x: Operands) -> Any:
    ends = [x.values(position)[0] for position in range(3)]
    if not all(isinstance(n, Symbol) or n == int(n) for n in ends):  # it depends on the rounding
        return [Symbol()]
    return [_sized(lambda start, end, step: max(math.ceil((end - start) / step), 0), *ends)]


_KEEPS_DIMS = op_types(
    "Abs Acos Asin Atan BatchNormalization Cast CastLike Ceil Celu Clip Cos CumSum "
    "DequantizeLinear Dropout Elu Erf Exp Floor Gelu GroupNormalization HardSigmoid HardSwish "
    "Identity InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Log LogSoftmax "
    "LpNormalization Mish Neg Not PRelu QuantizeLinear Reciprocal Relu Round ScatterElements "
    "ScatterND Selu Sigmoid Sign Sin Softmax Softplus Softsign Sqrt Tan Tanh Trilu"
)
_BROADCASTS = op_types(
    "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub "
    "Sum Where Xor BitwiseAnd BitwiseOr BitwiseXor"
)
_FUNCTIONS: Dict[str, Callable[[Operands], Any]] = {
    **dict.fromkeys(_KEEPS_DIMS, lambda x: x.dims[0]),
    **dict.fromkeys(_BROADCASTS, _elementwise),
    **dict.fromkeys(REDUCTIONS | op_types("ArgMax ArgMin"), _reduce),
    **dict.fromkeys(op_types("Resize Upsample"), _resize),
    **dict.fromkeys(op_types("DepthToSpace SpaceToDepth"), _move_blocks),
    **dict.fromkeys(
        op_types("MaxPool AveragePool LpPool"),
        lambda x: [*x.dims[0][:2], *_windows(x, x.get("kernel_shape"))],
    ),
    **dict.fromkeys(
        op_types("GlobalAveragePool GlobalMaxPool"),
        lambda x: [*x.dims[0][:2], *[1] * (len(x.dims[0]) - 2)],
    ),
    "Concat": _concat,
    "ConstantOfShape": lambda x: x.values(0),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Expand": lambda x: _broadcast(x.dims[0], x.values(1)),
    "Flatten": _flatten,
    "Gather": lambda x: _with(x.dims[0], x.axis(), *x.dims[1]),
    "GatherElements": lambda x: x.dims[1],
    "Gemm": _gemm,
    "GridSample": lambda x: [*x.dims[0][:2], *x.dims[1][1:-1]],
    "MatMul": _matmul,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda x: [len(x.dims[0][x.get("start") : x.get("end")])],
    "Size": lambda x: [],
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Tile": lambda x: map(_product, zip(x.dims[0], x.values(1))),
    "TopK": lambda x: _with(x.dims[0], x.axis(-1), x.get("k") or x.values(1)[0]),
    "Transpose": lambda x: [x.dims[0][a] for a in x.get("perm") or range(len(x.dims[0]))[::-1]],
    "Unsqueeze": _unsqueeze,
}
