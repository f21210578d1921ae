"""A random graph for each rewrite. Each is valid from its own opset up to the newest."""

import collections
import math

import numpy as np
from onnx import TensorProto, helper

from tests.onnx.rewriting.common import Graph, declare, floats, has_opset, ints, run

Case = collections.namedtuple("Case", "name make opset releases needs")
CASES = []


def case(opset, releases, needs=None):
    """`releases` need a rewrite. `needs` is the opset that ONNX Runtime must have."""

    def register(make, name=None):
        CASES.append(Case(name or make.__name__, make, opset, releases, needs or opset))
        return make

    return register


def elementwise(operator, opset, releases):
    case(opset, releases)(lambda g: g.out(g.add(operator, g.x(g.dims(), -9, 9))), operator.lower())


elementwise("HardSwish", 14, "-8.2")
elementwise("Mish", 18, "-8.6")
elementwise("Sign", 13, "-8.0")


@case(20, "-8.6", needs=13)
def gelu(g):
    x = g.noise(g.dims(), -6, 6)
    erf, tanh = np.vectorize(math.erf)(x / 2**0.5), np.tanh(0.79788456 * (x + 0.044715 * x**3))
    for way, step in (("none", erf), ("tanh", tanh)):
        g.expect(g.add("Gelu", g.given(x), approximate=way), x * (1 + step) / 2)


@case(24, "7.1- rtx", needs=13)
def swish(g):
    x, alpha = g.noise(g.dims()), g.pick(1.0, 0.5, 1.702)
    g.expect(g.add("Swish", g.given(x), alpha=alpha), x / (1 + np.exp(-alpha * x)))


def with_extremes(g):
    return g.given(g.random.permutation(floats([np.nan, np.inf, -np.inf, 0, 3e38, -2])))


@case(13, "-8.0")
def is_nan(g):
    g.out(g.add("IsNaN", with_extremes(g)), bool)


@case(13, "-8.5")
def is_inf(g):
    signs = {"detect_positive": g.pick(0, 1), "detect_negative": g.pick(0, 1)}
    g.out(g.add("IsInf", with_extremes(g), **signs), bool)


@case(13, "-8.2")
def xor(g):
    g.out(g.add("Xor", g.given(g.noise([3, 4]) > 0), g.given(g.noise([4]) > 0)), bool)


@case(13, "-8.4")
def mod(g):
    divisors = np.int32([g.between(1, 90) * g.pick(1, -1) for _ in range(8)])
    dividends = np.int32([g.noise([8], -1e8, 1e8), divisors * g.between(-3, 3)])
    for fmod in (0, 1):
        g.out(g.add("Mod", g.given(dividends), divisors, fmod=fmod), np.int32)
    g.out(g.add("Mod", g.x([3, 8], -20, 20), floats(divisors / 10), fmod=1))


@case(15, "-8.6")
def cast_like(g):
    g.out(g.add("CastLike", g.given(g.noise(g.dims(), -9, 9, np.int32)), g.x([1])))


@case(14, "-8.6")
def trilu(g):
    k = [ints(g.between(-3, 3))] * g.pick(0, 1)
    g.out(g.add("Trilu", g.x(g.dims(4, 4)), *k, upper=g.pick(0, 1)))


@case(14, "7.1- rtx")
def trilu_by_default(g):
    g.out(g.add("Trilu", g.x(g.dims(2, 3))))


@case(17, "-8.5")
def layer_normalization(g):
    dims = g.dims(2)
    (axis,), bias = g.axes(len(dims), 1), g.pick(1, 2)
    weights = [g.noise(dims[axis:]) for _ in range(bias)]
    attributes = {"axis": axis, "epsilon": g.pick(1e-12, 1e-5, 0.5)}
    g.out(g.add("LayerNormalization", g.x(dims), *weights, outputs=g.pick(1, 3), **attributes))


@case(23, "7.1- rtx", needs=13)
def rms_normalization(g):
    x = g.noise(g.dims(2))
    (axis,) = g.axes(x.ndim, 1)
    scale, mean = g.noise(x.shape[axis:]), (x * x).mean(tuple(range(x.ndim)[axis:]), keepdims=True)
    y = g.add("RMSNormalization", g.given(x), scale, axis=axis, epsilon=0.1)
    g.expect(y, x / np.sqrt(mean + 0.1) * scale)


@case(21, "-10.3", needs=13)
def group_normalization(g):
    groups = g.between(1, 3)
    channels = groups * g.between(2, 3)
    x, scale, bias = g.noise([2, channels, *g.dims(1, 2)]), g.noise([channels]), g.noise([channels])
    y = x.reshape(2, groups, -1)
    y = (y - y.mean(2, keepdims=True)) / np.sqrt(y.var(2, keepdims=True) + 0.1)
    y = (y.reshape(2, channels, -1) * scale[:, None] + bias[:, None]).reshape(x.shape)
    g.expect(
        g.add("GroupNormalization", g.given(x), scale, bias, num_groups=groups, epsilon=0.1), y
    )


@case(29, "7.1- rtx", needs=13)
def mean_variance_normalization(g):
    x, axes = g.noise(g.dims(4, 4)), tuple(g.axes(4))
    y = g.add("MeanVarianceNormalization", g.given(x), axes=axes, epsilon=0.25)
    g.expect(y, (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + 0.25))


@case(13, "-8.6", needs=18)  # an older ONNX Runtime takes value_int for a list
def constant_integers(g):
    rows = g.add("Gather", g.x([5, 2]), g.add("Constant", value_ints=[g.between(1, 4), 0]))
    g.out(g.add("Gather", rows, g.add("Constant", value_int=1), axis=1))


@case(14, "-8.4")
def reshape(g):
    g.out(g.add("Reshape", g.x(g.dims(2)), ints([0, -1])))


@case(15, "-8.6")
def shape(g):
    dims = g.dims(3)
    ends = g.pick({"start": 1}, {"end": -1}, {"start": -2, "end": 9}, {"start": -9, "end": 2})
    g.out(g.add("Expand", g.x([1]), g.add("Shape", g.x(dims), **ends)))


@case(13, "-8.2")
def flatten(g):
    dims, axis = g.pick(([3, 4], 0), ([3, 4], -2), ([5], 0), ([5], -1))
    g.out(g.add("Flatten", g.x(dims), axis=axis))


@case(18, "-8.6")
def split(g):
    dims, parts = g.dims(), g.between(2, 4)
    (axis,) = g.axes(len(dims), 1)
    dims[axis] = parts * g.between(3, 5) - 1
    g.out(g.add("Split", g.x(dims), outputs=parts, axis=axis, num_outputs=parts))


def reduction(kind, releases):
    def make(g):
        dims = g.dims(2)
        axes = ints(g.axes(len(dims), len(dims) - 1))
        g.out(g.add(f"Reduce{kind}", g.x(dims, -1.5, 1.5), axes, keepdims=g.pick(0, 1)))

    case(18, releases)(make, f"reduce_{kind.lower()}")


for kind in ("L1", "L2", "Max", "Mean", "Min", "Prod", "SumSquare"):
    reduction(kind, "-8.6")
reduction("LogSumExp", "-10.13")


@case(18, "-8.6")
def reduce_nothing(g):
    for kind in ("Sum", "Max", "Mean"):
        x, axes = g.noise(g.dims()), [ints([])] * g.pick(0, 1)
        g.expect(g.add(f"Reduce{kind}", g.given(x), *axes, noop_with_empty_axes=1), x)


@case(13, "-8.6")
def sum_everything(g):
    g.out(g.add("ReduceSum", g.x(g.dims()), ints([])))


@case(13, "7.1- rtx")
def computed_axes(g):
    axes = g.add("Reshape", ints(g.between(-3, 2)), ints([1]))
    g.out(g.add("ReduceSum", g.x(g.dims(3, 3)), axes))


def resize(g, **attributes):
    dims = [1, 2, g.between(8, 16), g.between(8, 16)]
    attributes["coordinate_transformation_mode"] = g.pick(
        "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"
    )
    sizes = ["", ints([1, 2, g.between(2, 7), g.between(2, 7)])]
    scales = [floats([1, 1, g.pick(0.5, 0.6), g.pick(0.3, 0.75)])]
    g.out(g.add("Resize", g.x(dims), "", *g.pick(sizes, scales), **attributes))


@case(18, "7.1- rtx")
def resize_antialias(g):
    resize(g, mode=g.pick("linear", "cubic"), antialias=1, exclude_outside=g.pick(0, 1))


@case(13, "-8.4")
def resize_cubic(g):
    resize(g, mode="cubic", cubic_coeff_a=g.pick(-0.5, -0.75), exclude_outside=g.pick(0, 1))


@case(18, "-8.6")
def resize_axes(g):
    axes = g.pick([2, 3], [3, 2])
    for operands in ([floats([2, 3])], ["", ints([g.between(2, 9), g.between(2, 9)])]):
        g.out(g.add("Resize", g.x([1, 2, 3, 4]), "", *operands, axes=axes, mode="linear"))


@case(18, "-8.6")
def pad_axes(g):
    axes = g.pick([2], [-1, 2], [-2, -1])
    pads = g.noise([2 * len(axes)], 0, 3, np.int64)
    g.out(g.add("Pad", g.x(g.dims(4, 4)), pads, floats(0), ints(axes)))


@case(19, "-8.6")
def pad_wrap(g):
    g.out(g.add("Pad", g.x([3, 4]), g.noise([4], 0, 3, np.int64), mode="wrap"))


@case(13, "-8.0")
def pad_mirrored(g):
    pads = g.noise([4], 1, 3, np.int64)
    g.out(g.add("Pad", g.x([3, 4]), pads, mode=g.pick("reflect", "edge")))


@case(13, "-8.2")
def pad_integers(g):
    x, pads = g.given(g.noise([1, 1, 2, 3], -9, 9, np.int32)), ints([0, 0, 1, 0, 0, 0, 0, 2])
    g.out(g.add("Pad", x, pads, np.int32(g.between(1, 9))), np.int32)


@case(13, "-8.4")
def smallest(g):
    values, indices = g.add("TopK", g.x([3, 6]), ints([2]), outputs=2, axis=g.pick(0, 1), largest=0)
    g.out(values)
    g.out(indices, np.int64)


@case(13, "-8.5")
def k_from_a_shape(g):
    x = g.x([2, g.between(2, 9)])
    k = g.add("Min", g.add("Gather", g.add("Shape", x), ints([1])), ints([5]))
    g.out(g.add("TopK", x, k, outputs=2)[0])


@case(13, "-8.2")
def shared_bias(g):
    """PyTorch writes equal weights once, and the others as Identity nodes."""
    g.out(g.add("Conv", g.x([1, 2, 3, 3]), g.noise([2, 2, 1, 1]), g.add("Identity", g.noise([2]))))


@case(13, "-8.6")
def computed_slice_axes(g):
    axes = g.add("Unsqueeze", ints(g.pick(0, 1)), g.add("Identity", ints([0])))
    g.out(g.add("Slice", g.x([4, 5]), ints([1]), ints([3]), axes))


@case(13, "-8.2")
def float_sizes(g):
    x = g.x([1, 2, *g.dims(2, 2)])
    sizes = g.add("Cast", g.add("Shape", x), to=TensorProto.FLOAT)
    sizes = g.add("Floor", g.add("Mul", sizes, floats([1, 1, 1.5, 2])))
    g.out(g.add("Resize", x, "", "", g.add("Cast", sizes, to=TensorProto.INT64), mode="linear"))


def grid_sample(mode, releases):
    def make(g):
        x, grid = g.noise([1, 2, 5, 6]), g.noise([1, 3, 2, 2], -0.5, 0.5)
        twin = Graph()
        twin.out(twin.add("GridSample", twin.given(x), grid, mode=f"bi{mode}"))
        (y,) = run(twin.model(16), twin.feed).values() if has_opset(16) else [x]
        g.expect(g.add("GridSample", g.given(x), g.given(grid), mode=mode), y)

    case(20, releases, needs=16)(make, f"grid_sample_{mode}")


grid_sample("linear", "8.5- rtx")
grid_sample("cubic", "10.3- rtx")


@case(16, "8.5- rtx")
def roi_align(g):
    boxes = g.given(floats([[0.5, 1, 6, 7]]) + g.noise([1, 4], 0, 0.5))
    operands = g.x([1, 2, 9, 9]), boxes, g.given(ints([0]))
    g.out(g.add("RoiAlign", *operands, output_height=2, output_width=2))


@case(14, "7.1- rtx")
def batch_first(g):
    operator, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    x, state, count = g.noise([2, 3, 4]), g.noise([2, 1, 5]), 2 + (operator == "LSTM")
    weights = g.noise([1, gates * 5, 4], -1, 1), g.noise([1, gates * 5, 5], -1, 1), "", ""
    twin = Graph()
    operands = twin.given(x.swapaxes(0, 1)), *weights, twin.given(state.swapaxes(0, 1))
    twin.out(twin.add(operator, *operands, outputs=count, hidden_size=5))
    operands = g.given(x), *weights, g.given(state)
    names = g.add(operator, *operands, outputs=count, hidden_size=5, layout=1)
    for name, array in zip(names, run(twin.model(14), twin.feed).values()):
        g.expect(name, np.moveaxis(array, -2, 0))


@case(28, "7.1- rtx", needs=13)
def space_to_depth(g):
    channels, block = g.between(2, 3), g.between(2, 3)
    x = g.noise([1, channels, 2 * block, block])
    y = x.reshape(1, channels, 2, block, 1, block).transpose(0, 1, 3, 5, 2, 4).reshape(1, -1, 2, 1)
    g.expect(g.add("SpaceToDepth", g.given(x), blocksize=block, mode="CRD"), y)


@case(13, "7.1- rtx")
def squeeze_if(g):
    x = g.add("Conv", g.x([2, 3, 4, 4]), g.noise([g.pick(1, 2), 3, 3, 3]))
    is_one = g.add("Equal", g.add("Gather", g.add("Shape", x), ints([1])), ints([1]))
    squeezed = g.body(lambda: g.add("ReduceSum", x, ints([1]), keepdims=0))
    g.out(
        g.add("If", is_one, then_branch=squeezed, else_branch=g.body(lambda: g.add("Identity", x)))
    )


@case(15, "-8.6", needs=18)
def local_functions(g):
    inner, outer = g.name(), g.name()
    leak = helper.make_node("LeakyRelu", ["a"], ["b"])
    leak.attribute.add(name="alpha", ref_attr_name="slope", type=1)
    calls = [
        helper.make_node(inner, ["a"], ["t"], domain="local", slope=0.25),
        helper.make_node(inner, ["t"], ["u"], domain="local", slope=float(g.between(2, 5))),
        helper.make_node("Add", ["t", "u"], ["b"]),
    ]
    g.functions.append(helper.make_function("local", inner, ["a"], ["b"], [leak], [], ["slope"]))
    g.functions.append(helper.make_function("local", outer, ["a"], ["b"], calls, []))
    g.out(g.add(outer, g.add(outer, g.x(g.dims()), domain="local"), domain="local"))


@case(13, "7.1- rtx")
def uint8_image(g):
    image = g.add("Transpose", g.given(g.noise([1, 4, 5, 3], 0, 256, np.uint8)), perm=[0, 3, 1, 2])
    g.out(g.add("Cast", image, to=TensorProto.FLOAT))


@case(14, "-8.2")
def inside_a_loop(g):
    names = g.name(), g.name(), g.name()
    inputs = list(map(declare, names, (np.int64, bool, np.float32), ([], [], [3])))

    def step():
        return g.add("Identity", names[1]), g.add("HardSwish", names[2])

    body = g.body(step, inputs, (bool, np.float32))
    g.out(g.add("Loop", ints(g.between(2, 4)), np.array(True), g.x([3]), body=body))


@case(18, "7.1- rtx")
def folded_operator(g):
    """No parser has BitwiseAnd, but here the shapes give its result."""
    x = g.x([g.between(2, 9)])
    even = g.add("BitwiseAnd", g.add("Shape", x), ints([-2]))
    g.out(g.add("Slice", x, ints([0]), even, ints([0])))
