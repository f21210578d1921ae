"""Models written without the checks that a good exporter makes."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def value(name, dims, element_type=FLOAT):
    """Each dim is written just as given, 0 and -1 too. None for `dims` declares no shape."""
    info = helper.make_tensor_value_info(name, element_type, None)
    if dims is not None:
        info.type.tensor_type.shape.SetInParent()
        for dim in dims:
            entry = info.type.tensor_type.shape.dim.add()
            if isinstance(dim, str):
                entry.dim_param = dim
            elif dim is not None:
                entry.dim_value = dim
    return info


def node(op_type, inputs, outputs, **attributes):
    return helper.make_node(op_type, inputs.split(), outputs.split(), **attributes)


def model(nodes, inputs, outputs, weights=None, opset=13, ir_version=7, value_info=()):
    tensors = [numpy_helper.from_array(np.asarray(a), name) for name, a in (weights or {}).items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, tensors, value_info=value_info)
    result = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    result.ir_version = ir_version
    return result


def encoded(*parts, **options):
    return model(*parts, **options).SerializeToString()


def relu(dims, name="data", output="y"):
    nodes = [helper.make_node("Relu", [name], [output])]
    return encoded(nodes, [value(name, dims)], [value(output, dims)])


def two_inputs(op_type, first, second, **attributes):
    nodes = [node("Relu", "a", "r"), node(op_type, "r b", "y", **attributes)]
    return encoded(nodes, [value("a", first), value("b", second)], [value("y", None)])


def weighted(op_type, weight_shape, **attributes):
    """Every dim is declared dynamic, although the weights fix one."""
    nodes = [node("Div", "data scale", "x"), node(op_type, "x w", "y", **attributes)]
    weights = {"scale": np.float32(255), "w": np.ones(weight_shape, np.float32)}
    return encoded(nodes, [value("data", list("ndhw"))], [value("y", None)], weights)


def resize():
    """Its input `size` is a shape tensor."""
    nodes = [
        node("Concat", "head size", "sizes", axis=0),
        helper.make_node("Resize", ["image", "", "", "sizes"], ["y"]),
    ]
    inputs = [value("image", [1, 3, "h", "w"]), value("size", [2], INT64)]
    return encoded(nodes, inputs, [value("y", [1, 3, "a", "b"])], {"head": np.int64([1, 3])})


def with_external_weights(folder, location="weights.bin", offset=8):
    """y = x + [1, 2, 3], whose addend lies `offset` bytes into weights.bin."""
    weights = np.float32([1, 2, 3])
    proto = model(
        [node("Add", "x w", "y")], [value("x", ["n", 3])], [value("y", ["n", 3])], {"w": weights}
    )
    tensor = proto.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, text in (("location", location), ("offset", str(offset)), ("length", "12")):
        tensor.external_data.add(key=key, value=text)
    (folder / "weights.bin").write_bytes(bytes(8) + weights.tobytes())
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"
