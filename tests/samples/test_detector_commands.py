import json
import runpy
import sys

import numpy as np
import pytest

from tests.media.programs import ROOT
from tests.samples.test_commands import DETECTNET, frames  # noqa: F401
from tests.vision.detection import layouts
from tests.vision.detection.test_extras import with_extras
from tests.vision.helpers import planted
from tests.vision.test_pose import fields_of
from trtrun.vision import load_image, save_image

pytestmark = pytest.mark.usefixtures("scene")
POSENET = "posenet photo.png out.png --model planted.onnx --backend cpu"
OWN = """
def decode(outputs, size):
    extras = {"corners": [[(8, 0), (16, 8), (8, 16), (0, 8)]]}
    return [(0, 0, 16, 16)], [0.75], [1], extras
"""


@pytest.fixture
def detections(frames):  # noqa: F811
    return lambda line: [frame["detections"] for frame in frames(line)]


@pytest.fixture
def movenet(scene):
    points = np.c_[np.linspace(0.1, 0.6, 17), np.linspace(0.2, 0.8, 17), np.full(17, 0.4)]
    planted(scene, (64, 64), {"keypoints": points[None, None].astype("f")})


def test_tracking_follows_an_object_below_the_threshold(detections, run_cli, scene):
    (scene / "clip").mkdir()
    for index, red in enumerate((255, 100, 255)):  # the scores are 0.88, 0.39 and 0.88
        save_image(f"clip/{index}.png", np.full((48, 64, 3), (red, 0, 0), np.uint8))
    assert list(map(len, detections(f"{DETECTNET} clip --threshold 0.6"))) == [1, 0, 1]
    tracked = detections(f"{DETECTNET} clip --threshold 0.6 --tracking")
    assert [[found["track_id"] for found in frame] for frame in tracked] == [[1]] * 3
    assert "#1 thing" in run_cli(*DETECTNET.split(), "clip", "--tracking")[1]


def test_a_copy_of_the_released_sample_does_not_ignore_tracking(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [*DETECTNET.split(), "photo.png", "--tracking"])
    with pytest.raises(SystemExit, match="2"):
        runpy.run_path(str(ROOT / "tests/samples/released/detectnet.py"), run_name="__main__")
    assert "no Tracker" in capsys.readouterr().err


@pytest.mark.parametrize("place", ["own_decoders", "own_decoders.py", "more/own.py"])
def test_a_decoder_of_ones_own(detections, scene, monkeypatch, place):
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    (scene / "more").mkdir()
    (scene / place).with_suffix(".py").write_text(OWN)
    ((found,),) = detections(f"{DETECTNET} photo.png --decoder {place}:decode")
    sys.modules.pop(place, None)
    assert (found["label"], found["corners"][1]) == ("thing", [16, 8])


@pytest.mark.parametrize(
    "line, message",
    [
        (f"{DETECTNET} photo.png --decoder nowhere:decode", "No module named 'nowhere'"),
        (f"{DETECTNET} photo.png --decoder json:nothing", "has no function 'nothing'"),
        (f"{DETECTNET} photo.png --model cls.onnx", "--decoder MODULE:FUNCTION"),
        (f"{DETECTNET} photo.png --classes thin", "Among them are 'thing'"),
        (f"{DETECTNET} photo.png --tracker=KLT", "--tracking is ByteTrack"),
        ("posenet photo.png", "Give --model FILE"),
        ("posenet photo.png --model det.onnx --backend cpu", "trtrun detectnet"),
    ],
)
def test_mistakes(run_cli, line, message):
    code, _, err = run_cli(*line.split())
    assert code == 2 and message in err


def test_classes_and_masks_in_json(detections, scene):
    planes = np.ones((1, 1, 16, 24), "f")
    planted(scene, layouts.SIZE, {**with_extras("yolov8", np.ones((3, 1))), "output1": planes})
    save_image("wide.png", layouts.FRAME)
    line = "detectnet wide.png --model planted.onnx --labels rgb.txt --backend cpu"
    (found,) = detections(f"{line} --classes Green,2")
    assert [d["label"] for d in found] == ["blue", "green"]
    assert [d["mask_area"] for d in found] == pytest.approx([90 * 80, 80 * 30], rel=0.05)


def test_a_class_called_by_a_number_is_not_taken_for_an_id(detections, scene):
    planted(scene, layouts.SIZE, layouts.yolov8())
    (scene / "digits.txt").write_text("1\n2\nstop\n")
    line = "detectnet photo.png --model planted.onnx --labels digits.txt --backend cpu --classes"
    assert [d["label"] for d in detections(f"{line} 1")[0]] == ["1"]
    assert [d["label"] for d in detections(f"{line} 0")[0]] == ["1"]


def test_posenet_and_its_sample_track_a_pose(detections, movenet, monkeypatch, capsys):
    ((found,),) = detections(f"{POSENET} --tracking")
    assert (found["label"], found["track_id"]) == ("person", 1)
    assert found["keypoints"][::16] == [[12.8, 6.4, 0.4], [51.2, 38.4, 0.4]]
    picture = load_image("out.png")
    assert picture[38, 51].tolist() == [255, 64, 255]
    monkeypatch.setattr(sys, "argv", [*POSENET.split(), "--tracking", "--json"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / "samples" / "posenet.py"), run_name="__main__")
    assert json.loads(capsys.readouterr().out)["detections"] == [found]
    assert np.array_equal(load_image("out.png"), picture)


@pytest.mark.parametrize("flag", ["--labels", "--skeleton"])
def test_posenet_takes_trt_poses_file(detections, scene, flag):
    planted(scene, layouts.SIZE, fields_of([np.array([(10.5, 10.5), (20.5, 10.5)])], [[0, 1]]))
    (scene / "hand.json").write_text('{"keypoints": ["a", "b"], "skeleton": [[1, 2]]}')
    ((found,),) = detections(f"{POSENET} {flag} hand.json")
    assert len(found["keypoints"]) == 2
