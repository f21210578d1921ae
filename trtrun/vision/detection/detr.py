"""The DETR family: a fixed set of queries, each with one box, and no need for suppression."""

from typing import Dict, Optional, Tuple

import numpy as np

from trtrun.profiles import TensorInfo
from trtrun.vision.detection.candidates import SIGMOID, SOFTMAX, Columns, Head
from trtrun.vision.detection.decoders import Decoder, DetectorInfo, centred, in_pixels
from trtrun.vision.detection.objects import one_plane_each
from trtrun.vision.detection.yolo import stated_head
from trtrun.vision.input.conventions import IMAGENET, Settings
from trtrun.vision.input.preprocessing import Size
from trtrun.vision.outputs import Outputs

# The model's own size, as (width, height), gives boxes in the input's pixels.
EXTRA_INPUTS = {"orig_target_sizes": lambda placement: placement.size[::-1]}

_MOST_OBJECTS = 300
# By `model_type` in Hugging Face's config.json.
_REAL_TIME_TYPES = ("rt_detr", "rt_detr_v2", "d_fine")
_IMAGENET_TYPES = ("conditional_detr", "deformable_detr", "dab-detr")
_SCORING_OF_TYPE = {
    **dict.fromkeys(("detr", "yolos", "table-transformer"), SOFTMAX),
    **dict.fromkeys(_REAL_TIME_TYPES + _IMAGENET_TYPES, SIGMOID),
}


def is_detr(info: DetectorInfo) -> bool:
    """Whether the outputs have a DETR's names. Two that the caller names mean an SSD."""
    has_names = "pred_boxes" in info.outputs and {"logits", "pred_logits"} & set(info.outputs)
    return bool(has_names) and not (info.outputs_are_named and _stated_scoring(info) is None)


def detr(info: DetectorInfo, scoring: int) -> Optional[Decoder]:
    """Logits and boxes. Their names and shapes are the same for either `scoring`."""
    logits = "logits" if "logits" in info.outputs else "pred_logits"
    pair = _queries(info, logits, "pred_boxes")
    is_likely = is_detr(info) and _stated_scoring(info) in (None, scoring)
    if pair is None or not (info.family_is_named or is_likely):
        return None
    classes = pair[0].shape[2] - (scoring == SOFTMAX)
    if not classes:
        return None
    settings = _scaling(info, is_real_time=False) if scoring == SIGMOID else None
    return _decoder(info, *pair, classes, scoring)._replace(preprocessing=settings)


def rf_detr(info: DetectorInfo) -> Optional[Decoder]:
    """Its `labels` are logits. The last is the background's, but for the COCO checkpoints."""
    pair = _queries(info, "labels", "dets")
    if pair is None:
        return None
    _, queries, slots = pair[0].shape
    decoder = _decoder(info, *pair, slots - (info.label_count == slots - 1), SIGMOID)
    masks = [x for x in info.float_outputs(4) if x.name == "masks" and x.shape[1] == queries]
    return decoder._replace(planes=masks[0], extras=_own_planes) if masks else decoder


def ultralytics(info: DetectorInfo) -> Optional[Decoder]:
    """Rows of a box, a score and a class; in older exports, of a box and each class's score."""
    output = info.only_table()
    if output is None or output.shape[2] < 5 or not (info.family_is_named or is_stated(info)):
        return None
    _, queries, width = output.shape
    boxes = in_pixels(info.size, centred)
    if width == 6 and ("head" in info.metadata or info.label_count != 2):
        return Decoder(None, [stated_head(output)], boxes)
    head = Head(Columns(output, 0, 4), None, Columns(output, 4, width - 4), queries)
    return Decoder(width - 4, [head], boxes)


def is_stated(info: DetectorInfo) -> bool:
    """Whether the metadata is that of Ultralytics' RT-DETR."""
    said = info.metadata.get("head") or info.metadata.get("description")
    return info.is_ultralytics and "rtdetr" in str(said).lower().replace("-", "")


def decoded(info: DetectorInfo) -> Optional[Decoder]:
    """The exports of RT-DETR's, D-FINE's and DEIM's own repositories, which score their boxes."""
    names = ("boxes", "scores", "labels")
    ranks = [len(info.outputs[name].shape) for name in names if name in info.outputs]
    if ranks != [3, 2, 2] or info.outputs["boxes"].shape[2] != 4 or len(info.outputs) != 3:
        return None

    def decode(outputs: Outputs, size: Size) -> Tuple[np.ndarray, ...]:
        return tuple(outputs[name][0] for name in names)

    is_real_time = not set(EXTRA_INPUTS).isdisjoint(info.input_names)
    return Decoder(decode=decode, preprocessing=_scaling(info, is_real_time))


def _scaling(info: DetectorInfo, is_real_time: bool) -> Settings:
    """RT-DETR and its heirs take 0..1, but other DETRs with the same outputs take ImageNet's.

    So does DEIMv2 from size S on. There two convolutions read the image: a vision transformer's
    patch embedding, and a stem for the detail.
    """
    model_type = info.metadata.get("model_type")
    if model_type in _REAL_TIME_TYPES + _IMAGENET_TYPES:
        return IMAGENET if model_type in _IMAGENET_TYPES else {}
    if info.first_operators.count("Conv") > 1:
        return {**IMAGENET, "guess": "ImageNet's"}
    return {} if is_real_time and info.operators else {"guess": "0..1"}


def _stated_scoring(info: DetectorInfo) -> Optional[int]:
    # GridSample is deformable attention, and each DETR that has it is trained with sigmoids.
    by_graph = SIGMOID if "GridSample" in info.operators else None
    return _SCORING_OF_TYPE.get(str(info.metadata.get("model_type")), by_graph)


def _queries(
    info: DetectorInfo, logits: str, boxes: str
) -> Optional[Tuple[TensorInfo, TensorInfo]]:
    """The outputs of logits and of boxes: by these names, or else the only two tables."""
    tables = {output.name: output for output in info.float_outputs(3)}
    if logits in tables and boxes in tables:
        pair = [tables[logits], tables[boxes]]
    else:
        pair = sorted(tables.values(), key=lambda output: output.shape[2] == 4)
        if len(pair) != 2 or not info.family_is_named:
            return None
    fits = pair[1].shape == (1, pair[0].shape[1], 4) and min(pair[0].shape) > 0
    return (pair[0], pair[1]) if fits else None


def _decoder(
    info: DetectorInfo, logits: TensorInfo, boxes: TensorInfo, classes: int, scoring: int
) -> Decoder:
    queries = logits.shape[1]
    no_object = Columns(logits, classes, 1) if scoring == SOFTMAX else None
    parts = (Columns(boxes, 0, 4), no_object, Columns(logits, 0, classes))
    head = Head(*parts, queries, scoring=scoring, each_class=scoring == SIGMOID)
    return Decoder(classes, [head], in_pixels(info.size, centred), most=max(queries, _MOST_OBJECTS))


def _own_planes(index: np.ndarray, rows: np.ndarray) -> Dict[str, np.ndarray]:
    return {"mixes": one_plane_each(index)}
