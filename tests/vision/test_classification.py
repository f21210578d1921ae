import numpy as np
import pytest

import trtrun
from tests.conftest import Backend
from tests.models import node, save_model
from tests.vision.helpers import noise, open_net, planted
from trtrun.vision import ImageNet, Prediction

CPU = Backend("cpu")
IMAGE = noise(60, 200)


def classifier(folder, scores, backend=CPU, **options):
    return open_net(
        ImageNet, planted(folder, (8, 8), {"y": np.float32(scores)}), backend, **options
    )


def scores_of(net, image=IMAGE):
    return [prediction.score for prediction in net.classify(image)]


def test_logits_become_probabilities(backend, tmp_path):
    net = classifier(tmp_path, np.log([[0.2, 0.7, 0.1]]) + 3, backend, labels=list("abc"))
    assert net.classify(IMAGE, top=2) == [
        Prediction(1, "b", pytest.approx(0.7, abs=1e-4)),
        Prediction(0, "a", pytest.approx(0.2, abs=1e-4)),
    ]
    assert [len(found) for found in net.classify([IMAGE, IMAGE], top=9)] == [3, 3]
    assert net.classify([]) == []


def test_probabilities_are_left_alone(tmp_path):
    assert scores_of(classifier(tmp_path, [[[[0.25]], [[0.875]]]])) == [0.875, 0.25]
    assert scores_of(classifier(tmp_path, [[0.5, 0.5, 0.5, 0.5]], softmax=True)) == [0.25] * 4
    assert scores_of(classifier(tmp_path, [[-3, 5]], softmax=False)) == [5, -3]
    assert scores_of(classifier(tmp_path, [[np.log(4)]])) == pytest.approx([0.8])


def test_small_logits_are_known_by_the_graph(tmp_path):
    nodes = [
        node("ReduceMean", ["x"], ["mean"], axes=[2, 3], keepdims=0),
        node("MatMul", ["mean", "w"], ["y"]),
    ]
    weights = {"w": np.zeros((3, 2), "f")}
    model = save_model(tmp_path / "m.onnx", nodes, {"x": [1, 3, 8, 8]}, {"y": [1, 2]}, weights)
    assert scores_of(open_net(ImageNet, model, CPU)) == [0.5, 0.5]


def test_errors(tmp_path):
    with pytest.raises(trtrun.ModelError, match="NaN"):
        classifier(tmp_path, [[1, np.nan]]).classify(IMAGE)
    with pytest.raises(trtrun.InputError, match="top is 0"):
        classifier(tmp_path, [[1, 2]]).classify(IMAGE, top=0)
    with pytest.raises(trtrun.InputError, match="'background': remove it"):
        classifier(tmp_path, [[1, 2]], labels=["background", "a", "b"])
    with pytest.raises(trtrun.ModelError, match="1x2x3 float32"):
        classifier(tmp_path, np.zeros((1, 2, 3)))


def test_overlay(tmp_path):
    net, image = classifier(tmp_path, [[1, 2]]), np.full((200, 300, 3), 100, np.uint8)
    one, two = (net.overlay(image, net.classify(image, top=top)) for top in (1, 2))
    assert (image == 100).all() and (two[100:] == 100).all()
    assert 0 < (one > 200).sum() < (two > 200).sum()
