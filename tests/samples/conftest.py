import numpy as np
import pytest

from tests.media.conftest import no_display, publishers, server  # noqa: F401
from tests.models import node, save_model
from trtrun.vision import save_image


@pytest.fixture(autouse=True)
def no_real_downloads(publishers):  # noqa: F811
    """A command that falls back on its default network asks the loopback server."""


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """A folder to work in, with a photo whose left quarter is red and whose rest is blue.

    In seg.onnx and cls.onnx the brightest channel is the class. det.onnx is an SSD that finds
    class 1 in the middle of any picture that has red in it. In depth.onnx the red is the depth.
    """
    monkeypatch.chdir(tmp_path)
    photo = np.full((48, 64, 3), (0, 0, 255), np.uint8)
    photo[:, :16] = (255, 0, 0)
    save_image("photo.png", photo)
    (tmp_path / "rgb.txt").write_text("red\ngreen\nblue\n")
    (tmp_path / "ssd.txt").write_text("BACKGROUND\nthing\n")
    free, fixed = ["N", 3, "H", "W"], [1, 3, 48, 64]
    save_model(tmp_path / "seg.onnx", [node("Relu", ["x"], ["y"])], {"x": free}, {"y": free})
    average = node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)
    save_model(tmp_path / "cls.onnx", [average], {"x": fixed}, {"y": [1, 3]})
    red = {"red": np.float32([1, 0, 0]).reshape(1, 3, 1, 1)}
    depth = [node("Conv", ["x", "red"], ["y"])]
    save_model(tmp_path / "depth.onnx", depth, {"x": fixed}, {"y": [1, 1, 48, 64]}, red)
    nodes = [
        node("ReduceMax", ["x"], ["peaks"], axes=[2, 3], keepdims=0),
        node("MatMul", ["peaks", "red"], ["redness"]),
        node("Mul", ["redness", "odds"], ["logits"]),
        node("Softmax", ["logits"], ["scores"], axis=2),
        node("Max", ["redness", "corners"], ["raised"]),
        node("Min", ["raised", "corners"], ["boxes"]),
    ]
    weights = {
        "red": np.float32([[1], [0], [0]]),
        "odds": np.float32([[[0, 2], [0, 0.1], [0, 0.1]]]),
        "corners": np.float32([[[0.25, 0.25, 0.75, 0.75]] * 3]),
    }
    outputs = {"scores": [1, 3, 2], "boxes": [1, 3, 4]}
    save_model(tmp_path / "det.onnx", nodes, {"x": fixed}, outputs, weights)
    return tmp_path
