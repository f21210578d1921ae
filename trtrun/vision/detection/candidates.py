"""Scoring a detector's candidate boxes and keeping the likely ones, in NumPy and with a kernel."""

from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.profiles import TensorInfo, volume
from trtrun.vision.detection.class_filter import is_wanted
from trtrun.vision.gpu.pipeline import NOT_FINITE, TENSOR_TYPES, Workspace
from trtrun.vision.outputs import NotFinite, Outputs, check_finite, sigmoid
from trtrun.vision.runner import GpuRun

_COLUMNS_FORMAT = "P3q2i"  # detect.cu's `Columns`
KERNEL_FILES = {"detect": {"find_candidates": f"{_COLUMNS_FORMAT * 4}3P5i2f0P"}}

# How a head's objectness and classes make a score. As in detect.cu.
PRODUCT = 0  # of the objectness and the class's probability
GEOMETRIC_MEAN = 1  # of the same two
LOGITS = 2  # the objectness's sigmoid, times the classes' softmax
SIGMOID = 3  # of each class's logit
SOFTMAX = 4  # over the classes and the objectness, which is the logit of "no object"
STATED = 5  # the objectness is the score, and the one class column holds the id

SCORE_SLACK = 0.01  # by which rounding may take a probability outside 0..1
_ODD_SCORE, _ODD_SIZE = 4, 8  # detect.cu's fault flags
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
    A candidate is of its best class. With `each_class` it is found once for every class that
    passes, and each anchor has classes of its own.
    """

    box: Columns
    objectness: Optional[Columns]
    classes: Optional[Columns]
    cells: int  # -1 where it depends on the image, which rules out the kernel
    anchors: int = 1
    values_first: bool = False
    scoring: int = PRODUCT
    each_class: bool = False
    extras: Optional[Columns] = None  # mask weights, keypoints or an angle
    largest_size: float = np.inf  # that the last two box values can have

    @property
    def columns(self) -> Tuple[Optional[Columns], ...]:
        return self.box, self.objectness, self.classes, self.extras

    @property
    def most_found(self) -> int:
        times = self.classes.length if self.each_class and self.classes else 1
        return self.anchors * self.cells * times


class Candidates(NamedTuple):
    rows: np.ndarray  # float32: the index among all candidates, class id, score, box and extras
    has_odd_scores: bool  # somewhere in the output, what should be a probability is outside 0..1
    has_odd_sizes: bool  # some box, kept or not, is past its head's `largest_size`


def find_on_host(
    outputs: Outputs, heads: Sequence[Head], threshold: float, wanted: Optional[np.ndarray]
) -> Candidates:
    """The candidates that reach `threshold`. `wanted` holds a flag for each class to keep."""
    found, first_index, has_odd_scores, has_odd_sizes = [], 0, False, False
    for head in heads:
        box = _table(outputs, head, head.box)
        ones = np.ones((len(box), 1), np.float32)
        objectness, classes = (_table(outputs, head, x) if x else ones for x in head[1:3])
        for table in box, objectness, classes:
            check_finite(table)
        with np.errstate(invalid="ignore", over="ignore"):
            scores, probabilities = _score(head, objectness[:, 0], classes)
            kept, columns = np.nonzero(scores >= np.float32(threshold))
        has_odd_scores |= any(map(is_no_probability, probabilities))
        has_odd_sizes |= bool((box[:, 2:] > head.largest_size).any())
        if head.scoring == STATED:
            class_ids = classes[kept, 0]
        elif head.each_class:
            class_ids = kept // head.cells * classes.shape[1] + columns
        else:
            class_ids = classes[kept].argmax(axis=1)
        parts = [first_index + kept, class_ids, scores[kept, columns], box[kept]]
        parts += [_table(outputs, head, head.extras)[kept]] if head.extras else []
        rows = np.column_stack(parts).astype(np.float32)[is_wanted(class_ids, wanted)]
        check_finite(rows)
        found.append(rows)
        first_index += len(box)
    return Candidates(np.concatenate(found), has_odd_scores, has_odd_sizes)


def is_no_probability(values: np.ndarray) -> bool:
    return bool(values.size and (values.min() < -SCORE_SLACK or values.max() > 1 + SCORE_SLACK))


def _score(head: Head, objectness: np.ndarray, classes: np.ndarray) -> Tuple[np.ndarray, List[Any]]:
    """Each candidate's row of scores, and the values that were taken for probabilities."""
    if head.scoring == STATED:
        return objectness[:, None], [np.abs(objectness)]  # some exports pad with -1
    if head.each_class:
        return (sigmoid(classes), []) if head.scoring == SIGMOID else (classes, [classes])
    best = classes.max(axis=1)
    if head.scoring in (LOGITS, SOFTMAX):
        total = np.exp(classes - best[:, None]).sum(axis=1)
        if head.scoring == LOGITS:
            return (sigmoid(objectness) / total)[:, None], []
        return 1 / (total + np.exp(objectness - best))[:, None], []
    scores = objectness * best
    if head.scoring == GEOMETRIC_MEAN:
        scores = np.sqrt(np.maximum(scores, 0))
    return scores[:, None], [objectness, classes]


def _table(outputs: Outputs, head: Head, columns: Columns) -> np.ndarray:
    values = outputs[columns.output.name]
    if head.values_first:
        values = values.reshape(head.anchors, -1, head.cells).transpose(0, 2, 1)
    table = values.reshape(volume(values.shape[:-1]), values.shape[-1])
    return table[:, columns.first : columns.first + columns.length].astype(np.float32, copy=False)


class GpuSearch:
    """Runs detect.cu on the heads of one input size, whose arguments it works out once."""

    def __init__(self, heads: Sequence[Head], wanted: Optional[np.ndarray]) -> None:
        self._heads = [
            (head, [_kernel_fields(head, columns) for columns in head.columns]) for head in heads
        ]
        self._names = {x.output.name for head in heads for x in head.columns if x}
        self._wanted = np.zeros(0, bool) if wanted is None else wanted
        self._width = 7 + (heads[0].extras.length if heads[0].extras else 0)
        most = sum(head.most_found for head in heads)
        self._region = _HEADER_BYTES + 4 * self._width * most

    def find(self, run: GpuRun, threshold: float) -> List[Candidates]:
        """Queue the kernel behind the network, wait, and return each image's candidates."""
        workspace, region, row_bytes = run.workspace, self._region, 4 * self._width
        stream, end = workspace.stream, len(run.batch.frames) * region
        results = workspace.results.device.reserve(end + len(self._wanted)).address
        pinned = workspace.results.host.reserve(end + len(self._wanted)).array
        if len(self._wanted):
            flags = pinned[end : end + len(self._wanted)]
            flags[...] = self._wanted
            stream.upload(results + end, flags)
        addresses = {name: run.address_of(name) for name in self._names}
        first_fetch = min(region, _HEADER_BYTES + _FIRST_FETCH * row_bytes)
        starts = range(0, end, region)
        for image, start in enumerate(starts):
            self._queue(workspace, addresses, image, results + start, results + end, threshold)
            stream.download(pinned[start : start + first_fetch], results + start)
        stream.synchronize()

        found = []
        for start in starts:
            count, faults = pinned[start : start + _HEADER_BYTES].view(np.int32).tolist()
            if faults & NOT_FINITE:
                raise NotFinite
            rows = pinned[start + _HEADER_BYTES : start + _HEADER_BYTES + count * row_bytes]
            if count > _FIRST_FETCH:
                stream.download(rows, results + start + _HEADER_BYTES)
                stream.synchronize()
            rows = rows.copy().view(np.float32).reshape(count, self._width)
            found.append(Candidates(rows, bool(faults & _ODD_SCORE), bool(faults & _ODD_SIZE)))
        return found

    def _queue(
        self,
        workspace: Workspace,
        addresses: Dict[str, int],
        image: int,
        header: int,
        wanted: int,
        threshold: float,
    ) -> None:
        workspace.stream.fill(header, 0, _HEADER_BYTES)
        first_index = 0
        for head, described in self._heads:
            fields: List[Any] = []
            for name, offset, image_bytes, layout in described:
                fields += (addresses.get(name, 0) + offset + image * image_bytes, *layout)
            fields += (header, header + _HEADER_BYTES, wanted, len(self._wanted), head.cells)
            fields += (first_index, head.scoring, head.each_class, threshold, head.largest_size)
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
