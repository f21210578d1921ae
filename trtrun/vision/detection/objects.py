"""One image's objects as arrays in the input's pixels, from candidates or a decoder's result."""

from typing import Any, Dict, Mapping, NamedTuple, Optional, Tuple

import numpy as np

from trtrun.errors import ModelError
from trtrun.profiles import format_shape
from trtrun.vision.detection.class_filter import is_wanted
from trtrun.vision.detection.decoders import Decoder
from trtrun.vision.outputs import check_finite

_EXTRAS = {"masks": "KxHxW", "keypoints": "KxPx3 or KxPx2", "corners": "Kx4x2"}


class Objects(NamedTuple):
    """Each array has a row for each object."""

    scores: np.ndarray
    class_ids: np.ndarray
    boxes: np.ndarray  # left, top, right, bottom
    keypoints: Optional[np.ndarray] = None  # P x (x, y, score)
    corners: Optional[np.ndarray] = None  # 4 x (x, y)
    mixes: Optional[np.ndarray] = None  # for masks.py

    def take(self, indices: Any) -> "Objects":
        return Objects._make(None if part is None else part[indices] for part in self)


def with_scores(points: np.ndarray) -> np.ndarray:
    """Keypoints as (x, y, score). Those that came without a score get 1."""
    if points.shape[2] == 3:
        return points
    return np.concatenate([points, np.ones_like(points[:, :, :1])], axis=2)


def one_plane_each(planes: np.ndarray) -> np.ndarray:
    """The `mixes` of masks that each have a plane of their own."""
    return np.column_stack([planes, np.ones(len(planes))]).astype(np.float32)


def read_candidates(rows: np.ndarray, decoder: Decoder) -> Objects:
    """The objects in the rows that candidates.py found, best first."""
    if not len(rows):
        return Objects(rows[:, 2], rows[:, 1], rows[:, 3:7])
    # The kernel finds them in any order, so equal scores go by index, and then by class.
    rows = rows.take(np.lexsort((rows[:, 1], rows[:, 0], -rows[:, 2]))[: decoder.most], axis=0)
    index = rows[:, 0].astype(np.intp)
    objects = Objects(rows[:, 2], rows[:, 1], decoder.boxes(index, rows[:, 3:7]))
    return objects._replace(**decoder.extras(index, rows[:, 3:])) if decoder.extras else objects


def read_decoded(
    decoded: Any, threshold: float, wanted: Optional[np.ndarray], decoder: str
) -> Tuple[Objects, Optional[np.ndarray]]:
    """Check what a decoder returned. Gives the objects that pass, best first, and their planes."""
    try:
        parts = list(decoded)
        extras = parts.pop() if len(parts) == 4 and isinstance(parts[3], Mapping) else {}
        boxes, scores, class_ids = (np.asarray(part, np.float64) for part in parts)
        if boxes.size and boxes.shape[-1] != 4:
            raise ValueError
        boxes, scores, class_ids = boxes.reshape(-1, 4), scores.ravel(), class_ids.ravel()
        if not len(boxes) == len(scores) == len(class_ids):
            raise ValueError
    except (TypeError, ValueError):
        raise ModelError(
            f"decoder '{decoder}' gave {decoded!r:.200}, but a decoder returns (boxes, scores, "
            "class ids), of shapes Kx4, K and K, and may add a dict of masks, keypoints or corners."
        ) from None
    check_finite(scores)
    order = np.argsort(-scores, kind="mergesort")
    order = order[scores[order].astype(np.float32) >= np.float32(threshold)]
    order = order[is_wanted(class_ids[order], wanted)]
    found: Dict[str, np.ndarray] = {
        name: _read_extra(name, value, len(scores), decoder)[order]
        for name, value in extras.items()
        if value is not None and len(scores)
    }
    planes = _as_logits(found.pop("masks")) if "masks" in found else None
    for values in (boxes[order], *found.values()):
        check_finite(np.abs(values))
    if planes is not None:
        found["mixes"] = one_plane_each(np.arange(len(order)))
    if "keypoints" in found:
        found["keypoints"] = with_scores(found["keypoints"])
    return Objects(scores[order], class_ids[order], boxes[order], **found), planes


def _read_extra(name: str, value: Any, count: int, decoder: str) -> np.ndarray:
    if name not in _EXTRAS:
        raise ModelError(
            f"decoder '{decoder}' gave the extra {name!r}, but the extras are 'masks', "
            "'keypoints' and 'corners'."
        )
    try:
        array = np.asarray(value)
    except ValueError:  # its rows differ in length
        array = np.empty(0, object)
    ends = {"masks": [array.shape[1:]], "corners": [(4, 2)]}.get(name)
    fits = array.shape[1:] in ends if ends else array.shape[2:] in [(2,), (3,)]
    if not (fits and array.ndim == 3 and len(array) == count and array.size) or (
        array.dtype.kind not in "biuf"
    ):
        raise ModelError(
            f"decoder '{decoder}' gave {name} of {format_shape(array.shape)} {array.dtype}, but "
            f"they are {_EXTRAS[name]} numbers, for its K = {count} boxes."
        )
    return array


def _as_logits(masks: np.ndarray) -> np.ndarray:
    """Masks that are above 0 on the object, from logits, probabilities or flags."""
    if masks.dtype.kind != "f":
        masks = masks > 0
    elif not (masks.size and masks.min() >= 0 and masks.max() <= 1):
        return masks
    return masks.astype(np.float32) - np.float32(0.5)
