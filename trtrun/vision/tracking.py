"""Following objects from frame to frame, by ByteTrack (Zhang et al., 2022) and its settings."""

from typing import Dict, List, Sequence

import numpy as np

from trtrun.errors import InputError
from trtrun.support.checks import check_number
from trtrun.vision import options
from trtrun.vision.assignment import best_pairs
from trtrun.vision.detection.result import Detection

_START_MARGIN = 0.1  # above `threshold`, for a box to start a track
_SECONDS_LOST = 1  # for which an unseen object keeps its id
_DUPLICATE_IOU = 0.85
_POSITION_NOISE, _VELOCITY_NOISE = 1 / 20, 1 / 160  # of a box's height

# A box is (centre x, centre y, aspect, height). The Kalman filter's noise is independent among
# the four, so each has a filter of two values, and no matrix is needed.
_TRACK = np.dtype(
    [
        ("id", np.int64),  # 0 until a second frame confirms the track
        ("class_id", np.int64),
        ("first_seen", np.int64),
        ("last_seen", np.int64),
        ("box", np.float64, 4),
        ("velocity", np.float64, 4),
        ("box_variance", np.float64, 4),
        ("covariance", np.float64, 4),
        ("velocity_variance", np.float64, 4),
    ]
)


class Tracker:
    """Gives each object an id that it keeps from frame to frame, and never shares with another.

    Weak boxes carry a track through an occlusion, so run the detector at `DETECTOR_THRESHOLD`.
    Use one Tracker for each camera, from one thread at a time.

    Args:
        rate: How many times a second `update` is called. An object that goes unseen for a second
            is forgotten.
        threshold: The score above which a box is strong. Weaker ones only continue a track, and a
            track starts at 0.1 more.
    """

    DETECTOR_THRESHOLD = 0.1

    def __init__(self, rate: float = 30, *, threshold: float = 0.5) -> None:
        self._patience = max(1, round(_SECONDS_LOST * check_number(rate, "rate", 0.01, 1000)))
        self._threshold = check_number(threshold, "threshold", 0, 0.89)  # or no track starts
        self._tracks = np.zeros(0, _TRACK)
        self._frame = 0
        self._last_id = 0

    def update(self, detections: Sequence[Detection]) -> List[Detection]:
        """Take the next frame's `detections`, and return copies of the tracked ones with their ids.

        Call it for every frame, also for one with no detections. After the first frame, a new
        object is returned from the second frame that shows it.
        """
        found = options.results_of_one_image(detections, "detections", Detection)
        values = np.array([(d.class_id, *d[2:]) for d in found], np.float64).reshape(-1, 6)
        if not np.isfinite(values).all():
            raise InputError("detections holds a score or an edge that is NaN or infinite.")
        class_ids, scores, corners = values[:, 0], values[:, 1], values[:, 2:]
        self._frame += 1
        _predict(self._tracks, self._frame)
        has_area = (corners[:, 2:] > corners[:, :2]).all(axis=1)
        track_of = self._associate(class_ids, scores * has_area, corners)

        seen, rows = list(track_of), list(track_of.values())
        matched = _corrected(self._tracks[rows], _from_corners(corners[seen]))
        leftover = has_area & (scores >= self._threshold + _START_MARGIN)
        leftover[seen] = False
        started = _started(_from_corners(corners[leftover]), class_ids[leftover], self._frame)
        current = np.concatenate([matched, started])
        current["last_seen"] = self._frame
        confirmed = current if self._frame == 1 else current[: len(matched)]
        for row in np.flatnonzero(confirmed["id"] == 0):
            current["id"][row] = self._last_id = self._last_id + 1

        lost = np.delete(self._tracks, rows)
        lost = lost[(lost["id"] > 0) & (self._frame - lost["last_seen"] <= self._patience)]
        is_kept, is_lost_kept = _without_duplicates(current, lost)
        self._tracks = np.concatenate([current[is_kept], lost[is_lost_kept]])
        ids = zip(seen + np.flatnonzero(leftover).tolist(), (current["id"] * is_kept).tolist())
        return [found[index]._replace(track_id=number) for index, number in sorted(ids) if number]

    def _associate(
        self, class_ids: np.ndarray, scores: np.ndarray, corners: np.ndarray
    ) -> Dict[int, int]:
        """Match in three rounds. Returns {a detection's index: its track's row}."""
        tracks = self._tracks
        overlaps = _overlaps(_to_corners(tracks["box"]), corners)
        overlaps *= tracks["class_id"][:, None] == class_ids
        is_confirmed, is_active = tracks["id"] > 0, tracks["last_seen"] == self._frame - 1
        is_strong = scores > self._threshold
        is_weak = ~is_strong & (scores > self.DETECTOR_THRESHOLD)
        is_free, is_left = np.ones(len(tracks), bool), np.ones(len(scores), bool)
        # The published limits on IoU x score assume a threshold of 0.5. Under a lower one, as a
        # pose model needs, a strong box could match nothing.
        weights = np.minimum(scores * max(1, 0.5 / max(self._threshold, 0.01)), 1)
        track_of = {}
        for which_tracks, which_boxes, weight, least in (
            (is_confirmed, is_strong, weights, 0.2),
            (is_confirmed & is_active, is_weak, 1, 0.5),
            (~is_confirmed, is_strong, weights, 0.3),
        ):
            allowed = (which_tracks & is_free)[:, None] & (which_boxes & is_left)
            for row, index in best_pairs(allowed * (overlaps * weight - least)):
                track_of[index], is_free[row], is_left[index] = row, False, False
        return track_of


def _variances(boxes: np.ndarray, of_height: float, of_aspect: float) -> np.ndarray:
    deviations = np.repeat(of_height * boxes[:, 3:], 4, axis=1)
    deviations[:, 2] = of_aspect
    return deviations**2


def _started(boxes: np.ndarray, class_ids: np.ndarray, frame: int) -> np.ndarray:
    tracks = np.zeros(len(boxes), _TRACK)
    tracks["class_id"], tracks["first_seen"], tracks["box"] = class_ids, frame, boxes
    tracks["box_variance"] = _variances(boxes, 2 * _POSITION_NOISE, 1e-2)
    tracks["velocity_variance"] = _variances(boxes, 10 * _VELOCITY_NOISE, 1e-5)
    return tracks


def _predict(tracks: np.ndarray, frame: int) -> None:
    """Move the tracks on by one frame, in place."""
    tracks["velocity"][tracks["last_seen"] < frame - 1, 3] = 0  # a lost box stops growing
    tracks["box_variance"] += 2 * tracks["covariance"] + tracks["velocity_variance"]
    tracks["box_variance"] += _variances(tracks["box"], _POSITION_NOISE, 1e-2)
    tracks["covariance"] += tracks["velocity_variance"]
    tracks["velocity_variance"] += _variances(tracks["box"], _VELOCITY_NOISE, 1e-5)
    tracks["box"] += tracks["velocity"]


def _corrected(tracks: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Update the tracks with the boxes that were measured for them, and return them."""
    variance = tracks["box_variance"] + _variances(tracks["box"], _POSITION_NOISE, 1e-1)
    box_gain, velocity_gain = tracks["box_variance"] / variance, tracks["covariance"] / variance
    error = boxes - tracks["box"]
    tracks["box"] += box_gain * error
    tracks["velocity"] += velocity_gain * error
    tracks["velocity_variance"] -= velocity_gain * tracks["covariance"]
    tracks["covariance"] *= 1 - box_gain
    tracks["box_variance"] *= 1 - box_gain
    return tracks


def _without_duplicates(current: np.ndarray, lost: np.ndarray) -> List[np.ndarray]:
    """Which of each to keep: where a current track lies on a lost one, the longer of the two."""
    are_same = _overlaps(_to_corners(current["box"]), _to_corners(lost["box"])) > _DUPLICATE_IOU
    are_same &= current["class_id"][:, None] == lost["class_id"]
    lengths = [tracks["last_seen"] - tracks["first_seen"] for tracks in (current, lost)]
    is_longer = lengths[0][:, None] > lengths[1]
    return [~(are_same & ~is_longer).any(axis=1), ~(are_same & is_longer).any(axis=0)]


def _from_corners(corners: np.ndarray) -> np.ndarray:
    width, height = (corners[:, 2:] - corners[:, :2]).T
    return np.column_stack([(corners[:, :2] + corners[:, 2:]) / 2, width / height, height])


def _to_corners(boxes: np.ndarray) -> np.ndarray:
    half = np.column_stack([boxes[:, 2] * boxes[:, 3], boxes[:, 3]]) / 2
    return np.hstack([boxes[:, :2] - half, boxes[:, :2] + half])


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union of every pair of boxes, which are given as corners."""
    (left, top, right, bottom), (x1, y1, x2, y2) = first.T[:, :, None], second.T
    width = np.maximum(np.minimum(right, x2) - np.maximum(left, x1), 0)
    shared = width * np.maximum(np.minimum(bottom, y2) - np.maximum(top, y1), 0)
    union = (right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared
    return shared / np.where(shared > 0, union, 1)
