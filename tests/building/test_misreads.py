"""Forms that a parser would misread are refused, and their harmless neighbours still build."""

import re
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import trtrun
from tests import models
from tests.building.common import VERSIONS, noise
from tests.models import node, save_model
from trtrun.building import plans
from trtrun.building.misreads import refuse_misreads
from trtrun.onnx.model import read_model
from trtrun.shapes.planning import choose_profiles

pytestmark = pytest.mark.usefixtures("jobs")
IMAGE = [1, 2, 4, 6]
EIGHT = "8.0 8.2 8.4 8.5 8.6"
FROM_8_5 = "8.5 8.6 10.3 10.13 11 rtx"
EVERY = " ".join(VERSIONS)
ints, floats = np.int64, np.float32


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
# (form, the attribute or input to name, the releases that misread it)
MISREAD = [
    *[
        (Form(f"Reduce{kind}", ints([-1])), "axes", EIGHT)
        for kind in ("L1", "L2", "Max", "Mean", "Min", "Prod", "SumSquare")
    ],
    (Form("ReduceMean", ints([1, 2, 3]), keepdims=0), "axes", EIGHT),
    (Form("ReduceLogSumExp", ints([1])), "axes", EIGHT + " 10.3 10.13"),
    (Form("ReduceSum", opset=13, noop_with_empty_axes=1), "noop_with_empty_axes", EIGHT),
    (Form("ReduceMax", ints([]), noop_with_empty_axes=1), "noop_with_empty_axes", EIGHT),
    (Form("ReduceSum", ints([]), opset=13), "axes", EIGHT),
    (Form("Resize", None, SHRINK, mode="linear", antialias=1), "antialias", EIGHT),
    (Form("Resize", None, None, SIZES, mode="linear", antialias=1), "antialias", EIGHT),
    (Form("Resize", None, floats([1, 1, 1, 2]), axes=[0, 1, 3, 2]), "axes", EIGHT),
    (
        Form("Resize", None, None, SIZES, keep_aspect_ratio_policy="not_larger"),
        "keep_aspect_ratio_policy",
        EIGHT,
    ),
    (Form("Pad", PADS, None, ints([2])), "axes", "8.0 8.2 8.4"),
    (Form("Pad", PADS, None, ints([-1])), "axes", "8.0"),
    (Form("Pad", PADS, floats(5), ints([3])), "constant_value", "8.0 8.2 8.4"),
    (Form("Pad", PADS, np.int32(5), opset=13, shape=[4]), "constant_value", "8.0 8.2"),
    (Form("Split", shape=[7], outputs="yz", num_outputs=2), "num_outputs", EIGHT),
    (Form("Shape", opset=15, start=1), "start", EIGHT),
    (Form("Shape", opset=15, end=-1), "end", EIGHT),
    (Form("ScatterElements", *SCATTERED, axis=3, reduction="add"), "reduction", EIGHT[4:]),
    (
        Form("ScatterND", ints([[1]]), floats([9]), shape=[4], reduction="mul"),
        "reduction",
        EIGHT[4:],
    ),
    (Form("LpPool", kernel_shape=[2, 2], dilations=[2, 2]), "dilations", EIGHT),
    (Form("LpPool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1), "ceil_mode", EIGHT),
    (Form("TopK", ints([2]), opset=11, largest=0), "largest", "8.0 8.2 8.4"),
    (
        Form("BatchNormalization", *[floats([1, 1])] * 4, opset=15, training_mode=1),
        "training_mode",
        "8.0 8.2 8.4",
    ),
    (
        Form("GroupNormalization", *[floats([1, 2])] * 2, opset=21, num_groups=1),
        "scale",
        "8.6 10.3",
    ),
    (Form("QuantizeLinear", *SCALES, opset=13, shape=[2, 2]), "axis", EIGHT + " 10.3 10.13"),
    (Form("GridSample", GRID, opset=20, mode="linear"), "mode", FROM_8_5),
    (Form("GridSample", GRID, opset=20, mode="cubic"), "mode", FROM_8_5),
    (Form("RoiAlign", *BOXES, opset=16), "sampling_ratio", FROM_8_5),
    *[
        (Form(kind, *CELLS, opset=14, shape=[2, 3, 4], hidden_size=5, layout=1), "layout", EVERY)
        for kind in ("RNN", "GRU", "LSTM")
    ],
    (Form("SpaceToDepth", opset=28, blocksize=2, mode="CRD"), "mode", EVERY),
    (Form("MeanVarianceNormalization", opset=29, epsilon=1e-3), "epsilon", FROM_8_5),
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


def objection(path, **shapes):
    model = read_model(path)
    try:
        refuse_misreads(model, choose_profiles(model, **shapes))
    except trtrun.BuildError as error:
        return str(error)
    return ""


def needs_opset(opset):
    if onnx.defs.onnx_opset_version() <= opset:
        pytest.skip(f"needs an ONNX Runtime with opset {opset}")


@pytest.mark.parametrize("form, part, releases", MISREAD, ids=name_of)
def test_a_form_is_refused_on_just_the_releases_that_misread_it(
    use_standin, tmp_path, jobs, form, part, releases
):
    path = form.save(tmp_path)
    for version in VERSIONS:
        use_standin(version)
        if version in releases.split():
            words = rf"would misread(?s:.*)'it' \({form.node.op_type}\), it .*'{part}'"
            with pytest.raises(trtrun.BuildError, match=words):
                trtrun.Engine(path)
        else:
            assert objection(path) == "", version
    assert jobs == []


@pytest.mark.parametrize("form", HARMLESS, ids=name_of)
def test_a_form_that_changes_nothing_builds_and_is_right(use_standin, tmp_path, form):
    needs_opset(form.opset)
    use_standin("8.5")
    path, x = form.save(tmp_path), noise(form.shape)
    with trtrun.Engine(path) as engine:
        models.assert_matches(engine.infer(x), path, x, 1e-5)


def centring(folder):
    nodes = [node("ReduceMean", ["x", "axes"], ["mean"]), node("Sub", ["x", "mean"], ["y"])]
    ends = {"x": [2, 3]}, {"y": [2, 3]}
    return save_model(folder / "m.onnx", nodes, *ends, {"axes": ints([1])}, opset=18)


def test_a_misread_plan_in_the_cache_is_not_served(use_standin, tmp_path, monkeypatch, jobs):
    use_standin("8.5")
    path, x = centring(tmp_path), noise((2, 3))
    with monkeypatch.context() as patch:
        patch.setattr(plans, "refuse_misreads", lambda *_: None)
        for _ in range(2):
            with trtrun.Engine(path) as engine:
                np.testing.assert_allclose(engine.infer(x)["y"], x - x.mean(), atol=1e-6)
    assert len(jobs) == 1
    for call in (trtrun.Engine, trtrun.build):
        with pytest.raises(trtrun.BuildError, match="Export the model with opset 17"):
            call(path)


def test_tensorrt_10_and_the_cpu_run_what_8_misreads(use_standin, tmp_path):
    needs_opset(18)
    path, x = centring(tmp_path), noise((2, 3))
    for version, backend in (("10.3", "tensorrt"), ("8.5", "cpu")):
        use_standin(version)
        with trtrun.Engine(path, backend=backend) as engine:
            models.assert_matches(engine.infer(x), path, x)


def test_every_fault_is_listed_once_and_unused_nodes_are_passed_over(use_standin, tmp_path):
    use_standin("8.5")
    nodes = [
        node("ReduceMax", ["x", "axes"], ["unused"], "idle"),
        node("ReduceMean", ["x", "axes"], ["a"], "first"),
        node("ReduceMin", ["x", "axes"], ["b"]),
        node("Add", ["a", "b"], ["c"]),
        node("Resize", ["c", "", "scales"], ["y"], mode="linear", antialias=1),
    ]
    weights = {"axes": ints([1]), "scales": SHRINK}
    path = save_model(tmp_path / "m.onnx", nodes, {"x": IMAGE}, {"y": [1]}, weights, opset=18)
    _, reductions, resize = objection(path).splitlines()
    assert "'first' (ReduceMean) and 1 more" in reductions and "'Resize_4'" in resize


@pytest.mark.parametrize("axes, is_refused", [([-1], True), ([0, -1], False)])
@pytest.mark.parametrize("way", ["raw", "listed", "value_ints"])
def test_branches_are_checked_with_their_constants(use_standin, tmp_path, way, axes, is_refused):
    use_standin("8.5")
    value = {
        "raw": {"value": numpy_helper.from_array(ints(axes))},
        "listed": {"value": helper.make_tensor("", TensorProto.INT64, [len(axes)], axes)},
        "value_ints": {"value_ints": axes},
    }[way]

    def branch(name, *nodes):
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        return helper.make_graph(list(nodes), name, [], [result])

    choice = node(
        "If",
        ["flag"],
        ["y"],
        "choice",
        then_branch=branch("a", node("ReduceMean", ["x", "axes"], ["a"], "deep")),
        else_branch=branch("b", node("ReduceMean", ["x"], ["b"])),
    )
    nodes = [node("Constant", [], ["axes"], **value), choice]
    inputs = {"x": [2, 3], "flag": (np.bool_, [])}
    path = save_model(tmp_path / "m.onnx", nodes, inputs, {"y": [1, 1]}, opset=18)
    assert ("'deep' (ReduceMean) inside 'choice' (If)" in objection(path)) == is_refused


@pytest.mark.parametrize("mode, is_refused", [("linear", True), ("nearest", False)])
def test_local_functions_are_checked_with_their_callers_attributes(
    use_standin, tmp_path, mode, is_refused
):
    use_standin("10.3")
    call = node("sample", ["x", "grid"], ["y"], "call", domain="local", how=mode)
    path = save_model(tmp_path / "m.onnx", [call], {"x": IMAGE}, {"y": [1]}, {"grid": GRID}, 20)
    saved = onnx.load(str(path))
    function = saved.functions.add(name="sample", domain="local", input=["a", "b"], output=["c"])
    function.node.append(node("GridSample", ["a", "b"], ["c"], "inner"))
    function.node[0].attribute.add(name="mode", ref_attr_name="how")
    onnx.save(saved, str(path))
    assert ("'inner' (GridSample) inside 'call' (sample)" in objection(path)) == is_refused


def halves(folder, shape, declared=None, axis=1):
    """A convolution to four channels, cut in two as PyTorch's `chunk` exports."""
    nodes = [node("Conv", ["x", "w"], ["c"]), node("Split", "c", "yz", axis=axis, num_outputs=2)]
    weights, outputs = {"w": noise((4, 2, 1, 1))}, {"y": [1], "z": [1]}
    path = save_model(folder / "m.onnx", nodes, {"x": shape}, outputs, weights, opset=18)
    saved = onnx.load(str(path))
    if declared:
        value = helper.make_tensor_value_info("c", TensorProto.FLOAT, declared)
        saved.graph.value_info.append(value)
    onnx.save(saved, str(path))
    return path


def test_an_even_split_is_shown_by_the_file_or_by_onnx(use_standin, tmp_path, monkeypatch):
    use_standin("8.5")
    assert objection(halves(tmp_path, IMAGE)) == ""
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "install the onnx package" in objection(halves(tmp_path, IMAGE))
    assert objection(halves(tmp_path, IMAGE, [1, 4, 4, 6])) == ""
    assert objection(halves(tmp_path, ["n", 2, 4, 6], ["n", 4, 4, 6]), max_batch=4) == ""


@pytest.mark.parametrize("declared", [None, [1, 4, 4, 6]], ids=["undeclared", "stale"])
def test_a_dynamic_axis_must_divide_in_every_profile(use_standin, tmp_path, declared):
    use_standin("8.5")
    path = halves(tmp_path, [1, 2, 4, "w"], declared, axis=3)
    narrow, odd, wide = ((1, 2, 4, width) for width in (6, 7, 8))
    assert objection(path, shapes=[narrow, wide]) == ""
    assert "num_outputs" in objection(path, shapes=[narrow, odd])
    assert "num_outputs" in objection(path, profiles=[trtrun.Profile({"x": (narrow, wide, wide)})])


def test_scales_that_fit_only_axis_zero_pass(use_standin, tmp_path):
    use_standin("8.5")
    assert objection(Form("QuantizeLinear", *SCALES, shape=[2, 3]).save(tmp_path)) == ""


@pytest.mark.parametrize("version", ["8.2", "8.5", "10.3"])
def test_of_the_shared_models_only_the_misread_one_is_refused(use_standin, shared, version):
    use_standin(version)
    refused = []
    for path in shared.rglob("*.onnx"):
        try:
            refuse_misreads(read_model(path), [trtrun.Profile({})])
        except trtrun.BuildError as error:
            assert re.search("ReduceMean.*'axes'", str(error))
            refused.append(path.name)
    assert refused == ([] if version == "10.3" else ["reduce_opset18.onnx"])
