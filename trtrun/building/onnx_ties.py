"""Which dynamic dims of different inputs are sure to have to agree.

A shared name does not say so: exporters call every dim "?", or two unrelated ones "length". So
each axis is followed through the operators that keep it, until it meets another.
"""

from typing import Dict, List, NamedTuple, Optional, Set, Tuple

from trtrun.building.onnx_flow import op_types
from trtrun.building.onnx_model import Model

Origin = Tuple[str, int]  # an input's name, and an axis of it

_KEEPS_SHAPE = op_types(
    "Identity Cast Relu LeakyRelu Sigmoid Tanh Clip Abs Neg Not Exp Log Sqrt Softmax "
    "BatchNormalization LayerNormalization"
)
_KEEPS_BATCH = op_types("Conv ConvTranspose MaxPool AveragePool GlobalAveragePool")
_BROADCASTS = op_types("Add Sub Mul Div Min Max Sum And Or Equal Less Greater Where")
_FIRST_OPSET_WITH_NUMPY_BROADCASTING = 7


class Tie(NamedTuple):
    node: str
    can_broadcast: bool  # whether a size of 1 agrees with any other
    first: Origin
    second: Origin


def find_ties(model: Model) -> List[Tie]:
    # Each tensor's axes, where its rank is sure; None for an axis of unknown origin.
    axes: Dict[str, List[Optional[Origin]]] = {
        info.name: [(info.name, axis) if dim < 0 else None for axis, dim in enumerate(info.shape)]
        for info in model.inputs
        if info.name not in model.unranked
    }
    ties: Dict[Tuple[bool, Origin, Origin], str] = {}
    for node in model.nodes:
        known = [axes[name] for name in node.inputs if name in axes]
        if node.domain or not known or not node.outputs:
            continue
        first = axes.get(node.inputs[0])
        broadcasts = (
            node.op_type in _BROADCASTS and model.opset >= _FIRST_OPSET_WITH_NUMPY_BROADCASTING
        )
        if first and node.op_type in _KEEPS_SHAPE:
            axes[node.outputs[0]] = first
        elif first and node.op_type in _KEEPS_BATCH:
            axes[node.outputs[0]] = [first[0]] + [None] * (len(first) - 1)
        elif broadcasts or (node.op_type == "Concat" and "axis" in node.integers):
            rank = max(map(len, known))
            result: List[Optional[Origin]] = []
            for axis in range(-rank, 0):
                origins: Set[Origin] = set()
                if broadcasts or node.integers["axis"] not in (axis, axis + rank):
                    origins.update(filter(None, (t[axis] for t in known if len(t) >= -axis)))
                met = sorted(origins)
                for other in met[1:]:
                    ties.setdefault((broadcasts, met[0], other), node.name)
                result.append(met[0] if met else None)
            if not broadcasts:  # broadcasting may stretch an axis, or add some
                axes[node.outputs[0]] = result
    return [Tie(node, *tie) for tie, node in ties.items()]
