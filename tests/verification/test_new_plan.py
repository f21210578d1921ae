"""The check of values after each build."""

import logging

import numpy as np
import pytest

import trtrun
from tests import models
from tests.building.common import RANGE, SMALL, noise
from tests.models import node, save_model
from trtrun.backends.tensorrt import library
from trtrun.building import parent
from trtrun.support import board
from trtrun.verification import new_plan

pytestmark = pytest.mark.usefixtures("jobs")


@pytest.fixture
def runs(monkeypatch):
    """The profile, the inputs and the outputs of each run that the check made."""
    seen, run_once = [], new_plan.run_once

    def record(plan, profile, feed):
        seen.append((profile, feed, run_once(plan, profile, feed)))
        return seen[-1][2]

    monkeypatch.setattr(new_plan, "run_once", record)
    return seen


@pytest.fixture
def misread(request, monkeypatch):
    """Makes the parser take one operator for another: by default, each Tanh for a Sinh."""
    right, wrong = getattr(request, "param", (b"\x04Tanh", b"\x04Sinh"))
    build = parent.build_in_child

    def wrongly(job, samples):
        return build(job._replace(onnx=job.onnx.replace(right, wrong)), samples)

    monkeypatch.setattr(parent, "build_in_child", wrongly)


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_right_plan_is_run_once_for_each_profile_in_silence(standin, tmp_path, runs, caplog):
    for _ in range(2):
        trtrun.build(models.conv(tmp_path), shapes=[SMALL], profiles=[RANGE], precision="fp16")
    assert [(index, feed["x"].shape) for index, feed, _ in runs] == [(0, SMALL), (1, (1, 1, 4, 4))]
    assert not warnings(caplog) and not any(standin.live().values())


def test_every_kind_of_tensor_is_compared(xavier, tmp_path, runs, caplog):
    sizes = trtrun.Profile(values={"size": ([1, 1], [2, 3], [4, 4])})
    cases = [
        (models.lookup(tmp_path), {}),
        (models.scaled_sum(tmp_path), {}),
        (models.expand(tmp_path), {"profiles": [sizes]}),
    ]
    if library.load().has_name_api:  # the binding API refuses it
        cases.append((models.nonzero(tmp_path), {"shapes": [(8,)]}))
    for model, options in cases:
        trtrun.build(model, **options)
        _, feed, outputs = runs.pop()
        for name, expected in models.reference(model, feed).items():
            assert outputs[name].shape == expected.shape and np.allclose(outputs[name], expected)
    assert not [text for text in warnings(caplog) if "ONNX Runtime" in text]


def test_a_wrong_plan_is_kept_with_one_warning(standin, tmp_path, misread, jobs, caplog):
    for _ in range(2):
        trtrun.Engine(models.conv(tmp_path), shapes=[SMALL], profiles=[RANGE]).close()
    (text,) = warnings(caplog)
    assert "on random data at x:1x1x4x6: output 'y' is off by" in text and "`trtrun verify`" in text
    assert len(jobs) == 1


def test_rounding_on_a_black_picture_is_no_alarm(use_standin, tmp_path, runs, caplog):
    use_standin("8.2")
    nodes = [node("Add", ["x", "mean"], ["sum"]), node("Sub", ["sum", "mean"], ["y"])]
    dims = [1, 3, 8, 8]
    caplog.set_level(logging.INFO, "trtrun")
    model = save_model(tmp_path / "m", nodes, {"x": dims}, {"y": dims}, {"mean": np.float32(1000)})
    with trtrun.Engine(model, precision="fp16") as engine:
        assert [feed["x"].max() > 200 for _, feed, _ in runs] == [False, True]
        assert not warnings(caplog) and "right on data from 0 to 255, but off by" in caplog.text
        report = trtrun.verify(engine, model)
        assert not report.ok and "input_range=(0, 255)" in str(report)
        assert trtrun.verify(engine, model, input_range=(0, 255)).ok


@pytest.mark.parametrize("misread", [(b"\x03Add", b"\x03Sub")], ids=["Sub"], indirect=True)
@pytest.mark.parametrize("sm, tf32", [((7, 2), True), ((8, 7), False)])
def test_without_rounding_a_fault_that_pixels_would_hide_warns(
    use_standin, tmp_path, misread, caplog, sm, tf32
):
    use_standin("8.5", sm=sm)
    nodes, dims = [node("Add", ["x", "bias"], ["y"])], [1, 3, 8, 8]
    model = save_model(tmp_path / "m", nodes, {"x": dims}, {"y": dims}, {"bias": np.float32(0.1)})
    trtrun.build(model, tf32=tf32)
    assert "output 'y' is off by" in warnings(caplog)[0]


def test_an_overflow_is_named(use_standin, tmp_path, caplog):
    use_standin("8.2")
    nodes = [node("Mul", ["x", "gain"], ["wide"]), node("Mul", ["wide", "wide"], ["y"])]
    model = save_model(tmp_path / "m", nodes, {"x": [4]}, {"y": [4]}, {"gain": np.float32(1000)})
    trtrun.build(model, precision="fp16")
    assert "in output 'y', 4 of 4 are NaN or Inf" in warnings(caplog)[0]


def test_int8_runs_on_a_calibration_sample_or_not_at_all(use_standin, tmp_path, runs, caplog):
    use_standin("8.5")
    model, samples = models.conv(tmp_path), [noise(SMALL, 0, 255), noise(SMALL)]
    (tmp_path / "table").write_text("TRT-8502-EntropyCalibration2\nx: 3c010a14\n")
    for calibration in (samples, tmp_path / "table"):
        trtrun.build(model, shapes=[SMALL], precision="int8", calibration=calibration)
    assert [feed["x"].tolist() for _, feed, _ in runs] == [samples[0].tolist()]
    assert not warnings(caplog)


@pytest.mark.parametrize("obstacle", ["memory", "ONNX Runtime", "a failed run", "a fault"])
def test_a_check_that_cannot_be_made_costs_nothing(
    use_standin, tmp_path, misread, monkeypatch, caplog, obstacle
):
    def missing(model):
        raise trtrun.DeviceError("running on the CPU needs ONNX Runtime")

    standin = use_standin("8.2")
    if obstacle == "memory":
        monkeypatch.setattr(board, "available_memory", lambda: 5000)
    elif obstacle == "ONNX Runtime":
        monkeypatch.setattr("trtrun.backends.cpu.open_session", missing)
    elif obstacle == "a fault":
        monkeypatch.delattr(new_plan.Reference, "judge")
    else:
        standin.fail("enqueue")
    assert trtrun.build(models.conv(tmp_path), shapes=[SMALL])
    assert not warnings(caplog) and not any(standin.live().values())


@pytest.mark.parametrize(
    "last, dtype, shape, precision, is_named",
    [
        (node("ArgMax", ["t"], ["y"], axis=1), np.int64, [50, 1], "fp32", True),
        (node("ArgMax", ["t"], ["y"], axis=1), np.int64, [50, 1], "fp16", False),
        (node("Cast", ["peak"], ["y"], to=1), np.float32, [50, 1], "fp32", True),
        (node("Cast", ["peak"], ["y"], to=1), np.float32, [50, 1], "fp16", False),
        (node("NonZero", ["t"], ["y"]), np.int64, [2, "K"], "fp32", False),
    ],
    ids=["ArgMax in fp32", "ArgMax in fp16", "a place in fp32", "a place in fp16", "a count"],
)
def test_what_a_threshold_can_cause_is_passed_over(
    use_standin, tmp_path, monkeypatch, caplog, last, dtype, shape, precision, is_named
):
    use_standin("8.5")
    monkeypatch.setattr(new_plan, "run_once", lambda *_: {"y": np.zeros((50, 1), np.int32)})
    nodes = [node("Tanh", ["x"], ["t"]), node("ArgMax", ["t"], ["peak"], axis=1), last]
    model = save_model(tmp_path / "m", nodes, {"x": [50, 4]}, {"y": (dtype, shape)})
    trtrun.build(model, precision=precision)
    assert len(warnings(caplog)) == is_named
