"""The names of a pose's points, and the links between them."""

import json
import os
from typing import Any, List, NamedTuple, Optional, Tuple

from trtrun.errors import InputError
from trtrun.support import text_files
from trtrun.support.checks import option_error


class Skeleton(NamedTuple):
    names: List[str]  # of the points; none where they are not known
    links: List[Tuple[int, int]]  # pairs of points, counting from 0


_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_COCO_NAMES = ["nose", *(f"{side}_{part}" for part in _PAIRED for side in ("left", "right"))]
_LEGS = [(15, 13), (13, 11), (16, 14), (14, 12), (11, 12)]
_ARMS = [(5, 7), (6, 8), (7, 9), (8, 10)]
_HEAD = [(1, 2), (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6)]
_NECK = [(17, 0), (17, 5), (17, 6), (17, 11), (17, 12)]

# COCO's, and trt_pose's, whose links must be in the order of its fields.
_BODIES = {
    17: Skeleton(_COCO_NAMES, [*_LEGS, (5, 11), (6, 12), (5, 6), *_ARMS, *_HEAD]),
    18: Skeleton([*_COCO_NAMES, "neck"], [*_LEGS, *_ARMS, *_HEAD, *_NECK]),
}


def skeleton_for(points: int, given: Optional[Skeleton] = None) -> Skeleton:
    """The `given` skeleton if it fits, or else a human body's of this many points, or no links."""
    if given is None:
        return _BODIES.get(points, Skeleton([], []))
    reached = max([len(given.names), *(1 + max(link) for link in given.links)])
    if reached > points or len(given.names) not in (0, points):
        raise InputError(f"the skeleton has {reached} points, but the model has {points}.")
    return given


def read_skeleton(skeleton: Any) -> Skeleton:
    """A list of links that count from 0, or the path of a COCO category, whose count from 1."""
    if not isinstance(skeleton, (str, os.PathLike)):
        links = _read_links(skeleton, 0)
        if links is None:
            raise option_error(skeleton, "skeleton", "a path, or pairs of points that count from 0")
        return Skeleton([], links)
    label = os.fsdecode(skeleton)
    try:
        category = json.loads(text_files.read_text(skeleton, "skeleton file"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"the skeleton file {label} is not valid JSON: {error}.") from None
    fields = category if isinstance(category, dict) else {}
    names, links = fields.get("keypoints"), _read_links(fields.get("skeleton"), 1)
    if links is None or not isinstance(names, list) or not all(isinstance(x, str) for x in names):
        raise InputError(
            f'the skeleton file {label} must hold "keypoints", a list of names, and "skeleton", '
            "pairs of points that count from 1, as trt_pose's human_pose.json does."
        )
    return Skeleton(names, links)


def _read_links(pairs: Any, first: int) -> Optional[List[Tuple[int, int]]]:
    try:
        links = [(a.__index__() - first, b.__index__() - first) for a, b in pairs]
    except (TypeError, ValueError, AttributeError):
        return None
    return links if all(min(link) >= 0 for link in links) else None
