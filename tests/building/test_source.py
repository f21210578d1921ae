"""What an Engine can be opened from."""

import json
import logging
import struct
import sys

import numpy as np
import pytest

import trtrun
from tests import models
from tests.building.common import RANGE, SMALL, WIDE, noise
from tests.models import node, save_model
from trtrun.support import board

pytestmark = pytest.mark.usefixtures("jobs")


@pytest.fixture
def plan(standin, tmp_path):
    trtrun.build(models.conv(tmp_path), tmp_path / "conv.engine", profiles=[RANGE])
    return tmp_path / "conv.engine"


def test_content_decides_not_the_name(plan, tmp_path):
    onnx = (tmp_path / "conv.onnx").read_bytes()
    (tmp_path / "model.engine").write_bytes(onnx)
    (tmp_path / "plan.onnx").write_bytes(plan.read_bytes())
    for source, precision in [
        (str(tmp_path / "model.engine"), "fp32"),
        (bytearray(onnx), "fp32"),
        (tmp_path / "plan.onnx", None),
        (memoryview(plan.read_bytes()), None),
    ]:
        with trtrun.Engine(source, shapes=[SMALL]) as engine:
            assert engine.precision == precision
            assert engine.infer(noise(SMALL))["y"].shape == (1, 2, 4, 6)


def test_what_is_no_source(tmp_path):
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "empty.engine").touch()
    (tmp_path / "text.onnx").write_text("hello")
    for source, error, words in [
        (tmp_path / "absent.onnx", trtrun.ModelError, "No such file"),
        (tmp_path, trtrun.ModelError, "is a folder"),
        (tmp_path / "empty.onnx", trtrun.ModelError, "it is empty"),
        (tmp_path / "empty.engine", trtrun.PlanError, "trtrun build"),
        (tmp_path / "text.onnx", trtrun.ModelError, "neither"),
        (b"", trtrun.ModelError, "it is empty"),
        ("a\0b", trtrun.ModelError, "null"),
        (None, trtrun.ModelError, "NoneType"),
    ]:
        with pytest.raises(error, match=words):
            trtrun.Engine(source)


def test_a_plan_refuses_what_would_need_a_build(plan, standin):
    for name, value in [("precision", "fp16"), ("profiles", [RANGE]), ("max_batch", 2)]:
        with pytest.raises(trtrun.InputError, match=f"{name}= cannot change it.*trtrun build"):
            trtrun.Engine(plan, **{name: value})
    for shape in [(1, 1, 9, 9), (1, 3, 4, 4)]:
        with pytest.raises(trtrun.ShapeError, match=r"serves x:1\.\.2x1x2\.\.8x2\.\.8.*rebuild"):
            trtrun.Engine(plan, shapes=[shape])
    with pytest.raises(trtrun.PlanError, match="backend is 'cpu'"):
        trtrun.Engine(plan, backend="cpu")
    assert standin.live()["engines"] == 0


def test_a_plan_needs_tensorrt(no_tensorrt):
    with pytest.raises(trtrun.DeviceError, match=r"is a TensorRT plan.*Only the ONNX model"):
        trtrun.Engine(b"ftrt" + bytes(100))
    with pytest.raises(trtrun.ModelError, match="it is a TensorRT plan"):
        trtrun.build(b"ftrt" + bytes(100))


def test_shapes_are_a_plans_common_shapes(plan):
    prefix = json.dumps({"task": "detect"}).encode()
    source = struct.pack("<i", len(prefix)) + prefix + plan.read_bytes()
    with trtrun.Engine(source, shapes=[SMALL, WIDE]) as engine:
        assert engine.metadata == {"task": "detect"}
        engine.warmup()
        engine.infer(noise(WIDE))
        assert (engine.stats().hits, engine.stats().misses) == (1, 0)


def test_a_mistyped_option_gets_the_nearest_name(tmp_path):
    for start in (trtrun.Engine, trtrun.build):
        for typed, meant in (("stream", "streams"), ("shape", "shapes"), ("plugin", "plugins")):
            with pytest.raises(trtrun.InputError, match=f"Did you mean {meant}="):
                start(models.conv(tmp_path), **{typed: 2})


def test_the_cpu_says_what_it_leaves_out(tmp_path, caplog):
    options = {"shapes": [SMALL], "backend": "cpu"}
    trtrun.Engine(models.conv(tmp_path), precision="fp32", **options).close()
    assert not caplog.text
    with trtrun.Engine(models.conv(tmp_path), precision="fp16", dla_core=0, **options) as engine:
        assert engine.precision == "fp32"
    assert "without dla_core=, precision='fp16'" in caplog.text


@pytest.mark.parametrize("option", ["cpu", "tensorrt"])
def test_dims_read_minus_one_only_where_they_vary(use_standin, tmp_path, option):
    use_standin("10.3")
    model = models.conv(tmp_path)
    with trtrun.Engine(model, shapes=[(1, 1, 4, 6), (1, 1, 4, 8)], backend=option) as engine:
        assert [info.shape for info in engine.inputs] == [(1, 1, 4, -1)]
        assert [(o.name, o.shape) for o in engine.outputs] == [
            ("y", (1, 2, 4, -1)),
            ("mean", (1, 2)),
        ]


def test_an_unused_input_is_still_taken(standin, tmp_path):
    inputs = {"spare": ["K"], "x": ["N"]}
    model = save_model(tmp_path / "m.onnx", [node("Neg", ["x"], ["y"])], inputs, {"y": ["N"]})
    shapes = [{"spare": (size,), "x": (size,)} for size in (2, 3)]
    with trtrun.Engine(model, shapes=shapes) as engine:
        assert [info.name for info in engine.inputs] == ["spare", "x"]
        assert engine.infer({"spare": np.ones(2), "x": np.ones(2)})["y"].tolist() == [-1, -1]
        assert trtrun.verify(engine, model).ok


def test_an_open_engine_does_not_hold_the_files_bytes(use_standin, tmp_path):
    use_standin("10.3")
    model = models.conv(tmp_path).read_bytes()
    before = sys.getrefcount(model)
    trtrun.build(model, shapes=[SMALL])
    with trtrun.Engine(model, shapes=[SMALL]):
        assert sys.getrefcount(model) == before


def test_a_profile_beyond_the_machines_memory_is_refused_at_once(tmp_path, monkeypatch, jobs):
    monkeypatch.setattr(board, "total_memory", lambda: 1 << 20)
    model, huge = models.conv(tmp_path), (1, 1, 1024, 1024)
    for start in (trtrun.build, trtrun.Engine):
        with pytest.raises(trtrun.ShapeError, match=r"take 4\.0 MiB .* has 1\.0 MiB"):
            start(model, shapes=[huge])
    with trtrun.Engine(model, profiles=[{"x": (SMALL, SMALL, huge)}], backend="cpu") as engine:
        assert engine.infer(noise(SMALL))["y"].shape == (1, 2, 4, 6)


def test_dims_are_checked_at_min_where_opt_is_too_much_for_the_cpu(
    use_standin, tmp_path, monkeypatch, caplog
):
    use_standin("8.2", wrong_output_dims=True)
    caplog.set_level(logging.INFO)
    model = models.conv(tmp_path)
    monkeypatch.setattr(board, "available_memory", lambda: 2000)
    with pytest.raises(trtrun.BuildError, match="at x:1x1x2x2, but the ONNX graph computes"):
        trtrun.build(model, profiles=[RANGE])
    monkeypatch.setattr(board, "available_memory", lambda: 0)
    trtrun.build(model, profiles=[RANGE])
    assert "are not checked: the CPU may lack the memory" in caplog.text


@pytest.mark.parametrize("is_wrong", [False, True])
def test_without_onnx_runtime_dims_are_held_against_the_files_own(
    use_standin, tmp_path, monkeypatch, caplog, is_wrong
):
    def missing(model):
        raise trtrun.DeviceError("no ONNX Runtime")

    use_standin("8.2", wrong_output_dims=is_wrong)
    monkeypatch.setattr("trtrun.backends.cpu.open_session", missing)
    nodes = [node("Neg", ["x"], ["y"])]
    trtrun.build(save_model(tmp_path / "m.onnx", nodes, {"x": [2, 3]}, {"y": [2, 3]}))
    assert ("but the file declares 2x3" in caplog.text) == is_wrong
