"""The samples on the two kinds of model that jetson-inference refuses, given only --model."""

import json
import math
import runpy
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.media.programs import ROOT
from tests.models import node, save_model
from trtrun.vision import load_image, save_image


@pytest.fixture
def run_sample(backend, monkeypatch, capsys, tmp_path):
    """In this process, so that it meets the back end of the test."""
    monkeypatch.chdir(tmp_path)

    def run(name, *words):
        forced = ["--backend", "cpu"] if backend.name == "cpu" else []  # on a machine with a GPU
        monkeypatch.setattr(sys, "argv", [name, *map(str, words), *forced])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(ROOT / "samples" / name), run_name="__main__")
        out, err = capsys.readouterr()
        assert stop.value.code == 0, err
        return out

    return run


def test_a_matlab_deeplab_gets_raw_pixels(run_sample, shared):
    model = shared / "cases" / "matlab_deeplab.onnx"
    photo = load_image(shared / "models" / "astronaut.jpg")[:448:2, :448:2]
    save_image("photo.png", photo)
    session = onnxruntime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    (scores,) = session.run(None, {"data": photo.transpose(2, 0, 1)[None].astype(np.float32)})
    expected = scores[0].argmax(axis=0)
    assert 0.02 < expected.mean() < 0.98

    run_sample("segnet.py", "photo.png", "mask.png", "--model", model, "--visualize", "mask")

    differs = load_image("mask.png").any(axis=2) != expected  # class 0 is black
    assert (abs(scores[0, 0] - scores[0, 1])[differs] < 0.01).all()  # only ties may fall otherwise
    assert differs.mean() < 0.01


def custom_vision_model(path, classes):
    """FP16, any batch, BGR. It finds its last class wherever a 32x32 cell is red at 0..255."""
    weights = np.zeros((5, 5 + classes, 3), np.float16)
    bias = np.zeros((5, 5 + classes), np.float16)
    bias[:, 4] = -12
    weights[1, 4] = (-0.1, -0.1, 0.1)  # anchor 1's objectness, from blue, green and red
    bias[1, :4] = (math.log(3), -math.log(3), math.log(2), 0)
    bias[1, -1] = 10
    channels = 5 * (5 + classes)
    nodes = [
        node("Cast", ["data"], ["half"], to=onnx.TensorProto.FLOAT16),
        node("AveragePool", ["half"], ["cells"], kernel_shape=[32, 32], strides=[32, 32]),
        node("Conv", ["cells", "weights", "bias"], ["grid"]),
        node("Cast", ["grid"], ["model_outputs0"], to=onnx.TensorProto.FLOAT),
    ]
    constants = {"weights": weights.reshape(channels, 3, 1, 1), "bias": bias.ravel()}
    outputs = {"model_outputs0": ["None", channels, 13, 13]}
    model = onnx.load(
        str(save_model(path, nodes, {"data": ["None", 3, 416, 416]}, outputs, constants))
    )
    metadata = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, str(path))


@pytest.mark.parametrize("labels", [["valve"], ["pipe", "tap", "valve"]], ids=["30", "40"])
def test_a_custom_vision_export_finds_the_planted_box(run_sample, tmp_path, labels):
    custom_vision_model(tmp_path / "model.onnx", len(labels))
    (tmp_path / "labels.txt").write_text("\n".join(labels))
    photo = np.zeros((416, 832, 3), np.uint8)  # so a cell is 64 wide and 32 high
    photo[4 * 32 : 5 * 32, 7 * 64 : 8 * 64] = (255, 0, 0)
    photo[9 * 32 : 10 * 32, 2 * 64 : 3 * 64] = (0, 0, 255)  # found instead if the input is RGB
    save_image("photo.png", photo)

    out = run_sample(
        "detectnet.py", "photo.png", "--model=model.onnx", "--labels=labels.txt", "--json"
    )

    (found,) = json.loads(out)["detections"]
    x, y, width, height = 7.75 * 64, 4.25 * 32, 2 * 1.87 * 64, 2.06 * 32
    box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    assert (found["class_id"], found["label"]) == (len(labels) - 1, "valve")
    assert [found[edge] for edge in ("left", "top", "right", "bottom")] == pytest.approx(box, abs=1)
