"""What every task needs to read a network's outputs."""

from typing import Dict, Mapping, Tuple

import numpy as np

from trtrun.media import opencv
from trtrun.profiles import TensorInfo, format_shape
from trtrun.vision.input.preprocessing import Placement, Size

Outputs = Dict[str, np.ndarray]  # one image's, by name, each with a batch axis of 1
OutputInfos = Mapping[Size, Mapping[str, TensorInfo]]  # their shapes and types at each input size


class NotFinite(Exception):
    """An output holds NaN or infinity. `Network` turns this into an error for the user."""


def check_finite(array: np.ndarray) -> None:
    """Raise `NotFinite` for NaN or plus infinity. Minus infinity is a valid logit."""
    if array.size and not array.max() < np.inf:
        raise NotFinite


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)  # this form cannot overflow


def pixels_to_cells(placement: Placement, grid: Size) -> Tuple[float, float, float, float]:
    """Scale and offset for rows, then for columns: cell = (pixel + 0.5) * scale + offset."""
    (rows, columns), (input_height, input_width), top, left, height, width = placement
    down, across = grid[0] / input_height, grid[1] / input_width
    return (down * height / rows, down * top - 0.5, across * width / columns, across * left - 0.5)


def resize_to_frame(cells: np.ndarray, placement: Placement) -> np.ndarray:
    """Resize a float32 map of the network's input bilinearly to the frame, without any border."""
    cv2, (rows, columns) = opencv.load(), placement.frame
    if placement[2:] == (0, 0, *placement.size):
        return opencv.resize(cells, (columns, rows))
    down, top, across, left = pixels_to_cells(placement, (cells.shape[0], cells.shape[1]))
    matrix = np.array([[across, 0, left + across / 2], [0, down, top + down / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(
        cells, matrix, (columns, rows), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )


def describe(outputs: Mapping[str, TensorInfo]) -> str:
    return ", ".join(f"'{x.name}' {format_shape(x.shape)} {x.dtype}" for x in outputs.values())
