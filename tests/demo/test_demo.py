import json
import socket
import sys

import numpy as np
import pytest
from PIL import Image

from trtrun.demo import photo
from trtrun.vision import load_image


@pytest.fixture
def picture(tmp_path):
    Image.new("RGB", (40, 30), (200, 90, 10)).save(tmp_path / "picture.png")
    return str(tmp_path / "picture.png")


@pytest.mark.slow_build
def test_each_call_is_reported(backend, mirror, run_cli, picture):
    code, out, _ = run_cli("demo", picture, "--backend", backend.option, "--json")
    report = json.loads(out)
    calls = report["calls"]
    assert (code, report["backend"]) == (0, backend.option)
    assert [call["shape"][2:] for call in calls[:4]] == [
        [224, 224],
        [256, 320],
        [320, 256],
        [224, 224],
    ]
    assert [call["profile"] for call in calls] == [0, 1, 2] * (len(calls) // 3)
    assert calls[0]["context"] == calls[3]["context"] != calls[1]["context"]
    assert calls[2]["context"] is None
    assert calls[-1]["context"] is not None
    for call in calls:
        found = [(row["label"], round(row["score"], 2)) for row in call["classes"]]
        assert found == [("dog", 0.6), ("bee", 0.25), ("ant", 0.1)]


def test_the_table(mirror, run_cli, picture):
    code, out, _ = run_cli("demo", picture, "--backend", "cpu")
    row = next(line for line in out.splitlines() if line.startswith("1x3x320x256"))
    assert (code, row.split()[1:3]) == (0, ["2", "spare"])
    assert row.endswith("dog 60%, bee 25%, ant 10%")
    assert "ONNX Runtime" in out


def test_with_no_network_it_shows_the_way_on(mirror, monkeypatch, run_cli, picture):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{unused.getsockname()[1]}")
        code, _, err = run_cli("demo", picture)
    assert code == 2
    assert "no network" in err
    assert 'trtrun.Engine("model.onnx"' in err


@pytest.mark.parametrize("name", ["missing.jpg", "text.jpg", "cut.jpg", "."])
def test_a_bad_photo_is_refused_before_any_download(mirror, run_cli, tmp_path, name):
    (tmp_path / "text.jpg").write_text("not a photo")
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-500])
    code, _, err = run_cli("demo", str(tmp_path / name))
    assert (code, mirror.requests) == (2, [])
    assert str(tmp_path / name) in err


def test_the_sample_is_the_cat():
    assert load_image(photo.find_sample()).shape == (300, 451, 3)


def test_the_demo_needs_no_opencv(mirror, monkeypatch, run_cli, picture):
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert run_cli("demo", picture, "--backend", "cpu")[0] == 0


def test_the_tensor_is_normalised_as_imagenet(picture):
    tensor = photo.to_tensor(load_image(picture), 8, 16)
    expected = (np.array([200, 90, 10]) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert tensor.shape == (1, 3, 8, 16)
    np.testing.assert_allclose(tensor[0, :, 4, 8], expected, rtol=1e-5)
