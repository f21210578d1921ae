"""Boxes as (left, top, right, bottom): checked, suppressed, and moved back into the frame."""

from typing import Any, List, Optional, Sequence, Tuple

import numpy as np

from trtrun.errors import ModelError
from trtrun.vision.input.preprocessing import Placement
from trtrun.vision.outputs import check_finite

_PAIRWISE_UP_TO = 64  # boxes; below it, plain Python beats NumPy's cost per call


def best_first(decoded: Any, threshold: float, decoder: str) -> Tuple[np.ndarray, ...]:
    """Check a decoder's (boxes, scores, class ids), apply the threshold, and sort by score."""
    try:
        boxes, scores, class_ids = (np.asarray(part, np.float64) for part in decoded)
        if boxes.size and boxes.shape[-1] != 4:
            raise ValueError
        boxes, scores, class_ids = boxes.reshape(-1, 4), scores.ravel(), class_ids.ravel()
        if not len(boxes) == len(scores) == len(class_ids):
            raise ValueError
    except (TypeError, ValueError):
        raise ModelError(
            f"decoder '{decoder}' gave {decoded!r:.200}, but a decoder returns (boxes, scores, "
            "class ids), of shapes Kx4, K and K."
        ) from None
    check_finite(scores)
    order = np.argsort(-scores, kind="mergesort")
    order = order[scores[order].astype(np.float32) >= np.float32(threshold)]
    boxes, scores, class_ids = boxes[order], scores[order], class_ids[order]
    check_finite(np.abs(boxes))
    if not (np.isfinite(class_ids) & (class_ids >= 0) & (class_ids == np.floor(class_ids))).all():
        raise ModelError(
            f"decoder '{decoder}' read the class ids {class_ids[:5].tolist()}, but ids are whole "
            "numbers from 0. The model has another layout: pass the right decoder=."
        )
    return boxes, scores, class_ids


def suppress(boxes: np.ndarray, class_ids: np.ndarray, limit: Optional[float]) -> List[int]:
    """Non-maximum suppression per class, of boxes sorted best first. Returns the kept indices."""
    if limit is None:
        return list(range(len(boxes)))
    if len(boxes) <= _PAIRWISE_UP_TO:
        return _suppress_few(boxes.tolist(), class_ids.tolist(), limit)
    kept = []
    for class_id in set(class_ids.tolist()):
        members = np.flatnonzero(class_ids == class_id)
        kept += members[_suppress_one_class(boxes[members].astype(np.float64), limit)].tolist()
    return sorted(kept)


def _suppress_one_class(boxes: np.ndarray, limit: float) -> List[int]:
    """Suppress among one class. Sorted by left edge, a box's neighbours lie in one slice."""
    order = np.argsort(boxes[:, 0])
    left, top, right, bottom = np.ascontiguousarray(boxes[order].T)
    areas = (right - left) * (bottom - top)
    starts = np.searchsorted(np.fmax.accumulate(right), left)
    stops = np.searchsorted(left, right)
    suppressed = np.zeros(len(boxes), bool)
    kept = []
    for index, at in enumerate(np.argsort(order).tolist()):
        if suppressed[at]:
            continue
        kept.append(index)
        near = slice(starts[at], stops[at])
        width = np.minimum(right[near], right[at]) - np.maximum(left[near], left[at])
        height = np.minimum(bottom[near], bottom[at]) - np.maximum(top[near], top[at])
        shared = np.maximum(width, 0) * height
        suppressed[near] |= (shared > 0) & (shared > limit * (areas[near] + areas[at] - shared))
    return kept


def _suppress_few(boxes: List[List[float]], class_ids: List[float], limit: float) -> List[int]:
    kept: List[int] = []
    for index, (box, class_id) in enumerate(zip(boxes, class_ids)):
        for better in kept:
            if class_ids[better] == class_id and overlap(boxes[better], box) > limit:
                break
        else:
            kept.append(index)
    return kept


def overlap(first: Sequence[float], second: Sequence[float]) -> float:
    """Intersection over union. It avoids min() and max(), which would double its time."""
    (left, top, right, bottom), (x1, y1, x2, y2) = first, second
    width = (right if right < x2 else x2) - (left if left > x1 else x1)
    height = (bottom if bottom < y2 else y2) - (top if top > y1 else y1)
    if width <= 0 or height <= 0:
        return 0.0
    shared = width * height
    return shared / ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared)


def in_frame(box: Sequence[float], placement: Placement) -> Optional[Tuple[float, ...]]:
    """Map a box from the network's input to the frame, and clip it. None if nothing is left."""
    (rows, columns), _, top, left, height, width = placement
    x1, x2 = (min(max((x - left) * columns / width, 0.0), float(columns)) for x in box[::2])
    y1, y2 = (min(max((y - top) * rows / height, 0.0), float(rows)) for y in box[1::2])
    return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None
