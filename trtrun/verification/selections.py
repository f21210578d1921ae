"""Finding the outputs whose rows a TopK or an NMS chose, and pairing those rows with a reference.

Rounding reorders rows whose scores nearly tie. At the cut, it also changes which rows are kept.
"""

import math
from collections import defaultdict
from typing import Dict, FrozenSet, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.onnx.graph import Node
from trtrun.onnx.model import Model
from trtrun.profiles import Shape, volume

Arrays = Mapping[str, np.ndarray]

_SELECTORS = ("TopK", "NonMaxSuppression")
_MAX_ROWS = 4096  # pairing compares each row with every other
# An NMS has thresholds on scores and overlaps too, so its near-ties are not counted. The share of
# its rows that may be other rows is this many tolerances.
_NMS_TOLERANCES = 5
# A few of a DETR's background rows move far more than the rest, wherever they rank. Up to this
# error, such a row may be left out in place of one at the cut.
_UNSTEADY_ERROR = 0.25


class Paired(NamedTuple):
    """An output and its reference, cut down to the rows that both have, in one order."""

    got: np.ndarray
    expected: np.ndarray
    rows: int  # of the reference
    left_out: int


class _Slack(NamedTuple):
    share: float  # of the rows that near-ties may replace
    only_last: bool  # whether those are the last rows


class Selections:
    """A model's TopK and NMS nodes, and the outputs that depend on each."""

    def __init__(self, model: Model) -> None:
        self._late = model.late_outputs
        # For each tensor, the nodes whose indices it depends on, and those whose scores it does.
        by_index: Dict[str, FrozenSet[Node]] = defaultdict(frozenset)
        by_score: Dict[str, FrozenSet[Node]] = defaultdict(frozenset)
        for node in model.nodes:
            if node.op_type in ("Shape", "Size"):
                continue
            inner = [other for body in node.graphs for g in body.walk() for other in g.nodes]
            reads = [name for other in (node, *inner) for name in other.inputs]
            selects = any(other.op_type in _SELECTORS for other in (node, *inner))
            for index, name in enumerate(node.outputs):
                is_score = node.op_type == "TopK" and index == 0
                for table, is_source in ((by_index, not is_score), (by_score, is_score)):
                    own = [node] if selects and is_source else []
                    table[name] = frozenset(own).union(*(table[read] for read in reads))
        names = [info.name for info in model.outputs]
        choosers = frozenset().union(*(by_index[name] for name in names))
        self._choosers = {name: by_index[name] | (by_score[name] & choosers) for name in names}
        # Sorted scores keep their order whichever rows tie, so they only help to pair the others.
        self.movable = frozenset(name for name in names if by_index[name])
        # The inner tensors that `pair` needs from the reference.
        tensors = {n for node in choosers if node.op_type == "TopK" for n in _ends(node)}
        self.tensors = sorted(tensors - model.initializers)

    def pair(self, got: Arrays, expected: Arrays, tolerance: float) -> Dict[str, Paired]:
        """Pair the rows of the movable outputs. Outputs that share their rows are paired as one.

        `expected` also holds `tensors`. An output is absent from the result if it has no rows to
        pair, or if their number is further off than near-ties explain.
        """
        groups: Dict[Tuple[Shape, int], List[str]] = defaultdict(list)
        for name, choosers in self._choosers.items():
            axis = self._row_axis(name, expected) if choosers and name in got else None
            if axis is not None:
                ours, theirs = got[name].shape, expected[name].shape
                fits = len(ours) == len(theirs) and (ours == theirs or name in self._late)
                if fits and ours[:axis] + ours[axis + 1 :] == theirs[:axis] + theirs[axis + 1 :]:
                    groups[theirs[: axis + 1], ours[axis]].append(name)
        paired: Dict[str, Paired] = {}
        for (lead, count), names in groups.items():
            if min(*lead, count) > 0 and max(lead[-1], count) <= _MAX_ROWS:
                choosers = frozenset().union(*(self._choosers[name] for name in names))
                slack = _slack(choosers, expected, lead[-1], tolerance)
                sides = [
                    [side[name].reshape(volume(lead[:-1]), rows, -1) for name in names]
                    for side, rows in ((got, count), (expected, lead[-1]))
                ]
                paired.update(zip(names, _pair_batch(sides[0], sides[1], slack, tolerance)))
        return {name: pair for name, pair in paired.items() if name in self.movable}

    def _row_axis(self, name: str, expected: Arrays) -> Optional[int]:
        shape, choosers = expected[name].shape, self._choosers[name]
        counts = [_kept(node, expected) for node in choosers if node.op_type == "TopK"]
        if not shape or not all(shape):
            return None
        if name in self._late:  # rows x values, or a batch of one or more of those
            return int(len(shape) > 2)
        if len(counts) < len(choosers):  # an NMS whose rows are padded to a fixed number
            return int(len(shape) > 2 or (len(shape) == 2 and shape[0] == 1))
        return next((axis for axis in (*range(1, len(shape)), 0) if shape[axis] in counts), None)


def _ends(top_k: Node) -> Tuple[str, str]:
    """The names of a TopK's scores and of the indices that it keeps."""
    return top_k.inputs[0], top_k.outputs[1]


def _kept(top_k: Node, expected: Arrays) -> int:
    return expected[_ends(top_k)[1]].shape[top_k.integers.get("axis", -1)]


def _slack(choosers: FrozenSet[Node], expected: Arrays, rows: int, tolerance: float) -> _Slack:
    top_ks = [node for node in choosers if node.op_type == "TopK"]
    share = sum(_tied_share(node, expected, tolerance) for node in top_ks)
    if len(top_ks) < len(choosers):
        share += min(math.ceil(_NMS_TOLERANCES * tolerance * rows), (rows - 1) // 2) / rows
    is_one_ranking = len(choosers) == 1 and [_kept(node, expected) for node in top_ks] == [rows]
    return _Slack(share, is_one_ranking and bool(top_ks[0].integers.get("sorted", 1)))


def _tied_share(top_k: Node, expected: Arrays, tolerance: float) -> float:
    """Return the share of a TopK's rows that score within the tolerance of one that it drops."""
    scores, kept = expected.get(_ends(top_k)[0]), _kept(top_k, expected)
    axis = top_k.integers.get("axis", -1)
    if scores is None or not 0 < kept < scores.shape[axis] or not scores.size:
        return 0.0
    sign = -1 if top_k.integers.get("largest", 1) else 1
    ranked = np.sort(sign * np.moveaxis(scores, axis, -1).astype(np.float64))
    best, first_dropped = ranked[..., :kept], ranked[..., kept : kept + 1]
    finite = np.where(np.isfinite(best), best, 0)
    margin = tolerance * np.sqrt(np.mean(finite**2, axis=-1, keepdims=True))
    return float(np.mean(best >= first_dropped - margin, axis=-1).max())


def _pair_batch(
    got: Sequence[np.ndarray], expected: Sequence[np.ndarray], slack: _Slack, tolerance: float
) -> List[Paired]:
    """Pair outputs of the shape items x rows x values. Returns nothing if that cannot be done."""
    items, rows = expected[0].shape[:2]
    spare = round(slack.share * rows)
    if abs(got[0].shape[1] - rows) > spare or not all(np.isfinite(x).all() for x in got):
        return []
    pairs = []
    for item in range(items):
        costs = _costs([x[item] for x in got], [x[item] for x in expected])
        chosen = _assign(costs)
        room = spare - (max(costs.shape) - len(chosen))
        first = rows - spare if slack.only_last else 0
        strays = [
            pair
            for pair in chosen
            if costs[pair] > tolerance and (pair[0] >= first or costs[pair] <= _UNSTEADY_ERROR)
        ]
        left_out = set(sorted(strays, key=lambda pair: -costs[pair])[:room])
        pairs += [(item, *pair) for pair in chosen if pair not in left_out]
    item_of, theirs, ours = np.array(pairs, int).reshape(-1, 3).T
    total = items * rows
    return [
        Paired(x[item_of, ours], y[item_of, theirs], total, total - len(pairs))
        for x, y in zip(got, expected)
    ]


def _costs(got: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> np.ndarray:
    """Return the error between each expected row and each row that came, in its worst output."""
    costs = np.zeros((len(expected[0]), len(got[0])), np.float32)
    for ours, theirs in zip(got, expected):
        is_float = theirs.dtype.kind == "f"
        scale = np.linalg.norm(theirs.astype(np.float64)) / math.sqrt(len(theirs)) or 1
        for cost, row in zip(costs, theirs):
            if is_float:
                error = np.linalg.norm(ours - row.astype(np.float64), axis=1) / scale
            else:
                error = np.mean(ours != row, axis=1)
            cost[...] = np.maximum(cost, error)
    return costs


def _assign(costs: np.ndarray) -> List[Tuple[int, int]]:
    """Give each row its cheapest column that is still free, the best matches first."""
    free = np.ones(costs.shape[1], bool)
    chosen = []
    for row in np.argsort(costs.min(axis=1), kind="mergesort")[: len(free)]:
        column = np.flatnonzero(free)[np.argmin(costs[row, free])]
        free[column] = False
        chosen.append((int(row), int(column)))
    return chosen
