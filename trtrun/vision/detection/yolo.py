"""The YOLOs of Ultralytics' layouts, with their masks, keypoints and angles, and YOLOv7's rows."""

from typing import Any, Dict, NamedTuple, Optional, Tuple

import numpy as np

from trtrun.profiles import TensorInfo
from trtrun.vision import options
from trtrun.vision.detection.boxes import oriented_corners
from trtrun.vision.detection.candidates import STATED, Columns, Head
from trtrun.vision.detection.decoders import Decoder, DetectorInfo, as_they_are, centred
from trtrun.vision.detection.objects import with_scores
from trtrun.vision.detection.skeletons import skeleton_for
from trtrun.vision.input import conventions
from trtrun.vision.input.preprocessing import Size
from trtrun.vision.outputs import Outputs

_MOST_FINAL_BOXES = 1000
_COCO_POSE = 17 * 3  # values


class _Extras(NamedTuple):
    """What a task adds to the end of each candidate, and the fields that it adds to a `Decoder`."""

    length: int
    fields: Dict[str, Any]

    def columns(self, output: TensorInfo, width: int) -> Optional[Columns]:
        return Columns(output, width - self.length, self.length) if self.length else None


def yolov5(info: DetectorInfo, task: str = "detect") -> Optional[Decoder]:
    output = _beside_prototypes(info, task).only_table()
    if output is None or not (info.family_is_named or info.strides_for(output.shape[1], 3)):
        return None
    _, count, width = output.shape
    extras = _extras(info, task, width - 5)
    if extras is None or width - 5 <= extras.length:
        return None
    classes = Columns(output, 5, width - 5 - extras.length)
    parts = (Columns(output, 0, 4), Columns(output, 4, 1), classes)
    head = Head(*parts, count, extras=extras.columns(output, width))
    return Decoder(classes.length, [head], centred, **extras.fields)


def yolov8(info: DetectorInfo, task: str = "detect") -> Optional[Decoder]:
    output = _beside_prototypes(info, task).only_table()
    if output is None:
        return None
    _, width, count = output.shape
    values_first = bool(info.strides_for(count))
    if not values_first:
        # Some exports transpose it, which gives it the shape of a YOLOX with one class less.
        if info.strides_for(width) and (info.family_is_named or info.is_ultralytics):
            width, count = count, width
        elif info.family_is_named or (info.stated_task and width < count):
            values_first = width <= count
            width, count = sorted((width, count))
        else:
            return None
    extras = _extras(info, task, width - 4)
    if extras is None or width - 4 <= extras.length:
        return None
    classes = Columns(output, 4, width - 4 - extras.length)
    is_stated = info.stated_task and info.stated_classes and not info.family_is_named
    if is_stated and info.stated_classes != classes.length:
        return None
    parts = (Columns(output, 0, 4), None, classes)
    head = Head(*parts, count, values_first=values_first, extras=extras.columns(output, width))
    return Decoder(classes.length, [head], centred, **extras.fields)


def end_to_end(info: DetectorInfo, task: str = "detect") -> Optional[Decoder]:
    output = _beside_prototypes(info, task).only_output(3)
    if output is None:
        return None
    _, count, width = output.shape
    is_raw = count > _MOST_FINAL_BOXES or info.strides_for(count) or info.strides_for(count, 3)
    if (is_raw or info.strides_for(width)) and not (info.family_is_named or info.is_end_to_end):
        return None
    extras = _extras(info, task, width - 6, with_classes=False)
    if extras and width < 0 and (info.family_is_named or info.is_end_to_end):
        width = 6 + extras.length  # embedded suppression can hide all of a dynamic export's dims
    if extras is None or extras.length != width - 6:
        return None
    head = stated_head(output)._replace(extras=extras.columns(output, width))
    return Decoder(None, [head], as_they_are, **extras.fields)


def stated_head(output: TensorInfo) -> Head:
    """The head of an output whose rows begin with a box, a score and a class id."""
    parts = (Columns(output, 0, 4), Columns(output, 4, 1), Columns(output, 5, 1))
    return Head(*parts, output.shape[1], scoring=STATED)


def yolov7(info: DetectorInfo) -> Optional[Decoder]:
    output = info.only_output(2)
    if output is None or output.shape[1] != 7:
        return None
    name = output.name

    def decode(outputs: Outputs, size: Size) -> Tuple[np.ndarray, ...]:
        rows = outputs[name]
        return rows[:, 1:5], rows[:, 6], rows[:, 5]

    return Decoder(decode=decode)


def _beside_prototypes(info: DetectorInfo, task: str) -> DetectorInfo:
    prototypes = info.float_outputs(4)
    return info.without(prototypes[0]) if task == "segment" and prototypes else info


def _extras(
    info: DetectorInfo, task: str, room: int, with_classes: bool = True
) -> Optional[_Extras]:
    """A task's extras, if the model may have them in the last `room` values of each candidate."""
    is_stated = info.family_is_named or info.stated_task == task
    if task == "segment":
        prototypes = info.float_outputs(4)
        if not prototypes or min(prototypes[0].shape) < 1:
            return None
        return _Extras(prototypes[0].shape[1], {"extras": _mixes, "planes": prototypes[0]})
    if task == "obb":
        return _Extras(1, {"extras": _oriented}) if is_stated else None
    if task == "pose":
        stated = options.finite_numbers(conventions.parse_metadata(info.metadata, "kpt_shape"))
        if len(stated) == 2 and stated[0] >= 1 and stated[1] in (2, 3):
            return _keypoints(info, int(stated[0]), int(stated[1]))
        for classes in (info.label_count or 1, 1) if with_classes else (0,):
            length = room - classes
            # With no labels to count, 56 values are just as well a detector of 52 classes.
            is_likely = length == _COCO_POSE and classes in (0, info.label_count)
            if length > 0 and length % 3 == 0 and (is_stated or info.wants_poses or is_likely):
                return _keypoints(info, length // 3, 3)
        return None
    return _Extras(0, {})


def _keypoints(info: DetectorInfo, points: int, values: int) -> _Extras:
    def read(index: np.ndarray, rows: np.ndarray) -> Dict[str, np.ndarray]:
        return {"keypoints": with_scores(rows[:, 4:].reshape(-1, points, values))}

    skeleton = skeleton_for(points, info.skeleton)
    return _Extras(points * values, {"extras": read, "skeleton": skeleton})


def _mixes(index: np.ndarray, rows: np.ndarray) -> Dict[str, np.ndarray]:
    return {"mixes": np.column_stack([np.zeros(len(rows), np.float32), rows[:, 4:]])}


def _oriented(index: np.ndarray, rows: np.ndarray) -> Dict[str, np.ndarray]:
    corners = oriented_corners(rows[:, :2], rows[:, 2:4], rows[:, 4])
    return {"corners": corners, "boxes": np.hstack([corners.min(axis=1), corners.max(axis=1)])}
