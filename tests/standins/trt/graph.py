"""What TensorRT's parser works out about an ONNX graph. Imported only when a model is parsed."""

import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.standins.trt.values import volume

# operator: the input slots that hold shapes rather than data
SHAPE_SLOTS = {
    "ConstantOfShape": [0],
    "Expand": [1],
    "OneHot": [1],
    "Pad": [1],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}
READS_ONLY_SHAPE = {"Shape", "Size"}
DATA_DEPENDENT = {"NonZero", "NonMaxSuppression"}
DATA_TYPES = {
    TensorProto.FLOAT: "FLOAT",
    TensorProto.DOUBLE: "FLOAT",
    TensorProto.FLOAT16: "HALF",
    TensorProto.INT8: "INT8",
    TensorProto.INT32: "INT32",
    TensorProto.INT64: "INT64",
    TensorProto.BOOL: "BOOL",
    TensorProto.UINT8: "UINT8",
    TensorProto.BFLOAT16: "BF16",
}


def subgraphs(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(graph):
    for node in graph.node:
        yield node
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)


def all_graphs(graph):
    return [graph, *(inner for node in all_nodes(graph) for inner in subgraphs(node))]


def attributes(node):
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: v.decode("latin-1") if isinstance(v, bytes) else v for name, v in values.items()}


def set_attribute(node, name, value=None):
    """None removes the attribute."""
    replace(node.attribute, [each for each in node.attribute if each.name != name])
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))


def constant(graph, name):
    """The values of an initializer or a Constant node, which the parser calls weights, or None."""
    for inner in all_graphs(graph):
        for tensor in inner.initializer:
            if tensor.name == name:
                return numpy_helper.to_array(tensor).reshape(-1).tolist()
        for node in inner.node:
            if node.op_type == "Constant" and name in node.output:
                (value,) = attributes(node).values()
                if isinstance(value, TensorProto):
                    return numpy_helper.to_array(value).reshape(-1).tolist()
                return value if isinstance(value, list) else [value]
    return None


def reads(node):
    """The node's inputs, and every name that its subgraphs read."""
    inner = [name for graph in subgraphs(node) for each in all_nodes(graph) for name in each.input]
    return [*node.input, *inner]


def replace(field, items):
    items = [copied(item) for item in items]
    del field[:]
    field.extend(items)


def copied(message):
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def sort_nodes(graph):
    """Put the nodes in order. Returns a name that nothing produces, if there is one."""
    known = {"", *(value.name for value in [*graph.input, *graph.initializer])}
    produced = {name for node in graph.node for name in node.output}
    waiting, ordered = list(graph.node), []
    while waiting:
        blocked = []
        for node in waiting:
            if known.issuperset(node.input) and known.issuperset(
                produced.intersection(reads(node))
            ):
                ordered.append(node)
                known.update(node.output)
            else:
                blocked.append(node)
        if len(blocked) == len(waiting):
            return next(name for name in reads(blocked[0]) if name not in known)
        waiting = blocked
    replace(graph.node, ordered)
    return next((output.name for output in graph.output if output.name not in known), None)


def dims(value):
    """The shape with -1 for unknown axes, or None if even the rank is unknown."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(max(d.dim_value, -1) if d.HasField("dim_value") else -1 for d in tensor.shape.dim)


def set_dims(value, shape):
    value.type.tensor_type.ClearField("shape")
    if shape is not None:
        value.type.tensor_type.shape.SetInParent()
        for size in shape:
            dim = value.type.tensor_type.shape.dim.add()
            if size >= 0:
                dim.dim_value = size


def skeleton(model):
    """The model without its large weights or declared inner shapes, for shape inference."""
    graph = model.graph
    small = [tensor for tensor in graph.initializer if volume(tensor.dims) <= 64]
    large = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if volume(tensor.dims) > 64
    ]
    light = helper.make_graph(graph.node, "skeleton", [*graph.input, *large], [], small)
    result = helper.make_model(light, opset_imports=model.opset_import)
    result.ir_version = model.ir_version
    return result


def infer(light, input_shapes, strict=False, nested=False):
    """{tensor: (ONNX type, shape)} as far as inference gets; None if it finds a clash."""
    light = copied(light)
    for value in light.graph.input:
        if value.name in input_shapes:
            set_dims(value, input_shapes[value.name])
    try:
        graph = onnx.shape_inference.infer_shapes(light, strict_mode=strict, data_prop=True).graph
    except Exception:
        if strict:
            return None
        graph = light.graph
    found = {tensor.name: (tensor.data_type, tuple(tensor.dims)) for tensor in graph.initializer}
    inner = all_graphs(graph)[1:] if nested else []
    inner = [value for each in inner for value in [*each.value_info, *each.output]]
    for value in [*inner, *graph.input, *graph.value_info]:
        found[value.name] = value.type.tensor_type.elem_type, dims(value)
    return found


def _shape_slots(node):
    return SHAPE_SLOTS.get(node.op_type, ())


def _data_inputs(node):
    if node.op_type in READS_ONLY_SHAPE:
        return []
    return [name for slot, name in enumerate(reads(node)) if slot not in _shape_slots(node)]


def shape_tensors(graph):
    """The tensors whose values decide a shape."""
    found = set()
    for node in reversed(graph.node):
        found.update(name for slot, name in enumerate(node.input) if slot in _shape_slots(node))
        if found.intersection(node.output):
            found.update(_data_inputs(node))
        found.discard("")
    return found


def execution_tensors(graph, outputs):
    """The tensors whose values reach an output."""
    found = set(outputs)
    for node in reversed(graph.node):
        if found.intersection(node.output):
            found.update(_data_inputs(node))
    return found


def computed_from(graph, sources):
    """The tensors whose values depend on the values of `sources`."""
    found = set(sources)
    for node in graph.node:
        if found.intersection(_data_inputs(node)):
            found.update(filter(None, node.output))
    return found


def data_dependent_shapes(graph):
    found = set()
    for node in graph.node:
        inner = [each for body in subgraphs(node) for each in all_nodes(body)]
        is_source = any(each.op_type in DATA_DEPENDENT for each in [node, *inner])
        if is_source or found.intersection(reads(node)):
            found.update(filter(None, node.output))
    return found


def channels_fit(graph, types):
    """Whether each convolution gets the channels that it needs, which inference does not check."""
    for node in graph.node:
        if node.op_type == "Conv":
            data, weights = (types.get(name, (0, None))[1] for name in node.input[:2])
            groups = next((a.i for a in node.attribute if a.name == "group"), 1)
            if not data or not weights or data[1] != weights[1] * groups:
                return False
    return True
