import json

import numpy as np
import pytest

from trtrun import Engine
from trtrun.doctor import checks, isolation, machine, probes, report
from trtrun.doctor.isolation import Outcome


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.onnx").write_bytes(checks.write_model())
    return str(tmp_path / "model.onnx")


def test_each_check_passes_on_each_back_end(backend, model):
    options = {"backend": backend.option}
    for check in (checks.profiles, checks.scratch, checks.threads):
        check(model, options)
    if backend.option == "tensorrt":
        checks.graphs(model, options)
    with pytest.raises(checks.CheckFailed, match="no CUDA graph"):
        checks.graphs(model, dict(options, graphs=False))


@pytest.mark.parametrize("check", [checks.profiles, checks.dispatch, checks.graphs, checks.threads])
@pytest.mark.parametrize("fault", ["stale", "NaN", "transposed"])
def test_each_check_sees_a_wrong_answer(monkeypatch, model, check, fault):
    infer, first = Engine.infer, {}

    def faulty(engine, x):
        y = infer(engine, x)["y"]
        stale = first.setdefault(y.shape, y)
        return {"y": {"stale": stale, "NaN": y * np.nan, "transposed": y.swapaxes(2, 3)}[fault]}

    monkeypatch.setattr(Engine, "infer", faulty)
    with pytest.raises(checks.CheckFailed, match=r"wrong answer|gave the shape"):
        check(model, {"backend": "cpu"})


def test_a_feature_that_falls_back_does_not_pass(use_standin, model):
    use_standin("8.2", scratch_setter_raises=True, corrupt_replay=True)
    with pytest.raises(checks.CheckFailed, match="Scratch memory cannot be shared"):
        checks.scratch(model, {"graphs": False})
    with pytest.raises(checks.CheckFailed, match="no CUDA graph was kept: its replay differed"):
        checks.graphs(model, {})
    with pytest.raises(checks.CheckFailed, match="no context of its own"):
        checks.dispatch(model, {"backend": "cpu", "max_contexts": 3})


def test_the_whole_command_over_a_nanos_tensorrt(use_standin, run_cli):
    use_standin("8.2")
    code, out, _ = run_cli("doctor", "--self-test", "--json")
    found = json.loads(out)
    assert (code, found["ok"], found["backend"]) == (0, True, "tensorrt"), out
    assert found["facts"]["TensorRT"].startswith("TensorRT 8.2")
    passed = {result["name"] for result in found["self_test"] if result["status"] == "passed"}
    assert passed >= {"profiles", "graphs", "shared scratch", "mapped memory", "threads"}


def pretend(monkeypatch, *libraries):
    found = dict.fromkeys(["TensorRT", "GPU", "pycuda", "cuda-python", "ONNX Runtime"], Outcome())
    found.update({name: Outcome({"text": "1", "driver": "pycuda"}) for name in libraries})
    monkeypatch.setattr(probes, "run_all", lambda: found)
    monkeypatch.setattr(machine.board, "describe", lambda: None)


def test_with_no_gpu_it_says_so(monkeypatch, run_cli):
    pretend(monkeypatch, "ONNX Runtime")
    code, out, _ = run_cli("doctor", "--self-test")
    assert code == 0
    assert "on the CPU: it says nothing of TensorRT" in out
    assert out.count("skipped: it needs a GPU") == 4
    assert out.endswith("4 passed, 0 failed, 4 skipped\n")


def test_with_nothing_to_run_on_it_fails(monkeypatch, run_cli):
    pretend(monkeypatch)
    code, out, _ = run_cli("doctor", "--self-test")
    assert code == 1
    assert "Fix: pip install onnxruntime" in out


def crash_where(monkeypatch, option, value):
    """Makes the checks crash where `option` has that value, and starts no process."""

    def call(function, model, options, environment):
        settings = {"graphs": True, "share_scratch": True, "memory": "mapped", **options}
        settings["driver"] = environment.get("TRTRUN_DRIVER", "pycuda")
        return Outcome(None, "crashed" if settings.get(option) == value else "")

    monkeypatch.setattr(isolation, "call", call)


@pytest.mark.parametrize(
    ("option", "value", "name", "switch", "unharmed"),
    [
        ("graphs", True, "graphs", "graphs=False", 5),
        ("share_scratch", True, "shared scratch", "share_scratch=False", 5),
        ("memory", "mapped", "mapped memory", 'memory="device"', 5),
        ("streams", 2, "threads", "streams=1", 7),
        ("driver", "pycuda", "profiles", "TRTRUN_DRIVER=cuda-python", 1),
    ],
)
def test_a_crash_names_its_switch(monkeypatch, option, value, name, switch, unharmed):
    pretend(monkeypatch, "TensorRT", "GPU", "pycuda", "cuda-python")
    crash_where(monkeypatch, option, value)
    findings = report.make(with_self_test=True)
    assert not findings.ok
    assert f"{name:<18}failed: crashed\n    Avoid it with {switch}\n" in str(findings)
    assert [result.status for result in findings.results].count("passed") == unharmed


def test_a_binding_that_is_absent_is_no_way_out(monkeypatch):
    pretend(monkeypatch, "TensorRT", "GPU", "pycuda")
    crash_where(monkeypatch, "driver", "pycuda")
    text = str(report.make(with_self_test=True))
    assert "failed: crashed" in text and "Avoid it" not in text
