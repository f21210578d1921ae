"""The detector families. Each function returns a `Decoder` if the model fits, else None."""

from typing import Any, Callable, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.errors import ModelError
from trtrun.profiles import TensorInfo, volume
from trtrun.support.checks import option_error
from trtrun.vision import options
from trtrun.vision.detection.candidates import GEOMETRIC_MEAN, LOGITS, Columns, Head
from trtrun.vision.input import conventions
from trtrun.vision.input.preprocessing import Size
from trtrun.vision.outputs import Outputs, sigmoid

CUSTOM_VISION_ANCHORS = ((0.573, 0.677), (1.87, 2.06), (3.34, 5.47), (7.88, 3.53), (9.77, 9.17))

_STRIDES = ((8, 16, 32), (8, 16, 32, 64))
_MOST_FINAL_BOXES = 1000
_LARGEST_LOG_SIZE = 16.0


class DetectorInfo(NamedTuple):
    """What is known of a detector at one input size. Outputs have a batch axis of 1."""

    outputs: Mapping[str, TensorInfo]
    size: Size
    metadata: Mapping[str, Any]
    operators: Sequence[str]  # none for a plan
    anchors: Optional[np.ndarray]
    outputs_are_named: bool  # the caller passed output_names=
    family_is_named: bool  # the caller passed decoder=, so only the shapes need to fit

    def float_outputs(self, rank: int) -> List[TensorInfo]:
        return [
            output
            for output in self.outputs.values()
            if len(output.shape) == rank and output.dtype in (np.float32, np.float16)
        ]

    def only_output(self, rank: int) -> Optional[TensorInfo]:
        """The only output, besides the raw heads that some YOLOv5 exports add."""
        found = self.float_outputs(rank)
        return (
            found[0] if len(found) == 1 == len(self.outputs) - len(self.float_outputs(5)) else None
        )

    def only_table(self) -> Optional[TensorInfo]:
        """The only output, if it is a 1 x A x B table of known size."""
        output = self.only_output(3)
        return output if output and output.shape[0] == 1 and min(output.shape) > 0 else None

    def strides_for(self, candidates: int, per_cell: int = 1) -> Optional[Tuple[int, ...]]:
        """The strides of the feature maps that give this many candidates at this input size."""
        for strides in _STRIDES:
            if candidates == per_cell * sum(volume(_grid(self.size, s)) for s in strides):
                return strides
        return None

    @property
    def is_ultralytics(self) -> bool:
        return self.metadata.get("author") == "Ultralytics" or "output0" in self.outputs


class Decoder(NamedTuple):
    """Turns outputs into boxes, as corners in the input's pixels, in one of two ways.

    A dense head has thousands of candidates. `heads` says where their scores lie, and
    `corners(indices, box values)` decodes those that pass the threshold. Any other model has
    `decode(outputs, input size)`, which returns boxes, scores and class ids.
    """

    class_count: Optional[int] = None
    heads: Sequence[Head] = ()
    corners: Any = None
    decode: Any = None


def _grid(size: Size, stride: int) -> Size:
    return (-(-size[0] // stride), -(-size[1] // stride))


def _cells(grid: Size) -> np.ndarray:
    """The (column, row) of each cell of a grid, row by row."""
    return np.indices(grid, np.float32).reshape(2, -1)[::-1].T


def _from_centres(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    halves = sizes / 2
    return np.concatenate([centres - halves, centres + halves], axis=1)


def _centred(index: np.ndarray, box: np.ndarray) -> np.ndarray:
    return _from_centres(box[:, :2], box[:, 2:])


def _from_cells(size: Size, strides: Sequence[int]) -> Callable[..., np.ndarray]:
    """The `corners` of an anchor-free head, whose boxes are cell offsets and log sizes."""
    grids = [_cells(_grid(size, stride)) for stride in strides]
    cells = np.concatenate(grids)
    scales = np.repeat(np.array(strides, np.float32), [len(grid) for grid in grids])[:, None]

    def corners(index: np.ndarray, box: np.ndarray) -> np.ndarray:
        if box[:, 2:].max() > _LARGEST_LOG_SIZE:
            raise ModelError(
                "the detector's box sizes are in pixels, not the logarithms that its family gives. "
                "If it is a YOLOX that decodes them itself, pass decoder='yolox-decoded'."
            )
        centres = box[:, :2] + cells.take(index, axis=0)
        return _from_centres(centres, np.exp(box[:, 2:])) * scales.take(index, axis=0)

    return corners


def _rows_with_objectness(output: TensorInfo, corners: Any) -> Decoder:
    _, count, width = output.shape
    head = Head(Columns(output, 0, 4), Columns(output, 4, 1), Columns(output, 5, width - 5), count)
    return Decoder(width - 5, [head], corners)


def yolov5(info: DetectorInfo) -> Optional[Decoder]:
    output = info.only_table()
    if (
        output
        and output.shape[2] > 5
        and (info.family_is_named or info.strides_for(output.shape[1], 3))
    ):
        return _rows_with_objectness(output, _centred)
    return None


def _yolox(info: DetectorInfo, decoded: bool) -> Optional[Decoder]:
    output = info.only_table()
    strides = output and info.strides_for(output.shape[1])
    if not output or not strides or output.shape[2] <= 5:
        return None
    if not info.family_is_named and decoded != ("Exp" in info.operators):
        return None
    return _rows_with_objectness(output, _centred if decoded else _from_cells(info.size, strides))


def yolox(info: DetectorInfo) -> Optional[Decoder]:
    return _yolox(info, decoded=False)


def yolox_decoded(info: DetectorInfo) -> Optional[Decoder]:
    return _yolox(info, decoded=True)


def yolov8(info: DetectorInfo) -> Optional[Decoder]:
    output = info.only_table()
    if output is None:
        return None
    _, width, count = output.shape
    values_first = bool(info.strides_for(count))
    if not values_first:
        # Some exports transpose it, which gives it the shape of a YOLOX with one class less.
        if info.strides_for(width) and (info.family_is_named or info.is_ultralytics):
            width, count = count, width
        elif info.family_is_named:
            values_first = width <= count
            width, count = sorted((width, count))
        else:
            return None
    if width <= 4:
        return None
    head = Head(Columns(output, 0, 4), None, Columns(output, 4, width - 4), count, 1, values_first)
    return Decoder(width - 4, [head], _centred)


def yunet(info: DetectorInfo) -> Optional[Decoder]:
    heads = []
    outputs = {output.name: output for output in info.float_outputs(3)}
    for stride in _STRIDES[0]:
        cells, parts = volume(_grid(info.size, stride)), []
        for part, width in (("bbox", 4), ("obj", 1), ("cls", 1)):
            output = outputs.get(f"{part}_{stride}")
            if output is None or output.shape != (1, cells, width):
                return None
            parts.append(Columns(output, 0, width))
        heads.append(Head(parts[0], parts[1], parts[2], cells, scoring=GEOMETRIC_MEAN))
    return Decoder(1, heads, _from_cells(info.size, _STRIDES[0]))


def ssd(info: DetectorInfo) -> Optional[Decoder]:
    """An SSD's scores and boxes. Its class ids leave out the background column."""
    pair = info.float_outputs(3)
    if len(pair) != 2 or len(info.outputs) != 2:
        return None
    if pair[1].shape[2] != 4 or (pair[0].shape[2] == 4 and "box" in pair[0].name.lower()):
        pair.reverse()
    scores, boxes = pair
    _, count, width = scores.shape
    is_named = "box" in boxes.name.lower() and any(
        word in scores.name.lower() for word in ("score", "conf")
    )
    if boxes.shape != (1, count, 4) or count < 1 or width < 2:
        return None
    if not (is_named or info.family_is_named or info.outputs_are_named):
        return None
    scale = np.array(info.size[::-1] * 2, np.float32)
    head = Head(Columns(boxes, 0, 4), None, Columns(scores, 1, width - 1), count)
    return Decoder(width - 1, [head], lambda index, box: box * scale)


def custom_vision(info: DetectorInfo) -> Optional[Decoder]:
    output = info.only_output(4)
    if output is None or output.shape[0] != 1 or min(output.shape) < 1:
        return None
    anchors = info.anchors
    if anchors is None and not info.family_is_named and output.name != "model_outputs0":
        return None
    if anchors is None:
        stated = conventions.parse_metadata(info.metadata, "CustomVision.Postprocess.Yolo.Biases")
        anchors = read_anchors(stated if options.finite_numbers(stated) else CUSTOM_VISION_ANCHORS)
    _, channels, rows, columns = output.shape
    width, rest = divmod(channels, len(anchors))
    # Custom Vision always has class channels, so a grid without them has anchors of its own.
    if rest or width < (6 if info.anchors is None else 5):
        raise ModelError(
            f"output '{output.name}' has {channels} channels, which is not {len(anchors)} anchors "
            "x (5 + classes). Pass the model's own anchors=[(width, height), ...], in grid cells."
        )
    cells = np.tile(_cells((rows, columns)), (len(anchors), 1))
    priors = np.repeat(anchors, rows * columns, axis=0)
    scale = np.array((info.size[1] / columns, info.size[0] / rows) * 2, np.float32)

    def corners(index: np.ndarray, box: np.ndarray) -> np.ndarray:
        sizes = np.exp(np.minimum(box[:, 2:], _LARGEST_LOG_SIZE)) * priors[index]
        return _from_centres(sigmoid(box[:, :2]) + cells[index], sizes) * scale

    classes = Columns(output, 5, width - 5) if width > 5 else None
    parts = (Columns(output, 0, 4), Columns(output, 4, 1), classes)
    head = Head(*parts, rows * columns, len(anchors), values_first=True, scoring=LOGITS)
    return Decoder(max(1, width - 5), [head], corners)


def read_anchors(anchors: Any) -> np.ndarray:
    values = options.finite_numbers(anchors)
    if not values or len(values) % 2 or min(values) <= 0:
        raise option_error(anchors, "anchors", "(width, height) pairs in grid cells")
    return np.array(values, np.float32).reshape(-1, 2)


def custom_vision_s1(info: DetectorInfo) -> Optional[Decoder]:
    names = ("detected_boxes", "detected_scores", "detected_classes")
    if set(info.outputs) != set(names):
        return None

    def decode(outputs: Outputs, size: Size) -> Tuple[np.ndarray, ...]:
        boxes, scores, class_ids = (outputs[name] for name in names)
        return boxes.reshape(-1, 4) * np.array(size[::-1] * 2), scores.ravel(), class_ids.ravel()

    return Decoder(decode=decode)


def end_to_end(info: DetectorInfo) -> Optional[Decoder]:
    output = info.only_output(3)
    if output is None or output.shape[2] != 6:
        return None
    count, name = output.shape[1], output.name
    is_raw = count > _MOST_FINAL_BOXES or info.strides_for(count) or info.strides_for(count, 3)
    if is_raw and not (
        info.family_is_named or conventions.parse_metadata(info.metadata, "end2end")
    ):
        return None

    def decode(outputs: Outputs, size: Size) -> Tuple[np.ndarray, ...]:
        rows = outputs[name][0]
        return rows[:, :4], rows[:, 4], rows[:, 5]

    return Decoder(decode=decode)


def efficient_nms(info: DetectorInfo) -> Optional[Decoder]:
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

    def decode(outputs: Outputs, size: Size) -> Tuple[np.ndarray, ...]:
        valid = max(0, int(outputs[count.name].ravel()[0]))
        return tuple(outputs[part.name][0, :valid] for part in (boxes[0], scores[0], class_ids))

    return Decoder(decode=decode)
