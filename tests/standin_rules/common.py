"""Small models and steps for the tests of the stand-ins."""

import contextlib

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests import standins
from tests.standins.by_hand import Call

VERSIONS = ["8.0", "8.2", "8.4", "8.5", "8.6", "10.3", "10.13", "11", "rtx"]
RANGE = {"x": [(1, 2), (2, 4), (8, 8)]}
A, B = np.arange(8, dtype=np.float32).reshape(2, 4), np.ones((4, 2), np.float32)
FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
node = helper.make_node


def model(nodes, inputs=None, outputs=None, weights=(), opset=13):
    ends = [
        [helper.make_tensor_value_info(name, *info) for name, info in side.items()]
        for side in (inputs or {"x": (FLOAT, ["h", "w"])}, outputs or {"y": (FLOAT, None)})
    ]
    tensors = [numpy_helper.from_array(array, name) for name, array in dict(weights).items()]
    graph = helper.make_graph(nodes, "test", *ends, tensors)
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)
    return made.SerializeToString()


DOUBLE = model([node("Add", ["x", "x"], ["y"])])
ADD = model([node("Add", ["x", "z"], ["y"])], {"x": (FLOAT, ["a", "b"]), "z": (FLOAT, ["c", "d"])})
SQUARE_AND_ROOT = [node("Mul", ["x", "x"], ["s"], "square"), node("Sqrt", ["s"], ["y"], "root")]
FILL = model([node("Expand", ["x", "size"], ["y"])], {"x": (FLOAT, [1, 1]), "size": (INT64, [2])})
SIZES = {"size": [[1, 2], [3, 4], [5, 6]]}
INTEGERS = model([node("Add", ["x", "x"], ["y"])], {"x": (INT64, ["h", "w"])}, {"y": (INT64, None)})


@contextlib.contextmanager
def violation(bench, text):
    with pytest.raises(standins.Violation, match=text):
        yield
    assert len(bench.standin.violations) == 1
    bench.standin.violations.clear()


def double(bench, profiles=1, **options):
    return bench.load(bench.build(DOUBLE, [RANGE] * profiles, **options))


def warm_call(bench):
    call = Call(bench, double(bench).create_execution_context(), {"x": A})
    assert call.enqueue()
    call.results()
    return call
