"""Object detection."""

import logging
import re
from typing import Any, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from trtrun.errors import InputError, ModelError
from trtrun.runtime.context import Context
from trtrun.support.checks import check_count
from trtrun.vision import classes, drawing, options
from trtrun.vision.detection import boxes as geometry
from trtrun.vision.detection import recognition
from trtrun.vision.detection.candidates import GpuSearch, find_on_host
from trtrun.vision.detection.decoders import Decoder, Evidence, read_anchors
from trtrun.vision.gpu.pipeline import Workspace
from trtrun.vision.input import conventions
from trtrun.vision.input.frames import read_frame
from trtrun.vision.input.preprocessing import Placement
from trtrun.vision.network import Batch, Network, Outputs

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


class Detection(NamedTuple):
    """One object. The edges are in the image's pixels."""

    class_id: int
    label: str
    score: float
    left: float
    top: float
    right: float
    bottom: float


class DetectNet(Network):
    """Detects objects with an ONNX model or a plan. See docs/vision.md for the options.

    `decoder` is a family's name, or a function from ({name: output}, (height, width) of the input)
    to (boxes, scores, class ids), with the boxes as corners in the input's pixels. Only the best
    `max_candidates` boxes of an image enter suppression.
    """

    _kernel_files = ("preprocess", "detect")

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
        given = conventions.given(mean, std, channels, resize, letterbox, pad)
        palette, palette_source = classes.read_colors(colors)
        self.threshold = threshold
        if nms_iou is not None:
            nms_iou = options.number_between(nms_iou, "nms_iou", 0, 1)
        check_count(max_candidates, "max_candidates")
        self._max_candidates, self._has_warned_of_cap = max_candidates, False
        priors = None if anchors is None else read_anchors(anchors)
        named = recognition.read_family(decoder)
        with self._opening(model, labels, sizes, input_name, output_names, engine_options):
            graph = self._source.model
            operators = [node.op_type for node in graph.nodes] if graph else []
            hints = (self.engine.metadata, operators, priors, bool(output_names), bool(named))
            evidence = {size: Evidence(self._outputs_at(size), size, *hints) for size in self.sizes}
            label_count = len(self._given_labels or ())
            family = named or recognition.recognise(evidence[self.sizes[0]], label_count)
            if priors is not None and family.name != "custom-vision":
                raise InputError(f"anchors are for a YOLOv2 grid, but this is '{family.name}'.")
            self._decoders = {
                size: recognition.decoder_for(family, seen) for size, seen in evidence.items()
            }
            self._searches = {size: GpuSearch(d.heads) for size, d in self._decoders.items()}
            self._nms_iou = family.nms_iou if nms_iou is None else nms_iou
            self.decoder = family.name
            self._fit_labels(self._decoders[self.sizes[0]].class_count)
            count = len(self.labels) or None
            self.colors = classes.fit_colors(palette, palette_source, count, first=1)
            logger.info(
                "%s is %s '%s' (%s).",
                self._source.label,
                "decoded as" if named else "recognised as",
                family.name,
                family.layout,
            )
            # Custom Vision feeds BGR, but a grid with other anchors comes from another trainer.
            own_grid = {} if priors is None else {"channels": "rgb"}
            self._set_preprocessing(given, {**family.preprocessing, **own_grid})

    @property
    def threshold(self) -> float:
        """The least score that is reported. It can be changed between calls."""
        return self._threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._threshold = options.number_between(value, "threshold", 0, 1)

    def detect(self, image: Any, *, pixel_format: Optional[str] = None) -> Any:
        """The image's `Detection`s, best first. For a list of images, a list of those lists."""
        results, is_list = self._run(image, pixel_format)
        return results if is_list else results[0]

    def overlay(
        self,
        image: Any,
        detections: Sequence[Detection],
        show: str = "box,labels,conf",
        alpha: float = 120,
        *,
        pixel_format: Optional[str] = None,
    ) -> np.ndarray:
        """A new RGB picture: the image with the parts of each detection that `show` lists."""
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

    def _fit_labels(self, count: Optional[int]) -> None:
        labels, self._first_id = self._given_labels, 0
        if count is None:  # only the results will show the ids
            self.labels = labels or []
            return
        if self.decoder == "ssd" and labels and len(labels) == count + 1:
            self._first_id = 1
            if not classes.is_background(labels[0]):
                logger.warning(
                    "An SSD's class 0 is the background: '%s' is never found.", labels[0]
                )
        self.labels = classes.fit_labels(labels, self._label_source, count + self._first_id)

    def _reduce_on_host(self, outputs: Outputs, batch: Batch, index: int) -> Any:
        heads = self._decoders[batch.size].heads
        return find_on_host(outputs, heads, self._threshold) if heads else outputs

    def _reduce_on_gpu(self, workspace: Workspace, context: Context, batch: Batch) -> List[Any]:
        if not self._decoders[batch.size].heads:
            return super()._reduce_on_gpu(workspace, context, batch)
        search = self._searches[batch.size]
        return search.find(workspace, context, len(batch.frames), self._threshold)

    def _finish(self, reduced: Any, placement: Placement) -> List[Detection]:
        decoder = self._decoders[placement.size]
        if not decoder.heads:
            decoded = decoder.decode(reduced, placement.size)
            boxes, scores, class_ids = geometry.best_first(decoded, self._threshold, self.decoder)
        elif len(reduced):
            boxes, scores, class_ids = _decode_candidates(reduced, decoder)
        else:
            return []
        if self._nms_iou is not None and len(boxes) > self._max_candidates:
            self._warn_of_cap(len(boxes))
            boxes, class_ids = boxes[: self._max_candidates], class_ids[: self._max_candidates]
        detections = []
        for index in geometry.suppress(boxes, class_ids, self._nms_iou):
            class_id = int(class_ids[index]) + self._first_id
            label, edges = (
                self._label(class_id),
                geometry.in_frame(boxes[index].tolist(), placement),
            )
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


def _decode_candidates(rows: np.ndarray, decoder: Decoder) -> Tuple[np.ndarray, ...]:
    # The kernel finds them in any order, so equal scores go by index.
    rows = rows.take(np.lexsort((rows[:, 0], -rows[:, 2])), axis=0)
    return decoder.corners(rows[:, 0].astype(np.intp), rows[:, 3:]), rows[:, 2], rows[:, 1]


def overlay_parts(show: str) -> Set[str]:
    words = [word for word in re.split(r"[,|\s]+", str(show)) if word]
    choices = list(_OVERLAY_WORDS)
    return {p for word in words for p in _OVERLAY_WORDS[options.one_of(word, "show", choices)]}
