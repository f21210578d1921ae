"""The constraints that a graph puts on its inputs' dynamic dims: a fixed size, or equal sizes.

Dim names do not show them: exporters call every dim "?", or two unrelated ones "length". So each
axis is followed through the operators that keep it, until it meets a weight or another axis.
"""

from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from trtrun.onnx.flow import op_types
from trtrun.onnx.graph import Node
from trtrun.onnx.model import Model
from trtrun.profiles import Shape

InputAxis = Tuple[str, int]  # an input's name, and an axis of it
Axes = List[Optional[InputAxis]]  # a tensor's axes; None for one that is fixed or of unknown origin

_KEEPS_SHAPE = op_types(
    "Identity Cast Relu LeakyRelu Sigmoid Tanh Clip Abs Neg Not Exp Log Sqrt Softmax "
    "BatchNormalization LayerNormalization"
)
_KEEPS_BATCH = op_types("Conv ConvTranspose MaxPool AveragePool GlobalAveragePool")
_BROADCASTS = op_types("Add Sub Mul Div Min Max Sum And Or Equal Less Greater Where")
_FIRST_OPSET_WITH_NUMPY_BROADCASTING = 7


class Equality(NamedTuple):
    """Two input axes that meet in a node, and so must have the same size."""

    node: str
    can_broadcast: bool  # whether a size of 1 agrees with any other
    first: InputAxis
    second: InputAxis


class Constraints(NamedTuple):
    sizes: Dict[InputAxis, Tuple[int, str]]  # the size that weights fix, and their node's name
    equalities: List[Equality]


def find_constraints(model: Model) -> Constraints:
    """Find the constraints that are certain. A graph may have more."""
    axes: Dict[str, Axes] = {
        info.name: [(info.name, axis) if dim < 0 else None for axis, dim in enumerate(info.shape)]
        for info in model.inputs
        if info.name not in model.unranked
    }
    weights = {tensor.name: tensor.dims for tensor in model.graph.initializers}
    sizes: Dict[InputAxis, Tuple[int, str]] = {}
    equalities: Dict[Tuple[bool, InputAxis, InputAxis], str] = {}
    for node in model.nodes:
        known = [axes[name] for name in node.inputs if name in axes]
        if node.domain or not known or not node.outputs:
            continue
        first, result = axes.get(node.inputs[0]), None
        if first and len(node.inputs) > 1:
            origin, size = _weighted_axis(node, first, weights.get(node.inputs[1], ()))
            if origin and size > 0:
                sizes.setdefault(origin, (size, node.name))
        if first and node.op_type in _KEEPS_SHAPE:
            result = first
        elif first and node.op_type in _KEEPS_BATCH:
            result = [first[0]] + [None] * (len(first) - 1)
        elif node.op_type == "Concat" and "axis" in node.integers:
            result = []
            for aligned in _aligned_axes(known, node.integers["axis"]):
                equalities.update(((False, aligned[0], other), node.name) for other in aligned[1:])
                result.append(aligned[0] if aligned else None)
        elif node.op_type in _BROADCASTS and model.opset >= _FIRST_OPSET_WITH_NUMPY_BROADCASTING:
            for aligned in _aligned_axes(known, None):
                equalities.update(((True, aligned[0], other), node.name) for other in aligned[1:])
            # Anything but a scalar might stretch an axis, or add some.
            if sum(weights.get(name) != () for name in node.inputs) == 1:
                result = known[0]
        if result:
            axes[node.outputs[0]] = result
    return Constraints(sizes, [Equality(node, *equality) for equality, node in equalities.items()])


def _weighted_axis(node: Node, axes: Axes, weight: Shape) -> Tuple[Optional[InputAxis], int]:
    """Return the axis of the node's first input whose size its weight fixes, and that size."""
    if len(weight) == len(axes) > 2 and node.op_type == "Conv":
        return axes[1], weight[1] * node.integers.get("group", 1)
    if len(weight) == len(axes) > 2 and node.op_type == "ConvTranspose":
        return axes[1], weight[0]
    if len(weight) == 2 and node.op_type == "MatMul":
        return axes[-1], weight[0]
    return None, 0


def _aligned_axes(
    operands: Sequence[Axes], joined_axis: Optional[int]
) -> Iterator[List[InputAxis]]:
    """For each output axis, yield the input axes that line up there; none for Concat's axis."""
    rank = max(map(len, operands))
    for axis in range(-rank, 0):
        lined_up = (axes[axis] for axes in operands if len(axes) >= -axis)
        yield [] if joined_axis in (axis, axis + rank) else sorted(set(filter(None, lined_up)))
