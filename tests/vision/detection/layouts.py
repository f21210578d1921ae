"""Each layout is made from known boxes by the inverse of its family's published formulas."""

import numpy as np
import pytest

from tests.conftest import Backend
from tests.vision.helpers import noise, open_net, planted, with_metadata
from trtrun.vision import DetectNet

CPU = Backend("cpu")
BEFORE_8_5 = ("8.0", "8.2", "8.4")  # stand-ins
SIZE = HEIGHT, WIDTH = 64, 96
FRAME = noise(100, 300)
LABELS = ["ant", "bee", "cow"]
ANCHORS = np.array([(0.573, 0.677), (1.87, 2.06), (3.34, 5.47), (7.88, 3.53), (9.77, 9.17)])
CELLS = [(x, y, s) for s in (8, 16, 32) for y in range(HEIGHT // s) for x in range(WIDTH // s)]

# Class, score and box in the frame. The second overlaps the first, but is of another class.
OBJECTS = [(2, 0.9, (30, 10, 120, 90)), (0, 0.8, (33, 12, 121, 88)), (1, 0.7, (200, 40, 280, 70))]
FAINT, DUPLICATE = (1, 0.3, (130, 10, 190, 30)), (2, 0.6, (32, 11, 122, 90))
STRETCHED, TOP_LEFT, CENTRED = (0.32, 0.64, 0), (0.32, 0.32, 0), (0.32, 0.32, 16)


def in_input(placing, objects=(FAINT, DUPLICATE, *OBJECTS)):
    across, down, top = placing
    for class_id, score, box in objects:
        corners = np.multiply(box, (across, down) * 2) + (0, top) * 2
        yield class_id, score, corners, (corners[:2] + corners[2:]) / 2, corners[2:] - corners[:2]


def logit(p):
    return np.log(p / (1 - p))


def yolov5(placing=CENTRED, per_cell=3):
    rows = np.zeros((per_cell * len(CELLS), 8), "f")
    for i, (class_id, score, _, centre, size) in enumerate(in_input(placing)):
        rows[25 * i, [0, 1, 2, 3, 4, 5 + class_id]] = (*centre, *size, 0.95, score / 0.95)
    return {"output0": rows[None]}


def yolov8():
    rows = np.zeros((len(CELLS), 7), "f")
    for i, (class_id, score, _, centre, size) in enumerate(in_input(CENTRED)):
        rows[25 * i, [0, 1, 2, 3, 4 + class_id]] = (*centre, *size, score)
    return {"output0": rows.T[None]}


def yolox():
    rows = np.zeros((len(CELLS), 8), "f")
    for i, (class_id, score, _, centre, size) in zip((3, 50, 97, 110, 125), in_input(TOP_LEFT)):
        *cell, stride = CELLS[i]
        box = (*(centre / stride - cell), *np.log(size / stride))
        rows[i, [0, 1, 2, 3, 4, 5 + class_id]] = (*box, 0.95, score / 0.95)
    return {"output": rows[None]}


def custom_vision():
    grid = np.full((5, 8, 2, 3), -30, "f")
    for anchor, (class_id, score, _, centre, size) in enumerate(in_input(STRETCHED)):
        (x, y), inside = (centre // 32).astype(int), np.maximum(centre / 32 % 1, 1e-5)
        classes = np.log(np.where(np.arange(3) == class_id, 0.96, 0.02)) + 5
        box = (*logit(inside), *np.log(size / 32 / ANCHORS[anchor]))
        grid[anchor, :, y, x] = (*box, logit(score / 0.96), *classes)
    return {"model_outputs0": grid.reshape(1, 40, 2, 3)}


def ssd():
    """With a background column there are four classes, so both outputs have one shape."""
    scores, boxes = np.tile(np.float32([1, 0, 0, 0]), (50, 1)), np.zeros((50, 4), "f")
    for i, (class_id, score, corners, _, _) in enumerate(in_input(STRETCHED)):
        scores[9 * i, [0, 1 + class_id]] = 1 - score, score
        boxes[9 * i] = corners / ((WIDTH, HEIGHT) * 2)
    return {"boxes": boxes[None], "scores": scores[None]}


def final_boxes(placing, last=FAINT):
    class_ids, scores, boxes, _, _ = zip(*in_input(placing, (*OBJECTS[::-1], last)))
    return np.float32([boxes]), np.float32([scores]), np.int32([class_ids])


def custom_vision_s1():
    boxes, scores, class_ids = final_boxes(STRETCHED)
    boxes /= (WIDTH, HEIGHT) * 2
    return {"detected_boxes": boxes, "detected_classes": class_ids, "detected_scores": scores}


def end_to_end():
    return {"output0": np.dstack(final_boxes(CENTRED)).astype("f")}


def efficient_nms():
    boxes, scores, class_ids = final_boxes(CENTRED, last=DUPLICATE)  # stale, past the count
    count = np.int32([[3]])
    return {"det_classes": class_ids, "num_dets": count, "det_boxes": boxes, "det_scores": scores}


def boxes_and_scores():
    boxes, scores = np.zeros((len(CELLS), 4), "f"), np.zeros((len(CELLS), 3), "f")
    for i, (class_id, score, corners, _, _) in enumerate(in_input(CENTRED)):
        boxes[25 * i], scores[25 * i, class_id] = corners, score
    return {"scores": scores[None], "boxes": boxes[None]}


def yolov7():
    boxes, scores, class_ids = final_boxes(CENTRED)
    return {"output": np.dstack([0 * scores, boxes, class_ids, scores])[0].astype("f")}


def detectnet_v2():
    coverage, edges = np.zeros((1, 3, 4, 6), "f"), np.zeros((3, 4, 4, 6), "f")
    # The first two objects share a cell, and the duplicate has the next.
    for (x, y), found in zip([(3, 0), (2, 2), (1, 2), (1, 2), (4, 3)], in_input(STRETCHED)):
        class_id, coverage[0, found[0], y, x], corners = found[:3]
        edges[class_id, :, y, x] = (corners - np.tile((x, y), 2) * 16 - 0.5) / (-35, -35, 35, 35)
    return {"output_bbox/BiasAdd": edges.reshape(1, 12, 4, 6), "output_cov/Sigmoid": coverage}


def queries(is_softmax=False, names=("logits", "pred_boxes")):
    logits, boxes = np.full((20, 3 + is_softmax), -20, "f"), np.full((20, 4), 0.5, "f")
    logits[:, 3:] = 4  # no object
    for i, (class_id, score, _, *box) in enumerate(in_input(STRETCHED, (FAINT, *OBJECTS))):
        logits[5 * i, class_id] = logit(score) + 4 * is_softmax
        boxes[5 * i] = np.ravel(box) / ((WIDTH, HEIGHT) * 2)
    return dict(zip(names, (logits[None], boxes[None])))


def rt_detr_ultralytics():
    logits, boxes = queries().values()
    scores = 1 / (1 + np.exp(-logits))
    return {"output0": np.dstack([boxes, scores.max(axis=2), scores.argmax(axis=2)]).astype("f")}


def rt_detr_decoded():
    boxes, scores, class_ids = final_boxes(STRETCHED)
    return {"labels": class_ids, "boxes": boxes, "scores": scores}


def assert_finds_objects(net, first_id=0):
    found = net.detect(FRAME)
    assert [d[:2] for d in found] == [(first_id + c, LABELS[c]) for c, _, _ in OBJECTS]
    for detection, (_, score, box) in zip(found, OBJECTS):
        assert detection[2:] == pytest.approx((score, *box), abs=0.01)
        assert list(map(type, detection)) == [int, str] + [float] * 5


def ultralytics(task="detect", names=LABELS, **more):
    """The metadata of an export."""
    return {"author": "Ultralytics", "task": task, "names": str(dict(enumerate(names))), **more}


def detector(folder, outputs, metadata=None, backend=CPU, kind=DetectNet, **options):
    model = with_metadata(planted(folder, SIZE, outputs), metadata or {})
    return open_net(kind, model, backend, **options)
