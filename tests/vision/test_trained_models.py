"""Every case of expected.json that looks right, on each back end."""

import itertools
import json
import sys

import cv2
import numpy as np
import pytest

from tests.vision.detection.layouts import BEFORE_8_5
from tests.vision.helpers import open_net
from trtrun.vision import DepthNet, DetectNet, ImageNet, PoseNet, SegNet, VideoSource, load_image
from trtrun.vision.detection.boxes import overlap

pytestmark = pytest.mark.slow_build
FACE_ANCHORS = [
    (1.603231, 2.094468),
    (6.041143, 7.080126),
    (2.882459, 3.518061),
    (4.266906, 5.178857),
    (9.041765, 10.66308),
]
DETECTORS = {
    "yunet_n_dynamic.onnx": ("yunet", {}),
    "version-RFB-320.onnx": ("ssd", {}),
    "yolox_nano.onnx": ("yolox", {}),
    "tiny_yolov2_face.onnx": ("custom-vision", {"anchors": FACE_ANCHORS}),
}


@pytest.fixture
def folder(shared):
    return shared / "models"


def expected(folder, name):
    if not (folder / name).exists():
        pytest.skip(f"needs {folder / name}")
    return json.loads((folder / "expected.json").read_text())["models"][name]


def right_cases(model):
    """{(input size, resize): cases}"""
    groups = {}
    for case in model["cases"]:
        if case["looks"] == "right":
            key = tuple(case["input_hw"]), case["resize"].split(",")[0]
            groups.setdefault(key, []).append(case)
    assert groups
    return groups


def assert_same_objects(found, wanted):
    assert [(d.class_id, d.label) for d in found] == [(d["class_id"], d["label"]) for d in wanted]
    for detection, reference in zip(found, wanted):
        assert overlap(detection[3:], reference["box"]) >= 0.85
        assert detection.score == pytest.approx(reference["score"], abs=0.03)


@pytest.mark.parametrize("name", sorted(DETECTORS))
def test_detectors(backend, folder, name):
    model, (family, options) = expected(folder, name), DETECTORS[name]
    options = dict(options, labels=folder / model["labels"], threshold=model["score_threshold"])
    for (size, _), cases in right_cases(model).items():
        with open_net(DetectNet, folder / name, backend, sizes=[size], **options) as net:
            assert net.decoder == family
            for case in cases:
                found = net.detect(load_image(folder / case["image"]))
                assert_same_objects(found, case["detections"])


def test_video(backend, folder):
    video = expected(folder, "yolox_nano.onnx")["video"]
    wanted = {frame["frame"]: frame["detections"] for frame in video["frames"]}
    capture = cv2.VideoCapture(str(folder / video["file"]))
    labels = folder / "coco_labels.txt"
    with open_net(DetectNet, folder / "yolox_nano.onnx", backend, labels=labels) as net:
        for index in range(video["frame_count"]):
            ok, bgr = capture.read()
            assert ok
            if index in wanted:
                assert_same_objects(net.detect(bgr, pixel_format="bgr"), wanted.pop(index))
    assert not wanted


def test_segmenter(backend, folder):
    model = expected(folder, "deeplabv3_voc.onnx")
    options = {"labels": folder / model["labels"], "mean": 128, "std": 128}
    for (size, resize), cases in right_cases(model).items():
        path = folder / "deeplabv3_voc.onnx"
        with open_net(SegNet, path, backend, sizes=[size], resize=resize, **options) as net:
            for case in cases:
                image = load_image(folder / case["image"])
                result = net.segment(image)
                assert result.classes.shape == image.shape[:2]
                shares = result.shares
                if resize == "letterbox":  # the reference counts the padding, as background
                    scales = np.divide(size, image.shape[:2])
                    filled = scales.min() / scales.max()
                    shares = {label: share * filled for label, share in shares.items()}
                    shares["background"] += 1 - filled
                for label in {*shares, *case["share_upsampled"]}:
                    reference = case["share_upsampled"].get(label, 0)
                    assert shares.get(label, 0) == pytest.approx(reference, abs=0.03), case


def test_classifier(backend, folder):
    name = "mobilenet_v1_050_160.onnx"
    model = expected(folder, name)
    (cases,) = right_cases(model).values()
    labels = folder / model["labels"]
    with open_net(ImageNet, folder / name, backend, labels=labels, mean=128, std=128) as net:
        results = net.classify([load_image(folder / case["image"]) for case in cases], top=3)
    for found, case in zip(results, cases):
        assert [p[:2] for p in found] == [(p["class_id"], p["label"]) for p in case["top3"]]
        assert [p.score for p in found] == pytest.approx(
            [p["score"] for p in case["top3"]], abs=0.03
        )


def task_cases(shared, name):
    """Each case with its image."""
    for case in json.loads((shared / "task-models" / "expected.json").read_text())[name]:
        file, _, frame = case["image"].partition("#")
        with VideoSource(shared / "models" / file) as source:
            yield case, next(itertools.islice(source, int(frame or 0), None))


def sixteenths(values):
    return cv2.resize(values, (4, 4), interpolation=cv2.INTER_AREA)


def test_background_removal(backend, shared):
    model = shared / "task-models" / "selfie_segmentation.onnx"
    with open_net(SegNet, model, backend, mean=0, std=255) as net:
        for case, image in task_cases(shared, model.name):
            alpha = net.segment(image).probability(1)
            assert alpha.shape == image.shape[:2]
            assert np.mean(alpha > 0.5) == pytest.approx(case["share_above_half"], abs=0.005)
            assert np.abs(sixteenths(alpha) - case["alpha_4x4_means"]).max() < 0.02


def test_depth(backend, shared):
    model = shared / "task-models" / "upydnet_nyu.onnx"
    with open_net(DepthNet, model, backend, mean=0, std=255, sizes=[(48, 48)]) as net:
        for case, image in task_cases(shared, model.name):
            values = net.estimate(image).values
            assert values.shape == image.shape[:2]
            assert values.mean() == pytest.approx(case["mean"], rel=0.005)
            assert np.abs(sixteenths(values) / case["means_4x4"] - 1).max() < 0.02


@pytest.mark.parametrize("name", ["deimv2_hgnetv2_atto_coco.onnx", "deimv2_atto_raw.onnx"])
def test_detr(backend, shared, name):
    if backend.name in BEFORE_8_5 or sys.version_info < (3, 7):
        pytest.skip("GridSample at opset 17 is too new for this TensorRT or ONNX Runtime")
    labels = shared / "models" / "coco_labels.txt"
    with open_net(DetectNet, shared / "task-models" / name, backend, labels=labels) as net:
        for case, image in task_cases(shared, "deimv2_hgnetv2_atto_coco.onnx"):
            assert_same_objects(net.detect(image), case["detections"])


def test_movenet(backend, shared):
    model = shared / "task-models" / "movenet_lightning.onnx"
    with open_net(PoseNet, model, backend) as net:
        for case, image in task_cases(shared, model.name):
            (person,) = net.detect(image)
            points = np.array(case["keypoints_x_y_score"])
            errors = np.abs(person.keypoints - points)[points[:, 2] >= 0.3]
            assert errors[:, :2].max() < 2
            # One point in the video lies between two cells, and TF32 takes the other's score.
            assert np.count_nonzero(errors[:, 2] >= 0.02) <= backend.is_real_gpu
