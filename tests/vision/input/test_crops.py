"""Running the boxes of a frame, as `Network.run` and `ImageNet.classify` do."""

import cv2
import numpy as np
import pytest

import trtrun
from tests.conftest import Backend
from tests.models import node, save_model
from tests.vision.helpers import RAW, echo, noise, open_net, stripes
from trtrun.support import board
from trtrun.vision import Detection, ImageNet, Network

CPU = Backend("cpu")
DIMS = ["N", 3, 12, 20]
FRAME = noise(300, 400)
BOXES = [
    (30, 20, 230, 290),
    (100, 50, 120, 62),
    (399, 299, 400, 300),
    (31, 40, 38, 45),
    (35, 25, 400, 27),
]
STRIPES = stripes(30, 90)[0]
THIRDS = [(30 * third + 2, 3, 30 * third + 28, 20) for third in range(3)]


def colour_classifier(folder):
    average = node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)
    return save_model(folder / "colours.onnx", [average], {"x": DIMS}, {"y": ["N", 3]})


def classes(net, boxes):
    return [[p.class_id for p in best] for best in net.classify(STRIPES, 1, boxes=boxes)]


def assert_close(found, expected):
    assert len(found) == len(expected)
    for first, second in zip(found, expected):
        assert np.abs(first["y"] - second["y"]).max() <= 1
        assert np.mean(first["y"] != second["y"]) < 0.15


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
def test_each_box_is_fed_as_opencv_feeds_its_cut_out(backend, tmp_path, resize):
    model, options = echo(tmp_path, DIMS), {"resize": resize, "channels": "bgr", **RAW}
    parts = [FRAME[top:bottom, left:right].copy() for left, top, right, bottom in BOXES]
    expected = open_net(Network, model, CPU, **options).run(parts)
    with open_net(Network, model, backend, max_batch=8, **options) as net:
        assert_close(net.run(FRAME, boxes=BOXES), expected)
        bgra = cv2.cvtColor(FRAME, cv2.COLOR_RGB2BGRA)
        assert_close(net.run(bgra, boxes=np.array(BOXES), pixel_format="bgra"), expected)
        # Boxes that lie apart are uploaded without what is between them, and these with it.
        assert_close(net.run(FRAME, boxes=BOXES[:2]), expected[:2])
        if backend.is_simulated:
            assert_close(net.run(backend.standin.device_array(FRAME), boxes=BOXES), expected)


def test_the_work_does_not_grow_with_the_boxes(standin, tmp_path):
    def calls_for(boxes):
        before = standin.calls.copy()
        assert classes(net, boxes) == [[box[0] // 30] for box in boxes]
        return standin.calls - before

    with ImageNet(colour_classifier(tmp_path), max_batch=8, **RAW) as net:
        net.warmup()
        calls_for(THIRDS)
        for_one, for_seven = calls_for(THIRDS[:1]), calls_for(THIRDS * 2 + THIRDS[1:2])
    assert for_one == for_seven and for_seven["kernel preprocess_crops"] == 1
    assert not any(standin.live().values())


def test_a_jetson_reads_the_crops_in_place(use_standin, tmp_path):
    use_standin("8.2", integrated=True, sm=(5, 3))
    with ImageNet(colour_classifier(tmp_path), max_batch=4, **RAW) as net:
        assert classes(net, THIRDS) + classes(net, THIRDS[1:2] * 2) == [[0], [1], [2], [1], [1]]


def assert_never_misses(net):
    net.warmup()
    before = net.engine.stats()
    for count in (5, 1, 8, 3, 7, 2, 6, 4, 11):
        assert classes(net, (THIRDS * 4)[:count]) == ([[0], [1], [2]] * 4)[:count]
    after = net.engine.stats()
    assert (after.hits - before.hits, after.misses - before.misses) == (10, 0)


@pytest.mark.parametrize("quick", [False, True])
def test_no_count_of_boxes_misses_the_pool(backend, tmp_path, caplog, quick):
    model = colour_classifier(tmp_path)
    with open_net(ImageNet, model, backend, max_batch=8, quick=quick, **RAW) as net:
        assert_never_misses(net)
    assert "too few profiles" not in caplog.text


@pytest.mark.parametrize("quick", [False, True])
def test_nor_with_a_ready_plan_misses_the_pool(standin, tmp_path, caplog, quick):
    plan = trtrun.build(colour_classifier(tmp_path), max_batch=8, quick=quick)
    with ImageNet(plan, **RAW) as net:
        assert_never_misses(net)
    assert "too few profiles" not in caplog.text


def test_few_copies_of_a_plan_do_not_pad_to_its_largest_batch(use_standin, tmp_path, monkeypatch):
    use_standin("8.2")
    plan = trtrun.build(colour_classifier(tmp_path), max_batch=32, quick=True)
    monkeypatch.setattr(board, "total_memory", lambda: 16 * 2 * len(plan))
    with ImageNet(plan, **RAW) as net:
        net.classify([np.zeros((12, 20, 3), np.uint8)] * 2)
        assert net.engine.stats().last_call.shapes == {"x": (2, 3, 12, 20)}


@pytest.mark.parametrize(
    "options",
    [
        {"shapes": [(1, 3, 12, 20)], "max_batch": 8},
        {"profiles": [trtrun.Profile({"x": ((1, 3, 12, 20), (4, 3, 12, 20), (8, 3, 12, 20))})]},
    ],
)
def test_nor_with_the_engines_own_options(tmp_path, options):
    assert_never_misses(open_net(ImageNet, colour_classifier(tmp_path), CPU, **options, **RAW))


def test_a_limit_on_contexts_is_kept(tmp_path):
    net = open_net(ImageNet, colour_classifier(tmp_path), CPU, max_batch=8, max_contexts=2, **RAW)
    assert classes(net, THIRDS) == [[0], [1], [2]]


def test_empty_boxes_fail_nothing_else(backend, tmp_path):
    nan, inf = float("nan"), float("inf")
    empty = [(5, 5, 5, 9), (20, 9, 10, 20), (90, 0, 99, 9), (0, nan, 9, 9), (1.1, 1, 1.3, 9)]
    past_the_edges = [Detection(0, "a", 1, -9.5, -inf, 20.2, 99), (70, 5, inf, 9)]
    with open_net(ImageNet, colour_classifier(tmp_path), backend, max_batch=8, **RAW) as net:
        assert classes(net, [*empty, *past_the_edges, empty[0]]) == [[]] * 5 + [[0], [2], []]
        assert classes(net, empty[:1]) == [[]]
        assert classes(net, []) == classes(net, np.zeros((0, 4))) == []
        both = net.classify([STRIPES, STRIPES[:, ::-1]], 1, boxes=[THIRDS[:1]] * 2)
        assert [best.class_id for ((best,),) in both] == [0, 2]


@pytest.mark.parametrize(
    "image, boxes, message",
    [
        (STRIPES, (1, 2, 3, 4), "box 0 is 1, but it takes a Detection"),
        (STRIPES, Detection(0, "a", 1, 1, 2, 3, 4), "a list of boxes"),
        (STRIPES, [THIRDS[0], (1, 2, 3)], "box 1 is"),
        (STRIPES, ["1234"], "box 0 is"),
        ([STRIPES] * 2, [THIRDS], "each of the 2 images"),
    ],
)
def test_bad_boxes(tmp_path, image, boxes, message):
    with pytest.raises(trtrun.InputError, match=message):
        open_net(Network, echo(tmp_path, DIMS), CPU, **RAW).run(image, boxes=boxes)


def test_boxes_in_shares_of_the_image_are_refused(tmp_path):
    net = ImageNet(colour_classifier(tmp_path), backend="cpu", **RAW)
    with pytest.raises(trtrun.InputError, match="not shares"):
        net.classify(noise(40, 40), boxes=[(0.3, 0.1, 0.7, 0.9)])
    assert net.classify(noise(40, 40), boxes=[(0, 0, 1, 1)])[0]
