"""No fault of ONNX Runtime's ends a program whose plan is fine."""

import logging

import numpy as np
import pytest

import trtrun
from tests import models
from tests.building.common import SMALL, noise, normalizer
from tests.vision.helpers import brightest, stripes
from trtrun.backends import cpu_child
from trtrun.media.images import save_image
from trtrun.vision import SegNet

pytestmark = [pytest.mark.build_in_child, pytest.mark.usefixtures("jobs")]

FAULTY = """
import os
from types import SimpleNamespace as SessionOptions

GraphOptimizationLevel = SessionOptions(ORT_DISABLE_ALL=0)


class InferenceSession:
    def __init__(self, model, options, providers):
        if {aborts}:
            os.write(2, b"Assertion failed")
            os.kill(os.getpid(), 9)

    def run(self, names, feed):
        return [feed["x"]] if names else os._exit(3)
"""


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    """Gives child processes an ONNX Runtime that dies. This process keeps the real one."""
    pytest.importorskip("onnxruntime")

    def install(aborts):
        (tmp_path / "faulty").mkdir()
        (tmp_path / "faulty" / "onnxruntime.py").write_text(FAULTY.format(aborts=aborts))
        monkeypatch.syspath_prepend(str(tmp_path / "faulty"))

    return install


@pytest.fixture(autouse=True)
def children(monkeypatch):
    """No child outlives its check."""
    started, start = [], cpu_child.Child
    monkeypatch.setattr(
        cpu_child, "Child", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )
    yield
    assert started and None not in [child.status for child in started]


def test_a_build_survives_it_and_verify_names_it(use_standin, tmp_path, faulty, caplog):
    use_standin("8.5")
    caplog.set_level(logging.INFO)
    faulty(aborts=True)
    model, x = models.conv(tmp_path), noise(SMALL)
    with trtrun.Engine(model, shapes=[SMALL]) as engine:
        models.assert_matches(engine.infer(x), model, x)
        with pytest.raises(trtrun.ModelError, match=r"with SIGKILL .* Assertion failed"):
            trtrun.verify(engine, model)
    assert caplog.text.count("not checked: ONNX Runtime ended with SIGKILL") == 2


@pytest.fixture
def unchecked_builds(monkeypatch):
    monkeypatch.setattr("trtrun.building.plans.check_output_dims", lambda *_: None)
    monkeypatch.setattr("trtrun.verification.new_plan.check_values", lambda *_: None)


def test_calibration_on_photos_survives_it(use_standin, tmp_path, faulty, jobs, unchecked_builds):
    use_standin("8.5")
    faulty(aborts=True)
    photo = tmp_path / "photo.png"
    save_image(photo, stripes(8, 9)[0])
    options = {"sizes": [(8, 8)], "precision": "int8", "calibration": photo}
    SegNet(brightest(tmp_path), **options).close()
    assert [job.precision for job in jobs] == ["fp16", "int8"]


def test_an_optimizer_that_dies_is_turned_off(faulty):
    faulty(aborts='not hasattr(options, "graph_optimization_level")')
    session = cpu_child.ChildSession(b"")
    assert session.run(["y"], {"x": np.arange(3)}, np.sum) == [3]
    for names in ([], ["y"]):
        with pytest.raises(trtrun.ModelError, match="ended with status 3"):
            session.run(names, {})
    session.close()


def test_verify_finds_an_overflow_through_children(use_standin, tmp_path, unchecked_builds):
    use_standin("8.2")
    model = normalizer(tmp_path)
    with trtrun.Engine(model, shapes=[(2, 4)], precision="fp16") as engine:
        report = trtrun.verify(engine, model, noise((2, 4), 300, 1000))
        with pytest.raises(trtrun.InputError, match="does not fit"):
            trtrun.verify(engine, model, noise((2, 5)))
    assert [row.status for row in report.comparisons] == ["failed", "ok"]
    assert report.keep_fp32[0] == "square"
