import json
import random

import numpy as np
import pytest

import trtrun
from tests.conftest import Backend
from tests.models import node, save_model
from tests.vision.helpers import noise, open_net
from trtrun.vision import DepthNet, ImageNet, Network

CPU = Backend("cpu")
DIMS = ["batch_size", "num_channels", "height", "width"]
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
SQUARE = {"height": 8, "width": 8}
VIT = {"do_normalize": True, "rescale_factor": 1 / 255, "size": SQUARE, **HALVES}
IMAGE, SHAPE = noise(16, 24), (1, 3, 8, 8)


def export(folder, processor, config=None, last=None, name="pixel_values"):
    """A model as Optimum writes it. Unless `last` reduces it, its output is its input."""
    for file, content in [("preprocessor_config.json", processor), ("config.json", config)]:
        if content is not None:
            (folder / file).write_text(json.dumps(content))
    nodes = [node("Max", [name, name], ["same"]), last or node("Identity", ["same"], ["logits"])]
    return save_model(folder / "model.onnx", nodes, {name: DIMS}, {"logits": None})


def classifier(folder, **config):
    average = node("ReduceMean", ["same"], ["logits"], axes=[2, 3], keepdims=0)
    return export(folder, VIT, {"id2label": {"0": "r", "1": "g", "2": "b"}, **config}, average)


def test_a_classifier_needs_only_its_path(backend, tmp_path, caplog):
    image, logits = np.full((5, 7, 3), (255, 153, 204), np.uint8), np.array([1, 0.2, 0.6])
    with open_net(ImageNet, classifier(tmp_path), backend) as net:
        best = net.classify(image)[0]
    assert best.label == "r" and net.sizes == [(8, 8)] and "guess" not in caplog.text
    assert best.score == pytest.approx(np.e / np.exp(logits).sum(), abs=1e-3)


def test_several_labels_may_be_true_at_once(tmp_path):
    net = open_net(ImageNet, classifier(tmp_path, problem_type="multi_label_classification"), CPU)
    white = np.full((5, 7, 3), 255, np.uint8)
    assert [p.score for p in net.classify(white)] == pytest.approx([1 / (1 + np.exp(-1))] * 3)


def answers(source):
    with ImageNet(source) as net:
        found = [(p.label, round(p.score, 3)) for p in net.classify(IMAGE)]
        return found, dict(net.engine.metadata)


def test_a_plan_without_the_settings_finds_them_above_an_onnx_folder(standin, tmp_path, jobs):
    (tmp_path / "onnx").mkdir()
    model, plan = classifier(tmp_path), tmp_path / "onnx" / "m.engine"
    trtrun.build(model.read_bytes(), plan, shapes=[SHAPE])
    assert answers(plan) == answers(model)


def test_a_plan_keeps_the_settings_wherever_it_goes(standin, tmp_path, jobs, caplog):
    (tmp_path / "other").mkdir()
    export(tmp_path / "other", {**VIT, "image_std": 9}, {"id2label": dict(enumerate("xyz"))})
    model = classifier(tmp_path, problem_type="multi_label_classification")
    plan = tmp_path / "other" / "m.engine"
    assert answers(trtrun.build(model, plan, shapes=[SHAPE])) == answers(plan) == answers(model)
    assert not caplog.text


@pytest.mark.parametrize("version", ["8.2", "rtx"])
def test_changed_settings_rebuild_only_a_plan_to_ship(use_standin, tmp_path, jobs, version):
    standin = use_standin(version, driver="pycuda" if version == "8.2" else None)
    first = trtrun.build(classifier(tmp_path), shapes=[SHAPE])
    model = classifier(tmp_path, id2label=dict(enumerate("xyz")))
    if version == "8.2":
        expected = answers(model)
    assert len(jobs) == 1
    second, third = (trtrun.build(model, shapes=[SHAPE]) for _ in range(2))
    assert first != second == third and len(jobs) == 2 and not any(standin.live().values())
    if version == "8.2":
        assert answers(second) == expected


def test_many_labels_lie_beside_the_plan_and_the_rest_in_it(use_standin, tmp_path, jobs, caplog):
    use_standin("8.5")
    names = {i: random.Random(i).getrandbits(20000).to_bytes(2500, "big").hex() for i in range(3)}
    model, plan = classifier(tmp_path, id2label=names), tmp_path / "shipped" / "m.engine"
    plan.parent.mkdir()
    data = trtrun.build(model, plan, shapes=[SHAPE])
    assert answers(plan) == answers(model) and "has lost" not in caplog.text
    assert [score for _, score in answers(data)[0]] == [score for _, score in answers(model)[0]]
    assert "has lost" in caplog.text


def test_a_damaged_file_stops_no_build(use_standin, tmp_path, jobs, caplog):
    use_standin("8.2")
    model = classifier(tmp_path)
    (tmp_path / "config.json").write_text("{")
    assert trtrun.build(model, shapes=[SHAPE])
    assert caplog.text.count("will not keep the Hugging Face settings") == 1


CROPPED = {"do_center_crop": True, "crop_size": SQUARE}
TIMM = {"mean": [0.5] * 3, "std": [0.25] * 3, "input_size": [3, 8, 8], "crop_pct": 0.8}


@pytest.mark.parametrize(
    "processor, config, options",
    [
        (VIT, None, {}),
        ({**HALVES, "size": 8}, None, {}),
        ({**VIT, "do_normalize": False}, None, {"mean": 0, "std": 255}),
        ({**VIT, "do_rescale": False, "image_std": 2}, None, {"mean": 0.5, "std": 2}),
        ({**VIT, "size": {"shortest_edge": 8}, "crop_pct": 0.5}, None, {"crop": 0.5}),
        ({**VIT, "size": {"shortest_edge": 16, "height": None}, **CROPPED}, None, {"crop": 0.5}),
        ({**VIT, "size": 8, "do_center_crop": True, "crop_size": 8}, None, {"crop": 1}),
        ({**VIT, **CROPPED}, None, {}),
        (
            {"rescale_factor": 1 / 255, "do_flip_channel_order": True, "size": SQUARE},
            None,
            {"mean": 0, "std": 255, "channels": "bgr"},
        ),
        ({**VIT, "rescale_offset": True, "include_top": True}, None, {"mean": 382.5, "std": 63.75}),
        (None, TIMM, {"std": 63.75, "crop": 0.8}),
        (None, {"pretrained_cfg": TIMM}, {"std": 63.75, "crop": 0.8}),
    ],
)
def test_the_processors_settings_equal_these_arguments(tmp_path, processor, config, options):
    model = export(tmp_path, processor, config)
    options = {"mean": 127.5, "std": 127.5, "sizes": [(8, 8)], **options}
    expected = open_net(Network, model.read_bytes(), CPU, **options).run(IMAGE)["logits"]
    assert np.allclose(open_net(Network, model, CPU).run(IMAGE)["logits"], expected, atol=1e-5)


def test_arguments_win_and_a_size_that_follows_the_image_is_asked_for(tmp_path):
    model = export(tmp_path, {**VIT, "size": {"shortest_edge": 800, "longest_edge": 1333}})
    with pytest.raises(trtrun.ShapeError, match="sizes="):
        open_net(Network, model, CPU)
    fed = open_net(Network, model, CPU, mean=0, std=1, sizes=[(16, 24)]).run(IMAGE)["logits"]
    assert np.array_equal(fed[0], IMAGE.transpose(2, 0, 1))


def test_a_gray_model_that_answers_for_every_pixel_is_not_cropped(tmp_path):
    processor = {"image_mean": [0], "image_std": [1], "size": 16, **CROPPED}
    net = open_net(DepthNet, export(tmp_path, processor, {"num_channels": 1}), CPU)
    gray = IMAGE[:8, :8, 0]
    assert np.allclose(net.estimate(gray, pixel_format="gray").values, gray / 255)


def test_files_that_say_nothing_of_this_model_leave_a_guess(tmp_path, caplog):
    for name, processor in [("images", VIT), ("pixel_values", {"do_normalize": True})]:
        caplog.clear()
        model = export(tmp_path, processor, {"id2label": {"0": "LABEL_0"}}, name=name)
        assert open_net(Network, model, CPU, sizes=[(8, 8)]).labels == []
        assert "a guess" in caplog.text


@pytest.mark.parametrize(
    "text, cause",
    [
        ('{"size": 8,', "not valid JSON"),
        ("[]", "no JSON object"),
        ('{"size": "big"}', "'big' is not a number"),
        ('{"size": {"height": 8}}', "cannot be read"),
        (json.dumps({**VIT, "rescale_factor": 0}), "cannot be read"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, text, cause):
    model = export(tmp_path, None)
    (tmp_path / "preprocessor_config.json").write_text(text)
    with pytest.raises(trtrun.InputError, match=r"preprocessor_config\.json.*" + cause):
        open_net(Network, model, CPU)
