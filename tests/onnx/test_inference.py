"""What is inferred about a tensor is never wrong: a rewrite would bake it in."""

import numpy as np
import onnx
import pytest

from tests.onnx.rewriting.common import Graph, ints, needs_opset, node_cases, run
from trtrun.onnx.element_types import DTYPES
from trtrun.onnx.inference import Fact, Facts, input_fact
from trtrun.onnx.model import read_model
from trtrun.onnx.operator_dims import Symbol, is_fixed
from trtrun.onnx.ops import TensorMessage, read_array, read_op

MODULES = """
    abs add and_ argmax averagepool bitwiseand bitwiseor cast castlike ceil concat constantofshape
    conv convtranspose depthtospace div equal expand flatten floor gather gatherelements gemm
    globalaveragepool greater gridsample less matmul max min mod mul neg not_ or_ pad rangeop
    reciprocal reducemax reducemin reduceprod reducesum reshape resize round shape sign size slice
    spacetodepth split sqrt squeeze sub tile topk transpose unsqueeze upsample where xor
"""


def agrees(fact, array):
    dims = array.shape if fact.dims is None else fact.dims
    return (
        DTYPES.get(fact.element_type, array.dtype) == array.dtype
        and len(dims) == array.ndim
        and all(isinstance(a, Symbol) or a == b for a, b in zip(dims, array.shape))
        and (fact.value is None or np.allclose(fact.value, array, 1e-3, 0, equal_nan=True))
    )


def test_onnxs_own_cases():
    wrong, sized, valued = [], set(), set()
    for name, model, feed, expected in node_cases(MODULES):
        facts, (node,) = Facts(), model.graph.node
        for tensor, array in feed.items():
            message = onnx.numpy_helper.from_array(np.asarray(array))
            facts.weights[tensor] = TensorMessage(message.SerializeToString())
        facts.add(read_op(node.SerializeToString()))
        for tensor, array in expected.items():
            fact = facts[tensor]
            wrong += [] if agrees(fact, np.asarray(array)) else [name]
            sized |= {node.op_type} if fact.dims is not None and is_fixed(fact.dims) else set()
            valued |= {node.op_type} if fact.value is not None else set()
    assert wrong == []
    assert sized >= {"Conv", "AveragePool", "Gemm", "MatMul", "Pad", "Resize", "Split", "TopK"}
    assert valued >= {"Shape", "Slice", "Gather", "Concat", "Div", "Range", "Where", "Expand"}


def facts_of(model, dims):
    facts = Facts()
    for info in read_model(model.SerializeToString()).inputs:
        facts[info.name] = input_fact(info, dims or info.shape)
    facts.weights.update(
        (t.name, TensorMessage(t.SerializeToString())) for t in model.graph.initializer
    )
    for node in model.graph.node:
        facts.add(read_op(node.SerializeToString()))
    return facts


@pytest.mark.parametrize("name", ["movenet_lightning", "deimv2_atto_raw", "selfie_segmentation"])
def test_every_tensor_of_a_trained_model(shared, name):
    model = onnx.load(str(shared / "task-models" / f"{name}.onnx"))
    needs_opset(read_model(model.SerializeToString()).opset)
    inputs = read_model(model.SerializeToString()).inputs
    facts = facts_of(model, [size if size > 0 else "n" for size in inputs[0].shape])
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    feed = {n: np.ones(tuple(map(abs, shape)), dtype) for n, dtype, shape in inputs}
    arrays = run(model.SerializeToString(), feed)
    assert [name for name in names if not agrees(facts[name], arrays[name])] == []
    assert sum(facts[name].dims is not None for name in names) > 0.5 * len(names)


def test_a_dynamic_batch_leaves_the_other_sizes_known():
    g = Graph()
    x = g.given(g.noise([2, 6, 4]), ["n", 6, 4])
    batch = g.add("Unsqueeze", g.add("Gather", g.add("Shape", x), ints(0)), ints([0]))
    y = g.add("Reshape", x, g.add("Concat", batch, ints([-1, 8]), axis=0))
    sizes = g.add("Shape", y)
    last = g.add("Slice", sizes, ints([1]), ints([3]))
    g.out(last, np.int64)
    facts = facts_of(onnx.load_from_string(g.model(13)), ["n", 6, 4])
    assert facts[y].dims == (facts[x].dims[0], 3, 8)
    assert (facts[sizes].value, facts[last].value.tolist()) == (None, [3, 8])
    assert facts["nothing"] == Fact()


@pytest.mark.parametrize("dtype", list(DTYPES.values()), ids=str)
def test_listed_and_raw_tensors_read_alike(dtype):
    array = np.array([[-2, 0, 3]]).astype(dtype)
    raw = onnx.numpy_helper.from_array(array)
    listed = onnx.helper.make_tensor("", raw.data_type, array.shape, array.ravel().tolist())
    for tensor in (raw, listed):
        read = read_array(tensor.SerializeToString(), raw.data_type, array.shape)
        assert read.dtype == dtype and np.array_equal(read, array)
