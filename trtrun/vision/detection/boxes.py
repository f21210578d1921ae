"""Upright and oriented boxes: suppressed, and moved back into the frame."""

from typing import Dict, List, Optional, Sequence, Tuple

import numpy as np

from trtrun.vision.input.preprocessing import Placement

_PAIRWISE_UP_TO = 64  # boxes of a class; below it, plain Python beats NumPy's cost per call
_ROWS_AT_ONCE = 128  # of the table of overlaps among oriented boxes
_TINY = 1e-7


def suppress(boxes: np.ndarray, class_ids: np.ndarray, limit: Optional[float]) -> List[int]:
    """Non-maximum suppression per class, of boxes sorted best first. Returns the kept indices."""
    if limit is None:
        return list(range(len(boxes)))
    of_class: Dict[float, List[int]] = {}
    for index, class_id in enumerate(class_ids.tolist()):
        of_class.setdefault(class_id, []).append(index)
    rows, kept = boxes.tolist(), []
    for members in of_class.values():
        if len(members) <= _PAIRWISE_UP_TO:
            kept += _suppress_few(rows, members, limit)
        else:
            survivors = _suppress_many(boxes[members].astype(np.float64), limit)
            kept += [members[index] for index in survivors]
    return sorted(kept)


def _suppress_many(boxes: np.ndarray, limit: float) -> List[int]:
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


def _suppress_few(boxes: List[List[float]], members: List[int], limit: float) -> List[int]:
    kept: List[int] = []
    for index in members:
        for better in kept:
            if overlap(boxes[better], boxes[index]) > limit:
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


def oriented_corners(centres: np.ndarray, sizes: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Kx4x2 corners. With y down, a positive angle turns clockwise."""
    cos, sin = np.cos(angles), np.sin(angles)
    along = np.column_stack([cos, sin]) * sizes[:, :1] / 2
    across = np.column_stack([-sin, cos]) * sizes[:, 1:] / 2
    offsets = np.stack([along + across, along - across, -along - across, across - along], axis=1)
    return centres[:, None] + offsets


def suppress_oriented(corners: np.ndarray, class_ids: np.ndarray, limit: float) -> List[int]:
    """The same as `suppress` for oriented boxes, by Ultralytics' rule.

    The overlap is ProbIoU, which takes each box for a Gaussian. A box falls to any better one of
    its class, even to one that has itself fallen.
    """
    corners = corners.astype(np.float64)
    sides = corners[:, 1:3] - corners[:, :2]
    spread = np.einsum("ksi,ksj->kij", sides, sides) / 12
    gaussians = np.vstack(
        [corners.mean(axis=1).T, spread[:, 0, 0], spread[:, 1, 1], spread[:, 0, 1]]
    )
    kept = []
    for class_id in set(class_ids.tolist()):
        members = np.flatnonzero(class_ids == class_id)
        for first in range(0, len(members), _ROWS_AT_ONCE):
            rivals = members[: first + _ROWS_AT_ONCE]
            judged = rivals[first:]
            overlaps = _probiou(gaussians[:, judged, None], gaussians[:, None, rivals])
            falls = ((overlaps > limit) & (rivals < judged[:, None])).any(axis=1)
            kept += judged[~falls].tolist()
    return sorted(kept)


def _probiou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One less the Hellinger distance of Gaussians, each (x, y, and the xx, yy and xy spread)."""
    x, y = first[:2] - second[:2]
    xx, yy, xy = (first[2:] + second[2:]) / 2
    own = [np.maximum(g[2] * g[3] - g[4] ** 2, 0) for g in (first, second)]
    joint = np.maximum(xx * yy - xy**2, 0) + _TINY
    distance = (yy * x**2 + xx * y**2 - 2 * xy * x * y) / joint / 8
    distance += np.log(joint / (np.sqrt(own[0] * own[1]) + _TINY)) / 2
    return 1 - np.sqrt(1 - np.exp(-np.maximum(distance, 0)))


def points_in_frame(points: np.ndarray, placement: Placement) -> np.ndarray:
    """Map points, whose last axis begins with x and y, from the network's input to the frame."""
    (rows, columns), _, top, left, height, width = placement
    moved = points.astype(np.float32)
    moved[..., :2] = (moved[..., :2] - (left, top)) * (columns / width, rows / height)
    return moved


def in_frame(box: Sequence[float], placement: Placement) -> Optional[Tuple[float, ...]]:
    """Map a box from the network's input to the frame, and clip it. None if nothing is left."""
    (rows, columns), _, top, left, height, width = placement
    x1, x2 = (min(max((x - left) * columns / width, 0.0), float(columns)) for x in box[::2])
    y1, y2 = (min(max((y - top) * rows / height, 0.0), float(rows)) for y in box[1::2])
    return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None
