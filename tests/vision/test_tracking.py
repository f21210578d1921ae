import collections
import itertools
import pickle

import numpy as np
import pytest

import trtrun
from trtrun.vision import Detection, Tracker
from trtrun.vision.assignment import best_pairs
from trtrun.vision.detection.boxes import overlap


def box(left, score=0.9, class_id=0, **extras):
    return Detection(class_id, "thing", score, left, 50, left + 40, 150, **extras)


def ids(tracker, *found):
    return [detection.track_id for detection in tracker.update(found)]


def test_best_pairs_agree_with_trying_every_pairing():
    random = np.random.RandomState(0)
    for rows, columns in list(itertools.product(range(6), repeat=2)) * 6:
        gains = np.round(random.rand(rows, columns) - random.rand(), 1)  # with ties
        square = np.zeros((5, 5))
        square[:rows, :columns] = np.maximum(gains, 0)
        best = square[range(5), list(itertools.permutations(range(5)))].sum(axis=1).max()
        pairs = best_pairs(gains)
        assert sum(gains[pair] for pair in pairs) == pytest.approx(best)
        assert all(len(set(side)) == len(pairs) for side in zip(*pairs))
        assert all(gains[pair] > 0 for pair in pairs)


def test_results_are_the_detections_with_an_id():
    found = [box(0, mask=np.ones((2, 2), bool)), box(100, 0.55), box(200, 0.7)]
    tracked = Tracker().update(found)
    assert tracked == [found[0], found[2]] and [d.track_id for d in tracked] == [1, 2]
    assert tracked[0].mask is found[0].mask and found[0].track_id is None


def test_a_new_object_needs_two_frames_and_a_flicker_gets_no_id():
    tracker = Tracker()
    frames = [[], [box(0), box(300)], [box(2)], [box(4), box(300)]]
    assert [ids(tracker, *found) for found in frames] == [[], [], [1], [1]]


def test_weak_boxes_continue_a_track_but_neither_start_nor_revive_one():
    tracker = Tracker()
    frames = [[box(0), box(300, 0.3)], [box(2, 0.2), box(300, 0.3)], [], [box(6, 0.2)], [box(8)]]
    assert [ids(tracker, *found) for found in frames] == [[1], [1], [], [], [1]]


@pytest.mark.parametrize("unseen, expected", [(10, 1), (11, 2)])
def test_a_hidden_object_is_followed_at_its_speed_for_a_second(unseen, expected):
    tracker = Tracker(rate=10)
    for frame in range(22 + unseen):
        last = ids(tracker) if 20 <= frame < 20 + unseen else ids(tracker, box(8 * frame))
    assert last == [expected]


def test_an_id_stays_within_its_class():
    tracker = Tracker()
    assert ids(tracker, box(0)) == [1]
    assert ids(tracker, box(0, class_id=1)) == []
    assert ids(tracker, box(0, class_id=1), box(0)) == [2, 1]


def test_memory_does_not_grow_with_the_objects_that_have_passed():
    tracker, sizes = Tracker(rate=5), []
    for frame in range(400):
        last = ids(tracker, box(100 * (frame // 2)))
        sizes.append(len(pickle.dumps(tracker)))
    assert last == [200] and sizes[-1] <= sizes[19] + 8


def test_bad_input_leaves_the_tracks_alone():
    tracker = Tracker()
    flat = box(0)._replace(bottom=50)
    assert ids(tracker, flat, box(100)) == [1]
    for bad in ([box(float("nan"))], [[box(0)]], None):
        with pytest.raises(trtrun.InputError, match="detections"):
            tracker.update(bad)
    assert ids(tracker, flat, box(100, 0.2)) == [1]
    with pytest.raises(trtrun.InputError, match="rate is 0"):
        Tracker(0)
    with pytest.raises(trtrun.InputError, match=r"threshold is 0\.9"):  # no track could start
        Tracker(threshold=0.9)


def read_mot(path):
    """{frame: [(id, corners, score)]}"""
    frames = collections.defaultdict(list)
    for frame, number, x, y, width, height, score in np.loadtxt(str(path), delimiter=",")[:, :7]:
        frames[frame].append((int(number), (x, y, x + width, y + height), score))
    return frames


def test_it_tracks_as_well_as_the_authors_code(shared):
    folder = shared / "task-models" / "mot_synthetic"
    truth, detected = read_mot(folder / "gt.txt"), read_mot(folder / "det.txt")
    tracker, last_id, together = Tracker(), {}, np.zeros((100, 100))
    objects = reported = errors = 0
    for frame in range(1, 301):
        found = [Detection(0, "person", score, *edges) for _, edges, score in detected[frame]]
        tracked, people = tracker.update(found), truth[frame]
        gains = np.zeros((len(people), len(tracked)))
        for (i, (person, edges, _)), (j, d) in itertools.product(
            *map(enumerate, (people, tracked))
        ):
            if overlap(edges, d[3:]) >= 0.5:
                together[person, d.track_id] += 1
                # CLEAR MOT keeps an earlier pairing for as long as it holds.
                gains[i, j] = overlap(edges, d[3:]) + 10 * (last_id.get(person) == d.track_id)
        pairs = [(people[i][0], tracked[j].track_id) for i, j in best_pairs(gains)]
        errors += len(people) + len(tracked) - 2 * len(pairs)
        errors += sum(last_id.get(person, number) != number for person, number in pairs)
        last_id.update(pairs)
        objects, reported = objects + len(people), reported + len(tracked)
    mota = 1 - errors / objects
    idf1 = 2 * sum(together[pair] for pair in best_pairs(together)) / (objects + reported)
    assert mota >= 0.86 and idf1 >= 0.92


def test_a_low_threshold_lets_low_scores_carry_a_moving_box():
    tracker = Tracker(threshold=0.15)
    for left in range(0, 100, 10):
        (found,) = tracker.update([Detection(0, "a", 0.26, left, 0, left + 50, 100)])
        assert found.track_id == 1
