"""`detectNet.Detection`, and tracks as jetson-inference reports them."""

import copy
from typing import Any, Dict, List, Optional, Tuple

from trtrun import vision
from trtrun.compat.memory import describe
from trtrun.support.checks import check_count

_STARTING, _ACTIVE, _DROPPED = 0, 1, -1


class Detection:
    """One object. The program may change its class, its confidence and its edges."""

    TrackID, TrackStatus, TrackFrames, TrackLost = -1, -1, 0, 0
    _found: Optional[vision.Detection] = None  # has any mask, keypoints or corners, to draw

    def __init__(
        self,
        classID: int = 0,
        confidence: float = 0.0,
        left: float = 0.0,
        top: float = 0.0,
        right: float = 0.0,
        bottom: float = 0.0,
    ) -> None:
        self.ClassID, self.Confidence = classID, confidence
        self.Left, self.Top, self.Right, self.Bottom = left, top, right, bottom

    @property
    def Instance(self) -> int:
        return self.TrackID

    @Instance.setter
    def Instance(self, value: int) -> None:
        self.TrackID = value

    @property
    def Width(self) -> float:
        return self.Right - self.Left

    @property
    def Height(self) -> float:
        return self.Bottom - self.Top

    @property
    def Area(self) -> float:
        return self.Width * self.Height

    @property
    def Center(self) -> Tuple[float, float]:
        return (self.Left + self.Right) / 2, (self.Top + self.Bottom) / 2

    @property
    def ROI(self) -> Tuple[float, float, float, float]:
        return self.Left, self.Top, self.Right, self.Bottom

    def Contains(self, x: float, y: float) -> bool:
        return self.Left <= x <= self.Right and self.Top <= y <= self.Bottom

    def __repr__(self) -> str:
        track = ("TrackID", "TrackStatus", "TrackFrames", "TrackLost") if self.TrackID >= 0 else ()
        box = ("Left", "Top", "Right", "Bottom", "Width", "Height", "Area", "Center")
        names = ("Confidence", "ClassID", *track, *box)
        return describe("detectNet.Detection", **{name: getattr(self, name) for name in names})


class Tracks:
    """Counts for how long each of a `Tracker`'s objects has been seen, and lost."""

    def __init__(self) -> None:
        self.min_frames = self.drop_frames = -1
        self._latest: Dict[int, Detection] = {}  # by the Tracker's id
        self._next_id = 0
        self.configure(3, 15)

    def configure(self, min_frames: int, drop_frames: int) -> None:
        drop_frames = check_count(drop_frames, "dropFrames", 0, 1000)
        self.min_frames = check_count(min_frames, "minFrames", 0)
        if drop_frames != self.drop_frames:
            self.drop_frames = drop_frames
            # A Tracker forgets after `rate` calls, and takes on all the boxes of its first.
            self._tracker = vision.Tracker(rate=max(drop_frames, 1))
            self._latest = self._match(list(self._latest.values()))

    def update(self, detections: List[Detection]) -> List[Detection]:
        """Return the tracks that are old enough, the lost ones too, with the oldest first."""
        for track in self._latest.values():
            track.TrackLost += 1
        for key, track in self._match(detections).items():
            before = self._latest.get(key, track)  # a new one is matched at its second sighting
            track.TrackID, track.TrackFrames = before.TrackID, before.TrackFrames + 1
            self._latest[key] = track
        reported = []
        for key, track in list(self._latest.items()):
            is_dropped = track.TrackLost >= max(self.drop_frames, 1)
            track.TrackStatus = _DROPPED if is_dropped else _ACTIVE
            if is_dropped:
                del self._latest[key]
            if track.TrackFrames >= self.min_frames:
                if track.TrackID < 0:
                    track.TrackID, self._next_id = self._next_id, self._next_id + 1
                reported.append(copy.copy(track))
        for first_sighting in detections if self.min_frames == 0 else ():
            if not first_sighting.TrackFrames:
                first_sighting.TrackStatus = _STARTING
                reported.append(first_sighting)
        return reported

    def _match(self, detections: List[Detection]) -> Dict[Any, Detection]:
        # Every box counts as strong, since it has passed the program's threshold.
        boxes = [vision.Detection(d.ClassID, str(i), 1.0, *d.ROI) for i, d in enumerate(detections)]
        return {box.track_id: detections[int(box.label)] for box in self._tracker.update(boxes)}
