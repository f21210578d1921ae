"""Pose estimation."""

from typing import Any, List, Optional, Sequence, Tuple

import numpy as np

from trtrun.vision.detection import overlay
from trtrun.vision.detection.detectnet import DetectNet
from trtrun.vision.detection.result import Detection
from trtrun.vision.detection.skeletons import Skeleton, read_skeleton

_USUAL_THRESHOLD = 0.5


class PoseNet(DetectNet):
    """Finds poses with a YOLO pose model, MoveNet or trt_pose. Each `Detection` has `keypoints`.

    Args:
        threshold: The least score that is reported, from 0 to 1. Default: 0.5, or 0.25 for MoveNet,
            or 0.15 for trt_pose, which holds each point and each link to it.
        skeleton: The links between points: pairs that count from 0, or the path of a JSON file
            such as trt_pose's human_pose.json. Default: a human body's, for 17 or 18 points.

    The other arguments are `DetectNet`'s.

    Attributes:
        keypoint_names: Each point's name, where they are known.
        links: The pairs of points that `overlay` joins.
    """

    _wants_poses = True
    _overlay_words = overlay.POSENET_WORDS

    def __init__(
        self,
        model: Any,
        labels: Any = None,
        colors: Any = None,
        *,
        threshold: Optional[float] = None,
        skeleton: Any = None,
        **options: Any,
    ) -> None:
        self._given_skeleton = None if skeleton is None else read_skeleton(skeleton)
        first = _USUAL_THRESHOLD if threshold is None else threshold
        super().__init__(model, labels, colors, threshold=first, **options)
        if threshold is None and self._family.threshold:
            self.threshold = self._family.threshold
        known = self._decoders[self.sizes[0]].skeleton or self._given_skeleton or Skeleton([], [])
        self.keypoint_names: List[str] = list(known.names)
        self.links: List[Tuple[int, int]] = list(known.links)

    def overlay(
        self,
        image: Any,
        detections: Sequence[Detection],
        show: str = "links,keypoints",
        alpha: float = 120,
        *,
        pixel_format: Optional[str] = None,
    ) -> np.ndarray:
        """Return a new RGB picture of `image`, with its poses drawn on it.

        `show` lists what to draw: "links", "keypoints", "box", "labels", "conf" or "none". The
        other arguments are as in `DetectNet.overlay`.
        """
        return super().overlay(image, detections, show, alpha, pixel_format=pixel_format)
