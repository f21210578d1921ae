"""Which of the boxes that an NMS kept would stay, however a right plan rounds."""

from typing import Mapping, NamedTuple, Optional

import numpy as np

from trtrun.onnx.graph import Node

_OVERLAP_TOLERANCES = 2  # a small box's overlaps move more than its corners do


class Ties(NamedTuple):
    may_go: np.ndarray  # for each kept box, whether rounding can drop or replace it
    may_come: bool  # whether rounding can add a box


def find_ties(nms: Node, tensors: Mapping[str, np.ndarray], tolerance: float) -> Optional[Ties]:
    """Judge one image's NMS by its inputs and its output. None for a batch, or if one is absent."""
    if not all(name in tensors for name in filter(None, nms.inputs)):
        return None
    boxes, scores = (tensors[name].astype(np.float64) for name in nms.inputs[:2])
    most, overlap, least = (
        tensors[name].item() if name else default
        for name, default in zip([*nms.inputs[2:], "", "", ""], (0, 0, -np.inf))
    )
    if len(boxes) != 1 or not scores.size:
        return None
    kept, boxes, scores = tensors[nms.outputs[0]], boxes[0], scores[0]
    first, second = boxes[:, :2], boxes[:, 2:]
    if nms.integers.get("center_point_box"):
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas = np.prod(high - low, axis=1)
    # Where every box passes, the graph may have applied a threshold of its own before the node.
    is_filtered, least = scores.min() > least, max(scores.min(), least)
    best = scores[kept[:, 1], kept[:, 2]] if len(kept) else scores.max()
    margin, leeway = tolerance * np.sqrt(np.mean(best**2)), _OVERLAP_TOLERANCES * tolerance
    is_possible = scores >= least - margin
    may_go = np.ones(len(kept), bool)
    for row, (_, kind, box) in enumerate(kept):
        sides = np.minimum(high, high[box]) - np.maximum(low, low[box])
        shared = np.prod(np.maximum(sides, 0), axis=1)
        iou = shared / np.maximum(areas + areas[box] - shared, 1e-12)
        is_ahead = is_possible[kind] & (scores[kind] >= scores[kind, box] - margin)
        is_ahead[box] = False
        has_rival = (is_ahead & (iou > max(overlap - leeway, 0))).any()
        if scores[kind, box] > least + margin and is_ahead.sum() < most and not has_rival:
            may_go[row] = False
            is_possible[kind] &= iou <= overlap + leeway
            is_possible[kind, box] = True
    is_possible[kept[:, 1], kept[:, 2]] = False
    return Ties(may_go, bool(is_filtered or is_possible.any()))
