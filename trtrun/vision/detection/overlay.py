"""Drawing detections: their boxes, masks, poses and captions."""

import re
from typing import Any, Callable, Dict, Optional, Sequence, Set, Tuple

import numpy as np

from trtrun.errors import InputError
from trtrun.support.checks import check_choice
from trtrun.vision import classes, drawing
from trtrun.vision.detection.result import Detection, mask_region
from trtrun.vision.detection.skeletons import Skeleton, skeleton_for
from trtrun.vision.labels import Color

Words = Dict[str, Tuple[str, ...]]  # each of jetson-inference's spellings, and what it draws

SEEN = 0.3  # the score of a point that is really seen. Only trt_pose leaves the others out.

_POSE = ("links", "keypoints")
_WORDS: Words = {
    **dict.fromkeys(("lines", "line"), ("lines",)),
    **dict.fromkeys(("masks", "mask"), ("masks",)),
    **dict.fromkeys(("links", "link"), ("links",)),
    **dict.fromkeys(("keypoints", "keypoint"), ("keypoints",)),
    **dict.fromkeys(("labels", "label"), ("labels",)),
    **dict.fromkeys(("conf", "confidence"), ("conf",)),
    "none": (),
}
_WHOLE_OBJECT = ("fill", "lines", "masks", *_POSE)
DETECTNET_WORDS = {
    **dict.fromkeys(("box", "boxes"), _WHOLE_OBJECT),
    **_WORDS,
    "default": (*_WHOLE_OBJECT, "labels", "conf"),
}
POSENET_WORDS = {**dict.fromkeys(("box", "boxes"), ("lines",)), **_WORDS, "default": _POSE}


def overlay_parts(show: str, words: Words) -> Set[str]:
    """The parts of an overlay that `show` asks for."""
    asked = [word for word in re.split(r"[,|\s]+", str(show)) if word]
    return {part for word in asked for part in words[check_choice(word, "show", list(words))]}


def draw(
    picture: np.ndarray,
    detections: Sequence[Detection],
    parts: Set[str],
    alpha: float,
    color_of: Callable[[int], Color],
    skeleton: Optional[Skeleton],
    least_score: float,
) -> None:
    """Draw in place, with the best on top. A keypoint is drawn if it is above `least_score`."""
    for found in reversed(detections):
        _draw_shape(picture, found, parts, classes.with_alpha(color_of(found.class_id), alpha))
    for found in reversed(detections):
        if found.keypoints is not None:
            links = skeleton_for(len(found.keypoints), skeleton).links
            _draw_pose(picture, np.asarray(found.keypoints), links, parts, least_score)
    for found in reversed(detections):
        captions = {"labels": found.label, "conf": f"{found.score:.0%}"}
        words = [word for part, word in captions.items() if part in parts]
        if parts and found.track_id is not None:
            words.insert(0, f"#{found.track_id}")
        if words:
            # An oriented box may lie far from its upright box's corner, so its highest is used.
            corners = [found[3:5]] if found.corners is None else np.asarray(found.corners).tolist()
            left = min(corners, key=lambda corner: corner[::-1])[0]
            drawing.caption(picture, " ".join(words), round(left), round(found.top), True)


def _draw_shape(picture: np.ndarray, found: Detection, parts: Set[str], rgba: Any) -> None:
    """An object's mask is filled, or else its box, unless that would hide a pose."""
    mask = mask_region(found)
    if mask and "masks" in parts:
        shape, region, inside = mask
        if shape != picture.shape[:2]:
            raise InputError(
                f"a detection's mask is {shape}, but the image is {picture.shape[:2]}. Pass the "
                "image that it was found in."
            )
        drawing.tint(picture[region], inside, rgba)
    is_filled = "fill" in parts and mask is None and found.keypoints is None
    if found.corners is not None:
        if is_filled:
            drawing.fill_polygon(picture, found.corners, rgba)
        if "lines" in parts:
            drawing.lines(picture, [found.corners], rgba)
        return
    box = (round(found.left), round(found.top), round(found.right), round(found.bottom))
    if is_filled:
        drawing.fill(picture, box, rgba)
    if "lines" in parts:
        drawing.outline(picture, box, rgba)


def _draw_pose(
    picture: np.ndarray,
    points: np.ndarray,
    links: Sequence[Tuple[int, int]],
    parts: Set[str],
    least_score: float,
) -> None:
    is_seen = points[:, 2] > least_score
    if "links" in parts:
        seen = [points[list(link), :2] for link in links if is_seen[list(link)].all()]
        drawing.lines(picture, seen, (0, 255, 0))
    if "keypoints" in parts:
        drawing.dots(picture, points[is_seen, :2], (255, 64, 255))
