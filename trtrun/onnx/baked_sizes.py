"""Finding a Reshape whose sizes the exporter fixed, although the input is declared dynamic."""

from typing import Iterator, NamedTuple, Optional, Sequence

import numpy as np

from trtrun.onnx.edit import input_dims
from trtrun.onnx.element_types import DTYPES, FLOAT16
from trtrun.onnx.graph import Tensor
from trtrun.onnx.inference import Fact, Facts, input_fact
from trtrun.onnx.model import Model
from trtrun.onnx.operator_dims import Symbol
from trtrun.onnx.ops import Op
from trtrun.profiles import Profile, Shape, volume


class BakedReshape(NamedTuple):
    node: str
    target: Shape
    found: Shape  # what the node's input is instead
    profile: Profile


def find_baked_reshapes(model: Model, profiles: Sequence[Profile]) -> Iterator[BakedReshape]:
    """Yield each Reshape to constant sizes that is certain to fail at a profile's corner."""
    if all(-1 not in info.shape for info in model.inputs):
        return
    facts, all_dims = Facts(), input_dims(model, profiles)
    for info in model.inputs:
        facts[info.name] = input_fact(info, all_dims.get(info.name))
    constants = model.constants()
    for name, tensor in constants.items():
        facts[name] = Fact(tensor.element_type, tensor.dims, _value(tensor))
    for node in model.nodes:
        op = Op(node.op_type, node.inputs, node.outputs, node.attributes, node.name, node.domain)
        if not node.tensors:
            facts.add(op)
        target = constants.get(op.operand(1)) if node.op_type == "Reshape" else None
        if not (target and target.values and min(target.values) > 0) or node.domain:
            continue
        dims = facts[op.operand(0)].dims
        if dims is None or any(isinstance(size, Symbol) and not size.origin for size in dims):
            continue
        for profile in profiles:
            for corner in range(3):
                found = tuple(
                    profile.shapes[n.origin[0]][corner][n.origin[1]] if hasattr(n, "origin") else n
                    for n in dims
                )
                if volume(found) != volume(target.values):
                    yield BakedReshape(node.name, target.values, found, profile)


def _value(tensor: Tensor) -> Optional[np.ndarray]:
    if tensor.values is None or tensor.element_type == FLOAT16 or min(tensor.dims, default=0) < 0:
        return None
    return np.array(tensor.values).astype(DTYPES[tensor.element_type]).reshape(tensor.dims)
