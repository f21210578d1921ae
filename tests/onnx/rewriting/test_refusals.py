"""Forms with no rewrite are refused, and harmless ones reach the parser as they are."""

import numpy as np
import onnx
import pytest

import trtrun
from tests import models
from tests.building.common import noise
from tests.models import node, save_model
from tests.onnx.rewriting.common import Graph, floats, ints, needs_opset, rewritten
from tests.onnx.rewriting.test_rewrites import NUMBERS
from tests.standins import releases
from trtrun.backends.tensorrt.operators import NEWEST_OPSET, OPERATORS, has_operator

pytestmark = pytest.mark.usefixtures("jobs")
IMAGE = [1, 2, 4, 6]
EIGHT = "8.0 8.2 8.4 8.5 8.6"


class Form:
    """One node called 'it', on the input x. An operand is an array, or None to leave it out."""

    def __init__(self, operator, *operands, opset=18, shape=IMAGE, outputs="y", **attributes):
        names = ["" if array is None else f"w{index}" for index, array in enumerate(operands)]
        self.weights = {name: array for name, array in zip(names, operands) if name}
        self.node = node(operator, ["x", *names], list(outputs), "it", **attributes)
        self.opset, self.shape = opset, shape

    def save(self, folder):
        kind = np.int64 if self.node.op_type == "Shape" else np.float32
        outputs = {name: (kind, ["n"]) for name in self.node.output}
        path = folder / "m.onnx"
        save_model(path, [self.node], {"x": self.shape}, outputs, self.weights, self.opset)
        saved = onnx.load(str(path))
        for output in saved.graph.output:
            output.type.tensor_type.ClearField("shape")
        onnx.save(saved, str(path))
        return path


def name_of(value):
    return value.node.op_type if isinstance(value, Form) else None


SHRINK, GROW, SIZES = floats([1, 1, 0.5, 0.5]), floats([1, 1, 2, 2]), ints([1, 2, 2, 2])
GRID = noise((1, 3, 3, 2), -1, 1)
SCATTERED = ints([[[[3]]]]), floats([[[[10]]]])
BOXES = floats([[0, 0, 4, 4]]), ints([0])
CELLS = noise((1, 5, 4)), noise((1, 5, 5))
SCALES = floats([0.1, 0.2]), np.int8([0, 0])
PADS = ints([1, 1])
ANY_SIZE = [1, 2, "h", "w"]
# (form, the attribute or input to name, the releases that refuse it)
REFUSED = [
    (
        Form("Resize", None, None, SIZES, keep_aspect_ratio_policy="not_larger"),
        "keep_aspect_ratio_policy",
        EIGHT,
    ),
    (
        Form("Resize", None, GROW, coordinate_transformation_mode="half_pixel_symmetric"),
        "coordinate_transformation_mode",
        EIGHT,
    ),
    (
        Form("Resize", None, SHRINK, shape=ANY_SIZE, mode="linear", antialias=1),
        "antialias",
        " ".join(NUMBERS),
    ),
    (Form("Resize", None, GROW, shape=ANY_SIZE, mode="cubic"), "mode", "8.0 8.2 8.4"),
    (Form("Pad", ints([1] * 8), shape=ANY_SIZE, opset=19, mode="wrap"), "mode", EIGHT),
    (Form("Pad", PADS, floats(5), shape=[4]), "constant_value", "8.0"),
    (Form("ScatterElements", *SCATTERED, axis=3, reduction="add"), "reduction", EIGHT[4:]),
    (
        Form("ScatterND", ints([[1]]), floats([9]), shape=[4], reduction="mul"),
        "reduction",
        EIGHT[4:],
    ),
    (Form("GridSample", GRID, opset=16, mode="bicubic"), "mode", "8.5 8.6"),
    (Form("GridSample", GRID, opset=20, mode="cubic"), "mode", "8.5 8.6"),
    (Form("LpPool", kernel_shape=[2, 2], dilations=[2, 2]), "dilations", EIGHT),
    (Form("MaxPool", kernel_shape=[2, 2], dilations=[2, 2]), "dilations", EIGHT),
    (Form("LpPool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1), "ceil_mode", EIGHT),
    (
        Form("BatchNormalization", *[floats([1, 1])] * 4, opset=15, training_mode=1),
        "training_mode",
        "8.0 8.2 8.4",
    ),
    (Form("QuantizeLinear", *SCALES, opset=21, shape=[4], block_size=2), "block_size", EIGHT),
]
HARMLESS = [
    Form("ReduceSum", ints([1])),
    Form("ReduceLogSum", ints([1])),
    Form("ReduceMean"),
    Form("ReduceMean", ints([])),
    Form("ReduceMean", ints([1, -2, 3])),
    Form("ReduceMax", ints([0, 1, 2, 3]), keepdims=0),
    Form("ReduceSum", ints([1]), noop_with_empty_axes=1),
    Form("Resize", None, SHRINK, mode="linear", antialias=0, keep_aspect_ratio_policy="stretch"),
    Form("Resize", None, GROW, mode="linear", antialias=1),
    Form("Resize", None, None, ints([1, 2, 8, 12]), mode="linear", antialias=1),
    Form("Resize", None, GROW, axes=[0, 1, 2, 3]),
    Form("Split", outputs="yz", axis=-1, num_outputs=2),
    Form("Shape", start=0),
    Form("Shape", start=-4, end=9),
    Form("Reshape", ints([2, 24]), allowzero=1),
    Form("ScatterElements", *SCATTERED, axis=3, reduction="none"),
    Form("LpPool", kernel_shape=[2, 2], dilations=[1, 1], ceil_mode=1),
    Form("GridSample", GRID, opset=20),
    Form("GridSample", GRID, opset=16, mode="bilinear"),
    Form("RoiAlign", *BOXES, opset=16, sampling_ratio=0),
    Form("RNN", *CELLS, shape=[2, 3, 4], hidden_size=5, layout=0),
]


@pytest.mark.parametrize("form, part, versions", REFUSED, ids=name_of)
def test_a_form_is_refused_on_just_the_releases_that_get_it_wrong(
    use_standin, tmp_path, jobs, form, part, versions
):
    path = form.save(tmp_path)
    assert [key for key, r in NUMBERS.items() if rewritten(path, r).refusals] == versions.split()
    use_standin(versions.split()[-1])
    shapes = [IMAGE, [1, 2, 8, 8]] if form.shape == ANY_SIZE else None
    words = rf"cannot run(?s:.*)'it' \({form.node.op_type}\), it .*'{part}'.*\. [A-Z]"
    with pytest.raises(trtrun.BuildError, match=words):
        trtrun.Engine(path, shapes=shapes)
    assert jobs == []


@pytest.mark.parametrize("form", HARMLESS, ids=name_of)
def test_a_harmless_form_is_not_rewritten_and_is_right(use_standin, tmp_path, form):
    needs_opset(form.opset)
    use_standin("8.5")
    path, x = form.save(tmp_path), noise(form.shape)
    assert rewritten(path).rewrites == []
    with trtrun.Engine(path) as engine:
        models.assert_matches(engine.infer(x), path, x, 1e-5)


def test_scales_that_fit_only_axis_zero_keep_it(tmp_path):
    path = Form("QuantizeLinear", *SCALES, shape=[2, 3]).save(tmp_path)
    assert rewritten(path, (8, 5)).rewrites == []


def test_each_fault_is_listed_once_and_unused_nodes_are_passed_over(use_standin):
    use_standin("8.5")
    g = Graph()
    x, axes = g.x(IMAGE), g.given(ints([1]))
    g.add("ReduceMean", x, axes)
    g.out([g.add("ReduceMean", x, axes) for _ in range(2)])
    g.out(g.add("LpPool", x, kernel_shape=[2, 2], dilations=[2, 2]))
    with pytest.raises(trtrun.BuildError) as caught:
        trtrun.build(g.model(18), shapes=[{axes: [1]}])
    _, reductions, pool = str(caught.value).splitlines()
    assert "'node_t4' (ReduceMean) and 1 more" in reductions and "constant axes" in reductions
    assert "'node_t6' (LpPool)" in pool


def test_a_k_that_varies_names_the_jetpack_that_takes_it():
    g = Graph()
    x = g.given(g.noise([4]), ["n"])
    g.out(g.add("TopK", x, g.add("Shape", x), outputs=2)[0])
    (refusal,) = rewritten(g.model(13), (8, 5)).refusals
    assert "'K'" in refusal.fault and "JetPack 6.0" in refusal.advice
    assert rewritten(g.model(13), (8, 6)).refusals == []


def test_a_uint8_input_that_is_computed_with_is_refused_before_8_5():
    g = Graph()
    g.out(g.add("Cast", g.add("Add", g.given(np.uint8([200])), np.uint8([100])), to=1))
    (refusal,) = rewritten(g.model(14), (8, 2)).refusals
    assert refusal.where == "input 't1'" and "JetPack 5.1" in refusal.advice
    assert rewritten(g.model(14), (8, 5)).rewrites == []


@pytest.mark.parametrize(
    "form, is_refused",
    [
        (Form("Softmax", opset=99, axis=1), False),
        (Form("Softmax", opset=99, temperature=2.0), True),
        (Form("Softmax", floats(2), opset=99), True),
    ],
)
def test_an_unknown_opset_is_refused_where_an_operator_has_grown(tmp_path, form, is_refused):
    assert bool(rewritten(form.save(tmp_path), (10, 3)).refusals) == is_refused


@pytest.mark.parametrize(
    "version, bound, warns", [("8.5", -np.inf, True), ("8.5", 3e38, False), ("10.3", np.inf, False)]
)
def test_a_comparison_with_infinity_warns(use_standin, jobs, caplog, version, bound, warns):
    use_standin(version)
    g = Graph()
    g.out(g.add("Equal", g.x([4]), floats([bound])), bool)
    assert trtrun.build(g.model(13))
    assert ("(Equal), it may take an infinite constant" in caplog.text) == warns


def test_an_unknown_opset_warns(use_standin, tmp_path, caplog):
    use_standin("8.5")
    trtrun.build(Form("Relu", opset=99).save(tmp_path))
    assert "has opset 99" in caplog.text and "trtrun verify" in caplog.text


def test_the_signatures_are_onnxs():
    if onnx.defs.onnx_opset_version() < NEWEST_OPSET:
        pytest.skip(f"needs an onnx with opset {NEWEST_OPSET}")
    for name, (_, most_inputs, attributes) in OPERATORS.items():
        if onnx.defs.has(name):
            schema = onnx.defs.get_schema(name, NEWEST_OPSET)
            assert set(schema.attributes) == attributes, name
            assert schema.max_input == (2**31 - 1 if most_inputs is None else most_inputs), name


@pytest.mark.parametrize("key", [key for key in NUMBERS if key != "rtx"])
def test_the_operators_are_the_stand_ins(key):
    names = " ".join(releases.OPERATORS.values()).split()
    theirs = {name for name in names if releases.has_operator(releases.RELEASES[key], name)}
    assert {name for name in OPERATORS if has_operator(NUMBERS[key], name)} == theirs
