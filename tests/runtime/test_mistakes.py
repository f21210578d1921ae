import numpy as np
import pytest

import trtrun
from tests import models
from tests.models import assert_matches
from tests.runtime.common import A, B

GOOD = np.zeros((1, 3, 8, 6), np.float32)
WRONG_CALLS = [
    (
        GOOD.transpose(0, 2, 3, 1),
        trtrun.ShapeError,
        "input 'data' is 1x8x6x3, but the profiles take 1x3x8x6 or 1..4x3x8x6. "
        "It looks channels-last: pass x.transpose(0, 3, 1, 2).",
    ),
    (GOOD[0], trtrun.ShapeError, "The batch axis is missing: pass x[None]."),
    (GOOD[0].transpose(1, 2, 0), trtrun.ShapeError, "pass x[None].transpose(0, 3, 1, 2)."),
    (GOOD[None], trtrun.ShapeError, "one axis too many: pass x[0]."),
    (GOOD.ravel(), trtrun.ShapeError, "It needs 4 dims, not 1."),
    (GOOD[:, :, :7], trtrun.ShapeError, "The model fixes axis 2 at 8."),
    (GOOD[:0], trtrun.ShapeError, "is 0x3x8x6"),
    (np.zeros((5, 3, 8, 6), np.float32), trtrun.ShapeError, "add (5, 3, 8, 6) to shapes="),
    ({"input": GOOD}, trtrun.InputError, "no input 'input' and input 'data' is missing"),
    ({"data": GOOD, "extra": GOOD}, trtrun.InputError, "no input 'extra'"),
    ({}, trtrun.InputError, "input 'data' is missing"),
    (GOOD.astype(np.uint8), trtrun.InputError, "is uint8, but the model takes float32"),
    (GOOD.astype(np.int32), trtrun.InputError, "is int32, but the model takes float32"),
    (GOOD.astype(np.complex64), trtrun.InputError, "is complex64"),
    (GOOD.astype(np.float64) + 1e300, trtrun.InputError, "1e+300, which does not fit"),
    (np.ma.masked_equal(GOOD, 0), trtrun.InputError, "MaskedArray"),
    (None, trtrun.InputError, "NoneType"),
    ("photo.jpg", trtrun.InputError, "of type str"),
]


def test_a_wrong_call_is_explained_and_the_next_one_works(open_engine, folder, fresh):
    model = models.rgb(folder)
    engine = open_engine(model, max_batch=4)
    for given, kind, words in WRONG_CALLS:
        for call in (engine.infer, engine.submit):
            with pytest.raises(kind) as caught:
                call(given)
            assert words in str(caught.value)
            assert isinstance(caught.value, ValueError)
        x = fresh(GOOD.shape)
        assert_matches(engine.infer(x), model, x)


def test_inputs_that_disagree_inside_a_profile(open_engine, folder, fresh):
    model = models.pair(folder)
    engine = open_engine(model, max_batch=8)
    for _ in range(5):  # recurring must not give it a context
        good = {"a": fresh((2, 4)), "b": fresh((2, 2))}
        assert_matches(engine.infer(good), model, good)
        with pytest.raises(trtrun.ShapeError, match="cannot run 'a' 2x4, 'b' 3x2"):
            engine.infer({"a": fresh((2, 4)), "b": fresh((3, 2))})
    with pytest.raises(trtrun.InputError, match="pass a dict"):
        engine.infer(fresh((2, 4)))


def test_floats_are_not_taken_for_ids(open_engine, folder):
    engine = open_engine(models.lookup(folder), max_batch=8)
    with pytest.raises(trtrun.InputError, match="is float32, but the model takes int64"):
        engine.infer(np.array([1.5], np.float32))
    with pytest.raises(trtrun.InputError, match="does not fit"):
        engine.infer(np.array([2**63], np.uint64))


@pytest.mark.parametrize(
    "options, words",
    [
        ({"max_contexts": 0}, "whole number from 1"),
        ({"max_contexts": 1, "shapes": [A, B]}, "2 declared shapes"),
        ({"streams": 1.5}, "from 1 to 32"),
        ({"memory": "pinned"}, "'auto', 'mapped' or 'device'"),
        ({"memory_limit": "lots"}, "512MiB"),
        ({"graphs": "no"}, "True or False"),
        ({"batch_wait": 5}, "seconds"),
        ({"when_full": "drop"}, "drop_oldest"),
        ({"share_with": "other"}, "another Engine"),
        ({"backend": "cuda"}, "'auto', 'tensorrt' or 'cpu'"),
    ],
)
def test_wrong_options(conv, options, words):
    with pytest.raises(trtrun.InputError, match=words):
        trtrun.Engine(conv, **{"shapes": [A], "backend": "cpu", **options})


def test_a_ready_plan_names_the_axis_that_does_not_fit(standin, conv, fresh):
    plan = trtrun.build(conv, shapes=[(1, 1, 8, 16)])
    with trtrun.Engine(plan) as engine, pytest.raises(trtrun.ShapeError, match="Axis 1 does not"):
        engine.infer(fresh((1, 3, 8, 16)))
