import numpy as np
import pytest

from trtrun.vision.detection import packed_masks

SHAPE = (6, 10)


@pytest.fixture(autouse=True)
def unused(monkeypatch):
    monkeypatch.setattr(packed_masks, "_unused", [])
    return packed_masks._unused


def dot(top, left, shape=SHAPE):
    return packed_masks.PackedMask(shape, top, left, 1, np.uint8([[128]])).expand()


@pytest.mark.parametrize("shape", [SHAPE, (4, 5), (20, 30)])
def test_what_was_drawn_on_a_dropped_mask_is_not_in_the_next(unused, shape):
    dot(0, 0)[...] = True
    assert len(unused) == 1
    mask = dot(2, 3, shape)
    assert (mask.shape, np.argwhere(mask).tolist(), unused) == (shape, [[2, 3]], [])


@pytest.mark.parametrize("view", [lambda x: x[1:], lambda x: x.view(np.uint8).T[2:], memoryview])
def test_a_view_keeps_its_mask(view):
    kept = view(dot(1, 2))
    before = np.array(kept)
    dot(4, 5)
    assert before.sum() == 1 and np.array_equal(kept, before)


def test_a_small_mask_does_not_hold_a_large_ones_memory(unused):
    dot(0, 0, (20, 30))
    dot(0, 0)
    assert [each.size for each in unused] == [60]


def test_the_memory_that_is_kept_is_bounded(unused, monkeypatch):
    monkeypatch.setattr(packed_masks, "_MOST_UNUSED_BYTES", 200)
    [dot(0, 0) for _ in range(10)]
    assert [each.size for each in unused] == [60] * 3
