import copy
import pickle

import numpy as np
import pytest

from trtrun.vision import Detection

VALUES = (1, "crate", 0.9, 10.0, 20.0, 40.0, 60.0)


def test_a_detection_is_its_seven_values():
    for found in Detection(*VALUES), Detection._make(VALUES):
        assert (found.mask, found.keypoints, found.corners, found.track_id) == (None,) * 4
        assert (found.width, found.height, found.center, found.area) == (30, 40, (25, 40), 1200)
    found = Detection(*VALUES, mask=np.ones((2, 3), bool), track_id=4)
    assert tuple(found) == VALUES == found and hash(found) == hash(VALUES)
    assert list(found._asdict().values()) == list(VALUES)
    assert repr(found).endswith("bottom=60.0, mask=<2x3>, track_id=4)")


def test_copies_keep_the_extras():
    found = Detection(*VALUES, keypoints=np.ones((2, 3)))
    tracked = found._replace(track_id=7, score=0.5)
    assert (tracked.track_id, tracked.score, found.track_id) == (7, 0.5, None)
    for twin in tracked._replace(), copy.deepcopy(tracked), pickle.loads(pickle.dumps(tracked)):
        assert twin == tracked and twin.track_id == 7 and twin.keypoints.shape == (2, 3)
    with pytest.raises((TypeError, ValueError), match="trackid"):
        found._replace(trackid=7)
