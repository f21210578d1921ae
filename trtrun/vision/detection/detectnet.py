"""Object detection."""

import functools
import logging
import re
from typing import Any, List, Optional, Sequence, Set

import numpy as np

from trtrun.errors import InputError, ModelError
from trtrun.support.checks import check_choice, check_count, check_number
from trtrun.vision import classes, drawing, options
from trtrun.vision.detection import recognition
from trtrun.vision.detection.boxes import best_first, in_frame, suppress
from trtrun.vision.detection.candidates import KERNEL_FILES, GpuSearch, find_on_host
from trtrun.vision.detection.decoders import DetectorInfo, read_anchors
from trtrun.vision.detection.result import Detection
from trtrun.vision.input.conventions import Settings
from trtrun.vision.input.frames import read_frame
from trtrun.vision.input.preprocessing import Placement
from trtrun.vision.network import Deferred, Network
from trtrun.vision.outputs import OutputInfos, Outputs
from trtrun.vision.runner import GpuRun

logger = logging.getLogger(__name__)

MAX_CANDIDATES = 5000

_OVERLAY_WORDS = {
    **dict.fromkeys(("box", "boxes"), ("box", "lines")),
    **dict.fromkeys(("lines", "line"), ("lines",)),
    **dict.fromkeys(("labels", "label"), ("labels",)),
    **dict.fromkeys(("conf", "confidence"), ("conf",)),
    "default": ("box", "lines", "labels", "conf"),
    "none": (),
}


class DetectNet(Network):
    """Detects objects with an ONNX model or a plan.

    Args:
        colors: A file or a list, with one (r, g, b) or (r, g, b, a) for each class, for `overlay`.
        threshold: The least score that is reported, from 0 to 1.
        nms_iou: The overlap above which the worse of two boxes of a class is suppressed.
            Default: the family's own.
        max_candidates: How many of an image's best boxes enter suppression.
        decoder: The detector's family, such as "yolov8" or "ssd"; docs/vision.md lists them.
            Default: recognised from the outputs. It can also be a function from
            ({name: output}, (height, width) of the input) to (boxes, scores, class ids), with
            the boxes as corners in the input's pixels.
        anchors: The anchors of a YOLOv2 grid, as (width, height) pairs in grid cells.

    The other arguments are the same for every network, and are described under `__init__`.
    """

    _kernel_files = KERNEL_FILES

    def __init__(
        self,
        model: Any,
        labels: Any = None,
        colors: Any = None,
        *,
        mean: Any = None,
        std: Any = None,
        channels: Optional[str] = None,
        resize: Optional[str] = None,
        letterbox: Optional[str] = None,
        pad: Any = None,
        sizes: Any = None,
        threshold: float = 0.5,
        nms_iou: Optional[float] = None,
        max_candidates: int = MAX_CANDIDATES,
        decoder: Any = None,
        anchors: Any = None,
        input_name: Optional[str] = None,
        output_names: Optional[Sequence[str]] = None,
        **engine_options: Any,
    ) -> None:
        self._palette, self._palette_source = classes.given_colors(colors)
        self.threshold = threshold
        self._nms_iou = None if nms_iou is None else check_number(nms_iou, "nms_iou", 0, 1)
        self._max_candidates = check_count(max_candidates, "max_candidates")
        self._has_warned_of_cap = False
        self._anchors = None if anchors is None else read_anchors(anchors)
        self._named_family = recognition.read_family(decoder)
        self._outputs_are_named = bool(output_names)
        super().__init__(
            model,
            labels,
            mean=mean,
            std=std,
            channels=channels,
            resize=resize,
            letterbox=letterbox,
            pad=pad,
            sizes=sizes,
            input_name=input_name,
            output_names=output_names,
            **engine_options,
        )

    @property
    def threshold(self) -> float:
        """The least score that is reported. It can be changed between calls."""
        return self._threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._threshold = check_number(value, "threshold", 0, 1)

    def detect(self, image: Any, *, pixel_format: Optional[str] = None) -> Any:
        """Return the image's `Detection`s, best first.

        `image` is an HxWxC uint8 array of any size, in NumPy or on the GPU, or a list of those,
        which gives a list of results.
        `pixel_format` is "rgb" (the default), "bgr", "rgba", "bgra" or "gray".
        """
        return self._run(image, pixel_format)

    def overlay(
        self,
        image: Any,
        detections: Sequence[Detection],
        show: str = "box,labels,conf",
        alpha: float = 120,
        *,
        pixel_format: Optional[str] = None,
    ) -> np.ndarray:
        """Return a new RGB picture of `image`, with its `detections` drawn on it.

        `show` lists what to draw: "box", "lines", "labels", "conf" or "none". `alpha` is a box's
        opacity, from 0 to 255. `pixel_format` is as in `detect`.
        """
        parts, alpha = overlay_parts(show), options.opacity(alpha)
        detections = options.results_of_one_image(detections, "detections", Detection)
        picture = read_frame(image, pixel_format).to_rgb()
        for found in reversed(detections):
            known = found.class_id < len(self.colors)
            color = self.colors[found.class_id] if known else classes.voc_color(found.class_id + 1)
            box = (round(found.left), round(found.top), round(found.right), round(found.bottom))
            if "box" in parts:
                drawing.fill(picture, box, classes.with_alpha(color, alpha))
            if "lines" in parts:
                drawing.outline(picture, box, color[:3])
        for found in reversed(detections):
            words = {"labels": found.label, "conf": f"{found.score:.0%}"}
            text = " ".join(word for part, word in words.items() if part in parts)
            if text:
                drawing.caption(picture, text, round(found.left), round(found.top), above=True)
        return picture

    def configure(self, outputs: OutputInfos) -> Settings:
        """Find the detector's family, make its decoders, and return its pre-processing."""
        graph, named = self._runner.graph, self._named_family
        operators = [node.op_type for node in graph.nodes] if graph else []
        hints = (operators, self._anchors, self._outputs_are_named, bool(named))
        infos = [DetectorInfo(x, size, self.engine.metadata, *hints) for size, x in outputs.items()]
        family = named or recognition.recognise(infos[0], len(self._given_labels or ()))
        if self._anchors is not None and family.name != "custom-vision":
            raise InputError(f"anchors are for a YOLOv2 grid, but this is '{family.name}'.")
        self._decoders = {info.size: recognition.decoder_for(family, info) for info in infos}
        self._searches = {size: GpuSearch(d.heads) for size, d in self._decoders.items() if d.heads}
        if self._nms_iou is None:
            self._nms_iou = family.nms_iou
        self.decoder = family.name
        self._fit_labels(self._decoders[infos[0].size].class_count)
        count = len(self.labels) or None
        self.colors = classes.fit_colors(self._palette, self._palette_source, count, first=1)
        how = "decoded as" if named else "recognised as"
        logger.info("%s is %s '%s' (%s).", self._runner.label, how, family.name, family.layout)
        # Custom Vision feeds BGR, but a grid with other anchors comes from another trainer.
        own_grid = {} if self._anchors is None else {"channels": "rgb"}
        return {**family.preprocessing, **own_grid}

    def decode(self, outputs: Outputs, placement: Placement) -> List[Detection]:
        """Turn one image's outputs into its detections."""
        decoder = self._decoders[placement.size]
        if decoder.heads:
            candidates = find_on_host(outputs, decoder.heads, self._threshold)
            return self._decode_candidates(candidates, placement)
        decoded = decoder.decode(outputs, placement.size)
        boxes, scores, class_ids = best_first(decoded, self._threshold, self.decoder)
        return self._to_detections(boxes, scores, class_ids, placement)

    def decode_on_gpu(self, run: GpuRun) -> List[Deferred]:
        """Apply the threshold on the GPU, so that only the boxes that pass are downloaded."""
        search = self._searches.get(run.batch.size)
        if search is None:
            return super().decode_on_gpu(run)
        return [
            functools.partial(self._decode_candidates, candidates, placement)
            for candidates, placement in zip(
                search.find(run, self._threshold), run.batch.placements
            )
        ]

    def _fit_labels(self, count: Optional[int]) -> None:
        labels = self._given_labels
        self._first_id = 0  # added to each class id where the labels begin with a background
        if count is None:  # only the results will show the ids
            return
        if self.decoder == "ssd" and labels and len(labels) == count + 1:
            self._first_id = 1
            if not classes.is_background(labels[0]):
                logger.warning(
                    "An SSD's class 0 is the background: '%s' is never found.", labels[0]
                )
        self.labels = classes.fit_labels(labels, self._label_source, count + self._first_id)

    def _decode_candidates(self, rows: np.ndarray, placement: Placement) -> List[Detection]:
        """Turn the rows that candidates.py found into detections."""
        if not len(rows):
            return []
        # The kernel finds them in any order, so equal scores go by index.
        rows = rows.take(np.lexsort((rows[:, 0], -rows[:, 2])), axis=0)
        boxes = self._decoders[placement.size].corners(rows[:, 0].astype(np.intp), rows[:, 3:])
        return self._to_detections(boxes, rows[:, 2], rows[:, 1], placement)

    def _to_detections(
        self, boxes: np.ndarray, scores: np.ndarray, class_ids: np.ndarray, placement: Placement
    ) -> List[Detection]:
        """Suppress overlaps among boxes that are sorted best first, and map them to the frame."""
        if self._nms_iou is not None and len(boxes) > self._max_candidates:
            self._warn_of_cap(len(boxes))
            boxes, class_ids = boxes[: self._max_candidates], class_ids[: self._max_candidates]
        detections = []
        for index in suppress(boxes, class_ids, self._nms_iou):
            class_id = int(class_ids[index]) + self._first_id
            label = self._label(class_id)
            edges = in_frame(boxes[index].tolist(), placement)
            if edges and label != "void":  # jetson-inference drops that class too
                detections.append(Detection(class_id, label, float(scores[index]), *edges))
        return detections

    def _warn_of_cap(self, count: int) -> None:
        if not self._has_warned_of_cap:
            self._has_warned_of_cap = True
            logger.warning(
                "%d boxes reach the threshold, but only the best %d enter suppression. Raise the "
                "threshold, or max_candidates= (--max-candidates).",
                count,
                self._max_candidates,
            )

    def _label(self, class_id: int) -> str:
        if not self.labels:
            return classes.unnamed(class_id)
        if class_id >= len(self.labels):
            raise ModelError(
                f"the model found class {class_id}, but {self._label_source} has only "
                f"{len(self.labels)} names. Give one for each class, counting from 0."
            )
        return self.labels[class_id]


def overlay_parts(show: str) -> Set[str]:
    """The parts of an overlay that `show` asks for, in any of jetson-inference's spellings."""
    words = [word for word in re.split(r"[,|\s]+", str(show)) if word]
    choices = list(_OVERLAY_WORDS)
    return {p for word in words for p in _OVERLAY_WORDS[check_choice(word, "show", choices)]}
