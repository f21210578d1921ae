"""Object detection."""

import functools
import logging
import weakref
from typing import Any, Callable, ClassVar, Dict, List, Optional, Sequence

import numpy as np

from trtrun.errors import InputError, ModelError
from trtrun.support.checks import check_count, check_number
from trtrun.vision import options
from trtrun.vision.classes import (
    fit_colors,
    fit_labels,
    given_colors,
    is_background,
    unnamed,
    voc_color,
)
from trtrun.vision.detection import boxes, candidates, detr, masks, overlay, recognition
from trtrun.vision.detection.candidates import Candidates, GpuSearch
from trtrun.vision.detection.class_filter import read_classes, wanted_flags
from trtrun.vision.detection.decoders import Decoder, DetectorInfo
from trtrun.vision.detection.grids import read_anchors
from trtrun.vision.detection.objects import Objects, read_candidates, read_decoded
from trtrun.vision.detection.plausibility import Plausibility
from trtrun.vision.detection.result import Detection, moved
from trtrun.vision.detection.skeletons import Skeleton
from trtrun.vision.gpu.pipeline import KernelFiles
from trtrun.vision.input.conventions import Settings
from trtrun.vision.input.crops import read_regions
from trtrun.vision.input.frames import Frame, read_frame, read_frames
from trtrun.vision.input.preprocessing import Placement, Size
from trtrun.vision.labels import Color
from trtrun.vision.network import Deferred, Network
from trtrun.vision.outputs import OutputInfos, Outputs
from trtrun.vision.runner import GpuRun

logger = logging.getLogger(__name__)

MAX_CANDIDATES = 5000


class DetectNet(Network):
    """Detects objects with an ONNX model or a plan, and any masks, keypoints or oriented boxes.

    Args:
        colors: A file or a list, with one (r, g, b) or (r, g, b, a) for each class, for `overlay`.
        threshold: The least score that is reported, from 0 to 1.
        classes: The labels or ids of the classes to report. Default: all.
        nms_iou: The overlap above which the worse of two boxes of a class is suppressed.
            Default: the family's own.
        max_candidates: How many of an image's best boxes enter suppression.
        decoder: The detector's family, such as "yolov8" or "ssd"; docs/detection.md lists them.
            Default: recognised from the metadata and the outputs. It can also be a function from
            ({name: output}, (height, width) of the input) to (boxes, scores, class ids), with
            the boxes as corners in the input's pixels. It may add a fourth value, a dict with any
            of "masks", "keypoints" and "corners".
        anchors: The anchors of a YOLOv2 grid, as (width, height) pairs in grid cells.

    The other arguments are the same for every network, and are described under `__init__`.
    """

    _extra_inputs = detr.EXTRA_INPUTS
    _kernel_files: ClassVar[KernelFiles] = {**candidates.KERNEL_FILES, **masks.KERNEL_FILES}
    _varies_batch = False
    _checks_outputs = True
    _no_result = list
    _wants_poses = False
    _overlay_words = overlay.DETECTNET_WORDS
    _given_skeleton: Optional[Skeleton] = None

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
        crop: Optional[float] = None,
        sizes: Any = None,
        threshold: float = 0.5,
        classes: Any = None,
        nms_iou: Optional[float] = None,
        max_candidates: int = MAX_CANDIDATES,
        decoder: Any = None,
        anchors: Any = None,
        input_name: Optional[str] = None,
        output_names: Optional[Sequence[str]] = None,
        **engine_options: Any,
    ) -> None:
        self._palette, self._palette_source = given_colors(colors)
        self._classes = read_classes(classes)
        self.threshold = threshold
        self._nms_iou = None if nms_iou is None else check_number(nms_iou, "nms_iou", 0, 1)
        self._max_candidates = check_count(max_candidates, "max_candidates")
        self._has_warned_of_cap = False
        self._anchors = None if anchors is None else read_anchors(anchors)
        self._named_family = recognition.read_family(decoder, self._wants_poses)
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
            crop=crop,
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

        `image` is an HxWxC uint8 array of any size, in NumPy or on the GPU, or a source's frame. A
        list of those gives a list of results. `Network.run` lists the values of `pixel_format`.
        """
        return self._run(image, pixel_format)

    def run(self, image: Any, *, boxes: Any = None, pixel_format: Optional[str] = None) -> Any:
        """The same as `detect`, but with `boxes` it looks inside each of them on its own.

        The result then has a list of `Detection`s for each box, in the whole image's pixels.
        The arguments are as in `Network.run`.
        """
        results = super().run(image, boxes=boxes, pixel_format=pixel_format)
        if boxes is None:
            return results
        frames, is_list = read_frames(image, pixel_format, self.uses_kernels)
        if not is_list:
            return _in_whole_frame(results, boxes, frames[0])
        return list(map(_in_whole_frame, results, boxes, frames))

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

        `show` lists what to draw: "box" for all that is known of an object's shape, or its parts
        "lines", "masks", "links" and "keypoints"; "labels"; "conf"; or "none". A `track_id` is
        drawn with any of them. `alpha` is a box's or a mask's opacity, from 0 to 255.
        `pixel_format` is as in `detect`.
        """
        parts, alpha = overlay.overlay_parts(show, self._overlay_words), options.opacity(alpha)
        detections = options.results_of_one_image(detections, "detections", Detection)
        picture = read_frame(image, pixel_format).to_rgb()
        least = 0 if self.decoder == "trt-pose" else overlay.SEEN
        overlay.draw(picture, detections, parts, alpha, self._color, self._given_skeleton, least)
        return picture

    def configure(self, outputs: OutputInfos) -> Settings:
        """Find the detector's family, make its decoders, and return its pre-processing."""
        infos = [self._describe(size, outputs) for size in outputs]
        named = self._named_family
        self._family = family = named or recognition.recognise(infos[0])
        if self._anchors is not None and family.name != "custom-vision":
            raise InputError(f"anchors are for a YOLOv2 grid, but this is '{family.name}'.")
        self._decoders = {info.size: recognition.decoder_for(family, info) for info in infos}
        decoder = self._decoders[infos[0].size]
        if self._nms_iou is None:
            self._nms_iou = family.nms_iou
        self.decoder = family.name
        self._fit_labels(decoder)
        self.colors = fit_colors(self._palette, self._palette_source, len(self.labels) or None, 1)
        self._wanted = wanted_flags(self._classes, self.labels, self._first_id)
        self._searches = {
            size: GpuSearch(each.heads, self._wanted)
            for size, each in self._decoders.items()
            if each.heads and each.heads[0].cells > 0
        }
        how = "decoded as" if named else "recognised as"
        logger.info("%s is %s '%s' (%s).", self._runner.label, how, family.name, family.layout)
        self._plausibility = Plausibility(self._runner.label, family, bool(named))
        if decoder.doubt and not named:
            self._plausibility.contradict(decoder.doubt)
        return {**family.preprocessing, **(decoder.preprocessing or {})}

    def decode(self, outputs: Outputs, placement: Placement) -> List[Detection]:
        """Turn one image's outputs into its detections."""
        decoder, threshold = self._decoders[placement.size], self._threshold
        if decoder.heads:
            found = candidates.find_on_host(outputs, decoder.heads, threshold, self._wanted)
            objects, has_odd_scores = self._read(found, decoder), found.has_odd_scores
            planes = outputs[decoder.planes.name][0] if decoder.planes else None
        else:
            decoded = decoder.decode(outputs, placement.size)
            objects, planes = read_decoded(decoded, threshold, self._wanted, self.decoder)
            has_odd_scores = candidates.is_no_probability(objects.scores)
        make_masks = functools.partial(masks.masks_on_host, planes, placement)
        return self._report(objects, has_odd_scores, placement, make_masks)

    def _decode_on_gpu(self, run: GpuRun) -> List[Deferred]:
        """Apply the threshold and `classes` on the GPU, so that only what passes is downloaded."""
        search, decoder = self._searches.get(run.batch.size), self._decoders[run.batch.size]
        if search is None or type(self).decode is not DetectNet.decode:  # a subclass's must run
            return super()._decode_on_gpu(run)

        def finish(image: int, found: Candidates) -> List[Detection]:
            objects, placement = self._read(found, decoder), run.batch.placements[image]
            make_masks = functools.partial(masks.masks_on_gpu, decoder.planes, run, image)
            return self._report(objects, found.has_odd_scores, placement, make_masks)

        each_image = enumerate(search.find(run, self._threshold))
        if decoder.planes:  # they last only while this call holds the stream
            return [finish(image, found).copy for image, found in each_image]
        return [functools.partial(finish, image, found) for image, found in each_image]

    def _read(self, found: Candidates, decoder: Decoder) -> Objects:
        if found.has_odd_sizes:  # another family's model, fed wrongly, may find nothing at all
            self._plausibility.contradict("its box sizes are in pixels, not logarithms")
        return read_candidates(found.rows, decoder)

    def _describe(self, size: Size, outputs: OutputInfos) -> DetectorInfo:
        graph, network = self._runner.graph, weakref.proxy(self)
        nodes, image = graph.nodes if graph else [], self._runner.image
        return DetectorInfo(
            outputs[size],
            size,
            {**self._runner.export.config, **self.engine.metadata},
            operators=[node.op_type for node in nodes],
            first_operators=[node.op_type for node in nodes if image.name in node.inputs],
            input_names=[tensor.name for tensor in self.engine.inputs],
            channels_last=image.channels_last,
            label_count=len(self._given_labels or ()) or None,
            stated_classes=self._stated_class_count,
            anchors=self._anchors,
            skeleton=self._given_skeleton,
            threshold=lambda: network.threshold,  # a cycle would keep a forgotten Engine open
            wants_poses=self._wants_poses,
            outputs_are_named=self._outputs_are_named,
            family_is_named=bool(self._named_family),
        )

    def _fit_labels(self, decoder: Decoder) -> None:
        labels, count = self._given_labels, decoder.class_count
        self._first_id = 0  # added to each class id where the labels begin with a background
        if self._family.is_own:  # a function may give other classes than the model's
            self._stated_class_count = None
        count = count or self._stated_class_count
        if count is None:  # only the results will show the ids
            return
        if self.decoder == "ssd" and labels and len(labels) == count + 1:
            self._first_id = 1
            if not is_background(labels[0]):
                logger.warning(
                    "An SSD's class 0 is the background: '%s' is never found.", labels[0]
                )
        if labels is None and count == 1 and decoder.skeleton and "nose" in decoder.skeleton.names:
            labels = ["person"]
        try:
            self.labels = fit_labels(labels, self._label_source, count + self._first_id)
        except InputError as error:
            if self._family.alike and not self._stated_class_count:
                advice = recognition.likely_choices(self._family)
                error.args = (f"{error} Or the model is not a '{self.decoder}' at all. {advice}",)
            raise

    def _report(
        self,
        objects: Objects,
        has_odd_scores: bool,
        placement: Placement,
        make_masks: Callable[[np.ndarray, masks.Edges], List[Any]],
    ) -> List[Detection]:
        """Turn objects that are sorted best first into detections in the frame."""
        decoder = self._decoders[placement.size]
        self._plausibility.check(objects, has_odd_scores, decoder, placement.size)
        kept: List[int] = []
        rows: List[Any] = []
        for index in self._suppress(objects):
            class_id = int(objects.class_ids[index]) + self._first_id
            label = self._label(class_id)
            edges = boxes.in_frame(objects.boxes[index].tolist(), placement)
            if edges and label != "void":  # jetson-inference drops that class too
                kept.append(index)
                rows.append((class_id, label, float(objects.scores[index]), *edges))
        if self._wants_poses and rows and objects.keypoints is None:
            raise ModelError(
                f"decoder '{self.decoder}' gave no keypoints. For PoseNet it returns (boxes, "
                "scores, class ids, {'keypoints': KxPx3})."
            )
        extras: Dict[str, Any] = {}
        if objects.mixes is not None:
            extras["mask"] = make_masks(objects.mixes[kept], [row[3:] for row in rows])
        if objects.keypoints is not None:
            extras["keypoints"] = points = boxes.points_in_frame(objects.keypoints[kept], placement)
            points[..., :2] = np.clip(points[..., :2], 0, placement.frame[::-1])
        if objects.corners is not None:
            extras["corners"] = boxes.points_in_frame(objects.corners[kept], placement)
        return [
            Detection(*row, **{name: values[index] for name, values in extras.items()})
            for index, row in enumerate(rows)
        ]

    def _suppress(self, objects: Objects) -> List[int]:
        limit = self._nms_iou
        if limit is not None and len(objects.scores) > self._max_candidates:
            self._warn_of_cap(len(objects.scores))
            objects = objects.take(slice(self._max_candidates))
        if limit is not None and objects.corners is not None:
            return boxes.suppress_oriented(objects.corners, objects.class_ids, limit)
        return boxes.suppress(objects.boxes, objects.class_ids, limit)

    def _color(self, class_id: int) -> Color:
        return self.colors[class_id] if class_id < len(self.colors) else voc_color(class_id + 1)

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
            return unnamed(class_id)
        if class_id >= len(self.labels):
            raise ModelError(
                f"the model found class {class_id}, but {self._label_source} has only "
                f"{len(self.labels)} names. Give one for each class, counting from 0."
            )
        return self.labels[class_id]


def _in_whole_frame(results: List[Any], cut_out: Any, frame: Frame) -> List[List[Detection]]:
    """Move the detections in each of the boxes that were `cut_out` back to where they were."""
    size = (frame.shape[0], frame.shape[1])
    return [
        moved(found, region[0], region[1], size) if region else found
        for found, region in zip(results, read_regions(cut_out, frame.shape))
    ]
