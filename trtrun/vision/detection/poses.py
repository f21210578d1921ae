"""The pose models that find points rather than boxes: MoveNet, and trt_pose's affinity fields."""

from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from trtrun.errors import ModelError
from trtrun.vision.assignment import best_pairs
from trtrun.vision.detection.decoders import Decoder, DetectorInfo
from trtrun.vision.detection.skeletons import skeleton_for
from trtrun.vision.input.preprocessing import Size
from trtrun.vision.outputs import Outputs, check_finite

_WINDOW, _SAMPLES, _MOST_PEAKS = 5, 7, 100  # jetson-inference's settings


def movenet(info: DetectorInfo) -> Optional[Decoder]:
    """One pose for every image, as (y, x, score) in 0..1. Its score is its points' mean."""
    found = [output for output in info.float_outputs(4) if output.shape == (1, 1, 17, 3)]
    if len(found) != 1:
        return None

    def decode(outputs: Outputs, size: Size) -> Tuple[Any, ...]:
        points = outputs[found[0].name][0][:, :, [1, 0, 2]] * np.array([*size[::-1], 1], np.float32)
        scores = points[:, :, 2]
        # The box holds the unsure points too, or it would jump as they come and go.
        return _people(points, np.ones_like(scores, bool), scores.mean(axis=1))

    return Decoder(1, decode=decode, skeleton=skeleton_for(17, info.skeleton))


def trt_pose(info: DetectorInfo) -> Optional[Decoder]:
    """A heat map for each point, and for each link a field of (row, column) directions."""
    maps = sorted(info.float_outputs(4), key=lambda output: (output.name != "cmap", output.shape))
    if len(maps) != 2 or len(info.outputs) != 2 or maps[0].shape[2:] != maps[1].shape[2:]:
        return None
    cmap, paf = maps
    channels = (cmap.shape[1], paf.shape[1])
    is_likely = cmap.name == "cmap" or channels == (18, 42) or info.skeleton
    if min(cmap.shape[2:]) < _WINDOW or not (is_likely or info.family_is_named):
        return None
    skeleton = skeleton_for(channels[0], info.skeleton)
    if 2 * len(skeleton.links) != channels[1]:
        raise ModelError(
            f"output '{paf.name}' has the fields of {channels[1] / 2:g} links, but "
            f"{len(skeleton.links)} are known for {channels[0]} points. Pass skeleton= the JSON "
            "file that the model was trained with, such as hand_pose.json, to PoseNet."
        )

    def decode(outputs: Outputs, size: Size) -> Tuple[Any, ...]:
        heat, fields = (outputs[output.name][0].astype(np.float32) for output in maps)
        for values in heat, fields:
            check_finite(np.abs(values))
        points = _assemble(heat, fields, skeleton.links, info.threshold())
        points[:, :, :2] *= np.divide(size, heat.shape[1:])[::-1]
        seen = points[:, :, 2] > 0
        return _people(points, seen, points[:, :, 2].sum(axis=1) / seen.sum(axis=1))

    return Decoder(1, decode=decode, skeleton=skeleton)


def _people(points: np.ndarray, boxed: np.ndarray, scores: np.ndarray) -> Tuple[Any, ...]:
    """A decoder's result. Each box goes around the `boxed` points, with half a pixel more."""
    low = np.where(boxed[:, :, None], points[:, :, :2], np.inf).min(axis=1) - 0.5
    high = np.where(boxed[:, :, None], points[:, :, :2], -np.inf).max(axis=1) + 0.5
    return np.hstack([low, high]), scores, np.zeros(len(points)), {"keypoints": points}


def _assemble(
    heat: np.ndarray, fields: np.ndarray, links: Sequence[Tuple[int, int]], threshold: float
) -> np.ndarray:
    """Each person's points as (x, y, score), in cells. A point that was not found is all zeros."""
    kinds, peaks = _find_peaks(heat, threshold)
    of_kind = [np.flatnonzero(kinds == kind) for kind in range(len(heat))]
    groups: Dict[int, List[int]] = {}
    for link, (first, second) in enumerate(links):
        starts, ends = of_kind[first], of_kind[second]
        if not len(starts) or not len(ends):
            continue
        fit = _fit(fields[2 * link : 2 * link + 2], peaks[starts, :2], peaks[ends, :2])
        for row, column in best_pairs(np.where(fit > threshold, fit, 0)):
            ours, theirs = (
                groups.get(peak, [peak]) for peak in map(int, (starts[row], ends[column]))
            )
            if ours is not theirs:
                groups.update(dict.fromkeys(ours + theirs, ours + theirs))
    people = list({min(group): group for group in groups.values()}.values())
    points = np.zeros((len(people), len(heat), 3), np.float32)
    for person, group in zip(points, people):
        for peak in sorted(group, key=lambda peak: peaks[peak, 2]):  # of two of a kind, the better
            person[kinds[peak]] = peaks[peak]
    return points


def _find_peaks(heat: np.ndarray, threshold: float) -> Tuple[np.ndarray, np.ndarray]:
    """Each local maximum's heat map, and its (x, y, score) at its window's centre of mass."""
    reach = _WINDOW // 2
    offsets = np.indices((_WINDOW, _WINDOW)).reshape(2, -1) - reach
    kinds, rows, columns = np.nonzero((heat >= threshold) & (heat > 0))
    padded = np.pad(heat, [(0, 0), (reach, reach), (reach, reach)], "reflect")
    ys, xs = rows[:, None] + offsets[0], columns[:, None] + offsets[1]
    windows, scores = padded[kinds[:, None], ys + reach, xs + reach], heat[kinds, rows, columns]
    # Of equal neighbours, which float16 often makes, only the first is a peak.
    is_earlier = (np.arange(_WINDOW**2) < _WINDOW**2 // 2) & (ys >= 0) & (xs >= 0)
    is_earlier &= xs < heat.shape[2]
    is_beaten = (windows > scores[:, None]) | (is_earlier & (windows == scores[:, None]))
    found = np.flatnonzero(~is_beaten.any(axis=1))
    rank = np.arange(len(found)) - np.searchsorted(kinds[found], kinds[found])
    found = found[rank < _MOST_PEAKS]
    weights = np.maximum(windows[found], 0)
    centres = [(weights * at[found]).sum(axis=1) / weights.sum(axis=1) + 0.5 for at in (xs, ys)]
    return kinds[found], np.column_stack([*centres, np.minimum(scores[found], 1)])


def _fit(field: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each start and end, how well the field points along the line from one to the other."""
    lines = ends[None] - starts[:, None]
    directions = lines / (np.linalg.norm(lines, axis=2, keepdims=True) + 1e-5)
    steps = np.linspace(0, 1, _SAMPLES)[:, None, None, None]
    cells = np.clip(starts[:, None] + steps * lines, 0, np.subtract(field.shape[:0:-1], 1))
    x, y = cells.astype(np.intp).transpose(3, 0, 1, 2)
    return (field[1, y, x] * directions[..., 0] + field[0, y, x] * directions[..., 1]).mean(axis=0)
