"""SegNet's result."""

from typing import Any, Dict, List, Optional, Sequence, Union

import numpy as np

from trtrun.errors import InputError, ModelError
from trtrun.profiles import format_shape
from trtrun.support.checks import check_choice
from trtrun.vision import drawing, options
from trtrun.vision.classes import find_class, with_alpha
from trtrun.vision.input.frames import read_frame
from trtrun.vision.input.preprocessing import Placement
from trtrun.vision.labels import Color
from trtrun.vision.outputs import resize_to_frame
from trtrun.vision.segmentation.class_maps import (
    ClassMaps,
    ScoreMap,
    cell_probabilities,
    nearest_cells,
)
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
        scores: ScoreMap,
        labels: Sequence[str],
        colors: Sequence[Color],
    ) -> None:
        self._grid, self.classes = maps
        self._frame = frame
        self._placement = placement
        self._scores = scores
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

    def probability(self, which: Union[int, str]) -> np.ndarray:
        """Return each pixel's probability of being in a class, as a new HxW float32 array.

        `which` is the class's id or its label. For a person's class, the result is an alpha matte.
        Of the results that are still alive, a network's newest 8 can do this, or as many as have
        their outputs in 256 MiB.
        """
        class_id = find_class(which, self._labels, "the class")
        if self._scores.holds_ids:
            raise ModelError(
                f"output '{self._scores.name}' holds class ids, and no probabilities. Use "
                f"classes == {class_id}, or export the model with a score for each class."
            )
        cells = cell_probabilities(self._frame.output(), self._scores, class_id)
        return np.clip(resize_to_frame(cells, self._placement), 0, 1)

    def overlay(
        self,
        alpha: float = 150,
        filter_mode: str = "linear",
        *,
        image: Any = None,
        pixel_format: Optional[str] = None,
    ) -> np.ndarray:
        """Return a new RGB picture of the image as it was segmented, under its classes' colours.

        `alpha` is the colours' opacity, from 0 to 255. `filter_mode` is as in `mask`.
        `image` is another picture to draw on, such as a detector's overlay, and `pixel_format` is
        its format. It may have any size: the classes are stretched over it.
        """
        if isinstance(alpha, np.ndarray) and alpha.ndim > 1:
            raise InputError("overlay takes a picture by name: overlay(image=picture).")
        alpha = options.opacity(alpha)
        palette = np.array([with_alpha(color, alpha) for color in self._colors], np.uint8)
        ids, kept = self._ids(filter_mode), self._frame
        if image is not None:
            frame = read_frame(image, pixel_format)
            kept, size = KeptFrame(frame.on_host(), frame.order), (frame.shape[0], frame.shape[1])
            if size != ids.shape:
                ids = nearest_cells(ids, Placement(size, size, 0, 0, *size))
        return kept.blend(ids, palette)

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
