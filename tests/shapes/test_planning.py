import itertools
import re

import numpy as np
import pytest

from tests.onnx import graphs
from trtrun.bench.feeds import batches_of_model
from trtrun.errors import InputError, ShapeError
from trtrun.onnx.model import read_model
from trtrun.profiles import Profile
from trtrun.shapes.planning import choose_profiles, repeat_profiles

IMAGE = graphs.relu(["batch", 3, "height", "width"])
BATCH = graphs.relu(["BatchSize", 3, 8, 8])
STATIC = graphs.relu([1, 3, 8, 8])
JOINED = graphs.two_inputs("Concat", ["n", "steps", 2], ["n", "steps", 4], axis=2)
CONV = graphs.weighted("Conv", (4, 3, 1, 1), group=2)
RANGE = Profile({"data": ((1, 3, 8, 8), (1, 3, 16, 16), (4, 3, 32, 32))})
SIZES = ([4, 4], [8, 8], [9, 9])
IMAGES = {"image": ((1, 3, 2, 2),) * 3}


def chosen(data, **request):
    return [str(profile) for profile in choose_profiles(read_model(data), **request)]


@pytest.mark.parametrize(
    ("data", "request_", "expected"),
    [
        (STATIC, {}, ["data:1x3x8x8"]),
        (BATCH, {}, ["data:1x3x8x8"]),
        (BATCH, {"shapes": [], "profiles": []}, ["data:1x3x8x8"]),
        (BATCH, {"max_batch": 1}, ["data:1x3x8x8"]),
        (BATCH, {"max_batch": np.int64(8)}, ["data:1x3x8x8", "data:1..8x3x8x8"]),
        (graphs.relu([5, "batch"]), {"max_batch": 2}, ["data:5x1", "data:5x1..2"]),
        (IMAGE, {"shapes": (1, 3, 4, 5), "max_batch": 2}, ["data:1x3x4x5", "data:1..2x3x4x5"]),
        (IMAGE, {"shapes": [(1, 3, 4, 5), [1, 3, 5, 4], (1, 3, 4, 5)]},
         ["data:1x3x4x5", "data:1x3x5x4"]),
        (IMAGE, {"shapes": np.array([[1, 3, 4, 5]])}, ["data:1x3x4x5"]),
        (IMAGE, {"shapes": {"data": (1, 3, 4, 5)}}, ["data:1x3x4x5"]),
        (IMAGE, {"profiles": RANGE}, ["data:1..4x3x8..32x8..32"]),
        (IMAGE, {"profiles": [RANGE, RANGE], "shapes": [(9, 3, 1, 1)]},
         ["data:9x3x1x1", "data:1..4x3x8..32x8..32"]),
        (IMAGE, {"profiles": [RANGE, Profile({"data": [(1, 3, 9, 9)] * 3})]},
         ["data:1x3x9x9", "data:1..4x3x8..32x8..32"]),
        (graphs.two_inputs("Add", ["n", "m"], []), {"shapes": (2, 3)}, ["a:2x3, b:scalar"]),
        (CONV, {"shapes": (1, 6, 2, 2)}, ["data:1x6x2x2"]),
        (graphs.relu(None), {"shapes": [(2, 3), (4, 5)]}, ["data:2x3", "data:4x5"]),
        (graphs.resize(), {"shapes": {"image": (1, 3, 2, 2), "size": np.int64([6, 7])}},
         ["image:1x3x2x2, size=6x7"]),
        (graphs.resize(), {"profiles": Profile(IMAGES, {"size": SIZES})},
         ["image:1x3x2x2, size=4..9x4..9"]),
        (graphs.resize(), {"profiles": Profile({**IMAGES, "size": SIZES})},
         ["image:1x3x2x2, size=4..9x4..9"]),
        # One name for two dims is no reason to refuse what the network can run.
        (JOINED, {"shapes": {"a": (1, 5, 2), "b": (1, 5, 4)}}, ["a:1x5x2, b:1x5x4"]),
        (graphs.two_inputs("Concat", ["n"], ["n"], axis=-1), {"shapes": {"a": (2,), "b": (3,)}},
         ["a:2, b:3"]),
        (graphs.two_inputs("Add", ["n"], ["n"]), {"shapes": {"a": (2,), "b": (1,)}}, ["a:2, b:1"]),
        (graphs.two_inputs("MatMul", ["?", "?"], ["?", "?"]),
         {"shapes": {"a": (2, 3), "b": (3, 4)}}, ["a:2x3, b:3x4"]),
    ],
)  # fmt: skip
def test_which_profiles_are_built(data, request_, expected):
    assert chosen(data, **request_) == expected


@pytest.mark.parametrize(
    ("data", "request_", "message"),
    [
        (IMAGE, {}, "input 'data' is [batch, 3, height, width], dynamic on axis 0, 2, 3"),
        (IMAGE, {"max_batch": 4}, "add shapes=[(1, 3, 256, 256)]"),
        (graphs.relu(["1", "3", "64", "48"]), {}, "--shape data:1x3x64x48"),
        (graphs.relu([1, "length"]), {}, "dynamic on axis 1"),
        (graphs.relu(None), {}, "input 'data' declares no shape"),
        (graphs.relu(None), {"shapes": [(1, 2), (1, 2, 3)]}, "2 dims, not 3"),
        (graphs.resize(), {}, "the values of input 'size' decide a shape"),
        (IMAGE, {"shapes": [(-1, 3, 8, 8)]}, "real sizes, never -1"),
        (IMAGE, {"shapes": (None, 3, 8, 8)}, "takes whole numbers"),
        (IMAGE, {"shapes": [(1, 3, 8.5, 8)]}, "takes whole numbers"),
        (IMAGE, {"shapes": "1x3x8x8"}, "takes a list of shapes"),
        (IMAGE, {"shapes": [RANGE]}, "use profiles="),
        (IMAGE, {"shapes": [(3, 8, 8)]}, "4 dims, not 3. Include the batch axis"),
        (IMAGE, {"shapes": [(1, 8, 9, 3)]}, "channels-first: did you mean 1x3x8x9?"),
        (IMAGE, {"shapes": [(8, 9, 3)]}, "batch axis. The model is channels-first: did you mean"),
        (CONV, {}, "shapes=[(1, 6, 256, 256)]"),
        (CONV, {"profiles": Profile({"data": ((1, 1, 8, 8), (1, 6, 8, 8), (1, 6, 8, 8))})},
         "the weights of node 'Conv_1' need axis 1 (d) of input 'data' to be 6"),
        (graphs.weighted("ConvTranspose", (4, 3, 1, 1)), {"shapes": (1, 3, 8, 8)}, "to be 4"),
        (graphs.weighted("MatMul", (5, 2)), {"shapes": (1, 3, 8, 8)}, "to be 5"),
        (BATCH, {"profiles": RANGE}, "axis 2 is fixed at 8"),
        (IMAGE, {"shapes": [{"Data": (1, 3, 8, 8)}]}, "are 'data'. Did you mean 'data'?"),
        (IMAGE, {"profiles": Profile(RANGE.shapes, RANGE.shapes)}, "it is no shape tensor"),
        (IMAGE, {"profiles": [((1, 3, 8, 8),) * 3]}, "a Profile takes {input name:"),
        (JOINED, {"shapes": [(1, 5, 2)]}, "the model has the inputs 'a', 'b'"),
        (JOINED, {"shapes": [{"a": (1, 5, 2)}]}, "input 'b' is dynamic (?x?x4)"),
        (JOINED, {"shapes": [{"a": (1, 5, 2), "b": (1, 6, 4)}]},
         "axis 1 (steps) of input 'a' and axis 1 (steps) of input 'b' meet in node 'Concat_1'"),
        (graphs.two_inputs("Add", ["?"], [4, "?"]),
         {"profiles": Profile({"a": ([1], [2], [3]), "b": ([4, 1], [4, 2], [4, 5])})},
         "at a profile's max they are 3 and 5"),
        (graphs.resize(), {"profiles": Profile(IMAGES)}, "input 'size' is a shape tensor"),
        (graphs.resize(), {"shapes": {"image": (1, 3, 2, 2), "size": (2,)}}, "gives it 1"),
        (STATIC, {"max_batch": 2}, "the batch of input 'data' is fixed"),
        (IMAGE, {"shapes": [(1, 3, 10**5, 10**5)]}, "more elements than fit in memory"),
        (IMAGE, {"shapes": [(10**30, 3, 0, 1)]}, "above the limit of 2147483647"),
        (BATCH, {"max_batch": 10**8}, "more elements than fit in memory"),
        (graphs.relu([2**40, 2**40]), {}, "above the limit"),
        (IMAGE, {"shapes": ((1, 3, 1, n) for n in itertools.count(1))}, "the limit is 1024"),
    ],
)  # fmt: skip
def test_each_mistake_is_named(data, request_, message):
    with pytest.raises(ShapeError, match=re.escape(message)):
        chosen(data, **request_)


@pytest.mark.parametrize("max_batch", [0, -1, 2.5, True, "4"])
def test_max_batch_is_a_count(max_batch):
    with pytest.raises(InputError, match="max_batch is"):
        chosen(BATCH, max_batch=max_batch)


def test_max_batch_is_never_ignored():
    with pytest.raises(InputError, match="adds nothing to a range"):
        chosen(IMAGE, profiles=RANGE, max_batch=8)


def test_copies_for_a_tensorrt_that_cannot_share():
    exact, wide = choose_profiles(read_model(IMAGE), [(1, 3, 8, 8)], RANGE)
    assert repeat_profiles([exact, wide], 2, quick=False) == [exact, wide, wide, wide] * 2
    assert repeat_profiles([wide], 2, quick=True) == [wide] * 2


def test_max_batch_and_the_benchmark_take_the_same_axis():
    data, shapes = graphs.relu(["steps", "batch", 2]), [(5, 1, 2)]
    assert chosen(data, shapes=shapes, max_batch=4) == ["data:5x1x2", "data:5x1..4x2"]
    batches = batches_of_model(read_model(data), {"shapes": shapes}, [1, 4])
    assert list(map(str, batches)) == ["data:5x1x2", "data:5x4x2"]
