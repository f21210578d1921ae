"""The ONNX parser's rules, through TensorRT's own API, so that a real library can take the tests.

A real build takes many seconds, so all but one test only parse.
"""

import functools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.standin_rules.common import FLOAT, INT64, model, node
from trtrun.backends.tensorrt import library

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

TEN = (10, 0)
FIRST_RELEASES = {
    (8, 2): "Einsum GatherND IsNaN Round Scatter ScatterElements ScatterND Sign",
    (8, 4): "HardSwish Shrink Xor",
    (8, 5): "GridSample MeanVarianceNormalization Mod NonZero OneHot RandomNormal "
    "RandomNormalLike RoiAlign Trilu",
    (8, 6): "GroupNormalization IsInf LayerNormalization",
    TEN: "CastLike DeformConv Gelu Hardmax Mish",
    (10, 4): """
        AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow
        CenterCropPad Col2Im Compress ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear
        HammingWindow HannWindow ImageDecoder MatMulInteger MaxRoiPool MaxUnpool MelWeightMatrix
        Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement
        QLinearConv QLinearMatMul RegexFullMatch STFT SequenceAt SequenceConstruct SequenceEmpty
        SequenceErase SequenceInsert SequenceLength SequenceMap SoftmaxCrossEntropyLoss
        SplitToSequence StringConcat StringNormalizer StringSplit TfIdfVectorizer Unique
    """,  # or later, or never
}
IMAGE = [1, 1, 4, 4]
HALF_SIZE = np.float32([1, 1, 0.5, 0.5])


@pytest.fixture(
    params=["8.0", "8.2", "8.4", "8.5", "8.6", "10.3", pytest.param("gpu", marks=pytest.mark.gpu)]
)
def trt(request, use_standin):
    if request.param == "gpu":
        return request.getfixturevalue("full_tensorrt")
    return use_standin(request.param).trt


def release(trt):
    return tuple(map(int, trt.__version__.split(".")[:2]))


@functools.lru_cache(maxsize=1)
def open_builder(trt):
    """A real builder takes seconds to start, and TensorRT keeps using its first logger."""
    logger = library.load().logger
    return logger, trt.Builder(logger)


class Parsed:
    """A model after parsing: the output `dims`, or else the `error`."""

    def __init__(self, trt, data):
        self.logger, self.builder = open_builder(trt)
        self.network = network = self.builder.create_network(1)
        self.parser = trt.OnnxParser(network, self.logger)
        self.dims, self.error = None, ""
        if self.parser.parse(data):
            self.dims = [tuple(network.get_output(i).shape) for i in range(network.num_outputs)]
        else:
            self.error = self.parser.get_error(0).desc()


def parse_node(trt, operator, shape, *operands, opset=18, outputs="y", **attributes):
    """Parse one node on an input of that shape. An operand is an array, or None to leave it out."""
    names = ["" if array is None else f"w{index}" for index, array in enumerate(operands)]
    weights = {name: array for name, array in zip(names, operands) if name}
    nodes = [node(operator, ["x", *names], list(outputs), "it", **attributes)]
    results = dict.fromkeys(outputs, (FLOAT, None))
    return Parsed(trt, model(nodes, {"x": (FLOAT, shape)}, results, weights, opset))


def test_each_operator_is_known_from_its_first_release(trt):
    first = {name: since for since, names in FIRST_RELEASES.items() for name in names.split()}
    schemas = onnx.defs.get_all_schemas_with_history()
    names = {s.name for s in schemas if not s.domain and s.since_version <= 20} | set(first)
    lacking = {name for name in names if release(trt) < first.get(name, (8, 0))}
    # Up to 8.5 it denies those whose size depends on the data, though it parses them.
    denied = {"NonMaxSuppression", "NonZero", "RoiAlign"} if release(trt) <= (8, 5) else set()
    parsed = parse_node(trt, "Relu", [2])
    assert {name for name in names if not parsed.parser.supports_operator(name)} == lacking | denied
    errors = {name: parse_node(trt, name, [2]).error for name in lacking}
    words = "Plugin not found" if release(trt) < TEN else ""
    assert {name: text for name, text in errors.items() if not text or words not in text} == {}


def test_nonzero_parses_from_8_5(trt):
    data = model([node("NonZero", ["x"], ["y"])], {"x": (FLOAT, [4])}, {"y": (INT64, None)})
    assert Parsed(trt, data).dims == ([(1, -1)] if release(trt) >= (8, 5) else None)


def test_a_uint8_input_parses_from_8_5(trt):
    data = model([node("Cast", ["x"], ["y"], to=FLOAT)], {"x": (TensorProto.UINT8, [1])})
    assert ("convertDtype" in Parsed(trt, data).error) == (release(trt) < (8, 5))


@pytest.mark.parametrize("opset", [14, 18, 23, 99])
def test_no_opset_is_too_new(trt, opset):
    assert parse_node(trt, "Relu", [2, 3], opset=opset).dims == [(2, 3)]


def needs_opset(opset):
    if onnx.defs.onnx_opset_version() <= opset:
        pytest.skip(f"needs an onnx that is past opset {opset}")


@pytest.mark.parametrize(
    "kind", ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
)
def test_a_reduction_ignores_its_axes_input(trt, kind):
    if release(trt) >= TEN:
        needs_opset(18)
    is_read = kind in ("Sum", "LogSum") or (release(trt) >= TEN and kind != "LogSumExp")
    parsed = parse_node(trt, f"Reduce{kind}", [2, 3], np.int64([1]))
    assert parsed.dims == [(2, 1) if is_read else (1, 1)]


def test_a_reduction_ignores_noop_with_empty_axes(trt):
    if release(trt) >= TEN:
        pytest.skip("onnx infers the shape of a reduction here")
    assert parse_node(trt, "ReduceSum", [2, 3], noop_with_empty_axes=1).dims == [(1, 1)]


def test_split_drops_the_remainder(trt):
    if release(trt) >= TEN:
        needs_opset(18)
    parsed = parse_node(trt, "Split", [7], outputs="yz", num_outputs=2)
    assert parsed.dims == [(4,) if release(trt) >= TEN else (3,), (3,)]


def test_shape_ignores_start_and_end(trt):
    nodes = [node("Shape", ["x"], ["y"], start=1, end=2)]
    data = model(nodes, {"x": (FLOAT, IMAGE)}, {"y": (INT64, None)}, opset=15)
    assert Parsed(trt, data).dims == [(1,) if release(trt) >= TEN else (4,)]


def test_reshape_demands_allowzero_before_8_5(trt):
    shape = np.int64([6])
    assert parse_node(trt, "Reshape", [2, 3], shape, opset=14, allowzero=0).dims == [(6,)]
    error = parse_node(trt, "Reshape", [2, 3], shape, opset=14).error
    assert ("Attribute not found: allowzero" in error) == (release(trt) < (8, 5))


def test_a_constant_loses_its_listed_integers_before_10(trt):
    nodes = [node("Constant", [], ["c"], value_ints=[1, 0]), node("Gather", ["x", "c"], ["y"])]
    parsed = Parsed(trt, model(nodes, {"x": (FLOAT, [4, 3])}))
    assert (parsed.dims == [(2, 3)]) == (release(trt) >= TEN)


def test_top_k_takes_a_computed_k_from_8_6(trt):
    nodes = [node("Identity", ["two"], ["k"]), node("TopK", ["x", "k"], ["y", "places"])]
    parsed = Parsed(trt, model(nodes, {"x": (FLOAT, [3, 4])}, weights={"two": np.int64([2])}))
    assert bool(parsed.error) == (release(trt) < (8, 6))


def test_recurrent_layers_ignore_their_layout(trt):
    weights = np.ones((1, 5, 4), np.float32), np.ones((1, 5, 5), np.float32)
    parsed = parse_node(trt, "RNN", [2, 3, 4], *weights, opset=14, hidden_size=5, layout=1)
    assert parsed.dims == [(2, 1, 3, 5)]


def test_resize_ignores_the_attributes_of_opset_18(trt):
    smooth = parse_node(trt, "Resize", IMAGE, None, HALF_SIZE, mode="linear", antialias=1)
    sizes = np.int64([1, 1, 2, 8])
    kept = parse_node(
        trt, "Resize", IMAGE, None, None, sizes, keep_aspect_ratio_policy="not_larger"
    )
    if release(trt) >= TEN:
        assert "Antialiasing is not" in smooth.error and "Only `stretch`" in kept.error
        return
    assert (smooth.dims, kept.dims) == ([(1, 1, 2, 2)], [(1, 1, 2, 8)])
    scales = np.float32([1, 1, 1, 2])
    assert parse_node(trt, "Resize", IMAGE, None, scales, axes=[0, 1, 3, 2]).dims == [(1, 1, 4, 8)]
    error = parse_node(trt, "Resize", IMAGE, None, scales[2:], axes=[2, 3]).error
    assert "scales must align with the input rank" in error


def test_resize_refuses_modes_that_it_lacks(trt):
    symmetric = {"coordinate_transformation_mode": "half_pixel_symmetric"}
    error = parse_node(trt, "Resize", IMAGE, None, HALF_SIZE, opset=19, **symmetric).error
    assert "only supports half_pixel" in error
    error = parse_node(trt, "Resize", IMAGE, None, HALF_SIZE, opset=13, mode="cubic").error
    assert ("does not support cubic" in error) == (release(trt) < (8, 5))


def test_resize_refuses_a_float_input_as_its_scale(trt):
    nodes = [node("Concat", ["ones", "k", "k"], ["s"], axis=0), node("Resize", ["x", "", "s"], "y")]
    inputs = {"x": (FLOAT, IMAGE), "k": (FLOAT, [1])}
    error = Parsed(trt, model(nodes, inputs, weights={"ones": np.float32([1, 1])})).error
    assert ("must be an initializer" if release(trt) < (8, 4) else "must have type Int32") in error


def test_pad_ignores_or_refuses_axes(trt):
    if release(trt) >= TEN:
        needs_opset(18)
    parsed = parse_node(trt, "Pad", IMAGE, np.int64([1, 1]), None, np.int64([2]))
    if (8, 5) <= release(trt) < TEN:
        assert "does not support dynamic axes for pad" in parsed.error
    else:
        assert parsed.dims == [(1, 1, 6, 4) if release(trt) >= TEN else (1, 1, 4, 6)]


def test_pad_refuses_to_wrap_before_10(trt):
    error = parse_node(trt, "Pad", [4], np.int64([1, 1]), opset=19, mode="wrap").error
    words = "only supports constant 0" if release(trt) < (8, 2) else "Unsupported pad mode"
    assert (words in error) == (release(trt) < TEN)


@pytest.mark.parametrize("operator", ["AveragePool", "MaxPool"])
def test_pooling_refuses_dilations(trt, operator):
    parsed = parse_node(trt, operator, IMAGE, opset=19, kernel_shape=[2, 2], dilations=[2, 2])
    assert "does not support dilations other than 1" in parsed.error


def test_batch_normalization_refuses_training_from_8_5(trt):
    ones = [np.float32([1])] * 4
    error = parse_node(trt, "BatchNormalization", IMAGE, *ones, opset=15, training_mode=1).error
    assert ("does not support training_mode" in error) == (release(trt) >= (8, 5))


@pytest.mark.parametrize("operator, is_refused", [("Squeeze", True), ("Neg", False)])
def test_the_branches_of_an_if_need_one_shape(trt, operator, is_refused):
    """This is how PyTorch exports squeeze(1)."""
    if not (8, 2) <= release(trt) < TEN:
        pytest.skip("8.0 selects between the branches, and later parsers may fold the condition")

    def branch(name, operator):
        attributes = {"axes": [1]} if operator == "Squeeze" else {}
        result = helper.make_tensor_value_info(name, FLOAT, None)
        return helper.make_graph([node(operator, ["x"], [name], **attributes)], name, [], [result])

    branches = {"then_branch": branch("a", operator), "else_branch": branch("b", "Identity")}
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "one"], ["size"]),
        node("Equal", ["size", "one"], ["is_one"]),
        node("If", ["is_one"], ["y"], "choice", **branches),
    ]
    data = model(nodes, {"x": (FLOAT, ["n", 1, 4])}, weights={"one": np.int64([1])}, opset=11)
    parsed = Parsed(trt, data)
    assert ("inputs must have the same shape" in parsed.error) == is_refused
    assert parsed.dims == (None if is_refused else [(-1, 1, 4)])


def test_a_local_function_is_a_missing_plugin_before_10(trt):
    if release(trt) >= TEN:
        pytest.importorskip("onnx.inliner")
    call = node("twice", ["x"], ["y"], domain="local")
    made = onnx.load_from_string(model([call], {"x": (FLOAT, [2])}, opset=15))
    function = made.functions.add(name="twice", domain="local", input=["a"], output=["b"])
    function.node.append(node("Add", ["a", "a"], ["b"]))
    function.opset_import.extend(made.opset_import)
    made.opset_import.append(helper.make_opsetid("local", 1))
    made.ir_version = 8
    parsed = Parsed(trt, made.SerializeToString())
    assert parsed.dims == [(2,)] if release(trt) >= TEN else "Plugin not found" in parsed.error


def run(trt, parsed, x):
    """Build a network of fixed shapes and float tensors, and give its outputs by name."""
    import pycuda.driver as cuda

    cuda.init()
    cuda.Device(0).retain_primary_context().push()
    try:
        config = parsed.builder.create_builder_config()
        config.set_tactic_sources(0)
        plan = parsed.builder.build_serialized_network(parsed.network, config)
        runtime = trt.Runtime(parsed.logger)
        engine = runtime.deserialize_cuda_engine(plan)
        context, stream = engine.create_execution_context(), cuda.Stream()
        arrays = {
            engine.get_binding_name(index): np.zeros(tuple(engine.get_binding_shape(index)), "f")
            for index in range(engine.num_bindings)
        }
        buffers = {name: cuda.mem_alloc(array.nbytes) for name, array in arrays.items()}
        cuda.memcpy_htod(buffers["x"], x)
        assert context.execute_async_v2([int(each) for each in buffers.values()], stream.handle)
        stream.synchronize()
        for name, array in arrays.items():
            cuda.memcpy_dtoh(array, buffers[name])
        del context, engine, buffers, stream  # while their CUDA context is current
        return arrays
    finally:
        cuda.Context.pop()


def test_misread_nodes_give_wrong_values_and_no_error(trt):
    if not (8, 5) <= release(trt) < TEN:
        pytest.skip("this release lacks GridSample or the binding API")
    has_grid = onnx.defs.onnx_opset_version() > 16  # the stand-in computes with ONNX Runtime
    nodes = [
        node("ReduceMean", ["x", "last"], ["mean"]),
        node("Sub", ["x", "mean"], ["centred"]),
        node("Resize", ["x", "", "half"], ["small"], mode="linear", antialias=1),
        node("ScatterElements", ["x", "corner", "ten"], ["added"], axis=3, reduction="add"),
        node("GridSample", ["x", "grid"], ["sampled"], mode="linear", align_corners=1),
    ][: 5 if has_grid else 4]
    weights = {
        "last": np.int64([3]),
        "half": HALF_SIZE,
        "corner": np.int64([[[[3]]]]),
        "ten": np.float32([[[[10]]]]),
        "grid": np.float32([[[[-0.5, -1]]]]),  # three quarters of the way to the second pixel
    }
    outputs = {each.output[0]: (FLOAT, None) for each in nodes[1:]}
    x = np.arange(16, dtype=np.float32).reshape(IMAGE) ** 2
    got = run(trt, Parsed(trt, model(nodes, {"x": (FLOAT, IMAGE)}, outputs, weights, 20)), x)
    np.testing.assert_allclose(got["centred"], x - x.mean(), atol=1e-3)
    np.testing.assert_allclose(got["small"][0, 0], x.reshape(2, 2, 2, 2).mean((1, 3)), atol=1e-3)
    assert got["added"][0, 0, 0].tolist() == [0, 1, 4, 10]
    if has_grid:
        assert got["sampled"].item() == 1
