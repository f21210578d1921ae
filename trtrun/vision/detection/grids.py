"""Detectors whose boxes are offsets from the cells of a grid."""

from typing import Any, Callable, Optional, Sequence

import numpy as np

from trtrun.errors import ModelError
from trtrun.profiles import volume
from trtrun.support.checks import option_error
from trtrun.vision import options
from trtrun.vision.detection.candidates import GEOMETRIC_MEAN, LOGITS, Columns, Head
from trtrun.vision.detection.decoders import (
    STRIDES,
    Decoder,
    DetectorInfo,
    cells_of,
    centred,
    from_centres,
    grid_of,
)
from trtrun.vision.input import conventions
from trtrun.vision.input.preprocessing import Size
from trtrun.vision.outputs import sigmoid

CUSTOM_VISION_ANCHORS = ((0.573, 0.677), (1.87, 2.06), (3.34, 5.47), (7.88, 3.53), (9.77, 9.17))

_LARGEST_LOG_SIZE = 16.0
_DETECTNET_UNIT, _DETECTNET_OFFSET = 35, 0.5  # in pixels; NVIDIA's TAO trains with these


def _from_cells(size: Size, strides: Sequence[int]) -> Callable[..., np.ndarray]:
    """The `boxes` of an anchor-free head, whose boxes are cell offsets and log sizes."""
    grids = [cells_of(grid_of(size, stride)) for stride in strides]
    cells = np.concatenate(grids)
    scales = np.repeat(np.array(strides, np.float32), [len(grid) for grid in grids])[:, None]

    def corners(index: np.ndarray, box: np.ndarray) -> np.ndarray:
        if box[:, 2:].max() > _LARGEST_LOG_SIZE:
            raise ModelError(
                "the detector's box sizes are in pixels, not the logarithms that its family gives. "
                "If it is a YOLOX that decodes them itself, pass decoder='yolox-decoded'; for a "
                "YOLOv6, decoder='yolov5'."
            )
        centres = box[:, :2] + cells.take(index, axis=0)
        return from_centres(centres, np.exp(box[:, 2:])) * scales.take(index, axis=0)

    return corners


def yolox(info: DetectorInfo, decoded: bool = False) -> Optional[Decoder]:
    output = info.only_table()
    strides = output and info.strides_for(output.shape[1])
    if not output or not strides or output.shape[2] <= 5:
        return None
    if not info.family_is_named and decoded != ("Exp" in info.operators):
        return None
    _, count, width = output.shape
    head = Head(Columns(output, 0, 4), Columns(output, 4, 1), Columns(output, 5, width - 5), count)
    if decoded:
        return Decoder(width - 5, [head], centred)
    head = head._replace(largest_size=_LARGEST_LOG_SIZE)
    return Decoder(width - 5, [head], _from_cells(info.size, strides))


def yunet(info: DetectorInfo) -> Optional[Decoder]:
    heads = []
    outputs = {output.name: output for output in info.float_outputs(3)}
    for stride in STRIDES[0]:
        cells, parts = volume(grid_of(info.size, stride)), []
        for part, width in (("bbox", 4), ("obj", 1), ("cls", 1)):
            output = outputs.get(f"{part}_{stride}")
            if output is None or output.shape != (1, cells, width):
                return None
            parts.append(Columns(output, 0, width))
        heads.append(Head(parts[0], parts[1], parts[2], cells, scoring=GEOMETRIC_MEAN))
    return Decoder(1, heads, _from_cells(info.size, STRIDES[0]))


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
    cells = np.tile(cells_of((rows, columns)), (len(anchors), 1))
    priors = np.repeat(anchors, rows * columns, axis=0)
    scale = np.array((info.size[1] / columns, info.size[0] / rows) * 2, np.float32)

    def corners(index: np.ndarray, box: np.ndarray) -> np.ndarray:
        sizes = np.exp(np.minimum(box[:, 2:], _LARGEST_LOG_SIZE)) * priors[index]
        return from_centres(sigmoid(box[:, :2]) + cells[index], sizes) * scale

    classes = Columns(output, 5, width - 5) if width > 5 else None
    parts = (Columns(output, 0, 4), Columns(output, 4, 1), classes)
    head = Head(*parts, rows * columns, len(anchors), values_first=True, scoring=LOGITS)
    # Custom Vision feeds raw BGR, but a grid with other anchors comes from another trainer.
    settings = None if info.anchors is None else {"channels": "rgb", "guess": "raw"}
    return Decoder(max(1, width - 5), [head], corners, preprocessing=settings)


def read_anchors(anchors: Any) -> np.ndarray:
    values = options.finite_numbers(anchors)
    if not values or len(values) % 2 or min(values) <= 0:
        raise option_error(anchors, "anchors", "(width, height) pairs in grid cells")
    return np.array(values, np.float32).reshape(-1, 2)


def detectnet_v2(info: DetectorInfo) -> Optional[Decoder]:
    """Each class has a grid of coverage, and four of the distances to its box's edges."""
    grids = sorted(info.float_outputs(4), key=lambda output: output.shape[1])
    if len(grids) != 2 or len(info.outputs) != 2 or min(grids[0].shape) < 1:
        return None
    coverage, edges = grids
    _, classes, rows, columns = coverage.shape
    if edges.shape != (1, 4 * classes, rows, columns):
        return None
    if not (info.family_is_named or "cov" in coverage.name.lower()):
        return None
    stride = np.round([info.size[1] / columns, info.size[0] / rows])
    origins = np.tile(cells_of((rows, columns)) * stride + _DETECTNET_OFFSET, 2)
    outwards = np.array([-1, -1, 1, 1]) * _DETECTNET_UNIT
    parts = (Columns(edges, 0, 4), None, Columns(coverage, 0, 1))
    head = Head(*parts, rows * columns, classes, values_first=True, each_class=True)
    return Decoder(classes, [head], lambda i, box: origins[i % len(origins)] + box * outwards)
