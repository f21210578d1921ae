"""Detectors that give their boxes ready made, in an output beside the scores."""

from typing import Optional, Tuple

import numpy as np

from trtrun.profiles import TensorInfo, volume
from trtrun.vision.detection import detr
from trtrun.vision.detection.candidates import Columns, Head
from trtrun.vision.detection.decoders import Decoder, DetectorInfo, as_they_are, in_pixels
from trtrun.vision.input.preprocessing import Size
from trtrun.vision.outputs import Outputs


def _scores_and_boxes(info: DetectorInfo) -> Optional[Tuple[TensorInfo, TensorInfo]]:
    pair = info.float_outputs(3)
    if len(pair) != 2 or len(info.outputs) != 2:
        return None
    if pair[1].shape[2] != 4 or (pair[0].shape[2] == 4 and "box" in pair[0].name.lower()):
        pair.reverse()
    scores, boxes = pair
    if boxes.shape != (1, scores.shape[1], 4) or min(scores.shape) < 1:
        return None
    return (scores, boxes) if info.family_is_named or not detr.is_detr(info) else None


def ssd(info: DetectorInfo) -> Optional[Decoder]:
    """An SSD's scores and boxes. Its class ids leave out the background column."""
    pair = _scores_and_boxes(info)
    if pair is None or pair[0].shape[2] < 2:
        return None
    scores, boxes = pair
    _, count, width = scores.shape
    is_named = "box" in boxes.name.lower() and any(
        word in scores.name.lower() for word in ("score", "conf")
    )
    # An SSD has several priors in each cell, so never as few boxes as an anchor-free head.
    is_likely = (is_named or info.outputs_are_named) and not info.strides_for(count)
    if not (is_likely or info.family_is_named):
        return None
    head = Head(Columns(boxes, 0, 4), None, Columns(scores, 1, width - 1), count)
    return Decoder(width - 1, [head], in_pixels(info.size, as_they_are))


def boxes_and_scores(info: DetectorInfo) -> Optional[Decoder]:
    """Corners in pixels, and a probability for each class, as YOLO-NAS and YOLO-World give."""
    pair = _scores_and_boxes(info)
    if pair is None or not (info.family_is_named or info.strides_for(pair[0].shape[1])):
        return None
    scores, boxes = pair
    _, count, width = scores.shape
    head = Head(Columns(boxes, 0, 4), None, Columns(scores, 0, width), count)
    return Decoder(width, [head], as_they_are)


def custom_vision_s1(info: DetectorInfo) -> Optional[Decoder]:
    names = ("detected_boxes", "detected_scores", "detected_classes")
    if set(info.outputs) != set(names):
        return None

    def decode(outputs: Outputs, size: Size) -> Tuple[np.ndarray, ...]:
        boxes, scores, class_ids = (outputs[name] for name in names)
        return boxes.reshape(-1, 4) * np.array(size[::-1] * 2), scores.ravel(), class_ids.ravel()

    return Decoder(decode=decode)


def efficient_nms(info: DetectorInfo, y_first: bool = False) -> Optional[Decoder]:
    """The EfficientNMS plugin's four outputs. Their names vary, so type and shape tell which."""
    boxes, scores = info.float_outputs(3), info.float_outputs(2)
    whole = [output for output in info.outputs.values() if output.dtype.kind == "i"]
    if (len(info.outputs), len(boxes), len(scores), len(whole)) != (4, 1, 1, 2):
        return None
    count, class_ids = sorted(whole, key=lambda x: (volume(x.shape) != 1, "num" not in x.name))
    if volume(count.shape) != 1 or boxes[0].shape != (*scores[0].shape, 4):
        return None
    if class_ids.shape != scores[0].shape:
        return None

    # The plugin keeps the order of its input, and TensorFlow's detectors put y before x.
    of_tensorflow = [info.channels_last, boxes[0].name == "detection_boxes"]
    if y_first != all(of_tensorflow) and not info.family_is_named:
        return None

    def decode(outputs: Outputs, size: Size) -> Tuple[np.ndarray, ...]:
        valid = max(0, int(outputs[count.name].ravel()[0]))
        corners, *rest = (outputs[x.name][0, :valid] for x in (boxes[0], scores[0], class_ids))
        return (corners[:, [1, 0, 3, 2]] if y_first else corners, *rest)

    is_unclear = any(of_tensorflow) and not all(of_tensorflow)
    return Decoder(decode=decode, doubt="its boxes may have y before x" if is_unclear else "")
