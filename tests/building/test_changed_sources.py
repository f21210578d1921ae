"""A plan is cached only under the key of what it was built from."""

import numpy as np
import pytest

import trtrun
from tests import models
from tests.building.common import SMALL, noise
from tests.onnx import graphs
from trtrun.backends.tensorrt import library
from trtrun.building import parent
from trtrun.support import files


@pytest.fixture
def refused(use_standin, cache_folder, monkeypatch):
    """Builds with `before` and `after` run around the builder, and expects to keep nothing."""
    use_standin("8.2")

    def check(model, before, after=lambda: None, **options):
        def build(job, samples, real=parent.build_in_child):
            before()
            built = real(job._replace(plugins=()), samples)  # the tests' libraries hold no code
            after()
            return built

        with monkeypatch.context() as patch:
            patch.setattr(parent, "build_in_child", build)
            with pytest.raises(trtrun.BuildError, match="changed during the build"):
                trtrun.build(model, **options)
        assert not list(cache_folder.glob("*.trtrun"))

    return check


@pytest.mark.parametrize("has_coarse_clock", [False, True])
def test_weights_that_are_rewritten(refused, tmp_path, monkeypatch, has_coarse_clock):
    if has_coarse_clock:
        monkeypatch.setattr(files, "stamp", lambda path: [])
    model, weights = graphs.with_external_weights(tmp_path), tmp_path / "weights.bin"
    original = weights.read_bytes()
    refused(model, lambda: weights.write_bytes(bytes(len(original))))
    weights.write_bytes(original)
    with trtrun.Engine(model) as engine:
        assert engine.infer(np.zeros((1, 3), np.float32))["y"].tolist() == [[1, 2, 3]]


def test_weights_that_are_put_back(refused, tmp_path):
    model, weights = graphs.with_external_weights(tmp_path), tmp_path / "weights.bin"
    original = weights.read_bytes()
    refused(
        model,
        lambda: weights.write_bytes(bytes(len(original))),
        lambda: weights.write_bytes(original),
    )


def test_a_deployment_that_is_rolled_back_by_its_link(refused, tmp_path):
    def deploy(version):
        (tmp_path / "next").symlink_to(version)
        (tmp_path / "next").replace(tmp_path / "live")

    for version in ("v1", "v2"):
        (tmp_path / version).mkdir()
        name = graphs.with_external_weights(tmp_path / version).name
    deploy("v1")
    refused(tmp_path / "live" / name, lambda: deploy("v2"), lambda: deploy("v1"))


def test_a_plugin_library_that_is_replaced(refused, tmp_path, monkeypatch):
    monkeypatch.setattr(type(library.load()), "load_plugins", lambda self, paths=(): None)
    plugin = tmp_path / "plugin.so"
    plugin.write_bytes(b"old")
    model = models.conv(tmp_path)
    refused(model, lambda: plugin.write_bytes(b"new"), shapes=[SMALL], plugins=[str(plugin)])


def test_calibration_samples_that_change(refused, tmp_path):
    model, samples = models.conv(tmp_path), [noise(SMALL), noise(SMALL, seed=1)]
    options = {"shapes": [SMALL], "precision": "int8"}
    refused(model, lambda: samples[1].fill(2), calibration=samples, **options)
    path = str(tmp_path / "x.npy")
    for other in (samples[1], samples[0].reshape(1, 1, 6, 4)):
        np.save(path, samples[0])
        refused(model, lambda new=other: np.save(path, new), calibration=tmp_path, **options)
