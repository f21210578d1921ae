"""`detectNet`, over `DetectNet` and `Tracker`."""

import argparse
import logging
import re
from typing import Any, Dict, List, Optional, Sequence, Set

from trtrun import vision
from trtrun.cli import detectnet
from trtrun.compat import detection, substitutes
from trtrun.compat.drawing import cudaDrawRect
from trtrun.compat.image import as_image, cudaImage, editing_as_rgb, for_network
from trtrun.compat.missing import refuse
from trtrun.compat.operations import result_image
from trtrun.compat.tasks import Detector
from trtrun.compat.tensornet import WithClasses
from trtrun.support.checks import check_count, check_number, option_error
from trtrun.vision import classes, options
from trtrun.vision.detection import overlay as overlays
from trtrun.vision.detection.result import mask_region
from trtrun.vision.labels import Color
from trtrun.vision.zoo import networks

logger = logging.getLogger(__name__)

_OVERLAY = "box,labels,conf"
_USUAL_OVERLAP, _USUAL_CLUSTERING = 0.5, 0.75
_WORDS = {**overlays.DETECTNET_WORDS, **dict.fromkeys(("track", "tracking"), ("track",))}


class detectNet(WithClasses):
    Detection = detection.Detection

    _command = detectnet
    _default = "ssd-mobilenet-v2"
    _names = networks.DETECTOR_NAMES
    _substitutes = substitutes.DETECTORS

    def __init__(
        self,
        network: Optional[str] = None,
        argv: Any = None,
        threshold: float = 0.5,
        model: Optional[str] = None,
        labels: Optional[str] = None,
        colors: Optional[str] = None,
        input_blob: Optional[str] = None,
        output_cvg: Optional[str] = None,
        output_bbox: Optional[str] = None,
    ) -> None:
        files = {"model": model, "labels": labels, "colors": colors}
        tensors = {"input_blob": input_blob, "output_cvg": output_cvg, "output_bbox": output_bbox}
        args = self._read(network, argv, threshold=threshold, **files, **tensors)
        self._alpha, self._line_width = args.alpha, 2.0
        self._tracks: Optional[detection.Tracks] = None
        self._is_tracking, self._overlap = False, _USUAL_OVERLAP
        if args.tracking or args.tracker:
            self.SetTrackerType("IOU" if args.tracking else args.tracker)
        if self._is_tracking:
            self.SetTrackingParams(
                args.tracker_min_frames, args.tracker_drop_frames, args.tracker_overlap
            )
        self._ids = self._substitute.ids if self._substitute else None
        if self._substitute:
            self._open_substitute(self._substitute, args)
        else:
            self._net = Detector(**self._options(args))
            self._labels, self._colors = list(self._net.labels), list(self._net.colors)
        iou = self._net.overlap
        self._clustering = _USUAL_CLUSTERING if iou is None else 2 * iou / (1 + iou)
        if args.clustering is not None:
            self.SetClusteringThreshold(args.clustering)
        elif self._net.decoder == "ssd" and args.nms_iou is None:  # the family that it runs too
            self.SetClusteringThreshold(_USUAL_CLUSTERING)

    def _open_substitute(
        self, substitute: substitutes.Substitute, args: argparse.Namespace
    ) -> None:
        """Labels, colours and --classes count as the program does, and not as the model does."""
        args.labels = None
        given, self._labels = self._options(args), list(substitute.labels)
        self._colors = classes.fit_colors(
            *classes.given_colors(given.pop("colors", None)), len(self._labels), 1
        )
        asked = given.get("classes") or range(len(self._labels))
        wanted = {classes.find_class(each, self._labels, "--classes") for each in asked}
        given["classes"] = [ours for ours, theirs in substitute.ids.items() if theirs in wanted]
        self._net = Detector(**given)

    @classmethod
    def _add_flags(cls, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("--clustering", type=float, metavar="SHARE", help="suppress boxes that overlap more")
        add("--tracking", action="store_true", help="report tracks in place of detections")
        add("--tracker", metavar="IOU", help="the same as --tracking")
        add("--tracker-min-frames", type=int, default=-1, metavar="N", help="to show a track (3)")
        add("--tracker-drop-frames", type=int, default=-1, metavar="N", help="to drop it (15)")
        add("--tracker-overlap", type=float, default=-1, help=argparse.SUPPRESS)

    def Detect(
        self,
        image: cudaImage,
        width: int = 0,
        height: int = 0,
        overlay: str = _OVERLAY,
        format: str = "rgba32f",
    ) -> List[detection.Detection]:
        """Return the objects, largest first, or their tracks, and draw them on `image`."""
        image = as_image(image, width, height, format)
        found = sorted(self._net.detect(**for_network(image)), key=lambda each: -each.area)
        detections = [self._theirs(each, image) for each in found]
        if self._tracks and self._is_tracking:
            detections = self._tracks.update(detections)
        self.Overlay(image, detections, overlay=overlay)
        return detections

    def Overlay(
        self,
        image: cudaImage,
        detections: Sequence[detection.Detection],
        width: int = 0,
        height: int = 0,
        overlay: str = _OVERLAY,
        format: str = "rgba32f",
        output: Optional[cudaImage] = None,
    ) -> None:
        parts = overlay_parts(overlay, _WORDS)
        shown = options.results_of_one_image(detections, "detections", detection.Detection)
        if not (parts and shown) and output is None:
            return
        target = result_image(as_image(image, width, height, format), output)
        ours = [self._ours(each, target) for each in shown]
        for found in ours if "lines" in parts else ():
            if found.corners is None:
                rgb, reach = self._color(found.class_id)[:3], self._line_width / 2
                cudaDrawRect(target, found[3:], line_color=rgb, line_width=reach)
        if not any(found.corners is not None for found in ours):
            parts.discard("lines")
        with editing_as_rgb(target) as picture:
            overlays.draw(picture, ours, parts, self._alpha, self._color, None, overlays.SEEN)

    def GetClassDesc(self, index: int) -> str:
        # With no labels, a model that decodes its own boxes does not say how many classes it has.
        if not self._labels:
            return classes.unnamed(check_count(index, "the class", 0))
        return super().GetClassDesc(index)

    GetClassLabel = GetClassDesc

    def GetClassSynset(self, index: int) -> str:
        return f"n{self._class_id(index):08}"

    def GetConfidenceThreshold(self) -> float:
        return self._net.threshold

    def SetConfidenceThreshold(self, threshold: float) -> None:
        self._net.threshold = threshold

    GetThreshold, SetThreshold = GetConfidenceThreshold, SetConfidenceThreshold

    def GetClusteringThreshold(self) -> float:
        return self._clustering

    def SetClusteringThreshold(self, threshold: float) -> None:
        """Of two boxes of one size that share more than this of each, the worse is dropped."""
        self._clustering = share = check_number(threshold, "the clustering threshold", 0, 1)
        self._net.limit_overlap(share / (2 - share))

    def GetOverlayAlpha(self) -> float:
        return self._alpha

    def SetOverlayAlpha(self, alpha: float) -> None:
        """This also replaces any alphas of the colour file."""
        self._alpha = check_number(alpha, "alpha", 0, 255)
        self._colors = [(*color[:3], None) for color in self._colors]

    def GetLineWidth(self) -> float:
        return self._line_width

    def SetLineWidth(self, width: float) -> None:
        self._line_width = check_number(width, "width", 0, 1000)

    def IsTrackingEnabled(self) -> bool:
        return self._is_tracking

    def SetTrackingEnabled(self, enabled: Any) -> None:
        self._is_tracking = bool(enabled)
        if enabled:
            self._tracks = self._tracks or detection.Tracks()

    def GetTrackerType(self) -> Optional[str]:
        return "IOU" if self._tracks else None

    def SetTrackerType(self, kind: str) -> None:
        """Start tracking for "IOU", unless there is a tracker, and stop for any other word."""
        if str(kind).upper() == "KLT":
            refuse("KLT tracker", "Use 'IOU', which here also follows each box's motion.")
        if str(kind).upper() != "IOU":
            self._tracks, self._is_tracking = None, False
        elif self._tracks is None:
            self.SetTrackingEnabled(True)

    def GetTrackingParams(self) -> Dict[str, float]:
        tracks = self._tracks or detection.Tracks()
        frames = {"minFrames": tracks.min_frames, "dropFrames": tracks.drop_frames}
        return {**frames, "overlapThreshold": self._overlap}

    def SetTrackingParams(
        self, minFrames: int = -1, dropFrames: int = -1, overlapThreshold: float = -1
    ) -> None:
        """What is left out stays as it is."""
        overlap = check_number(overlapThreshold, "overlapThreshold", -1, 1)
        self._tracks = self._tracks or detection.Tracks()
        self._tracks.configure(
            self._tracks.min_frames if minFrames == -1 else minFrames,
            self._tracks.drop_frames if dropFrames == -1 else dropFrames,
        )
        if overlap >= 0 and overlap != self._overlap:
            logger.warning("The tracker's overlap has no effect: ByteTrack has limits of its own.")
            self._overlap = overlap

    def _theirs(self, found: vision.Detection, image: cudaImage) -> detection.Detection:
        if found.right >= image.width:  # a program may use an edge as a pixel's index
            found = found._replace(right=max(found.left, image.width - 1))
        if found.bottom >= image.height:
            found = found._replace(bottom=max(found.top, image.height - 1))
        class_id = self._ids[found.class_id] if self._ids else found.class_id
        theirs = detection.Detection(class_id, *map(float, found[2:]))
        theirs._found = found
        return theirs

    def _ours(self, theirs: detection.Detection, image: cudaImage) -> vision.Detection:
        edges = options.finite_numbers(theirs.ROI)
        if len(edges) != 4:
            raise option_error(theirs.ROI, "a detection's ROI", "four numbers")
        values: Any = (theirs.ClassID, self.GetClassDesc(theirs.ClassID), theirs.Confidence, *edges)
        found = theirs._found
        # Its mask and points hold only for the box and the image that it was found in.
        if found is None or list(found[3:]) != edges or not _fits(found, image):
            found = vision.Detection(*values)
        track_id = theirs.TrackID if theirs.TrackID >= 0 else None
        return found._replace(**dict(zip(found._fields, values)), track_id=track_id)

    def _color(self, class_id: int) -> Color:
        is_known = class_id < len(self._colors)
        return self._colors[class_id] if is_known else classes.voc_color(class_id + 1)


def overlay_parts(overlay: str, words: overlays.Words) -> Set[str]:
    """What to draw. As in jetson-inference, unknown words are passed over, and "" is "default"."""
    asked = re.split(r"[,|\s]+", str(overlay).lower() or "default")
    return {part for word in asked for part in words.get(word, ())}


def _fits(found: vision.Detection, image: cudaImage) -> bool:
    mask = mask_region(found)
    return mask is None or tuple(mask[0]) == image.shape[:2]
