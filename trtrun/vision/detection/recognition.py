"""The table of detector families, and which one a model is of. In doubt it is an error."""

import re
from functools import partial
from typing import Any, Callable, Iterable, List, NamedTuple, Optional

from trtrun.errors import ModelError
from trtrun.profiles import format_shape
from trtrun.support.checks import option_error
from trtrun.vision.detection import detr, grids, plain, poses, yolo
from trtrun.vision.detection.candidates import SIGMOID, SOFTMAX
from trtrun.vision.detection.decoders import Decoder, DetectorInfo
from trtrun.vision.input.conventions import IMAGENET, RAW, SIGNED_UNIT, UNIT, Settings
from trtrun.vision.outputs import describe


class Family(NamedTuple):
    """Detectors that share an output layout, and the settings that they are published with."""

    name: str
    match: Callable[[DetectorInfo], Optional[Decoder]]
    preprocessing: Settings
    nms_iou: Optional[float]  # None where the boxes are final
    layout: str  # the outputs, in words for messages
    alike: str = ""  # the families whose outputs can have the same shapes
    task: str = "detect"  # in Ultralytics' words
    threshold: Optional[float] = None  # where a score is no box's confidence; for PoseNet alone

    @property
    def is_own(self) -> bool:
        """Whether this is the caller's function."""
        return self not in DECODERS.values()


_ULTRALYTICS = {**UNIT, "resize": "letterbox", "letterbox": "center", "pad": 114}
_ANYONES = {**_ULTRALYTICS, "guess": "0..1"}  # for a layout that many publishers use
_BGR = {**RAW, "channels": "bgr"}
_YOLOX = {**_BGR, "resize": "letterbox", "pad": 114}
_TOP_LEFT = {**RAW, "resize": "letterbox", "pad": 0}


def _ultralytics(name: str, match: Any, task: str, iou: Optional[float], *words: str) -> Family:
    return Family(name, partial(match, task=task), _ULTRALYTICS, iou, words[0], words[1], task)


# fmt: off
DECODERS = {family.name: family for family in (
    Family("custom-vision", grids.custom_vision, _BGR, 0.45, "a YOLOv2 grid; see anchors="),
    Family("custom-vision-s1", plain.custom_vision_s1, RAW, None, "detected_boxes, ..."),
    Family("ssd", plain.ssd, SIGNED_UNIT, 0.45, "scores 1xNxC and boxes 1xNx4 in 0..1",
           "boxes-scores rt-detr detr"),
    Family("boxes-scores", plain.boxes_and_scores, _ANYONES, 0.7,
           "scores 1xNxC and boxes 1xNx4 in pixels", "ssd rt-detr detr"),
    _ultralytics("yolov5", yolo.yolov5, "detect", 0.45, "1xNx(5+C), 3 boxes a cell; also YOLOv6",
                 "yolox-decoded yolov8"),
    _ultralytics("yolov5-seg", yolo.yolov5, "segment", 0.45, "with prototypes", "yolov8-seg"),
    _ultralytics("yolov8", yolo.yolov8, "detect", 0.7, "1x(4+C)xN, also YOLO11 and YOLO26",
                 "yolov8-pose yolov8-obb"),
    _ultralytics("yolov8-seg", yolo.yolov8, "segment", 0.7, "with prototypes", "end-to-end-seg"),
    _ultralytics("yolov8-pose", yolo.yolov8, "pose", 0.7, "with keypoints", "yolov8 yolov8-obb"),
    _ultralytics("yolov8-obb", yolo.yolov8, "obb", 0.7, "with an angle", "yolov8 yolov8-pose"),
    _ultralytics("end-to-end", yolo.end_to_end, "detect", None, "1xKx6 in pixels",
                 "rt-detr-ultralytics"),
    _ultralytics("end-to-end-seg", yolo.end_to_end, "segment", None, "with prototypes",
                 "yolov8-seg"),
    _ultralytics("end-to-end-pose", yolo.end_to_end, "pose", None, "with keypoints", "yolov8-pose"),
    _ultralytics("end-to-end-obb", yolo.end_to_end, "obb", None, "with an angle", "yolov8-obb"),
    Family("yolov7", yolo.yolov7, _ULTRALYTICS, None, "Kx7: image, corners, class, score"),
    Family("yolox", grids.yolox, _YOLOX, 0.45, "1xNx(5+C), 1 box a cell",
           "yolox-decoded yolov5 yolov8"),
    Family("yolox-decoded", partial(grids.yolox, decoded=True), _YOLOX, 0.45,
           "a YOLOX with boxes in pixels", "yolox yolov8 yolov8-pose"),
    Family("yunet", grids.yunet, {**_YOLOX, "pad": 0}, 0.3, "cls_8, obj_8, bbox_8, ..."),
    Family("efficient-nms", plain.efficient_nms, _ANYONES, None, "a count, boxes, ...",
           "efficientdet"),
    Family("efficientdet", partial(plain.efficient_nms, y_first=True),
           {**_TOP_LEFT, "pad": (124, 116, 104)}, None, "the same, y before x", "efficient-nms"),
    Family("detectnet-v2", grids.detectnet_v2, UNIT, 0.5, "coverage 1xCxHxW and boxes 1x4CxHxW"),
    Family("detr", partial(detr.detr, scoring=SOFTMAX), IMAGENET, None,
           "logits 1xQx(C+1) for a softmax, and pred_boxes", "rt-detr"),
    Family("rt-detr", partial(detr.detr, scoring=SIGMOID), UNIT, None,
           "logits 1xQxC for sigmoids, and pred_boxes", "detr"),
    Family("rt-detr-decoded", detr.decoded, UNIT, None, "labels, boxes, scores; also D-FINE, DEIM"),
    Family("rt-detr-ultralytics", detr.ultralytics, UNIT, None, "1xQx6 in 0..1", "end-to-end"),
    Family("rf-detr", detr.rf_detr, IMAGENET, None, "dets and labels", "detr"),
    Family("movenet", poses.movenet, _TOP_LEFT, None, "1x1x17x3", task="pose", threshold=0.25),
    Family("trt-pose", poses.trt_pose, IMAGENET, None, "cmap and paf", task="pose", threshold=0.15),
)}
# fmt: on
_OTHER_NAMES = {
    **dict.fromkeys(("yolov2", "tiny-yolov2"), "custom-vision"),
    **{f"yolo11{end}": f"yolov8{end}" for end in ("", "-seg", "-pose", "-obb")},
    **dict.fromkeys(("yolo-nas", "yolo-world"), "boxes-scores"),
    **dict.fromkeys(("d-fine", "deim"), "rt-detr-decoded"),
    "peoplenet": "detectnet-v2",
}


def families(wants_poses: bool) -> List[Family]:
    """Those that a PoseNet decodes, or a DetectNet."""
    return [f for f in DECODERS.values() if (f.task == "pose" if wants_poses else not f.threshold)]


def read_family(decoder: Any, wants_poses: bool) -> Optional[Family]:
    """The family that `decoder=` names, or a new family around the caller's function."""
    if decoder is None:
        return None
    if callable(decoder):
        name = getattr(decoder, "__name__", type(decoder).__name__)
        return Family(name, lambda info: Decoder(decode=decoder), {}, None, "your own")
    for name, meaning in {**_OTHER_NAMES, **{name: name for name in DECODERS}}.items():
        if name.replace("-", "") == re.sub("[-_ ]", "", str(decoder).lower()):
            return _for_this_network(DECODERS[meaning], wants_poses)
    raise option_error(decoder, "decoder", f"a function or one of {_list(families(wants_poses))}")


def recognise(info: DetectorInfo) -> Family:
    """The one family that the outputs fit. The metadata decides first, then the labels' count."""
    task = info.stated_task
    candidates = [family for family in DECODERS.values() if task in (None, family.task)]
    if not candidates:
        raise ModelError(
            f"the model's metadata says that its task is '{task}', so it gives no boxes. Open it "
            "with ImageNet, SegNet or DepthNet, or pass decoder= a function of your own."
        )
    matches = [(family, family.match(info)) for family in candidates]
    fitting = [(family, decoder) for family, decoder in matches if decoder]
    stated = "rt-detr-ultralytics" if detr.is_stated(info) else "end-to-end" * info.is_end_to_end
    preferences: List[Callable[[Family, Decoder], Any]] = [
        lambda family, _: family.name.startswith(stated),
        lambda family, _: family.task == "pose" or not info.wants_poses,
        lambda _, decoder: not info.label_count or decoder.class_count in (info.label_count, None),
    ]
    for is_preferred in preferences:
        fitting = [match for match in fitting if is_preferred(*match)] or fitting
    if len(fitting) == 1:
        return _for_this_network(fitting[0][0], info.wants_poses)
    if fitting:
        choices = " or ".join(f"decoder='{family.name}'" for family, _ in fitting)
        raise ModelError(
            f"{_outputs(info)}, which fits more than one family. Pass {choices}. They are "
            f"{_list(family for family, _ in fitting)}."
        )
    network = "PoseNet" if info.wants_poses else "DetectNet"
    said = f"the model's metadata says that its task is '{task}', but " if task else ""
    raise ModelError(
        f"{said}{_outputs(info)}, which is no layout that {network} can be sure of. Pass decoder= "
        f"a function of your own, or one of {_list(families(info.wants_poses))}. output_names= "
        "leaves out other outputs."
    )


def decoder_for(family: Family, info: DetectorInfo) -> Decoder:
    decoder = family.match(info)
    if decoder is None:
        raise ModelError(
            f"{_outputs(info)}, which does not fit decoder '{family.name}' ({family.layout}). "
            f"decoder= takes a function of your own, or {_list(families(info.wants_poses))}."
        )
    return decoder


def likely_choices(family: Family) -> str:
    """Advice for a model that seems not to be of `family` after all."""
    alike = [f"decoder='{name}' ({DECODERS[name].layout})" for name in family.alike.split()]
    own = "a function of your own" if alike else "decoder= a function of your own"
    return f"Pass {', or '.join([*alike, own])}."


def _for_this_network(family: Family, wants_poses: bool) -> Family:
    if family in families(wants_poses):
        return family
    if wants_poses:
        raise ModelError(
            f"a '{family.name}' model gives no keypoints. Open it with DetectNet (trtrun "
            f"detectnet), or pass decoder= a function of your own, or {_list(families(True))}."
        )
    raise ModelError(
        f"a '{family.name}' model gives no boxes. Open it with PoseNet (trtrun posenet)."
    )


def _list(some: Iterable[Family]) -> str:
    return ", ".join(f"'{family.name}' ({family.layout})" for family in some)


def _outputs(info: DetectorInfo) -> str:
    return f"for an image of {format_shape(info.size)} the model gives {describe(info.outputs)}"
