"""Tiny ONNX models, and ONNX Runtime's answers for them."""

import functools

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

node = helper.make_node


def save_model(path, nodes, inputs, outputs, initializers=None, opset=13):
    """`inputs` and `outputs` map a name to its dims, or to (dtype, dims). Returns the path."""

    def describe(tensors):
        for name, spec in tensors.items():
            is_typed = (
                isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[1], (list, tuple))
            )
            dtype, dims = spec if is_typed else (np.float32, spec)
            code = numpy_helper.from_array(np.zeros(0, dtype)).data_type
            yield helper.make_tensor_value_info(name, code, dims)

    weights = [numpy_helper.from_array(np.asarray(v), k) for k, v in (initializers or {}).items()]
    graph = helper.make_graph(
        nodes, "test", list(describe(inputs)), list(describe(outputs)), weights
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)
    onnx.save(model, str(path))
    return path


def conv(folder):
    """x Nx1xHxW -> y Nx2xHxW and mean Nx2. A transposed image gives other numbers."""
    weights = np.random.RandomState(1).randn(2, 1, 3, 3).astype(np.float32)
    nodes = [
        node("Conv", ["x", "w"], ["c"], pads=[1, 1, 1, 1]),
        node("Tanh", ["c"], ["y"]),
        node("ReduceMean", ["y"], ["mean"], axes=[2, 3], keepdims=0),
    ]
    outputs = {"y": ["N", 2, "H", "W"], "mean": ["N", 2]}
    return save_model(
        folder / "conv.onnx", nodes, {"x": ["N", 1, "H", "W"]}, outputs, {"w": weights}
    )


def rgb(folder):
    """data Nx3x8x6 -> y, the same."""
    dims = ["N", 3, 8, 6]
    return save_model(
        folder / "rgb.onnx", [node("Tanh", ["data"], ["y"])], {"data": dims}, {"y": dims}
    )


def pair(folder):
    """a Nx4 and b Nx2 -> joined Nx6."""
    nodes = [node("Concat", ["a", "b"], ["joined"], axis=1)]
    return save_model(
        folder / "pair.onnx", nodes, {"a": ["N", 4], "b": ["N", 2]}, {"joined": ["N", 6]}
    )


def lookup(folder):
    """int64 ids N -> rows Nx3, and int64 doubled N. An id above 9 is out of range."""
    nodes = [node("Gather", ["table", "ids"], ["rows"]), node("Add", ["ids", "ids"], ["doubled"])]
    outputs = {"rows": ["N", 3], "doubled": (np.int64, ["N"])}
    table = np.arange(30, dtype=np.float32).reshape(10, 3)
    return save_model(
        folder / "lookup.onnx", nodes, {"ids": (np.int64, ["N"])}, outputs, {"table": table}
    )


def expand(folder):
    """x 1x1 and the shape tensor size -> y of that size."""
    inputs = {"x": [1, 1], "size": (np.int64, [2])}
    nodes = [node("Expand", ["x", "size"], ["y"])]
    return save_model(folder / "expand.onnx", nodes, inputs, {"y": ["H", "W"]})


def nonzero(folder):
    """x N -> int64 where 1xK."""
    nodes = [node("NonZero", ["x"], ["where"])]
    return save_model(folder / "nonzero.onnx", nodes, {"x": ["N"]}, {"where": (np.int64, [1, "K"])})


def scaled_sum(folder):
    """x Nx2 and the scalar gain -> y Nx2 and the scalar total."""
    nodes = [node("Mul", ["x", "gain"], ["y"]), node("ReduceSum", ["y"], ["total"], keepdims=0)]
    inputs, outputs = {"x": ["N", 2], "gain": []}, {"y": ["N", 2], "total": []}
    return save_model(folder / "scaled_sum.onnx", nodes, inputs, outputs)


@functools.lru_cache(maxsize=32)
def _session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def reference(path, inputs):
    session = _session(str(path))
    feed = inputs if isinstance(inputs, dict) else {session.get_inputs()[0].name: inputs}
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed)))


def assert_matches(outputs, path, inputs, tolerance=5e-3):
    expected = reference(path, inputs)
    assert list(outputs) == list(expected)
    for name, array in outputs.items():
        assert (array.shape, array.dtype) == (expected[name].shape, expected[name].dtype)
        error = np.linalg.norm((array - expected[name].astype(np.float64)).ravel())
        assert error <= tolerance * np.linalg.norm(expected[name].ravel()), name
