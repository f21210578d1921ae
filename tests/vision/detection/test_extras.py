"""Instance masks, keypoints and oriented boxes: from YOLO's heads, and from a user's decoder."""

import pickle

import cv2
import numpy as np
import pytest

import trtrun
from tests.vision.detection import layouts
from tests.vision.detection.layouts import (
    CELLS,
    CPU,
    FRAME,
    LABELS,
    OBJECTS,
    SIZE,
    assert_finds_objects,
    detector,
    ultralytics,
)
from tests.vision.helpers import carved, noise, open_net
from trtrun.vision import Detection, DetectNet
from trtrun.vision.detection.boxes import oriented_corners, suppress_oriented

HEADS = pytest.mark.parametrize("head", ["yolov8", "end-to-end"])


def with_extras(head, of_class):
    """The layout, with each candidate's extras taken from the table by its class."""
    table = getattr(layouts, head.replace("-", "_"))()["output0"][0]
    table = table.T if head == "yolov8" else table
    ids = table[:, 5].astype(int) if head == "end-to-end" else table[:, -3:].argmax(axis=1)
    table = np.hstack([table, np.float32(of_class)[ids]])
    return {"output0": (table.T if head == "yolov8" else table)[None]}


def upsampled(logits, found):
    """OpenCV's mask for the logits that lie over the frame."""
    whole = cv2.resize(np.float32(logits), FRAME.shape[1::-1]) > 0
    left, top, right, bottom = np.ceil(found[3:]).astype(int)
    mask = np.zeros_like(whole)
    mask[top:bottom, left:right] = whole[top:bottom, left:right]
    return mask


def assert_masks(detections, logits_of_class):
    for found in detections:
        expected = upsampled(logits_of_class[found.class_id], found)
        assert (found.mask.dtype, found.mask.shape) == (bool, FRAME.shape[:2])
        assert (found.mask != expected).sum() <= 2 < 100 < expected.sum() < 0.9 * found.area


@pytest.mark.parametrize("head", ["yolov8", "end-to-end", "yolov5"])
def test_masks(backend, tmp_path, head):
    random = np.random.RandomState(0)
    planes, weights = random.randn(1, 5, 16, 24).astype("f"), random.randn(3, 5)
    outputs = {**with_extras(head, weights), "output1": planes}
    with detector(tmp_path, outputs, {}, backend, labels=LABELS) as net:
        assert net.decoder == f"{head}-seg"
        assert_finds_objects(net)
        found = net.detect(FRAME)
        net.threshold = 1
        assert net.detect(FRAME) == []
    logits = np.tensordot(weights, planes[0, :, 4:12], 1)
    assert_masks(pickle.loads(pickle.dumps(found)), logits)
    assert_masks([d._replace(track_id=1) for d in found], logits)
    found[0].mask[...] = True  # it is the caller's own
    assert found[0].mask.all() and len(pickle.dumps(found[1])) < 1.2 * found[1].mask.size
    assert_masks(found[1:], logits)


@pytest.mark.parametrize("rows, steps", [(32, 1), (36, 2), (34, 4), (37, 4)])
def test_a_border_of_part_of_a_cell_is_cut_as_ultralytics_does(backend, tmp_path, rows, steps):
    """It upsamples by `steps`, cuts the border off, and resizes. Noise shows any difference."""
    planes = np.random.RandomState(0).randn(1, 1, 16, 24).astype("f")
    outputs = {"output0": np.float32([[[0, 0, 96, 64, 0.9, 0, 1]]]), "output1": planes}
    with detector(tmp_path, outputs, {}, backend) as net:
        (found,) = net.detect(noise(3 * rows, 3 * 96))
    top = (64 - rows) // 2 * steps // 4
    finer = cv2.resize(planes[0, 0], (24 * steps, 16 * steps))[top : top + rows * steps // 4]
    assert (found.mask != (cv2.resize(finer, (3 * 96, 3 * rows)) > 0)).sum() <= 2


def test_what_is_found_inside_a_box_lies_in_the_whole_image(backend, tmp_path):
    random = np.random.RandomState(0)
    shapes = {"masks": (3, 8, 8), "keypoints": (3, 2, 3), "corners": (3, 4, 2)}
    extras = {name: random.uniform(-30, 60, shape) for name, shape in shapes.items()}
    image, boxes = noise(150, 400), [(70, 20, 370, 120), (5, 5, 5, 9)]
    with own(tmp_path, extras, backend=backend) as net:
        alone, (inside, empty) = net.detect(FRAME), net.run(image, boxes=boxes)
        assert net.run([FRAME, image], boxes=[[], boxes]) == [[], [inside, []]]
    assert len(inside) == 3 and empty == []
    for found, expected in zip(inside, alone):
        assert np.allclose(found[3:], np.add(expected[3:], (70, 20, 70, 20)))
        assert np.allclose(found.keypoints - expected.keypoints, (70, 20, 0), atol=1e-3)
        assert np.allclose(found.corners - expected.corners, (70, 20), atol=1e-3)
        assert np.array_equal(found.mask, np.pad(expected.mask, [(20, 30), (70, 30)], "constant"))


def test_a_subclasss_decode_runs_on_every_back_end(backend, tmp_path):
    class Best(DetectNet):
        def decode(self, outputs, placement):
            return super().decode(outputs, placement)[:1]

    with detector(tmp_path, layouts.yolov8(), {}, backend, Best) as net:
        assert [found.class_id for found in net.detect(FRAME)] == [2]


def test_rf_detrs_masks(backend, tmp_path):
    planes = np.random.RandomState(0).randn(1, 20, 16, 24).astype("f")
    outputs = {**layouts.queries(names=("labels", "dets")), "masks": planes}
    with detector(tmp_path, outputs, {}, backend) as net:
        found = net.detect(FRAME)
    assert len(found) == 3
    assert_masks(found, {2: planes[0, 5], 0: planes[0, 10], 1: planes[0, 15]})


@pytest.mark.parametrize("dtype, resize", [(np.float32, "crop"), (np.float16, "letterbox")])
def test_the_mask_kernels_agree_with_numpy(backend, tmp_path, dtype, resize):
    """A batch of two frames, with more masks than one launch takes, some of them empty."""
    if backend.name == "cpu":
        pytest.skip("the CPU is the reference")
    table = np.ones((4 + 2 + 4, len(CELLS))) * np.c_[[96, 64, 40, 40, 1, 1, 1, -1, 1, -1]]
    table[2:4, ::9] = 0.01
    model = carved(tmp_path, SIZE, {"output0": table, "output1": np.ones((4, 16, 24))}, dtype)
    shapes = [(64, 150), (71, 96)] if resize == "crop" else [(64, 83), (50, 96)]
    images = [noise(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    options = {"mean": 0, "std": 256, "threshold": 0.2, "nms_iou": 1, "resize": resize}
    options["letterbox"] = "top-left"
    with open_net(DetectNet, model, backend, max_batch=2, **options) as net:
        results = net.detect(images)
    for image, found in zip(images, results):
        expected = open_net(DetectNet, model, CPU, **options).detect(image)
        assert len(found) == len(expected) > 64
        ours, theirs = (np.array([d.mask for d in x]) for x in (found, expected))
        assert (ours != theirs).sum() < 0.001 * theirs.sum()
        assert not theirs.any(axis=(1, 2)).all()


@pytest.mark.parametrize("where", ["output0", "output1"])
def test_nan_in_a_mask_is_an_error(backend, tmp_path, where):
    outputs = {**with_extras("yolov8", np.ones((3, 2))), "output1": np.ones((1, 2, 16, 24), "f")}
    outputs[where][0, -1] = np.nan
    with detector(tmp_path, outputs, {}, backend) as net, pytest.raises(
        trtrun.ModelError, match="NaN"
    ):
        net.detect(FRAME)


@HEADS
@pytest.mark.parametrize("values", [2, 3])
def test_keypoints(backend, tmp_path, head, values):
    in_frame = np.array([[(50 * c + 10, 20, 0.25), (400, 70 + c, 0.75)] for c in range(3)])
    in_input = in_frame * (0.32, 0.32, 1) + (0, 16, 0)
    outputs = with_extras(head, in_input[:, :, :values].reshape(3, -1))
    with detector(
        tmp_path, outputs, ultralytics("pose", kpt_shape=f"[2, {values}]"), backend
    ) as net:
        assert_finds_objects(net)
        for found in net.detect(FRAME):
            expected = np.minimum(in_frame[found.class_id], (300, 100, 1))
            expected[:, values:] = 1
            assert np.allclose(found.keypoints, expected, atol=0.01) and found.mask is None


@HEADS
def test_oriented_boxes(backend, tmp_path, head):
    """Two thin boxes cross, and their upright boxes are the same. The third repeats the first."""
    angles, scores = np.array([1, -1, 1.02]) * np.pi / 4, (0.9, 0.8, 0.7)
    table = np.zeros((len(CELLS) if head == "yolov8" else 20, 8 if head == "yolov8" else 7), "f")
    table[:3, :4] = 48, 32, 0.32 * 80 * 2**0.5, 0.32 * 10 * 2**0.5
    table[:3, 4], table[:3, -1] = scores, angles
    outputs = {"output0": (table.T if head == "yolov8" else table)[None]}
    with detector(tmp_path, outputs, ultralytics("obb"), backend) as net:
        found = net.detect(FRAME)
    assert len(found) == (2 if head == "yolov8" else 3)
    assert np.allclose(found[0].corners, [(185, 95), (195, 85), (115, 5), (105, 15)], atol=0.01)
    assert np.allclose([d[3:] for d in found[:2]], (105, 5, 195, 95), atol=0.01)
    picture = net.overlay(0 * FRAME, found[:1], "box", alpha=255)
    assert picture[80, 180].any() and not picture[20, 180].any()


def test_oriented_suppression_follows_the_gaussian_overlap():
    """Equal squares of side s that lie d apart have the distance 1.5 (d / s)^2."""
    centres = np.c_[np.arange(300) // 2 * 100 + np.arange(300) % 2 * 2.0, np.zeros(300)]
    corners = oriented_corners(centres, np.full((300, 2), 10.0), np.arange(300) * 0.1)
    overlap = 1 - np.sqrt(1 - np.exp(-1.5 * 0.2**2))
    assert suppress_oriented(corners, np.zeros(300), overlap - 0.001) == list(range(0, 300, 2))
    assert len(suppress_oriented(corners, np.zeros(300), overlap + 0.001)) == 300
    assert len(suppress_oriented(corners, np.arange(300) % 2, 0)) == 300
    assert suppress_oriented(0 * corners[:2], np.zeros(2), 0.7) == [0]


def own(tmp_path, extras, **options):
    boxes, scores, class_ids = layouts.final_boxes(layouts.STRETCHED)
    by_box = {name: np.asarray(x)[class_ids[0]] for name, x in extras.items()}
    decoded = boxes[0], scores[0], class_ids[0], by_box
    return detector(tmp_path, layouts.yolox(), decoder=lambda outputs, size: decoded, **options)


@pytest.mark.parametrize(
    "form", [np.float16, lambda x: x > 0, lambda x: 255 * (x > 0), lambda x: x / 2 + 0.5]
)
def test_a_users_masks_may_be_logits_flags_or_probabilities(tmp_path, form):
    logits = np.random.RandomState(0).choice([-1.0, 1.0], (3, 16, 23))
    logits[:, :, ::2] = logits[:, :1, ::2]
    assert_masks(own(tmp_path, {"masks": form(logits)}).detect(FRAME), logits)


def test_a_users_keypoints_and_corners(tmp_path):
    corners = np.array([[box[:2], box[2:0:-1], box[2:], box[::3]] for _, _, box in sorted(OBJECTS)])
    in_input = corners * (0.32, 0.64)
    detections = own(tmp_path, {"corners": in_input, "keypoints": in_input[:, :2]}).detect(FRAME)
    assert len(detections) == 3
    for found in detections:
        assert np.allclose(found.corners, corners[found.class_id], atol=0.01)
        assert np.allclose(found.keypoints, np.c_[corners[found.class_id, :2], (1, 1)], atol=0.01)
    assert own(tmp_path, {"masks": np.ones((3, 2, 2))}, threshold=1).detect(FRAME) == []


@pytest.mark.parametrize(
    "name, values, message",
    [
        ("mask", np.ones((3, 2, 2)), "the extras are 'masks'"),
        ("masks", np.ones((3, 1, 2, 2)), "4x1x2x2 float64, but they are KxHxW"),
        ("keypoints", np.ones((3, 51)), "KxPx3"),
        ("corners", np.full((3, 4, 2), "a"), "Kx4x2 numbers"),
        ("corners", np.full((3, 4, 2), np.nan), "NaN"),
    ],
)
def test_a_users_extras_that_do_not_fit(tmp_path, name, values, message):
    with pytest.raises(trtrun.ModelError, match=message):
        own(tmp_path, {name: values}).detect(FRAME)


def test_an_overlay_tints_the_mask_and_not_the_box(tmp_path):
    halves = np.tile([1.0, -1.0], (3, 1))[:, :, None]
    net = own(tmp_path, {"masks": halves}, colors=[(0, 0, 0), (0, 200, 0), (0, 0, 0)], classes=1)
    (found,) = net.detect(FRAME)
    packed = net.overlay(0 * FRAME, [found], "masks", alpha=255)
    assert np.array_equal(packed[:, :, 1] == 200, found.mask) and found.mask[45, 240]
    picture = net.overlay(0 * FRAME, [found], alpha=255)
    assert picture[[45, 60, 69], 240, 1].tolist() == [200, 0, 200]
    with pytest.raises(trtrun.InputError, match="the image that it was found in"):
        net.overlay(FRAME[:50], [found])


def test_an_oriented_boxs_caption_is_at_its_highest_corner(tmp_path):
    corners = np.float32([(200, 40), (210, 50), (30, 99), (20, 89)])
    found = Detection(0, "a", 0.9, 20, 40, 210, 99, corners=corners)
    picture = own(tmp_path, {}).overlay(FRAME, [found], "labels")
    assert np.flatnonzero((picture != FRAME).any(axis=(0, 2)))[0] == 200


def test_an_overlay_shows_a_track_id(tmp_path):
    net, found = own(tmp_path, {}), Detection(0, "a", 0.9, 100, 50, 200, 90)
    plain, tracked = (net.overlay(FRAME, [d], "lines") for d in (found, found._replace(track_id=7)))
    assert (plain[:45] == FRAME[:45]).all() and (tracked[:45] != FRAME[:45]).any()
