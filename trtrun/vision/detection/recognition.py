"""Which family a detector belongs to. When in doubt it is an error, never a guess."""

import re
from typing import Any, Callable, NamedTuple, Optional

from trtrun.errors import ModelError
from trtrun.profiles import format_shape
from trtrun.support.checks import option_error
from trtrun.vision.detection import decoders
from trtrun.vision.detection.decoders import Decoder, DetectorInfo
from trtrun.vision.input.conventions import RAW, SIGNED_UNIT, UNIT, Settings
from trtrun.vision.outputs import describe


class Family(NamedTuple):
    """Detectors that share an output layout, and the settings that they are published with."""

    name: str
    match: Callable[[DetectorInfo], Optional[Decoder]]
    preprocessing: Settings
    nms_iou: Optional[float]  # None where the boxes are final
    layout: str  # the outputs, in words for messages


_ULTRALYTICS = {**UNIT, "resize": "letterbox", "letterbox": "center", "pad": 114}
_BGR = {**RAW, "channels": "bgr"}
_YOLOX = {**_BGR, "resize": "letterbox", "pad": 114}

DECODERS = {
    family.name: family
    for family in (
        Family("custom-vision", decoders.custom_vision, _BGR, 0.45, "a YOLOv2 grid; see anchors="),
        Family("custom-vision-s1", decoders.custom_vision_s1, RAW, None, "detected_boxes, ..."),
        Family("ssd", decoders.ssd, SIGNED_UNIT, 0.45, "scores 1xNxC and boxes 1xNx4"),
        Family("yolov5", decoders.yolov5, _ULTRALYTICS, 0.45, "1xNx(5+C), 3 boxes a cell"),
        Family("yolov8", decoders.yolov8, _ULTRALYTICS, 0.7, "1x(4+C)xN, also YOLO11"),
        Family("yolox", decoders.yolox, _YOLOX, 0.45, "1xNx(5+C), 1 box a cell"),
        Family("yolox-decoded", decoders.yolox_decoded, _YOLOX, 0.45, "the same, in pixels"),
        Family("yunet", decoders.yunet, {**_YOLOX, "pad": 0}, 0.3, "cls_8, obj_8, bbox_8, ..."),
        Family("end-to-end", decoders.end_to_end, _ULTRALYTICS, None, "1xKx6"),
        Family("efficient-nms", decoders.efficient_nms, _ULTRALYTICS, None, "a count, boxes, ..."),
    )
}
_OTHER_NAMES = {"yolov2": "custom-vision", "tiny-yolov2": "custom-vision", "yolo11": "yolov8"}
_CHOICES = ", ".join(f"'{family.name}' ({family.layout})" for family in DECODERS.values())


def read_family(decoder: Any) -> Optional[Family]:
    """The family that `decoder=` names, or a new family around the caller's function."""
    if decoder is None:
        return None
    if callable(decoder):
        name = getattr(decoder, "__name__", type(decoder).__name__)
        return Family(name, lambda info: Decoder(decode=decoder), {}, None, "your own")
    for name, meaning in {**_OTHER_NAMES, **{name: name for name in DECODERS}}.items():
        if name.replace("-", "") == re.sub("[-_ ]", "", str(decoder).lower()):
            return DECODERS[meaning]
    raise option_error(decoder, "decoder", f"a function or one of {_CHOICES}")


def recognise(info: DetectorInfo, label_count: Optional[int]) -> Family:
    """The one family that the outputs fit. Where several do, the number of labels may decide."""
    task = info.metadata.get("task", "detect")
    if info.is_ultralytics and task != "detect":
        raise ModelError(
            f"the model's metadata says that its task is '{task}', but DetectNet decodes plain "
            "detectors. Pass decoder= a function of your own."
        )
    matches = [(family, family.match(info)) for family in DECODERS.values()]
    fitting = [family for family, decoder in matches if decoder]
    if len(fitting) > 1 and label_count:
        counted = [
            f for f, decoder in matches if decoder and decoder.class_count in (label_count, None)
        ]
        fitting = counted or fitting
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        choices = " or ".join(f"decoder='{family.name}'" for family in fitting)
        raise ModelError(f"{_outputs(info)}, which fits more than one family. Pass {choices}.")
    raise ModelError(
        f"{_outputs(info)}, which is no layout that DetectNet can be sure of. Pass decoder= a "
        f"function of your own, or one of {_CHOICES}. output_names= leaves out other outputs."
    )


def decoder_for(family: Family, info: DetectorInfo) -> Decoder:
    decoder = family.match(info)
    if decoder is None:
        raise ModelError(
            f"{_outputs(info)}, which does not fit decoder '{family.name}' ({family.layout}). "
            f"The choices are a function of your own, or {_CHOICES}."
        )
    return decoder


def _outputs(info: DetectorInfo) -> str:
    return f"for an image of {format_shape(info.size)} the model gives {describe(info.outputs)}"
