import os
import platform
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from packaging.requirements import Requirement

import trtrun
from tests.conftest import ROOT
from tests.models import node, save_model
from trtrun.backends.cpu import open_session


def first_above(folder, threshold):
    """x N -> its first value above `threshold`. It fails where there is none."""
    nodes = [
        node("Greater", ["x", "threshold"], ["above"]),
        node("Compress", ["x", "above"], ["kept"]),
        node("Gather", ["kept", "first"], ["y"]),
    ]
    weights = {"threshold": np.float32(threshold), "first": np.zeros(1, np.int64)}
    return save_model(folder / "first.onnx", nodes, {"x": ["N"]}, {"y": [1]}, weights)


def test_a_model_that_fails_on_a_blank_input_runs(tmp_path):
    with trtrun.Engine(first_above(tmp_path, 2), shapes=[(4,)], backend="cpu") as engine:
        with pytest.raises(trtrun.InputError, match="on this data"):
            engine.infer(np.float32([0, 1, 2, 1]))
        assert engine.infer(np.float32([1, 2, 5, 3]))["y"].tolist() == [5]


def test_an_error_says_when_made_up_data_may_be_its_cause(tmp_path):
    engine = trtrun.Engine(first_above(tmp_path, 1e6), shapes=[(4,)], backend="cpu")
    with engine, pytest.raises(trtrun.ShapeError, match="made-up data"):
        engine.warmup()


def test_a_lone_shape_that_cannot_run_is_blamed(shared):
    with pytest.raises(trtrun.Error, match="multiples of a stride"):
        trtrun.Engine(shared / "cases/multiple_of_32.onnx", shapes=[(1, 3, 33, 33)], backend="cpu")


def test_on_arm_the_thread_count_is_that_of_the_usable_cores(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 3, 4})
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda model, options, **_: options)
    assert open_session(b"").intra_op_num_threads == 3


def test_on_arm_a_sound_release_is_advised(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(trtrun.DeviceError, match=r"pip install 'onnxruntime(<1.19|>=1.27)'"):
        open_session(b"")


@pytest.mark.parametrize("extra", ["cpu", "test"])
def test_the_extras_keep_arm_from_the_releases_that_abort(monkeypatch, extra):
    found = {}
    tools = SimpleNamespace(Extension=lambda *_, **__: 0, find_packages=dict, setup=found.update)
    monkeypatch.setitem(sys.modules, "setuptools", tools)
    runpy.run_path(str(ROOT / "setup.py"))
    wanted = [
        r for r in map(Requirement, found["extras_require"][extra]) if r.name == "onnxruntime"
    ]
    versions = [f"1.{minor}.1" for minor in range(18, 28)]
    for machine, allowed in (("aarch64", ["1.18.1", "1.27.1"]), ("x86_64", versions)):
        (rule,) = [
            r for r in wanted if not r.marker or r.marker.evaluate({"platform_machine": machine})
        ]
        assert list(rule.specifier.filter(versions)) == allowed
