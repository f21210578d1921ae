import json

import numpy as np
import pytest

import trtrun
from tests.vision.detection import layouts
from tests.vision.detection.layouts import CELLS, FRAME, detector
from tests.vision.helpers import Spy, echo
from trtrun.vision import DetectNet, PoseNet

# trt_pose's links, which count from 1, in the order of its fields.
BODY = """
    16-14 14-12 17-15 15-13 12-13 6-8 7-9 8-10 9-11 2-3 1-2 1-3 2-4 3-5 4-6 5-7
    18-1 18-6 18-7 18-12 18-13
"""
BODY_LINKS = [[int(end) - 1 for end in link.split("-")] for link in BODY.split()]
GRID = 32, 48
TO_FRAME = np.divide(FRAME.shape[:2], GRID)[::-1]


def posenet(folder, outputs, *arguments, **options):
    return detector(folder, outputs, *arguments, kind=PoseNet, **options)


def fields_of(people, links):
    """The heat maps and affinity fields of people, given as each point's (x, y) in cells."""
    cells = np.indices(GRID)[::-1].transpose(1, 2, 0) + 0.5
    heat, fields = np.zeros((len(people[0]), *GRID), "f"), np.zeros((len(links), 2, *GRID), "f")
    for person, peak in zip(people, (0.9, 0.8)):
        for kind in np.flatnonzero(np.isfinite(person[:, 0])):
            heat[kind] += peak * np.exp(-((cells - person[kind]) ** 2).sum(axis=2))
        for field, (start, end) in zip(fields, (person[link] for link in links)):
            if np.isfinite(start + end).all():
                x, y = (start + np.linspace(0, 1, 61)[:, None] * (end - start)).astype(int).T
                field[:, y, x] = ((end - start) / np.linalg.norm(end - start))[::-1, None]
    return {"cmap": heat[None], "paf": fields.reshape(1, -1, *GRID)}


def test_trt_pose_joins_each_persons_points(backend, tmp_path):
    first = np.c_[4.5 + np.arange(18) % 4 * 4, 4.5 + np.arange(18) // 4 * 5]
    second = np.add(first[::-1], (24, 0))
    second[[9, 10]] = np.nan  # no wrists
    outputs = fields_of([first, second], BODY_LINKS)
    outputs["cmap"][0, 0, 30, 46] = 0.95  # a nose alone is nobody
    with posenet(tmp_path, outputs, {}, backend) as net:
        assert (net.decoder, net.threshold, net.keypoint_names[-1]) == ("trt-pose", 0.15, "neck")
        found = net.detect(FRAME)
        net.threshold = 0.85
        assert len(net.detect(FRAME)) == 1
    assert [(d.label, round(d.score, 2)) for d in found] == [("person", 0.9), ("person", 0.8)]
    for detection, person in zip(found, (first, second)):
        assert np.allclose(detection.keypoints[:, :2], np.nan_to_num(person) * TO_FRAME, atol=0.1)
        assert np.array_equal(detection.keypoints[:, 2] > 0, np.isfinite(person[:, 0]))
        assert detection.left == pytest.approx(np.nanmin(person[:, 0]) * TO_FRAME[0], abs=2)


def test_a_peak_between_two_cells_is_one_point(tmp_path):
    outputs = fields_of([np.array([(10.0, 10.5), (20.5, 10.0)])], [[0, 1]])
    (found,) = posenet(tmp_path, outputs, skeleton=[(0, 1)]).detect(FRAME)
    assert np.allclose(found.keypoints[:, :2] / TO_FRAME, [(10, 10.5), (20.5, 10)], atol=0.02)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_other_skeletons_come_from_trt_poses_file(tmp_path, encoding):
    outputs = fields_of([np.array([(10.5, 10.5), (20.5, 10.5), (20.5, 20.5)])], [[0, 1], [2, 1]])
    with pytest.raises(trtrun.ModelError, match=r"fields of 2 links.*skeleton="):
        posenet(tmp_path, outputs)
    category = {"keypoints": ["palm", "thumb", "índex"], "skeleton": [[1, 2], [3, 2]]}
    (tmp_path / "hand.json").write_text(json.dumps(category, ensure_ascii=False), encoding)
    net = posenet(tmp_path, outputs, skeleton=tmp_path / "hand.json")
    assert (net.keypoint_names, net.links) == (category["keypoints"], [(0, 1), (2, 1)])
    found = net.detect(FRAME)
    assert (found[0].keypoints[:, 2] > 0).all()
    picture = net.overlay(0 * FRAME, found).tolist()
    assert (picture[33][95], picture[33][66]) == ([0, 255, 0], [255, 64, 255])
    assert picture[64][95] == [0, 0, 0] and not net.overlay(0 * FRAME, found, "box")[48, 95].any()


@pytest.mark.parametrize(
    "skeleton, message",
    [
        ("{", "not valid JSON"),
        ("[]", "must hold"),
        ('{"keypoints": ["a", "b"], "skeleton": [[0, 1]]}', "count from 1"),
        ('{"keypoints": ["a", "b"], "skeleton": [[1, 2]]}', "has 2 points, but the model has 17"),
        ([(0, 17)], "has 18 points, but the model has 17"),
        ([(0, 1, 2)], "pairs of points"),
    ],
)
def test_a_skeleton_that_does_not_fit(tmp_path, skeleton, message):
    if isinstance(skeleton, str):
        (tmp_path / "body.json").write_text(skeleton)
        skeleton = tmp_path / "body.json"
    with pytest.raises(trtrun.InputError, match=message):
        posenet(tmp_path, {"keypoints": np.zeros((1, 1, 17, 3), "f")}, skeleton=skeleton)


def test_movenet_finds_nobody_in_an_empty_room(tmp_path):
    outputs = {"keypoints": np.random.RandomState(0).rand(1, 1, 17, 3).astype("f") / 5}
    assert posenet(tmp_path, outputs).detect(FRAME) == []
    assert len(posenet(tmp_path, outputs, threshold=0).detect(FRAME)) == 1
    with pytest.raises(trtrun.ModelError, match="Open it with PoseNet"):
        detector(tmp_path, outputs)


def test_an_int32_input_gets_raw_pixels_as_googles_movenet_takes_them(backend, tmp_path):
    spy = Spy(echo(tmp_path, [1, *FRAME.shape], np.int32), backend)
    with spy.net:
        assert np.array_equal(spy(FRAME), FRAME)


def test_a_yolo_pose_without_metadata(tmp_path):
    table = np.zeros((1, 56, len(CELLS)), "f")
    table[0, :, 7] = 48, 32, 20, 20, 0.9, *(48, 32, 0.5) * 17
    for net in (
        posenet(tmp_path, {"output0": table}),
        detector(tmp_path, {"output0": table}, labels=["person"]),
    ):
        (found,) = net.detect(FRAME)
        assert found[:2] == (0, "person") and np.allclose(found.keypoints, (150, 50, 0.5))
    with pytest.raises(trtrun.ModelError, match="decoder='yolov8-pose'"):
        detector(tmp_path, {"output0": table}, kind=DetectNet).detect(FRAME)


def test_a_detector_is_no_pose_model(tmp_path):
    with pytest.raises(trtrun.ModelError, match="Open it with DetectNet"):
        posenet(tmp_path, layouts.yolov8())
    four_classes = {"output0": layouts.yolov8()["output0"][:, [0, 1, 2, 3, 6, 6, 4, 5]]}
    with pytest.raises(trtrun.ModelError, match="keypoints all lie within a pixel"):
        posenet(tmp_path, four_classes).detect(FRAME)
    with pytest.raises(trtrun.ModelError, match="gave no keypoints"):
        posenet(tmp_path, four_classes, decoder=lambda *_: ([1, 2, 30, 40], 1, 0)).detect(FRAME)
