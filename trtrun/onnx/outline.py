"""A model's outline: what it tells of itself, small enough for a plan to keep.

An outline is an ONNX model that can be read, but never run. It has the inputs and outputs, the
nodes that first use an image with their small constants, those that last compute an output, and
between them one node of each other operator.
"""

from typing import Dict, Iterator, List, Mapping, Sequence, Set, Tuple

import numpy as np

from trtrun.onnx import schema
from trtrun.onnx.edit import declaration
from trtrun.onnx.element_types import FLOAT32
from trtrun.onnx.flow import op_types
from trtrun.onnx.graph import Node
from trtrun.onnx.model import Model
from trtrun.onnx.wire import write_field

_DOMAIN = "outline"  # so that a reader infers no types from nodes without their attributes
_IR_VERSION = 7
_PAIR_KEY, _PAIR_VALUE = 1, 2
# The values that pass through these keep their meaning.
_REARRANGING = op_types("Cast Transpose Identity Reshape Flatten Squeeze Unsqueeze Resize Upsample")

_Step = Tuple[str, Sequence[str], Sequence[str]]  # an operator, its inputs and its outputs


def write_outline(model: Model, metadata: Mapping[str, str]) -> bytes:
    """Return the outline of a model, with this metadata."""
    constants = {name: tensor.values for name, tensor in model.constants().items() if tensor.values}
    head = _head(model, constants)
    steps = [*head.values(), *_middle_and_tail(model, head)]
    read = {name for _, inputs, _ in steps for name in inputs}
    read.difference_update(name for _, _, outputs in steps for name in outputs)
    graph = [
        *(write_field(schema.GRAPH_NODE, _node(*step)) for step in steps),
        *(
            write_field(schema.GRAPH_INITIALIZER, _constant(name, values))
            for name, values in constants.items()
            if name in read
        ),
        *(write_field(schema.GRAPH_INPUT, declaration(info, info.shape)) for info in model.inputs),
        *(write_field(schema.GRAPH_OUTPUT, declaration(info, None)) for info in model.outputs),
    ]
    pairs = (write_field(_PAIR_KEY, k) + write_field(_PAIR_VALUE, v) for k, v in metadata.items())
    return b"".join(
        [
            write_field(schema.MODEL_IR_VERSION, _IR_VERSION),
            write_field(schema.MODEL_PRODUCER, model.producer[:100]),
            write_field(schema.MODEL_GRAPH, b"".join(graph)),
            write_field(schema.MODEL_OPSET, write_field(schema.OPSET_VERSION, model.opset)),
            *(write_field(schema.MODEL_METADATA, pair) for pair in pairs),
        ]
    )


def _head(model: Model, constants: Mapping[str, object]) -> Dict[Node, _Step]:
    """Find the nodes that read a 4-D input, directly or after it is rearranged."""
    pixels = {info.name for info in model.inputs if len(info.shape) == 4}
    derived, made = set(pixels), {info.name for info in model.inputs}
    head: Dict[Node, _Step] = {}
    for node in model.nodes:
        if node.op_type == "Shape" or derived.isdisjoint(node.inputs):
            continue
        derived.update(node.outputs)
        image = next((name for name in node.inputs if name in pixels), None)
        if image is not None:
            # The image stands in for an operand that nodes outside the head compute from it.
            inputs = [
                name if name in made or name in constants else image if name in derived else ""
                for name in node.inputs
            ]
            head[node] = node.op_type, inputs, node.outputs
            made.update(node.outputs)
            pixels.update(node.outputs if node.op_type in _REARRANGING else ())
    return head


def _middle_and_tail(model: Model, head: Mapping[Node, _Step]) -> Iterator[_Step]:
    made = {*(name for node in head for name in node.outputs), *(i.name for i in model.inputs)}
    wanted: Set[str] = {info.name for info in model.outputs} - made
    tail: List[Node] = []
    for node in reversed(model.nodes):
        if not wanted.isdisjoint(node.outputs):
            tail.append(node)
            wanted.difference_update(node.outputs)
            if node.op_type in _REARRANGING and node.inputs and node.inputs[0] not in made:
                wanted.add(node.inputs[0])
    shown = {*head, *tail}
    taken = {*made, *(name for node in model.nodes for name in (*node.inputs, *node.outputs))}
    between = [name for node in head if node.op_type not in _REARRANGING for name in node.outputs]
    for index, op_type in enumerate(sorted({n.op_type for n in model.nodes if n not in shown})):
        name = str(index)
        while name in taken:
            name += "_"
        yield op_type, between, [name]
        between = [name]
    for name in sorted(wanted):  # weights that are outputs
        yield "Initializer", [], [name]
    for node in reversed(tail):
        passed_on = node.inputs[:1] if node.op_type in _REARRANGING else []
        yield node.op_type, [*passed_on, *between] if node.inputs else [], node.outputs


def _node(op_type: str, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    ends = [(schema.NODE_INPUT, name) for name in inputs]
    ends += [(schema.NODE_OUTPUT, name) for name in outputs]
    fields = [*ends, (schema.NODE_OP_TYPE, op_type), (schema.NODE_DOMAIN, _DOMAIN)]
    return b"".join(write_field(*field) for field in fields)


def _constant(name: str, values: Sequence[float]) -> bytes:
    return (
        write_field(schema.TENSOR_DIMS, len(values))
        + write_field(schema.TENSOR_TYPE, FLOAT32)
        + write_field(schema.TENSOR_NAME, name)
        + write_field(schema.TENSOR_RAW_DATA, np.array(values, "<f4").tobytes())
    )
