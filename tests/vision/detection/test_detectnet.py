import logging

import numpy as np
import pytest

import trtrun
from tests.vision.detection.layouts import (
    ANCHORS,
    CPU,
    DUPLICATE,
    FRAME,
    HEIGHT,
    LABELS,
    SIZE,
    STRETCHED,
    TOP_LEFT,
    WIDTH,
    assert_finds_objects,
    boxes_and_scores,
    custom_vision,
    custom_vision_s1,
    detectnet_v2,
    detector,
    efficient_nms,
    end_to_end,
    final_boxes,
    queries,
    rt_detr_decoded,
    rt_detr_ultralytics,
    ssd,
    ultralytics,
    yolov5,
    yolov7,
    yolov8,
    yolox,
)
from tests.vision.helpers import carved, noise, open_net, planted, with_metadata
from trtrun.vision import Detection, DetectNet
from trtrun.vision.detection.boxes import suppress

ULTRALYTICS = "RGB, letterbox (center, pad 114), (pixel - 0) / 255"
UNIT = "RGB, stretch, (pixel - 0) / 255"
IMAGENET = "RGB, stretch, (pixel - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]"
FAMILIES = {
    "yolov5": (yolov5, ULTRALYTICS),
    "yolov8": (yolov8, ULTRALYTICS),
    "yolox": (yolox, "BGR, letterbox (top-left, pad 114), (pixel - 0) / 1"),
    "custom-vision": (custom_vision, "BGR, stretch, (pixel - 0) / 1"),
    "custom-vision-s1": (custom_vision_s1, "RGB, stretch, (pixel - 0) / 1"),
    "ssd": (ssd, "RGB, stretch, (pixel - 127.5) / 127.5"),
    "end-to-end": (end_to_end, ULTRALYTICS),
    "efficient-nms": (efficient_nms, ULTRALYTICS),
    "boxes-scores": (boxes_and_scores, ULTRALYTICS),
    "yolov7": (yolov7, ULTRALYTICS),
    "detectnet-v2": (detectnet_v2, UNIT),
    "detr": (lambda: queries(is_softmax=True), IMAGENET),
    "rt-detr": (queries, UNIT),
    "rt-detr-decoded": (rt_detr_decoded, UNIT),
    "rt-detr-ultralytics": (rt_detr_ultralytics, UNIT),
    "rf-detr": (lambda: queries(names=("labels", "dets")), IMAGENET),
}


@pytest.mark.parametrize("family", sorted(FAMILIES))
def test_known_boxes(backend, tmp_path, caplog, family):
    make, preprocessing = FAMILIES[family]
    with caplog.at_level(logging.INFO, "trtrun.vision"):
        metadata = ultralytics(head="RTDETRDecoder") if family == "rt-detr-ultralytics" else {}
        net = detector(tmp_path, make(), metadata, backend, labels=LABELS)
    assert f"recognised as '{family}'" in caplog.text and preprocessing in caplog.text
    assert_finds_objects(net)
    net.threshold = 0.85
    assert [d.label for d in net.detect(FRAME)] == ["cow"]
    net.close()
    assert "is read as" not in caplog.text
    anyones = ("boxes-scores", "efficient-nms", "rt-detr", "rt-detr-decoded")
    assert ("are a guess" in caplog.text) == (family in anyones)


@pytest.mark.parametrize("make", [yolov8, end_to_end, detectnet_v2, queries, efficient_nms])
def test_classes_keeps_only_those(backend, tmp_path, make):
    for classes, labels in (["Ant", 2], ["cow", "ant"]), ("bee", ["bee"]):
        with detector(tmp_path, make(), {}, backend, labels=LABELS, classes=classes) as net:
            assert [found.label for found in net.detect(FRAME)] == labels


def test_classes_filters_before_the_cap_and_counts_as_the_labels_do(backend, tmp_path):
    options = {"labels": ["background", *LABELS], "max_candidates": 1, "classes": np.array([2])}
    with detector(tmp_path, ssd(), {}, backend, **options) as net:
        assert [found[:2] for found in net.detect(FRAME)] == [(2, "bee")]


@pytest.mark.parametrize(
    "classes, labels, message",
    [
        (["bees"], LABELS, "'bees', which is none of the labels. Among them are 'bee'"),
        (["bee"], None, "Pass labels=, or the class's id"),
        ([3], LABELS, "from 0 to 2"),
        ([], LABELS, "None for all"),
        ([1.5], LABELS, "labels or ids"),
    ],
)
def test_classes_that_the_model_lacks(tmp_path, classes, labels, message):
    with pytest.raises(trtrun.InputError, match=message):
        detector(tmp_path, yolov8(), labels=labels, classes=classes)


def _factors(shape, box, axis=-1):
    factors = np.ones(shape)
    np.moveaxis(factors, axis, 0)[:4].T[...] = box
    return factors


NOISY = {
    "yolov5": ({"output0": _factors((378, 8), (96, 64, 20, 20))}, np.float32),
    "yolov8": ({"output0": _factors((7, 126), (96, 64, 20, 20), axis=0)}, np.float16),
    "custom-vision": ({"model_outputs0": np.full((35, 16, 24), 2.0)}, np.float32),
    "detr": ({"logits": np.full((150, 4), 3.0), "pred_boxes": np.ones((150, 4))}, np.float32),
    "rt-detr": ({"logits": np.full((90, 5), 3.0), "pred_boxes": np.ones((90, 4))}, np.float16),
    "detectnet-v2": ({"cov": np.ones((5, 4, 6)), "bbox": np.ones((20, 4, 6))}, np.float32),
    "yunet": (
        {
            f"{part}_{stride}": np.ones((HEIGHT * WIDTH // stride**2, width))
            for part, width in (("cls", 1), ("obj", 1), ("bbox", 4))
            for stride in (8, 16, 32)
        },
        np.float32,
    ),
}


@pytest.mark.parametrize("family", sorted(NOISY))
def test_kernel_agrees_with_numpy_on_a_batch_of_many_boxes(backend, tmp_path, family):
    if backend.name == "cpu":
        pytest.skip("the CPU is the reference")
    model, images = carved(tmp_path, SIZE, *NOISY[family]), [noise(*SIZE, seed=s) for s in (1, 2)]
    options = {"mean": 0, "std": 256, "threshold": 0.4, "nms_iou": 1}  # all exact in float16
    options["decoder"] = family if "detr" in family else None
    with open_net(DetectNet, model, backend, max_batch=2, **options) as net:
        results = net.detect(images)
        assert net.decoder == family and net.engine.stats().shapes[0].shapes["images"][0] == 2
    for image, found in zip(images, results):
        expected = open_net(DetectNet, model, CPU, **options).detect(image)
        assert len(found) == len(expected) > (512 if family == "custom-vision" else 50)
        ours, theirs = (np.array([(d.class_id, *d[2:]) for d in x]) for x in (found, expected))
        for index, row in enumerate(theirs):  # nearly equal scores may swap places
            assert np.abs(ours[max(0, index - 9) : index + 10] - row).max(axis=1).min() < 0.01


def test_suppression_is_the_same_for_few_boxes_and_many(tmp_path, monkeypatch):
    net = open_net(DetectNet, carved(tmp_path, SIZE, *NOISY["yolov5"]), CPU, threshold=0.1)
    image = noise(*SIZE)
    monkeypatch.setattr("trtrun.vision.detection.boxes._PAIRWISE_UP_TO", 0)
    many = net.detect(image)
    monkeypatch.setattr("trtrun.vision.detection.boxes._PAIRWISE_UP_TO", 10_000)
    assert net.detect(image) == many
    unsuppressed = open_net(DetectNet, tmp_path / "carved.onnx", CPU, threshold=0.1, nms_iou=1)
    assert 64 < len(many) < len(unsuppressed.detect(image))


@pytest.mark.parametrize("limit", [0, 0.3, 1])
def test_suppression_of_boxes_that_are_wide_equal_empty_or_inverted(monkeypatch, limit):
    random = np.random.RandomState(0)
    corners = random.randint(0, 40, (400, 2))
    found = np.hstack([corners, corners + random.randint(-2, 9, (400, 2))]).astype("f")
    found[::50, 2] += 30
    class_ids = random.randint(0, 2, 400)
    kept = suppress(found, class_ids, limit)
    monkeypatch.setattr("trtrun.vision.detection.boxes._PAIRWISE_UP_TO", 400)
    assert kept == suppress(found, class_ids, limit)
    assert (len(kept) == 400) == (limit == 1)


@pytest.mark.parametrize(
    "options, count",
    [
        ({"nms_iou": 0.5}, 5000),
        ({"nms_iou": 0.5, "max_candidates": 3}, 3),
        ({"nms_iou": 0.5, "max_candidates": HEIGHT * WIDTH}, HEIGHT * WIDTH),
        ({}, HEIGHT * WIDTH),
    ],
)
def test_only_the_best_candidates_enter_suppression(tmp_path, caplog, options, count):
    pixels = np.indices((WIDTH, HEIGHT)).reshape(2, -1).T
    scores = np.linspace(0.6, 1, len(pixels))
    decoded = np.hstack([pixels, pixels + 1]), scores, np.zeros(len(pixels))
    net = detector(tmp_path, yolox(), decoder=lambda outputs, size: decoded, **options)
    for _ in range(2):
        assert [found.score for found in net.detect(FRAME)] == scores[::-1][:count].tolist()
    assert caplog.text.count("max_candidates=") == (count < len(pixels))


def test_the_cap_holds_for_a_familys_candidates(backend, tmp_path):
    model = planted(tmp_path, SIZE, yolox())
    with open_net(DetectNet, model, backend, labels=LABELS, max_candidates=2) as net:
        assert [found.label for found in net.detect(FRAME)] == ["cow", "ant"]
    with pytest.raises(trtrun.InputError, match="max_candidates is 0"):
        DetectNet(model, max_candidates=0)


@pytest.mark.parametrize("column, value", [(0, np.nan), (7, np.inf)])
def test_nan_is_an_error_even_below_the_threshold(backend, tmp_path, column, value):
    outputs = yolov5()
    outputs["output0"][0, 1, column] = value
    with open_net(DetectNet, planted(tmp_path, SIZE, outputs), backend) as net:
        for _ in range(2):
            with pytest.raises(trtrun.ModelError, match=r"NaN or infinity.*fp32"):
                net.detect(FRAME)


def test_ssd_labels_may_begin_with_the_background(tmp_path, caplog):
    assert_finds_objects(detector(tmp_path, ssd(), labels=["BACKGROUND", *LABELS]), first_id=1)
    assert "never found" not in caplog.text
    detector(tmp_path, ssd(), labels=["dog", *LABELS])
    assert "'dog' is never found" in caplog.text


def test_a_pair_with_other_names_is_not_taken_for_ssd(tmp_path):
    with pytest.raises(trtrun.ModelError, match=r"'b' 1x50x4 float32.*'ssd'.*'yolox'"):
        detector(tmp_path, dict(zip("ab", ssd().values())))
    outputs = dict(zip(("pred_boxes", "logits"), ssd().values()))
    assert_finds_objects(
        detector(tmp_path, outputs, labels=LABELS, output_names=["logits", "pred_boxes"])
    )


def test_an_ambiguous_layout_needs_labels_or_a_name(tmp_path):
    transposed = {"output0": yolov8()["output0"].transpose(0, 2, 1)}
    with pytest.raises(trtrun.ModelError, match="decoder='yolov8' or decoder='yolox'"):
        detector(tmp_path, transposed)
    assert_finds_objects(detector(tmp_path, transposed, labels=LABELS))
    assert detector(tmp_path, transposed, decoder="YOLO11").detect(FRAME)[0].label == "class 2"


def test_yolox_that_decodes_itself_is_not_misread(tmp_path):
    outputs = {"output": yolov5(TOP_LEFT, per_cell=1)["output0"]}
    with pytest.raises(trtrun.ModelError, match="yolox-decoded"):
        detector(tmp_path, outputs).detect(FRAME)
    assert_finds_objects(detector(tmp_path, outputs, labels=LABELS, decoder="yolox-decoded"))


def test_a_familys_resize_can_be_overridden(tmp_path):
    assert_finds_objects(detector(tmp_path, yolov5(STRETCHED), labels=LABELS, resize="stretch"))
    assert_finds_objects(detector(tmp_path, yolov5(TOP_LEFT), labels=LABELS, letterbox="top-left"))


def test_grids_of_unknown_origin_need_their_anchors(tmp_path):
    grid = {"grid": custom_vision()["model_outputs0"]}
    with pytest.raises(trtrun.ModelError, match="anchors="):
        detector(tmp_path, grid)
    assert_finds_objects(detector(tmp_path, grid, labels=LABELS, anchors=ANCHORS.ravel().tolist()))
    with pytest.raises(trtrun.ModelError, match="not 3 anchors"):
        detector(tmp_path, grid, anchors=ANCHORS[:3])
    with pytest.raises(trtrun.ModelError, match="own anchors"):
        detector(tmp_path, {"model_outputs0": np.zeros((1, 25, 2, 3), "f")})


@pytest.mark.parametrize(
    "options, metadata, order",
    [
        ({}, {}, "BGR"),
        ({"decoder": "tiny-yolov2"}, {}, "BGR"),
        ({"anchors": ANCHORS}, {}, "RGB"),
        ({"channels": "rgb"}, {}, "RGB"),
        ({}, {"Image.BitmapPixelFormat": "Rgb8"}, "RGB"),
        ({"anchors": ANCHORS}, {"Image.BitmapPixelFormat": "Bgr8"}, "BGR"),
    ],
)
def test_a_grids_channel_order(tmp_path, options, metadata, order):
    """The grid is the input's first channel, so only that channel's colour gives objects."""
    model = with_metadata(carved(tmp_path, SIZE, {"model_outputs0": np.ones((30, 2, 3))}), metadata)
    net = open_net(DetectNet, model, CPU, threshold=0.9, **options)
    red, blue = (np.full((*SIZE, 3), color, np.uint8) for color in ((5, 0, 0), (0, 0, 5)))
    assert (bool(net.detect(red)), bool(net.detect(blue))) == (order == "RGB", order == "BGR")


def test_ultralytics_metadata(tmp_path):
    metadata = {"author": "Ultralytics", "task": "detect", "names": str(dict(enumerate(LABELS)))}
    model = with_metadata(planted(tmp_path, SIZE, yolov8()), metadata)
    assert_finds_objects(open_net(DetectNet, model, CPU))
    with pytest.raises(trtrun.ModelError, match="task is 'pose'"):
        open_net(DetectNet, with_metadata(model, dict(metadata, task="pose")), CPU)


def test_own_decoder(tmp_path):
    def decode(outputs, size):
        assert size == SIZE
        return outputs["a"][0], outputs["b"][0], outputs["c"][0]

    outputs = dict(zip("abc", final_boxes(STRETCHED, last=DUPLICATE)))
    assert len(detector(tmp_path, outputs, decoder=decode).detect(FRAME)) == 4
    assert_finds_objects(detector(tmp_path, outputs, labels=LABELS, decoder=decode, nms_iou=0.5))
    with pytest.raises(trtrun.ModelError, match=r"returns \(boxes, scores, class ids\)"):
        detector(tmp_path, outputs, decoder=lambda outputs, size: None).detect(FRAME)


def test_what_does_not_fit_is_named(tmp_path):
    (tmp_path / "two.txt").write_text("ant\nbee\n")
    with pytest.raises(trtrun.InputError, match=r"two\.txt has 2 names, but the model has 3"):
        detector(tmp_path, yolox(), labels=tmp_path / "two.txt")
    with pytest.raises(trtrun.ModelError, match="found class 2, but labels has only 2"):
        detector(tmp_path, end_to_end(), labels=LABELS[:2]).detect(FRAME)
    with pytest.raises(trtrun.ModelError, match="does not fit decoder 'yunet'"):
        detector(tmp_path, yolox(), decoder="yunet")
    with pytest.raises(trtrun.InputError, match="decoder is 'yolo'"):
        detector(tmp_path, yolox(), decoder="yolo")
    swapped = {"output0": end_to_end()["output0"][:, :, [0, 1, 2, 3, 5, 4]]}
    with pytest.raises(trtrun.ModelError, match="ids are whole numbers"):
        detector(tmp_path, swapped).detect(FRAME)


def test_overlay(tmp_path):
    net = detector(tmp_path, yolox(), colors=[(255, 0, 0), (0, 255, 0, 51), (0, 0, 255)])
    image = np.full((100, 300, 3), (10, 20, 30), np.uint8)
    found = [Detection(0, "café", 0.9, 0, 0, 140, 100), Detection(1, "b", 0.8, 150, 0, 300, 100)]
    picture = net.overlay(image[:, :, ::-1], found, alpha=255, pixel_format="bgr")
    assert (image == (10, 20, 30)).all()
    assert picture[70, [70, 145, 220]].tolist() == [[255, 0, 0], [10, 20, 30], [8, 67, 24]]
    assert picture[:20, :60, 2].max() > 200  # white text
    low = net.overlay(image, [Detection(0, "a", 0.9, 0, 60, 50, 100)], show="labels")
    assert (low[:60] != image[:60]).any() and (low[60:] == image[60:]).all()
    lines = net.overlay(image, found, show="Lines")
    assert lines[10, [0, 30]].tolist() == [[255, 0, 0], [10, 20, 30]]
    assert np.array_equal(net.overlay(image, found, show="none"), image)
    with pytest.raises(trtrun.InputError, match="one image's list of Detections"):
        net.overlay(image, [found])
    with pytest.raises(trtrun.InputError, match="show is 'bx'"):
        net.overlay(image, found, show="bx|labels")
