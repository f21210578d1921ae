"""Results as vision_msgs, whose fields moved after Foxy and again after Galactic."""

import math
from typing import Any, Callable, Sequence, Tuple

import numpy as np
from vision_msgs import msg

from trtrun.vision import Detection, Prediction

NameOf = Callable[[Any], str]  # what a Detection's or a Prediction's class is called in a message

Classification = getattr(msg, "Classification", None) or msg.Classification2D
Detection2DArray = msg.Detection2DArray
LabelInfo = getattr(msg, "LabelInfo", None)  # from vision_msgs 4.1

_UNLABELED = 65535  # LabelInfo keeps this id for itself


def detections_message(found: Sequence[Detection], name_of: NameOf, header: Any) -> Any:
    detections = [_detection(one, name_of(one), header) for one in found]
    return Detection2DArray(header=header, detections=detections)


def classification_message(best: Sequence[Prediction], name_of: NameOf, header: Any) -> Any:
    results = [_with_class(msg.ObjectHypothesis(), name_of(one), one.score) for one in best]
    return Classification(header=header, results=results)


def labels_message(labels: Sequence[str], threshold: float) -> Any:
    named = enumerate(labels[:_UNLABELED])
    classes = [msg.VisionClass(class_id=number, class_name=label) for number, label in named]
    return msg.LabelInfo(class_map=classes, threshold=float(threshold))


def _detection(found: Detection, name: str, header: Any) -> Any:
    result = _with_class(msg.ObjectHypothesisWithPose(), name, found.score)
    message = msg.Detection2D(header=header, results=[result])
    box = message.bbox
    point = getattr(box.center, "position", box.center)
    point.x, point.y, box.size_x, box.size_y, box.center.theta = map(float, _box(found))
    if found.track_id is not None:
        if hasattr(message, "tracking_id"):
            message.tracking_id, message.is_tracking = str(found.track_id), True
        else:
            message.id = str(found.track_id)
    return message


def _with_class(result: Any, name: str, score: float) -> Any:
    hypothesis = getattr(result, "hypothesis", result)
    setattr(hypothesis, "class_id" if hasattr(hypothesis, "class_id") else "id", name)
    hypothesis.score = float(score)
    return result


def _box(found: Detection) -> Tuple[float, ...]:
    """The centre, the size and the angle, which is counterclockwise as the picture is seen."""
    if found.corners is None:
        return (*found.center, found.width, found.height, 0)
    sides = found.corners[1:3] - found.corners[:2]
    along, across = sorted(sides, key=lambda side: math.atan2(abs(side[1]), abs(side[0])))
    x, y = -along if along[0] < 0 else along
    return (*found.corners.mean(axis=0), np.hypot(x, y), np.hypot(*across), math.atan2(-y, x))
