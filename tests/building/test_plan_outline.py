"""A plan that trtrun built opens as its model would."""

import json
import shutil

import numpy as np
import pytest

import trtrun
from tests.conftest import ROOT
from tests.models import node, pair, save_model
from tests.vision.helpers import echo, noise, planted, with_metadata
from trtrun.building import plan_outline, recipe
from trtrun.onnx.model import read_model
from trtrun.vision import DepthNet, DetectNet, ImageNet, Network, PoseNet, load_image

MANY_NAMES = repr({index: f"{index * 2654435761 % 2**32:x}" for index in range(1000)})
FEED = {"ids": np.int64([1, 2]), "x": np.float32([3, 4])}


def mixed(folder, **metadata):
    """Its outputs are not in the order that they are computed, and one is also an input."""
    nodes = [node("Neg", ["x"], ["a"]), node("Add", ["ids", "ids"], ["z"])]
    inputs = {"ids": (np.int64, [2]), "x": [2]}
    outputs = {"z": (np.int64, [2]), "x": [2], "a": [2]}
    return with_metadata(save_model(folder / "m.onnx", nodes, inputs, outputs), metadata)


def seen(source):
    with trtrun.Engine(source) as engine:
        outputs = [(name, x.dtype, x.tolist()) for name, x in engine.infer(FEED).items()]
        return dict(engine.metadata), engine.inputs, engine.outputs, outputs


def test_metadata_order_and_types(backend, tmp_path, run_cli):
    if backend.name == "cpu":
        pytest.skip("the CPU back end runs no plan")
    if backend.name == "8.0":
        pytest.skip("a name on TensorRT 8.0 is too short for an outline")
    model, plan = mixed(tmp_path, names="{0: 'caf\xe9'}", task="pose"), tmp_path / "m.engine"
    data = trtrun.build(model, plan)
    assert seen(data) == seen(plan) == seen(model)
    assert seen(data)[3][:2] == [("z", np.int64, [2, 4]), ("x", np.float32, [3, 4])]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.engine", "m.onnx"]
    assert json.loads(run_cli("inspect", plan, "--json")[1])["metadata"]["task"] == "pose"


def test_a_detector_keeps_its_labels_and_a_pose_model_is_no_detector(use_standin, tmp_path):
    use_standin("8.2")
    rows = np.zeros((1, 6, 21), np.float32)
    rows[0, :, 0] = 16, 16, 8, 8, 0, 0.9
    metadata = {"author": "Ultralytics", "names": "{0: 'cone', 1: 'crate'}"}
    model = with_metadata(planted(tmp_path, (32, 32), {"output0": rows}), metadata)
    with DetectNet(trtrun.build(model)) as net:
        assert [found.label for found in net.detect(noise(32, 32))] == ["crate"]
    with pytest.raises(trtrun.ModelError, match="pose"):
        DetectNet(trtrun.build(with_metadata(model, {**metadata, "task": "pose"})))


def test_a_classifier_keeps_what_its_graph_shows(use_standin, tmp_path, caplog):
    use_standin("8.2")
    nodes = [
        node("Div", ["x", "full"], ["unit"]),
        node("ReduceMean", ["unit"], ["mean"], axes=[2, 3], keepdims=0),
        node("MatMul", ["mean", "mix"], ["y"]),
    ]
    weights = {"full": np.float32(255), "mix": np.eye(3, dtype=np.float32)}
    model = save_model(tmp_path / "m", nodes, {"x": [1, 3, 4, 4]}, {"y": [1, 3]}, weights)
    red = np.full((4, 4, 3), (255, 0, 0), np.uint8)  # its logits could pass for probabilities
    with ImageNet(trtrun.build(model)) as net:
        assert net.classify(red)[0].score == pytest.approx(np.e / (np.e + 2), abs=1e-3)
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("version", ["8.0", "8.5"])
def test_what_the_name_cannot_hold_lies_beside_the_plan(use_standin, tmp_path, caplog, version):
    use_standin(version)
    model, plan = mixed(tmp_path, names=MANY_NAMES, task="classify"), tmp_path / "m.engine"
    data = trtrun.build(model, plan)
    assert f"keep {plan}.trtrun.json beside it" in caplog.text
    (tmp_path / "link").symlink_to(plan)
    assert seen(plan) == seen(tmp_path / "link") == seen(model)
    assert "has lost" not in caplog.text
    assert seen(data)[0] == ({} if version == "8.0" else {"task": "classify"})
    assert "has lost some of what its model told" in caplog.text


def test_a_model_with_no_metadata_loses_none(use_standin, tmp_path, caplog):
    use_standin("8.0")
    assert seen(trtrun.build(mixed(tmp_path), tmp_path / "m.engine"))[0] == {}
    assert seen(tmp_path / "m.engine") == seen(tmp_path / "m.onnx")
    assert not caplog.text


def test_a_plan_that_an_earlier_release_cached(use_standin, tmp_path, jobs, monkeypatch, caplog):
    use_standin("8.2")
    model, plan = mixed(tmp_path, task="pose"), tmp_path / "m.engine"
    with monkeypatch.context() as patch:
        patch.setattr(recipe, "network_name", lambda *_: "Unnamed Network 0")
        metadata, inputs, _, _ = seen(trtrun.build(model))
    assert (metadata, caplog.text) == ({}, "")
    assert {info.name: info.dtype for info in inputs} == {"ids": np.int32, "x": np.float32}
    trtrun.build(model, plan)
    assert (seen(plan), len(jobs)) == (seen(model), 1)


def test_a_file_beside_the_plan_is_checked(use_standin, tmp_path, caplog):
    standin = use_standin("8.0")
    plan, beside = tmp_path / "m.engine", tmp_path / "m.engine.trtrun.json"
    trtrun.build(mixed(tmp_path, task="pose"), plan)
    good = json.loads(beside.read_text())
    other = plan_outline.network_name(read_model(pair(tmp_path)), {}, 4095)
    for change, message in [
        ({"version": 2}, "version 2 of trtrun's format"),
        ({"outline": good["outline"][:-40]}, "trtrun.json is damaged"),
        ({"version": None}, "trtrun.json is damaged"),
        ({"outline": other.split()[-1]}, "other inputs or outputs"),
    ]:
        beside.write_text(json.dumps({**good, **change}))
        with pytest.raises(trtrun.PlanError, match=message):
            trtrun.Engine(plan)
    assert not any(standin.live().values())
    beside.write_text(json.dumps({**good, "plan_sha256": "0"}))
    assert seen(plan)[0] == {} and "was written for another plan" in caplog.text


def test_version_1_is_read(tmp_path):
    frozen = ROOT / "tests" / "frozen"
    name = (frozen / "network-name-1.txt").read_text().strip()
    shutil.copy(str(frozen / "outline-1.json"), str(tmp_path / "plan.trtrun.json"))
    for path, text in [(None, name), (str(tmp_path / "plan"), "trtrun 1 partial")]:
        outline = plan_outline.read_outline("plan", path, b"plan", text)
        assert outline.metadata == {"task": "pose"}
        assert [(o.name, o.dtype.name) for o in outline.outputs] == [
            ("z", "int64"),
            ("x", "float32"),
            ("a", "float32"),
        ]
    with pytest.raises(trtrun.PlanError, match="Upgrade trtrun"):
        plan_outline.read_outline("plan", None, b"plan", name.replace("trtrun 1", "trtrun 2"))


@pytest.mark.parametrize("version", ["8.0", "8.2"])
def test_a_plan_that_lacks_uint8_still_takes_it(use_standin, tmp_path, version):
    use_standin(version)
    image, plan = noise(4, 4), tmp_path / "m.engine"
    trtrun.build(echo(tmp_path, [1, 4, 4, 3], np.uint8), plan)
    with Network(plan) as net:
        assert net.engine.inputs[0].dtype == np.uint8
        for outputs in (net.run(image), net.engine.infer(image[None])):
            assert np.array_equal(outputs["y"][0], image)


@pytest.mark.parametrize(
    "kind, name, options",
    [
        (DetectNet, "reports/inputs/rtdetr_two_inputs.onnx", {}),
        (PoseNet, "task-models/movenet_lightning.onnx", {}),
        (DepthNet, "task-models/upydnet_nyu.onnx", {"shapes": [(1, 3, 48, 48)]}),
    ],
)
def test_a_tasks_plan_answers_as_its_model(use_standin, shared, kind, name, options):
    use_standin("8.2")
    photo = "reports/inputs/scene.png" if kind is DetectNet else "models/astronaut.jpg"
    image, answers = load_image(shared / photo), []
    for source in (shared / name, trtrun.build(shared / name, **options)):
        with kind(source, **options) as net:
            result = net.run(image)
        found = result.values if kind is DepthNet else [(*x, x.keypoints) for x in result]
        answers.append(found)
    assert len(answers[0])
    np.testing.assert_equal(*answers)
