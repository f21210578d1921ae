"""Real TensorRT: TensorRT-RTX builds anywhere, and the rest needs a GPU."""

import numpy as np
import pytest

import trtrun
from tests import models
from tests.building.common import RANGE, SMALL, WIDE, finish, noise, start_python
from tests.onnx.test_odd_exporters import ODDITIES, PROFILE
from tests.test_cases import CASES, Case
from trtrun.building import parent

SECOND_START = """
import sys, numpy, trtrun
if sys.argv[2] == "second":
    sys.modules["trtrun.building.parent"] = None  # so that a build would fail
with trtrun.Engine(sys.argv[1], shapes=[(1, 1, 4, 6), (1, 1, 6, 4)]) as engine:
    engine.warmup()
    engine.infer(numpy.ones((1, 1, 4, 6)))
assert sys.argv[2] == "first" or not {"onnx", "onnxruntime"} & set(sys.modules)
"""


def test_rtx_builds_several_profiles_and_tells_their_dims(
    real_rtx, tmp_path, monkeypatch, cache_folder
):
    results, build = [], parent.build_in_child
    monkeypatch.setattr(
        parent, "build_in_child", lambda *a: results.append(build(*a)) or results[0]
    )
    plan = trtrun.build(models.conv(tmp_path), shapes=[SMALL, WIDE], profiles=[RANGE])
    assert plan[1:4] == b"trt"
    dims = [dims["y"] for dims in results[0].output_dims.values()]
    assert dims == [(1, 2, 4, 6), (1, 2, 6, 4), (1, 2, 4, 4)]


def test_rtx_refusals_name_the_node(real_rtx, jobs, tmp_path):
    with pytest.raises(trtrun.BuildError, match=r"NonZero \(node 'NonZero_0'\) is not in"):
        trtrun.build(models.nonzero(tmp_path), shapes=[(4,)])
    nodes = [models.node("Relu", ["x"], ["a"]), models.node("Odd", ["a"], ["y"], name="mine")]
    model = models.save_model(tmp_path / "m.onnx", nodes, {"x": [2]}, {"y": [2]})
    with pytest.raises(trtrun.BuildError, match=r"operator Odd \(node 'mine'\)"):
        trtrun.build(model)
    nodes = [
        models.node("Transpose", ["a"], ["turned"]),  # so that only the parser sees the mismatch
        models.node("Concat", ["turned", "b"], ["y"], name="join", axis=1),
    ]
    model = models.save_model(
        tmp_path / "j.onnx", nodes, {"a": [4, "A"], "b": ["B", 2]}, {"y": ["A", 6]}
    )
    with pytest.raises(trtrun.BuildError, match=r"(?s)a:4x2, b:3x2.*node 'join'") as caught:
        trtrun.build(model, shapes=[{"a": (4, 2), "b": (3, 2)}])
    assert str(caught.value).count("dimensions mismatched") == 1


@pytest.fixture
def builder_only(real_rtx, jobs, monkeypatch):
    monkeypatch.setattr("trtrun.building.build._device", lambda: None)  # so nothing is compiled


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", CASES)
def test_rtx_builds_each_case_that_it_can(builder_only, shared, name, precision):
    case = Case(shared, name)
    options = {"profiles": [case.profile], "precision": precision}
    if case.spec["tensorrt_rtx_1_4"] == "builds":
        assert trtrun.build(case.path, **options)[1:4] == b"trt"
        return
    with pytest.raises(trtrun.BuildError, match="node 'NonZero_1'"):
        trtrun.build(case.path, **options)


@pytest.mark.parametrize("name", [name for name in ODDITIES if not name.startswith("dims")])
def test_rtx_builds_each_oddity(builder_only, name):
    assert trtrun.build(ODDITIES[name], profiles=[PROFILE])[1:4] == b"trt"


@pytest.mark.slow_build
def test_deeplab_in_fp16_agrees_with_fp32(gpu, shared, capsys):
    from trtrun.media import opencv
    from trtrun.media.images import load_image

    image = opencv.load().resize(load_image(shared / "models" / "astronaut.jpg"), (513, 513))
    x = ((image.astype(np.float32) - 128) / 128).transpose(2, 0, 1)[np.newaxis]
    model, scores = shared / "models" / "deeplabv3_voc.onnx", []
    for precision in ("fp32", "fp16"):
        with trtrun.Engine(model, shapes=[x.shape], precision=precision) as engine:
            scores.append(engine.infer(x)["logits"])
    full, half = (logits.argmax(axis=1) for logits in scores)
    agreement = np.mean(full == half)
    with capsys.disabled():
        print(f"\ndeeplabv3_voc: fp16 agrees with fp32 on {agreement:.2%} of {full.size} cells")
    assert len(np.unique(full)) > 1 and not np.array_equal(*scores)
    assert agreement >= 0.98


def test_the_overflow_case_is_found_and_mended(gpu, shared):
    model, x = shared / "cases" / "fp16_overflow.onnx", noise((8, 16), 300, 1000)
    with trtrun.Engine(model, shapes=[x.shape], precision="fp16") as engine:
        report = trtrun.verify(engine, model, x)
    # A fused kernel may keep the squares in fp32 and so pass. The nodes are named all the same.
    assert report.keep_fp32 == ("Mul_0", "ReduceMean_1", "Div_2"), str(report)
    with trtrun.Engine(
        model, shapes=[x.shape], precision="fp16", keep_fp32=report.keep_fp32
    ) as engine:
        report = trtrun.verify(engine, model, x)
    assert report.ok and not report.keep_fp32, str(report)


def test_a_second_start_builds_and_compiles_nothing(gpu, tmp_path, cache_folder):
    model, contents = models.conv(tmp_path), []
    for start in ("first", "second"):
        finish(start_python(SECOND_START, model, start))
        contents.append({path.name: path.stat().st_size for path in cache_folder.iterdir()})
    assert contents[0] == contents[1]
