"""trtrun's task classes, adapted to jetson-inference. No other file here reads their insides."""

from typing import Any, Optional, Tuple

import numpy as np

from trtrun.vision import DepthNet, DetectNet, Segmentation, SegNet
from trtrun.vision.classes import unnamed
from trtrun.vision.detection.decoders import Decoder
from trtrun.vision.input.conventions import UNIT
from trtrun.vision.input.preprocessing import Placement
from trtrun.vision.outputs import OutputInfos, Outputs


class Detector(DetectNet):
    """Its limit on overlap can change, and an SSD's classes always count from 1."""

    @property
    def overlap(self) -> Optional[float]:
        """The IoU above which a box is suppressed, or None if the model suppresses its own."""
        return self._nms_iou

    def limit_overlap(self, iou: float) -> None:
        if self._nms_iou is not None:
            self._nms_iou = iou

    def _fit_labels(self, decoder: Decoder) -> None:
        # DetectNet counts the background only if the labels name it.
        if self.decoder == "ssd" and decoder.class_count:
            labels = self._given_labels or [unnamed(1 + x) for x in range(decoder.class_count)]
            if len(labels) == decoder.class_count:
                self._given_labels = ["BACKGROUND", *labels]
        super()._fit_labels(decoder)


class Segmenter(SegNet):
    """Its ignored class can change. Whoever holds a result must hold its image too."""

    _keeps_frames = False  # which spares a copy of each

    def configure(self, outputs: OutputInfos) -> None:
        super().configure(_first_output(outputs))

    @property
    def grid(self) -> Tuple[int, int]:
        return self._maps[self.sizes[0]].grid

    def ignore(self, label: Optional[str]) -> None:
        self._maps = {
            size: scores._replace(ignored=self._find_class(label, scores))
            for size, scores in self._maps.items()
        }


def class_ids(result: Segmentation, height: int, width: int) -> np.ndarray:
    """The model's own cells, stretched to a size. At the grid's size they are the grid."""
    grid, placed = result._grid, result._placement
    rows, columns = (
        (start * wanted + length * np.arange(wanted)) * cells // (side * wanted)
        for start, length, side, cells, wanted in (
            (placed.top, placed.height, placed.size[0], grid.shape[0], height),
            (placed.left, placed.width, placed.size[1], grid.shape[1], width),
        )
    )
    return grid.take(rows, axis=0).take(columns, axis=1)


class DepthField(DepthNet):
    """Its result is the model's own cells, without those that lie on a letterbox's border."""

    def configure(self, outputs: OutputInfos) -> Any:
        super().configure(_first_output(outputs))
        self.grid = [dim for dim in outputs[self.sizes[0]][self._depth_name].shape if dim != 1]
        return UNIT  # jetson-inference's scale for every depth model

    def decode(self, outputs: Outputs, placement: Placement) -> Any:
        cells = super().decode(outputs, placement)._cells
        _, size, top, left, height, width = placement
        rows, columns = (
            slice(start * count // side, -(-(start + length) * count // side))
            for start, length, side, count in zip((top, left), (height, width), size, cells.shape)
        )
        return cells[rows, columns]


def _first_output(outputs: OutputInfos) -> OutputInfos:
    """Only "output_0", where a model has it: that is all that jetson-inference reads."""
    return {
        size: {"output_0": infos["output_0"]} if "output_0" in infos else infos
        for size, infos in outputs.items()
    }
