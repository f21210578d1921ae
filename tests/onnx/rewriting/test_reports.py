"""The exports in ../shared/reports, each made to have a trouble that somebody reported."""

import json

import numpy as np
import pytest

import trtrun
from tests.models import assert_matches, node, save_model
from tests.onnx.rewriting.common import needs_opset, rewritten
from trtrun.vision import DetectNet, load_image

MATTING = [{"src": (1, 3, 16, 16), "r1i": state} for state in ((1, 1, 1, 1), (1, 2, 4, 4))]


@pytest.fixture
def reports(shared):
    return shared / "reports" / "inputs"


@pytest.mark.parametrize(
    "name",
    ["reduce_opset18", "layernorm", "dynamo_functions", "if_squeeze", "opset17_plain", "hardswish"],
)
def test_an_export_gives_onnx_runtimes_output(backend, reports, name):
    if backend.name == "cpu":
        pytest.skip("the CPU gets the model as it is")
    if backend.is_simulated and not backend.name.startswith("8"):
        needs_opset(18)  # this stand-in hands the model to ONNX Runtime at its own opset
    with np.load(str(reports / f"{name}.npz")) as saved:
        x, y = saved["in:x"], saved["out:y"]
    with trtrun.Engine(reports / f"{name}.onnx", shapes=[x.shape], backend="tensorrt") as engine:
        np.testing.assert_allclose(engine.infer(x)["y"], y, rtol=5e-3, atol=5e-3)


def test_a_detector_with_mod_finds_the_crate(backend, reports):
    with DetectNet(reports / "yolov10_mod.onnx", backend=backend.option) as net:
        (found,) = net.detect(load_image(reports / "scene.png"))
    assert found.label == "crate"
    np.testing.assert_allclose(
        [found.left, found.top, found.right, found.bottom], [16, 24, 96, 60], atol=3
    )


def test_grid_sample_names_the_jetpack_that_has_it(use_standin, reports):
    use_standin("8.2")
    with pytest.raises(trtrun.BuildError, match=r"GridSample .* JetPack 5\.1 has") as caught:
        trtrun.Engine(reports / "gridsample.onnx")
    assert "opset 13" not in str(caught.value)


def test_a_float_input_as_a_scale_runs_on_the_cpu_and_is_named_on_tensorrt(backend, reports):
    path = reports / "matting_state.onnx"
    if backend.name != "cpu":
        with pytest.raises(trtrun.BuildError, match="input 'downsample_ratio'"):
            trtrun.Engine(path, shapes=MATTING, backend="tensorrt")
        return
    state, ratio = np.zeros((1, 1, 1, 1), np.float32), np.float32([0.25])
    with np.load(str(reports / "matting_state.npz")) as saved:
        frames, expected = saved["frames"], saved["state"]
    with trtrun.Engine(path, shapes=MATTING, backend="cpu") as engine:
        for frame in frames:
            state = engine.infer({"src": frame, "r1i": state, "downsample_ratio": ratio})["r1o"]
    np.testing.assert_allclose(state, expected, atol=1e-5)


@pytest.mark.parametrize("options", [{"max_batch": 4}, {"shapes": [(2, 2, 4)]}])
def test_a_baked_batch_asks_for_a_new_export(reports, options):
    path, x = reports / "baked_batch.onnx", np.ones((1, 2, 4), np.float32)
    with pytest.raises(trtrun.ShapeError, match=r"'Reshape_0' .* 1x8 baked in.* Export it again"):
        trtrun.Engine(path, **options)
    with trtrun.Engine(path, backend="cpu") as engine:
        assert_matches(engine.infer(x), path, x)


@pytest.mark.usefixtures("no_tensorrt")
@pytest.mark.parametrize(
    "name, jetpack, code, words",
    [
        ("layernorm", "4.6", 0, "rewritten for JetPack 4.6 (TensorRT 8.0)\n  At node 'LayerNorm"),
        ("layernorm", "6.2.1", 0, "(TensorRT 10.3) needs no rewrite"),
        ("gridsample", "4.6.6", 2, "which needs TensorRT 8.5 or newer, which JetPack 5.1 has"),
        ("gridsample", "5.1.3", 0, "(TensorRT 8.5) needs no rewrite"),
        ("matting_state", "5.1", 2, "cannot run on JetPack 5.1 (TensorRT 8.5)\n  At input 'downs"),
        ("layernorm", "4.5", 2, "but it takes 4.6, 4.6.1"),
        ("layernorm", "nano", 2, "but it takes 4.6, 4.6.1"),
    ],
)
def test_inspect_tells_what_a_jetpack_does(run_cli, reports, name, jetpack, code, words):
    result, out, err = run_cli("inspect", reports / f"{name}.onnx", "--jetpack", jetpack)
    assert result == code and words in out + err


def test_inspect_tells_what_may_be_wrong(run_cli, tmp_path):
    nodes, outputs = [node("Equal", ["x", "top"], ["y"])], {"y": (bool, [4])}
    path = save_model(tmp_path / "m.onnx", nodes, {"x": [4]}, outputs, {"top": np.float32("inf")})
    code, out, _ = run_cli("inspect", path, "--jetpack", "5.1")
    assert code == 0 and "may be wrong on JetPack 5.1 (TensorRT 8.5)\n  At node 'Equal" in out


def test_inspect_gives_json_and_takes_shapes(run_cli, reports):
    flags = "--jetpack", "5.1", "--shape", "1..4x3x8x8", "--json"
    code, out, _ = run_cli("inspect", reports / "if_squeeze.onnx", *flags)
    report = json.loads(out)["jetpack"]
    assert (code, report["tensorrt"], report["obstacles"]) == (0, "8.5", [])
    assert [each["where"] for each in report["rewrites"]] == [["node 'If_4' (If)"]]
    assert "only to --jetpack" in run_cli("inspect", reports / "if_squeeze.onnx", *flags[2:])[2]


def test_no_trained_model_is_refused(shared):
    for path in [*(shared / "models").glob("*.onnx"), *(shared / "task-models").glob("*.onnx")]:
        assert rewritten(path, (8, 5)).refusals == [], path.name
