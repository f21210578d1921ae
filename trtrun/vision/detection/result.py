"""What a detector reports of one object."""

from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from trtrun.vision.detection.packed_masks import PackedMask


class _Values(NamedTuple):
    class_id: int
    label: str
    score: float
    left: float
    top: float
    right: float
    bottom: float


class Detection(_Values):
    """One object. Positions are in the image's pixels.

    It unpacks to, and compares by, its first seven values. The other four are None where they do
    not apply. `_replace(track_id=7)` returns a copy with any of the eleven changed.

    Args:
        class_id: The class, counting from 0.
        label: The class's name.
        score: How sure the detector is, from 0 to 1.
        left, top, right, bottom: The edges of an upright box, which lies within the image.
        mask: HxW bool at the image's size, true on the object.
        keypoints: Kx3 float32: each point's x, y and score.
        corners: 4x2 float32: the x and y of an oriented box's corners, in order around it.
        track_id: The number that a `Tracker` gives to the same object in every frame.
    """

    _mask: Any = None
    keypoints: Optional[np.ndarray] = None
    corners: Optional[np.ndarray] = None
    track_id: Optional[int] = None

    def __new__(
        cls,
        class_id: int,
        label: str,
        score: float,
        left: float,
        top: float,
        right: float,
        bottom: float,
        *,
        mask: Any = None,
        keypoints: Optional[np.ndarray] = None,
        corners: Optional[np.ndarray] = None,
        track_id: Optional[int] = None,
    ) -> "Detection":
        self = tuple.__new__(cls, (class_id, label, score, left, top, right, bottom))
        self._mask, self.keypoints, self.corners, self.track_id = mask, keypoints, corners, track_id
        return self

    @property
    def mask(self) -> Optional[np.ndarray]:
        """HxW bool at the image's size, or None. It is unpacked when it is first read."""
        return self._mask.expand() if isinstance(self._mask, PackedMask) else self._mask

    @property
    def width(self) -> float:
        """The upright box's width."""
        return self.right - self.left

    @property
    def height(self) -> float:
        """The upright box's height."""
        return self.bottom - self.top

    @property
    def center(self) -> Tuple[float, float]:
        """The (x, y) of the upright box's centre."""
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def area(self) -> float:
        """The upright box's area."""
        return self.width * self.height

    def _extras(self) -> Dict[str, Any]:
        names = ("keypoints", "corners", "track_id")
        return {"mask": self._mask, **{name: getattr(self, name) for name in names}}

    def _replace(self, **changes: Any) -> "Detection":
        extras = {name: changes.pop(name, value) for name, value in self._extras().items()}
        return type(self)(*_Values(*self)._replace(**changes), **extras)

    def __repr__(self) -> str:
        parts = [f"{name}={value!r}" for name, value in zip(self._fields, self)]
        for name, value in self._extras().items():
            if isinstance(value, (np.ndarray, PackedMask)):
                parts.append(f"{name}=<{'x'.join(map(str, value.shape))}>")
            elif value is not None:
                parts.append(f"{name}={value!r}")
        return f"Detection({', '.join(parts)})"


def moved(found: List[Detection], x: int, y: int, size: Tuple[int, int]) -> List[Detection]:
    """What was found in a crop, in a frame of this `size` where the crop begins at (x, y)."""
    results = []
    for each in found:
        changes = dict(zip(each._fields[3:], np.add(each[3:], (x, y, x, y)).tolist()))
        for name, points in ("keypoints", each.keypoints), ("corners", each.corners):
            if points is not None:
                changes[name] = points + np.array((x, y, 0), np.float32)[: points.shape[1]]
        if isinstance(each._mask, PackedMask):
            changes["mask"] = each._mask.moved(size, y, x)
        results.append(each._replace(**changes))
    return results


def mask_region(found: Detection) -> Optional[Tuple[Tuple[int, ...], Any, np.ndarray]]:
    """A mask's shape, the index of a region that holds it, and that region. Nothing is expanded."""
    mask = found._mask
    if isinstance(mask, PackedMask) and mask.whole is None:
        return mask.shape, mask.box, mask.in_box()
    whole = found.mask
    return None if whole is None else (np.shape(whole), np.s_[:, :], np.asarray(whole, bool))
