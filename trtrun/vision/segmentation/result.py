"""SegNet's result."""

from typing import Dict, List, Sequence

import numpy as np

from trtrun.errors import InputError
from trtrun.profiles import format_shape
from trtrun.support.checks import check_choice
from trtrun.vision import drawing, options
from trtrun.vision.classes import with_alpha
from trtrun.vision.input.preprocessing import Placement
from trtrun.vision.labels import Color
from trtrun.vision.segmentation.class_maps import ClassMaps, nearest_cells
from trtrun.vision.segmentation.kept_frames import KeptFrame


class Segmentation:
    """One segmented image. It stays as it is after later calls, and after the network closes.

    `classes` holds a class id for each pixel of the image: uint8, or uint16 past 256 classes.
    """

    def __init__(
        self,
        maps: ClassMaps,
        frame: KeptFrame,
        placement: Placement,
        labels: Sequence[str],
        colors: Sequence[Color],
    ) -> None:
        self._grid, self.classes = maps
        self._frame = frame
        self._placement = placement
        self._labels = labels
        self._colors = colors

    @property
    def shares(self) -> Dict[str, float]:
        """The share of the pixels that each class has, by label, the largest first."""
        counts = count_pixels(self._ids("linear"), len(self._labels))
        totals: Dict[str, int] = {}
        for label, count in zip(self._labels, counts):
            if count:
                totals[label] = totals.get(label, 0) + count
        ranked = sorted(totals.items(), key=lambda item: -item[1])
        return {label: count / self.classes.size for label, count in ranked}

    def overlay(self, alpha: float = 150, filter_mode: str = "linear") -> np.ndarray:
        """Return a new RGB picture of the image as it was segmented, under its classes' colours.

        `alpha` is the colours' opacity, from 0 to 255. `filter_mode` is as in `mask`.
        """
        alpha = options.opacity(alpha)
        palette = np.array([with_alpha(color, alpha) for color in self._colors], np.uint8)
        return self._frame.blend(self._ids(filter_mode), palette)

    def mask(self, filter_mode: str = "linear") -> np.ndarray:
        """Return a new RGB picture of the classes' colours alone.

        `filter_mode` "linear" draws `classes`, and "point" the model's own coarse cells.
        """
        palette = np.array([color[:3] for color in self._colors], np.uint8)
        return drawing.colorize(self._ids(filter_mode), palette)

    def _ids(self, filter_mode: str) -> np.ndarray:
        if check_choice(filter_mode, "filter_mode", ("linear", "point")) == "point":
            return nearest_cells(self._grid, self._placement)
        ids, count = np.asarray(self.classes), len(self._colors)
        # The caller may have edited them, and the kernel looks each one up in the palette.
        if ids.shape != self._placement.frame or not 0 <= ids.min() <= ids.max() < count:
            raise InputError(
                f"classes was changed: it takes {format_shape(self._placement.frame)} ids from 0 "
                f"to {count - 1}."
            )
        return ids.astype(self._grid.dtype, copy=False)

    def __repr__(self) -> str:
        shares = ", ".join(f"{label} {share:.1%}" for label, share in self.shares.items())
        return f"<Segmentation {format_shape(self.classes.shape)}: {shares}>"


def count_pixels(classes: np.ndarray, class_count: int) -> List[int]:
    """Count each class's pixels by runs, as `bincount` alone would widen every id to 8 bytes."""
    ids = classes.ravel()
    edges = np.concatenate([[0], np.flatnonzero(ids[1:] != ids[:-1]) + 1, [len(ids)]])
    return np.bincount(ids[edges[:-1]], np.diff(edges), class_count).astype(np.int64).tolist()
