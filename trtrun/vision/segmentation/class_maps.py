"""From a segmentation output to class ids at the frame's size, in NumPy and with the kernels."""

from typing import List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.cuda.arrays import lend_host_bytes
from trtrun.cuda.copying import copy_into
from trtrun.errors import ModelError
from trtrun.vision.gpu.pipeline import (
    BAD_CLASS_ID,
    NOT_FINITE,
    PIXELS_FORMAT,
    TENSOR_TYPES,
    Workspace,
)
from trtrun.vision.input.preprocessing import Placement, Size
from trtrun.vision.outputs import NotFinite, check_finite, pixels_to_cells, sigmoid

ClassMaps = Tuple[np.ndarray, np.ndarray]  # the ids of the output's cells, and of the pixels

_SCORES_FORMAT = "P2q7if"  # segment.cu's `Scores`
KERNEL_FILES = {
    "segment": {
        "classify_cells": f"{_SCORES_FORMAT}2P",
        "classify_pixels": f"{_SCORES_FORMAT}2Pi4f",
        "overlay": f"{PIXELS_FORMAT}3Pi",
    }
}
_FAULTS_BYTES = 16


class ScoreMap(NamedTuple):
    """A segmentation output at one input size, as segment.cu's `Scores` describes it."""

    name: str
    dtype: np.dtype
    channels: int
    grid: Size
    channels_last: bool
    holds_ids: bool
    class_count: int
    ignored: int  # the class that never wins, or -1
    threshold: float  # above which a lone channel means class 1
    kind: Optional[str]  # "logits", "probabilities" or "ids"; None if only the values can tell

    @property
    def id_type(self) -> np.dtype:
        return np.dtype(np.uint8 if self.class_count <= 256 else np.uint16)

    @property
    def nbytes(self) -> int:
        """The size of one image's output."""
        return self.channels * self.grid[0] * self.grid[1] * self.dtype.itemsize


def classify_on_host(output: np.ndarray, scores: ScoreMap, placement: Placement) -> ClassMaps:
    check_finite(output)
    if scores.holds_ids:
        ids = output.reshape(scores.grid).astype(np.float32)
        if ids.min() < 0 or ids.max() >= scores.class_count or (ids != np.floor(ids)).any():
            raise _bad_class_id(scores)
        grid = ids.astype(scores.id_type)
        return grid, nearest_cells(grid, placement)
    cells = _by_cell(output, scores)
    grid = _argmax_classes(cells, scores).astype(scores.id_type)
    return grid, _interpolated(cells, grid, scores, placement)


def cell_probabilities(output: np.ndarray, scores: ScoreMap, class_id: int) -> np.ndarray:
    """One class's probability in each of the output's cells."""
    cells, kind = _by_cell(output, scores), scores.kind
    if kind is None:
        kind = "logits" if cells.min() < 0 or cells.max() > 1.001 else "probabilities"
    if scores.channels == 1:
        positive = sigmoid(cells[..., 0]) if kind == "logits" else cells[..., 0]
        return positive if class_id else 1 - positive
    if kind == "probabilities":
        return np.ascontiguousarray(cells[..., class_id])
    powers = np.exp(cells - cells.max(axis=-1, keepdims=True))
    return powers[..., class_id] / powers.sum(axis=-1)


def _by_cell(output: np.ndarray, scores: ScoreMap) -> np.ndarray:
    """The scores as HxWxC float32, and finite, as a weight of 0 turns minus infinity into NaN."""
    if scores.channels_last:
        cells = output.reshape(*scores.grid, -1)
    else:
        cells = output.reshape(-1, *scores.grid).transpose(1, 2, 0)
    return np.maximum(cells, np.float32(-1e30), dtype=np.float32, order="C")


def nearest_cells(grid: np.ndarray, placement: Placement) -> np.ndarray:
    """Upsample ids to the frame: each pixel gets the id of the cell that it lies in."""
    rows, columns = (
        np.where(weight < 0.5, first, second)
        for first, second, weight in _neighbours(placement, (grid.shape[0], grid.shape[1]))
    )
    return grid.take(columns, axis=1).take(rows, axis=0)


def _argmax_classes(cells: np.ndarray, scores: ScoreMap) -> np.ndarray:
    if scores.channels == 1:
        return cells[..., 0] > scores.threshold
    if scores.ignored < 0:
        return cells.argmax(axis=-1)
    winners = np.delete(cells, scores.ignored, axis=-1).argmax(axis=-1)
    return winners + (winners >= scores.ignored)


def _interpolated(
    cells: np.ndarray, grid: np.ndarray, scores: ScoreMap, placement: Placement
) -> np.ndarray:
    """The argmax of the bilinearly upsampled scores, computed only between cells that differ."""
    (tops, bottoms, down), (lefts, rights, across) = _neighbours(placement, scores.grid)
    on_left, on_right = grid.take(lefts, axis=1), grid.take(rights, axis=1)
    classes = on_left.take(tops, axis=0)
    starts = [0, *(np.flatnonzero(np.diff(tops)) + 1).tolist(), len(tops)]
    for start, stop in zip(starts, starts[1:]):  # the rows between two rows of cells
        top, bottom = tops[start], bottoms[start]
        others = (on_right[top], on_left[bottom], on_right[bottom])
        mixed = np.flatnonzero((np.stack(others) != on_left[top]).any(axis=0))
        if len(mixed):
            above, below = (
                _lerp(cells[row, lefts[mixed]], cells[row, rights[mixed]], across[mixed, None])
                for row in (top, bottom)
            )
            between = _lerp(above, below, down[start:stop, None, None])
            classes[start:stop, mixed] = _argmax_classes(between, scores)
    return classes


def _lerp(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return first * (1 - weight) + second * weight


def _neighbours(placement: Placement, grid: Size) -> List[Tuple[np.ndarray, ...]]:
    """For rows, then columns: each pixel's two nearest cells, and the weight of the second."""
    factors = np.array(pixels_to_cells(placement, grid), np.float32).reshape(2, 2)
    result: List[Tuple[np.ndarray, ...]] = []
    for pixels, cells, (scale, offset) in zip(placement.frame, grid, factors):
        centres = np.arange(pixels, dtype=np.float32) + np.float32(0.5)
        position = np.clip(centres * scale + offset, 0, cells - 1)
        first = position.astype(np.intp)
        result.append((first, np.minimum(first + 1, cells - 1), position - np.floor(position)))
    return result


def classify_on_gpu(
    workspace: Workspace, address: int, scores: ScoreMap, placements: Sequence[Placement]
) -> List[ClassMaps]:
    """Queue the kernels on the output at `address`, then fetch all their maps with one wait."""
    stream, kernels, id_type = workspace.stream, workspace.path.kernels, scores.id_type
    height, width = scores.grid
    cells = height * width
    shapes = [shape for placement in placements for shape in (scores.grid, placement.frame)]
    offsets = [_FAULTS_BYTES]
    for rows, columns in shapes:
        offsets.append(offsets[-1] + rows * columns * id_type.itemsize)
    results = workspace.results.device.reserve(offsets[-1]).address
    lendable = next((buffer for buffer in workspace.lendable if not buffer.is_lent), None)
    memory = (lendable or workspace.results.host).reserve(offsets[-1])
    pinned = memory.array[: offsets[-1]]
    strides = (scores.channels, 1) if scores.channels_last else (1, cells)
    layout = (*strides, TENSOR_TYPES[scores.dtype], scores.channels, height, width, *scores[5:9])

    stream.fill(results, 0, _FAULTS_BYTES)
    for index, placement in enumerate(placements):
        fields = (address + index * scores.nbytes, *layout)
        grid, classes = results + offsets[2 * index], results + offsets[2 * index + 1]
        rows, columns = placement.frame
        factors = pixels_to_cells(placement, scores.grid)
        kernels["classify_cells"].launch(stream, height, width, *fields, grid, results)
        kernels["classify_pixels"].launch(
            stream, rows, columns, *fields, grid, classes, columns, *factors
        )
    stream.download(pinned, results)
    stream.synchronize()

    if pinned[0] & NOT_FINITE:
        raise NotFinite
    if pinned[0] & BAD_CLASS_ID:
        raise _bad_class_id(scores)
    if lendable:
        block = lend_host_bytes(memory)
    else:
        block = np.empty_like(pinned)
        copy_into(block, pinned)
    maps = [
        block[start:stop].view(id_type).reshape(shape)
        for shape, start, stop in zip(shapes, offsets, offsets[1:])
    ]
    return list(zip(maps[::2], maps[1::2]))


def _bad_class_id(scores: ScoreMap) -> ModelError:
    return ModelError(
        f"output '{scores.name}' holds a value that is no class id from 0 to "
        f"{scores.class_count - 1}. Pass labels= with a name for every class, or output_kind= if "
        "it holds scores."
    )
