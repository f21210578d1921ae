"""For each task of the ROS 2 node: how it runs on a frame, and the messages that it gives."""

import argparse
import collections
import copy
from typing import Any, Callable, Dict, NamedTuple, Tuple

import numpy as np
from sensor_msgs.msg import Image

from trtrun.ros import vision_messages
from trtrun.ros.images import classes_message, image_message, picture_message
from trtrun.vision import DepthNet, DetectNet, ImageNet, PoseNet, SegNet, Tracker
from trtrun.vision.detection.result import mask_region


class Frame(NamedTuple):
    topic: str
    header: Any
    image: np.ndarray
    pixel_format: str


# {the last part of a topic's name: (its type, what makes its message from a frame and its result)}
Outputs = Dict[str, Tuple[Any, Callable[[Frame, Any], Any]]]


class Task:
    """Borrows a network. It reads `args` anew for each frame, so the `tunable` ones may change."""

    network: Any
    tunable: Tuple[str, ...] = ()

    def __init__(self, net: Any, args: argparse.Namespace) -> None:
        self.net, self.args = net, args

    def run(self, frame: Frame) -> Any:
        return self.net.run(frame.image, pixel_format=frame.pixel_format)

    def outputs(self) -> Outputs:
        return {"overlay": (Image, self._overlay)}

    def _draw(self, frame: Frame, result: Any) -> np.ndarray:
        return self.net.overlay(frame.image, result, pixel_format=frame.pixel_format)

    def _overlay(self, frame: Frame, result: Any) -> Any:
        return picture_message(Image, self._draw(frame, result), frame.header)

    def _name_of(self, found: Any) -> str:
        return (self.args.class_id == "label" and found.label) or str(found.class_id)


class Detector(Task):
    network: Any = DetectNet

    def __init__(self, net: Any, args: argparse.Namespace) -> None:
        super().__init__(net, args)
        args.threshold = net.threshold  # a model's family may have chosen it
        # A Tracker keeps its threshold, and a new one would give out the same ids again.
        self.tunable = ("overlay", "alpha") + (() if args.tracking else ("threshold",))
        if args.tracking:
            unused = Tracker(args.input_rate, threshold=net.threshold)  # refuses bad values now
            self._trackers: Dict[str, Tracker] = collections.defaultdict(
                lambda: copy.deepcopy(unused)
            )
            net.threshold = min(net.threshold, Tracker.DETECTOR_THRESHOLD)

    def run(self, frame: Frame) -> Any:
        if self.args.tracking:
            return self._trackers[frame.topic].update(super().run(frame))
        self.net.threshold = self.args.threshold
        return super().run(frame)

    def outputs(self) -> Outputs:
        return {
            "detections": (vision_messages.Detection2DArray, self._detections),
            "instances": (Image, self._instances),
            "keypoints": (Image, self._keypoints),
            **super().outputs(),
        }

    def _detections(self, frame: Frame, found: Any) -> Any:
        return vision_messages.detections_message(found, self._name_of, frame.header)

    def _instances(self, frame: Frame, found: Any) -> Any:
        rows, width = frame.image.shape[:2]
        numbers = np.zeros((rows * 2 // 3 if frame.pixel_format == "nv12" else rows, width), "<u2")
        for index in reversed(range(len(found))):  # the best lies on top
            region = mask_region(found[index])
            if region:
                _, box, mask = region
                numbers[box][mask] = index + 1
        return image_message(Image, numbers, "mono16", frame.header)

    def _keypoints(self, frame: Frame, found: Any) -> Any:
        rows = [one.keypoints for one in found if one.keypoints is not None]
        points = np.array(rows, "<f4") if rows else np.empty((0, 0, 3), "<f4")
        return image_message(Image, points, "32FC3", frame.header)

    def _draw(self, frame: Frame, result: Any) -> np.ndarray:
        style = self.args.overlay, self.args.alpha
        return self.net.overlay(frame.image, result, *style, pixel_format=frame.pixel_format)


class PoseFinder(Detector):
    network = PoseNet


class Segmenter(Task):
    network = SegNet
    tunable = ("alpha", "filter_mode")

    def outputs(self) -> Outputs:
        return {"classes": (Image, self._classes), **super().outputs()}

    def _classes(self, frame: Frame, result: Any) -> Any:
        return classes_message(Image, result.classes, len(self.net.labels), frame.header)

    def _draw(self, frame: Frame, result: Any) -> np.ndarray:
        return result.overlay(self.args.alpha, self.args.filter_mode)


class DepthEstimator(Task):
    network = DepthNet

    def outputs(self) -> Outputs:
        return {"depth": (Image, self._depth), **super().outputs()}

    def _depth(self, frame: Frame, result: Any) -> Any:
        return image_message(Image, result.values, "32FC1", frame.header)

    def _draw(self, frame: Frame, result: Any) -> np.ndarray:
        return result.picture(self.args.limits)


class Classifier(Task):
    network = ImageNet
    tunable = ("threshold",)

    def run(self, frame: Frame) -> Any:
        top = self.args.top or len(self.net.labels)
        best = self.net.classify(frame.image, top, pixel_format=frame.pixel_format)
        return [prediction for prediction in best if prediction.score >= self.args.threshold]

    def outputs(self) -> Outputs:
        return {"classification": (vision_messages.Classification, self._best), **super().outputs()}

    def _best(self, frame: Frame, result: Any) -> Any:
        return vision_messages.classification_message(result, self._name_of, frame.header)


TASKS = {
    kind.network.__name__.lower(): kind
    for kind in (Detector, PoseFinder, Segmenter, DepthEstimator, Classifier)
}
