"""Scoring a detector's candidate boxes and keeping the likely ones, in NumPy and with a kernel.

Both give float32 rows of (index among all candidates, class id, score, the box's four values).
"""

from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.profiles import TensorInfo, volume
from trtrun.vision.gpu.pipeline import NOT_FINITE, TENSOR_TYPES, Workspace
from trtrun.vision.outputs import NotFinite, Outputs, check_finite, sigmoid
from trtrun.vision.runner import GpuRun

_COLUMNS_FORMAT = "P3q2i"  # detect.cu's `Columns`
KERNEL_FILES = {"detect": {"find_candidates": f"{_COLUMNS_FORMAT * 3}2P3if"}}

# How objectness and the best class make a score. As in detect.cu.
PRODUCT, GEOMETRIC_MEAN, LOGITS = range(3)

_ROW = 7  # values
_ROW_BYTES = 4 * _ROW
_HEADER_BYTES = 8  # before each image's rows: their count, and the fault flags
_FIRST_FETCH = 512  # rows; more than this costs a second wait


class Columns(NamedTuple):
    """A slice of each candidate's values in an output: `length` of them, from `first` on."""

    output: TensorInfo
    first: int
    length: int


class Head(NamedTuple):
    """A detection head with `anchors` x `cells` candidates, and where their values lie.

    Each output is anchors x cells x values, or with `values_first` anchors x values x cells.
    """

    box: Columns
    objectness: Optional[Columns]
    classes: Optional[Columns]
    cells: int
    anchors: int = 1
    values_first: bool = False
    scoring: int = PRODUCT


def find_on_host(outputs: Outputs, heads: Sequence[Head], threshold: float) -> np.ndarray:
    found, first_index = [], 0
    for head in heads:
        box, objectness, classes = (_table(outputs, head, columns) for columns in head[:3])
        best = classes.max(axis=1)
        with np.errstate(invalid="ignore"):
            if head.scoring == LOGITS:
                scores = sigmoid(objectness[:, 0]) / np.exp(classes - best[:, None]).sum(axis=1)
            else:
                scores = objectness[:, 0] * best
            if head.scoring == GEOMETRIC_MEAN:
                scores = np.sqrt(np.maximum(scores, 0))
            kept = np.flatnonzero(scores >= np.float32(threshold))
        rows = (first_index + kept, classes[kept].argmax(axis=1), scores[kept], box[kept])
        found.append(np.column_stack(rows).astype(np.float32))
        first_index += len(box)
    return np.concatenate(found)


def _table(outputs: Outputs, head: Head, columns: Optional[Columns]) -> np.ndarray:
    count = head.anchors * head.cells
    if columns is None:
        return np.ones((count, 1), np.float32)
    values = outputs[columns.output.name]
    if head.values_first:
        values = values.reshape(head.anchors, -1, head.cells).transpose(0, 2, 1)
    table = values.reshape(count, -1)[:, columns.first : columns.first + columns.length]
    check_finite(table)
    return table.astype(np.float32, copy=False)


class GpuSearch:
    """Runs detect.cu on the heads of one input size, whose arguments it works out once."""

    def __init__(self, heads: Sequence[Head]) -> None:
        self._heads = [
            (head, [_kernel_fields(head, columns) for columns in head[:3]]) for head in heads
        ]
        self._names = {columns.output.name for head in heads for columns in head[:3] if columns}
        self._region = _HEADER_BYTES + _ROW_BYTES * sum(head.anchors * head.cells for head in heads)

    def find(self, run: GpuRun, threshold: float) -> List[np.ndarray]:
        """Queue the kernel behind the network, wait, and return each image's rows."""
        workspace, images = run.workspace, len(run.batch.frames)
        stream, region = workspace.stream, self._region
        results = workspace.results.device.reserve(images * region).address
        pinned = workspace.results.host.reserve(images * region).array
        addresses = {name: run.address_of(name) for name in self._names}
        first_fetch = min(region, _HEADER_BYTES + _FIRST_FETCH * _ROW_BYTES)
        starts = range(0, images * region, region)
        for image, start in enumerate(starts):
            self._queue(workspace, addresses, image, results + start, threshold)
            stream.download(pinned[start : start + first_fetch], results + start)
        stream.synchronize()

        found = []
        for start in starts:
            count, faults = pinned[start : start + _HEADER_BYTES].view(np.int32).tolist()
            if faults & NOT_FINITE:
                raise NotFinite
            rows = pinned[start + _HEADER_BYTES : start + _HEADER_BYTES + count * _ROW_BYTES]
            if count > _FIRST_FETCH:
                stream.download(rows, results + start + _HEADER_BYTES)
                stream.synchronize()
            found.append(rows.copy().view(np.float32).reshape(count, _ROW))
        return found

    def _queue(
        self,
        workspace: Workspace,
        addresses: Dict[str, int],
        image: int,
        header: int,
        threshold: float,
    ) -> None:
        workspace.stream.fill(header, 0, _HEADER_BYTES)
        first_index = 0
        for head, described in self._heads:
            fields: List[Any] = []
            for name, offset, image_bytes, layout in described:
                fields += (addresses.get(name, 0) + offset + image * image_bytes, *layout)
            fields += (
                header,
                header + _HEADER_BYTES,
                head.cells,
                first_index,
                head.scoring,
                threshold,
            )
            kernel = workspace.path.kernels["find_candidates"]
            kernel.launch(workspace.stream, head.anchors, head.cells, *fields)
            first_index += head.anchors * head.cells


def _kernel_fields(head: Head, columns: Optional[Columns]) -> Tuple[str, int, int, Tuple[int, ...]]:
    """detect.cu's `Columns`: (output name, byte offset, bytes per image, the other fields)."""
    if columns is None:
        return "", 0, 0, (0, 0, 0, 0, 0)
    name, dtype, shape = columns.output
    anchor_stride = volume(shape) // head.anchors
    cell_stride, stride = (1, head.cells) if head.values_first else (anchor_stride // head.cells, 1)
    layout = (anchor_stride, cell_stride, stride, TENSOR_TYPES[dtype], columns.length)
    return name, columns.first * stride * dtype.itemsize, volume(shape) * dtype.itemsize, layout
