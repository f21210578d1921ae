"""Makes an ONNX graph round as FP16 kernels do, in a runtime that computes in float32."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.standins.trt import graph as graphs

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16


def _rounding(source, target):
    return [
        helper.make_node("Cast", [source], [target + "/half"], to=HALF),
        # ONNX Runtime 1.10 removes two casts in a row, even with its optimizer off.
        helper.make_node("Identity", [target + "/half"], [target + "/kept"]),
        helper.make_node("Cast", [target + "/kept"], [target], to=FLOAT),
    ]


def round_tensors(graph, outputs, inputs=()):
    """Round the `outputs` tensors where they are made, and the (node index, name) `inputs`."""
    nodes = []
    for index, node in enumerate(graph.node):
        after = []
        for slot, name in enumerate(node.input):
            if (index, name) in inputs and name not in outputs:
                node.input[slot] = f"{name}/rounded/{index}/{slot}"
                nodes += _rounding(name, node.input[slot])
        for slot, name in enumerate(node.output):
            if name in outputs:
                node.output[slot] = name + "/unrounded"
                after += _rounding(node.output[slot], name)
        nodes += [node, *after]
    graphs.replace(graph.node, nodes)


def lower_to_fp16(graph, types, data, kept_nodes, kept_outputs):
    """What the FP16 flag does: every float layer on the `data` path but the kept ones rounds."""
    floats = {name for name in data if types.get(name, (0,))[0] == FLOAT}
    outputs, inputs = set(), set()
    for index, node in enumerate(graph.node):
        made = floats.intersection(node.output)
        if made and index not in kept_nodes:
            inputs.update((index, name) for name in floats.intersection(node.input))
            outputs.update(made)
        elif made:
            outputs.update(made - kept_outputs)
    round_tensors(graph, outputs, inputs)


def widen_halves(graph, types):
    """Retype FP16 as float32 plus rounding: ONNX Runtime would skip the rounding between nodes."""
    _retype(graph)
    round_tensors(graph, {name for name, (kind, _) in types.items() if kind == HALF})


def _retype(graph):
    tensors = list(graph.initializer)
    for value in [*graph.input, *graph.output, *graph.value_info]:
        if value.type.tensor_type.elem_type == HALF:
            value.type.tensor_type.elem_type = FLOAT
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name in ("to", "dtype") and attribute.i == HALF:
                attribute.i = FLOAT
            elif attribute.HasField("t"):
                tensors.append(attribute.t)
            elif attribute.HasField("g"):
                _retype(attribute.g)
    for tensor in tensors:
        if tensor.data_type == HALF:
            wide = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
