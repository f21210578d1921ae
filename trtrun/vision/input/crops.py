"""The parts of a frame that the caller's boxes cut out."""

import math
from typing import Any, List, NamedTuple, Optional, Tuple

import numpy as np

from trtrun.profiles import Shape
from trtrun.support.checks import option_error
from trtrun.vision.input.frames import Frame, Region


class Crops(NamedTuple):
    """Regions of one frame. None of them is empty."""

    frame: Frame
    regions: List[Region]

    def trimmed(self) -> "Crops":
        """The same crops, from the smallest part of the frame that holds them all."""
        lefts, tops, rights, bottoms = zip(*self.regions)
        x, y = min(lefts), min(tops)
        return Crops(
            self.frame.crop((x, y, max(rights), max(bottoms))),
            [(x1 - x, y1 - y, x2 - x, y2 - y) for x1, y1, x2, y2 in self.regions],
        )


def read_regions(boxes: Any, frame: Shape) -> List[Optional[Region]]:
    """Each box's pixels, rounded and clipped to the frame. None for a box that holds none."""
    rows = boxes.tolist() if isinstance(boxes, np.ndarray) else boxes
    if not isinstance(rows, (list, tuple)) or hasattr(rows, "left"):
        raise option_error(boxes, "boxes", "a list of boxes")
    edges = [_edges(box, index) for index, box in enumerate(rows)]
    regions = [_region(box, frame) for box in edges]
    # Boxes in 0..1 would each be run as the corner pixel, and get a confident answer.
    is_small = any(regions) and max(map(max, edges)) <= 1 and not hasattr(rows[0], "left")
    if is_small and any(edge % 1 for box in edges for edge in box):
        raise option_error(boxes, "boxes", "the image's pixels, and not shares from 0 to 1")
    return regions


def _edges(box: Any, index: int) -> Tuple[float, ...]:
    edges = (box.left, box.top, box.right, box.bottom) if hasattr(box, "left") else box
    try:
        left, top, right, bottom = (float(edge + 0) for edge in edges)  # text is no number
    except (TypeError, ValueError, OverflowError):
        wanted = "a Detection, or (left, top, right, bottom) in the image's pixels"
        raise option_error(box, f"box {index}", wanted) from None
    return left, top, right, bottom


def _region(edges: Tuple[float, ...], frame: Shape) -> Optional[Region]:
    if any(map(math.isnan, edges)):
        return None
    left, right = (round(min(max(x, 0), frame[1])) for x in edges[::2])
    top, bottom = (round(min(max(y, 0), frame[0])) for y in edges[1::2])
    return (left, top, right, bottom) if left < right and top < bottom else None
