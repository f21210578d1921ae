"""A plan keeps its pre-processing and its labels in the form that a release gave them."""

import numpy as np
import pytest

import trtrun
from tests.conftest import ROOT
from tests.models import node, save_model
from trtrun.building import recipe
from trtrun.vision import ImageNet


def classifier(folder):
    """The graph that the samples outline. It divides by 255, and gives logits within 0..1."""
    nodes = [
        node("Div", ["pixel_values", "full"], ["unit"]),
        node("ReduceMean", ["unit"], ["mean"], axes=[2, 3], keepdims=0),
        node("MatMul", ["mean", "mix"], ["y"]),
    ]
    weights = {"full": np.float32(255), "mix": np.eye(3, dtype=np.float32)}
    return save_model(folder / "m", nodes, {"pixel_values": [1, 3, 4, 4]}, {"y": [1, 3]}, weights)


@pytest.mark.parametrize(
    "sample, label, score",
    [
        ("graph", "class 0", np.e / (np.e + 2)),  # raw pixels, and a softmax
        ("hugging-face", "red", 1 / (1 + np.exp(-0.5))),  # a std of 2, and sigmoids
    ],
)
def test_version_1_is_read(use_standin, tmp_path, monkeypatch, caplog, sample, label, score):
    use_standin("8.2")
    name = (ROOT / "tests" / "frozen" / f"network-name-1-{sample}.txt").read_text().strip()
    monkeypatch.setattr(recipe, "network_name", lambda *_: name)
    with ImageNet(trtrun.build(classifier(tmp_path))) as net:
        best = net.classify(np.full((4, 4, 3), (255, 0, 0), np.uint8))[0]
    assert (best.label, best.score) == (label, pytest.approx(score, abs=1e-3))
    assert "WARNING" not in caplog.text
