import json

import numpy as np
import pytest

from tests.conftest import Backend
from tests.vision.helpers import RAW, noise, open_net, planted
from trtrun.errors import InputError
from trtrun.vision import ImageNet, load_image
from trtrun.vision.labels import read_labels

NAMES = ["no", "007", "caf\xe9, #1"]
BY_ID = dict(enumerate(NAMES))
PBTXT = """# A comment, with a { in it.
item { id: 2 name: '/m/01' display_name: "caf\\303\\251, #1" }
item {
  name: "no"  # the first
  id: 0
  keypoints { id: 7 label: "nose" }
}
item: { id: 1, name: '007' }
"""
FORMS = [
    ("data.yaml", "train: ../train\nnc: 3\nnames: [no, 007, 'caf\xe9, #1']\nroboflow:\n  v: 1"),
    ("data.yml", "# Classes\nnames:\n  1: 007\n  0: no # first\n  2: 'caf\xe9, #1'\n"),
    ("names.txt", "path: C:\\data\nnames:\n- no\n- 007\n- 'caf\xe9, #1'"),
    ("pasted.txt", repr(BY_ID)),
    ("list.json", json.dumps(NAMES)),
    ("list.txt", json.dumps(NAMES, indent=1)),
    ("by_id.json", json.dumps(BY_ID)),
    ("by_name.json", json.dumps({name: i for i, name in BY_ID.items()})),
    ("keras.json", json.dumps({i: [f"n0000000{i}", name] for i, name in BY_ID.items()})),
    ("config.json", json.dumps({"model_type": "vit", "id2label": BY_ID})),
    ("coco.json", json.dumps({"categories": [{"id": i, "name": n} for i, n in BY_ID.items()]})),
    ("map.pbtxt", PBTXT),
    ("map.txt", PBTXT),
]


def read(folder, name, text, encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return read_labels(folder / name)


@pytest.mark.parametrize("name, text", FORMS, ids=[name for name, _ in FORMS])
def test_every_form_gives_the_same_names(tmp_path, name, text):
    assert read(tmp_path, name, text) == NAMES
    assert read(tmp_path, name, text.replace("\n", "\r\n"), "utf-16") == NAMES


def test_names_that_are_numbers(tmp_path):
    assert read(tmp_path, "a.json", '{"1": "30", "0": "50"}') == ["50", "30"]
    assert read(tmp_path, "a.json", '{"30": 1, "50": 0}') == ["50", "30"]
    assert read(tmp_path, "a.yaml", "names: {1: 30, 0: 50}") == ["50", "30"]


@pytest.mark.parametrize("scores, label", [([0, 1], "b"), ([0, 1, 0], "a")])
def test_ids_from_1_fit_a_model_with_or_without_a_background(tmp_path, scores, label):
    (tmp_path / "map.pbtxt").write_text("item {id: 1 name: 'a'}\nitem {id: 2 name: 'b'}")
    model = planted(tmp_path, (8, 8), {"y": np.float32([scores])})
    net = open_net(ImageNet, model, Backend("cpu"), labels=tmp_path / "map.pbtxt", **RAW)
    assert net.classify(noise(8, 8))[0].label == label


def test_ids_with_gaps_are_not_closed_up_by_a_guess(tmp_path):
    (tmp_path / "map.json").write_text('{"1": "a", "3": "b"}')
    model = planted(tmp_path, (8, 8), {"y": np.float32([[0, 1]])})
    with pytest.raises(InputError, match="ids have gaps"):
        open_net(ImageNet, model, Backend("cpu"), labels=tmp_path / "map.json", **RAW)


def test_the_reported_files(shared):
    folder = shared / "reports" / "inputs"
    scene = load_image(folder / "scene.png")
    for name in ("data.yaml", "class_index.json", "label_map.pbtxt"):
        net = ImageNet(folder / "keras_rescaling.onnx", folder / name, backend="cpu")
        assert net.classify(scene)[0].label == "crate"


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("a.yaml", "train: a\nval: b", "no class names"),
        ("a.yaml", "", "no class names"),
        ("a.yaml", "nc: 3\nnames: [a, b]", "says nc: 3, but has 2 names"),
        ("a.yaml", "names:\n  0: a\n  0: b", "the id 0 twice"),
        ("a.yaml", "names:\n\t0: a", "not valid YAML.*line 2"),
        ("a.yaml", "a: &a [x, x]\nnames: [*a, *a]", "0 has a list"),
        ("a.json", '{"0": "a", "0": "b"}', "the id 0 twice"),
        ("a.json", '{"a": 0, "b": 0}', "the id 0 twice"),
        ("a.json", '{"0": "a", "99999999999": "b"}', "ids from 0 to 999999"),
        ("a.json", '["a", null]', "1 has None"),
        ("a.json", '["a", "b"', "not valid JSON"),
        pytest.param("a.json", "[" * 100_000, "not valid JSON", id="deep"),
        ("a.pbtxt", "item { name: 'a' }", "None has 'a'"),
        ("a.pbtxt", "item { id: 1 name: 'a' } item { id: 2", "braces"),
    ],
)
def test_a_bad_map_names_its_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, text)
