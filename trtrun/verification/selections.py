"""Finding the outputs whose rows a TopK or an NMS chose, and pairing those rows with a reference.

Rounding reorders rows whose scores nearly tie. At the cut, it also changes which rows are kept.
"""

import math
from collections import defaultdict, deque
from typing import Dict, FrozenSet, List, Mapping, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from trtrun.onnx.graph import Node
from trtrun.onnx.model import Model
from trtrun.onnx.ops import read_op
from trtrun.onnx.rewriting.functions import read_functions
from trtrun.profiles import Shape, volume
from trtrun.verification.report import PEAK_TOLERANCES, is_score
from trtrun.verification.suppression import Ties, find_ties

Arrays = Mapping[str, np.ndarray]

_NMS = "NonMaxSuppression"
_MAX_ROWS = 4096  # pairing compares each row with every other
# The share of an NMS's rows that may be other rows is at most this many tolerances.
_NMS_TOLERANCES = 5
# A few of a DETR's background rows move far more than the rest, wherever they rank. Up to this
# error, such a row may be left out in place of one at the cut.
_UNSTEADY_ERROR = 0.25


class Paired(NamedTuple):
    """An output and its reference, cut down to the rows that both have, in one order."""

    got: np.ndarray
    expected: np.ndarray
    rows: int  # of the reference, without its padding
    left_out: int


class _Slack(NamedTuple):
    share: float  # of the rows that near-ties in a TopK may replace
    only_last: bool  # whether those are the last rows
    has_nms: bool  # or a selection that cannot be seen into, in a branch or a function
    ties: Optional[Ties]  # of the NMS, where it chooses last and nothing else is in doubt


class Selections:
    """A model's TopK and NMS nodes, and the outputs that depend on each."""

    def __init__(self, model: Model) -> None:
        self._late = model.late_outputs
        # For each tensor, the nodes whose indices it depends on, and those whose scores it does.
        by_index: Dict[str, FrozenSet[Node]] = defaultdict(frozenset)
        by_score: Dict[str, FrozenSet[Node]] = defaultdict(frozenset)
        selectors = _selecting_operators(model)
        for node in model.nodes:
            if node.op_type in ("Shape", "Size"):
                continue
            inner = [other for body in node.graphs for g in body.walk() for other in g.nodes]
            reads = [name for other in (node, *inner) for name in other.inputs]
            selects = any(other.op_type in selectors for other in (node, *inner))
            for index, name in enumerate(node.outputs):
                is_best = node.op_type == "TopK" and index == 0
                for table, is_source in ((by_index, not is_best), (by_score, is_best)):
                    own = [node] if selects and is_source else []
                    table[name] = frozenset(own).union(*(table[read] for read in reads))
        names = [info.name for info in model.outputs]
        choosers = frozenset().union(*(by_index[name] for name in names))
        self._choosers = {name: by_index[name] | (by_score[name] & choosers) for name in names}
        # Sorted scores keep their order whichever rows tie, so they only help to pair the others.
        self.movable = frozenset(name for name in names if by_index[name])
        # The inner tensors that `pair` needs from the reference.
        tensors = {n for node in choosers if node.op_type == "TopK" for n in _ends(node)}
        reranked = {other for node in choosers for n in node.inputs for other in by_index[n]}
        self._last_nms = {node for node in choosers - reranked if node.op_type == _NMS}
        tensors.update(n for node in self._last_nms for n in (*node.inputs, *node.outputs) if n)
        self.tensors = sorted(tensors - model.initializers)
        self._constants = {
            tensor.name: np.array(tensor.values)
            for tensor in model.graph.initializers
            if tensor.name in tensors and len(tensor.values or ()) == 1
        }

    def is_empty(self, name: str, expected: Arrays) -> bool:
        """Whether an output comes from an NMS that kept no box."""
        nodes = self._choosers[name] & self._last_nms
        return bool(nodes) and not any(expected[node.outputs[0]].size for node in nodes)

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
                slack = self._slack(choosers, expected, lead[-1], tolerance)
                sides = [
                    [side[name].reshape(volume(lead[:-1]), rows, -1) for name in names]
                    for side, rows in ((got, count), (expected, lead[-1]))
                ]
                paired.update(zip(names, _pair_batch(sides[0], sides[1], slack, tolerance)))
        return {name: pair for name, pair in paired.items() if name in self.movable}

    def _slack(
        self, choosers: FrozenSet[Node], expected: Arrays, rows: int, tolerance: float
    ) -> _Slack:
        top_ks = [node for node in choosers if node.op_type == "TopK"]
        share = sum(_tied_share(node, expected, tolerance) for node in top_ks)
        others, ties = list(choosers.difference(top_ks)), None
        if len(others) == 1 and others[0] in self._last_nms and not share:
            ties = find_ties(others[0], {**self._constants, **expected}, tolerance)
        is_one_ranking = not others and [_kept(node, expected) for node in top_ks] == [rows]
        only_last = is_one_ranking and bool(top_ks[0].integers.get("sorted", 1))
        return _Slack(share, only_last, bool(others), ties)

    def _row_axis(self, name: str, expected: Arrays) -> Optional[int]:
        shape, choosers = expected[name].shape, self._choosers[name]
        counts = [_kept(node, expected) for node in choosers if node.op_type == "TopK"]
        if not shape or not all(shape):
            return None
        is_seen = any(not node.domain for node in choosers)  # a function's outputs count as late
        if name in self._late and is_seen:  # rows x values, or a batch of one or more of those
            return int(len(shape) > 2)
        if len(counts) < len(choosers):  # an NMS whose rows are padded to a fixed number
            return int(len(shape) > 2 or (len(shape) == 2 and shape[0] == 1))
        return next((axis for axis in (*range(1, len(shape)), 0) if shape[axis] in counts), None)


def _selecting_operators(model: Model) -> Set[str]:
    """TopK, NMS, and the local functions that hold either."""
    calls = {
        name: {read_op(node).op_type for node in function.nodes}
        for (_, name, _), function in read_functions(model).items()
    }
    found: Set[str] = set()
    more = {"TopK", _NMS}
    while more:
        found |= more
        more = {name for name, inner in calls.items() if inner & found} - found
    return found


def _ends(top_k: Node) -> Tuple[str, str]:
    """The names of a TopK's scores and of the indices that it keeps."""
    return top_k.inputs[0], top_k.outputs[1]


def _kept(top_k: Node, expected: Arrays) -> int:
    return expected[_ends(top_k)[1]].shape[top_k.integers.get("axis", -1)]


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
    if not all(np.isfinite(x).all() for x in got):
        return []
    pairs, total, left_out = [], 0, 0
    for item in range(len(expected[0])):
        theirs = [x[item] for x in expected]
        rows = _rows_before_padding(theirs) if slack.has_nms else len(theirs[0])
        costs = _costs([x[item] for x in got], theirs)
        chosen = _without_strays(costs, rows, slack, tolerance)
        if chosen is None:
            return []
        pairs += [(item, *pair) for pair in chosen]
        total, left_out = total + rows, left_out + len(costs) - len(chosen)
    item_of, their_rows, our_rows = np.array(pairs, int).reshape(-1, 3).T
    return [
        Paired(x[item_of, our_rows], y[item_of, their_rows], total, left_out)
        for x, y in zip(got, expected)
    ]


def _rows_before_padding(outputs: Sequence[np.ndarray]) -> int:
    """Count the rows before a run of equal ones at the end."""
    differs = np.any([(x != x[-1]).any(axis=1) for x in outputs], axis=0)
    count = int(np.flatnonzero(differs)[-1]) + 1 if differs.any() else 0
    return count if count < len(differs) - 1 else len(differs)


def _without_strays(
    costs: np.ndarray, rows: int, slack: _Slack, tolerance: float
) -> Optional[List[Tuple[int, int]]]:
    """Pair one item's rows, less the worst that near-ties explain. The first `rows` are real."""
    padded, count = costs.shape
    spare, small_error = round(slack.share * rows), _UNSTEADY_ERROR
    may_go, may_come = np.arange(padded) >= (rows - spare if slack.only_last else 0), True
    if slack.has_nms and rows:
        spare += min(math.ceil(_NMS_TOLERANCES * tolerance * rows), (rows - 1) // 2)
    if slack.ties and len(slack.ties.may_go) == rows:  # so the rows are the NMS's own, in order
        spare, small_error, may_come = max(spare, 1), 0, slack.ties.may_come
        may_go[:rows], may_go[rows:] = slack.ties.may_go, may_come
    chosen = _assign(costs)
    lost = set(range(padded)).difference(row for row, _ in chosen)
    room = spare - abs(count - padded)
    if room < 0 or not may_go[list(lost)].all() or (count > padded and not may_come):
        return None
    strays = [
        pair
        for pair in chosen
        if costs[pair] > tolerance and (may_go[pair[0]] or costs[pair] <= small_error)
    ]
    left_out = set(sorted(strays, key=lambda pair: -costs[pair])[:room])
    return [pair for pair in chosen if pair not in left_out]


def _costs(got: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> np.ndarray:
    """Return the error between each expected row and each row that came, in its worst output."""
    costs = np.zeros((len(expected[0]), len(got[0])), np.float32)
    for ours, theirs in zip(got, expected):
        is_float = theirs.dtype.kind == "f"
        scale = np.linalg.norm(theirs.astype(np.float64)) / math.sqrt(len(theirs)) or 1
        scores = np.flatnonzero(is_score(theirs).all(axis=0))
        for cost, row in zip(costs, theirs):
            if is_float:
                difference = ours - row.astype(np.float64)
                error = np.linalg.norm(difference, axis=1) / scale
                if 0 < len(scores) < len(row):  # as `compare` holds scores beside pixels
                    slip = np.abs(difference[:, scores]).max(axis=1)
                    error = np.maximum(error, slip / PEAK_TOLERANCES)
            else:
                error = np.mean(ours != row, axis=1)
            cost[...] = np.maximum(cost, error)
    return costs


def _assign(costs: np.ndarray) -> List[Tuple[int, int]]:
    """Give each row its cheapest column that is still free, the best matches first."""
    free, least = np.ones(costs.shape[1], bool), costs.min(axis=1)
    waiting = deque((int(row), False) for row in np.argsort(least, kind="mergesort"))
    chosen = []
    while waiting and free.any():
        row, has_waited = waiting.popleft()
        column = int(np.flatnonzero(free)[np.argmin(costs[row, free])])
        if has_waited or costs[row, column] <= least[row]:
            free[column] = False
            chosen.append((row, column))
        else:  # its match is taken, as a row of padding's may be, and it must not take another's
            waiting.append((row, True))
    return chosen
