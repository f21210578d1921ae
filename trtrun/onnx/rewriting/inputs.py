"""The model's inputs that TensorRT cannot take as they are."""

from collections import defaultdict
from typing import Dict, List, Optional

from trtrun.onnx.element_types import FLOAT16, FLOAT32, UINT8
from trtrun.onnx.flow import op_types
from trtrun.onnx.graph import Node
from trtrun.onnx.model import Model
from trtrun.onnx.order import reads

_MOVES_DATA = op_types(
    "Identity Transpose Reshape Flatten Squeeze Unsqueeze Slice Split Gather Expand Tile "
    "DepthToSpace SpaceToDepth"
)


def uint8_readers(model: Model, name: str) -> Optional[List[Node]]:
    """Return the nodes that see a uint8 input's values before a Cast, and those Casts.

    Returns None if one of them computes in uint8, so that a wider type would change its result.
    """
    readers: Dict[str, List[Node]] = defaultdict(list)
    for node in model.nodes:
        for tensor in set(reads(node)):
            readers[tensor].append(node)
    found, pending, outputs = [], [name], {info.name for info in model.outputs}
    while pending:
        tensor = pending.pop()
        if tensor in outputs:
            return None
        for node in readers[tensor]:
            if node.domain or node.graphs or tensor in node.inputs[1:]:
                return None
            if node.op_type in _MOVES_DATA:
                pending += filter(None, node.outputs)
            elif node.op_type not in ("Cast", "Shape") or node.integers.get("to") == UINT8:
                return None
            found.append(node)
    return found


def takes_uint8(node: Node) -> bool:
    """Whether TensorRT 8.5 and later can give this reader a uint8 tensor."""
    is_cast = node.op_type == "Cast" and node.integers.get("to") in (FLOAT32, FLOAT16)
    return is_cast or node.op_type in ("Shape", "Identity")
