import numpy as np
import pytest

import trtrun
from tests import models
from tests.models import assert_matches
from tests.runtime.common import ODD, RANGE, TALL, WIDE, A, B, row, serve
from trtrun.backends.tensorrt import library


def test_shapes_of_equal_size_in_turn(open_engine, conv, fresh, backend):
    engine = open_engine(shapes=[WIDE, TALL])
    serve(engine, conv, fresh, [WIDE, TALL, WIDE, ODD, TALL, WIDE])
    stats = engine.stats()
    assert (stats.hits, stats.misses, stats.contexts, stats.evictions) == (3, 3, 3, 0)
    assert [row(engine, shape).profile for shape in (WIDE, TALL, ODD)] == [0, 1, 2]
    on_gpu = backend.name != "cpu"
    assert [row(engine, shape).graph for shape in (WIDE, TALL, ODD)] == [on_gpu, on_gpu, False]


def test_what_an_engine_tells(open_engine, backend):
    engine = open_engine(shapes=[A, B])
    assert engine.backend == backend.option
    assert engine.inputs == (("x", np.float32, (-1, 1, -1, -1)),)
    assert engine.outputs == (("y", np.float32, (-1, 2, -1, -1)), ("mean", np.float32, (-1, 2)))
    exact = [trtrun.Profile({"x": (shape,) * 3}) for shape in (A, B)]
    assert engine.profiles == (*exact, RANGE)
    for shape in (A, ODD, (3, 1, 5, 7), A):
        expected = {"y": (shape[0], 2, *shape[2:]), "mean": (shape[0], 2)}
        assert engine.output_shapes({"x": shape}) == engine.output_shapes(list(shape)) == expected
    assert engine.stats().misses == 0


def test_output_dims_vary_over_exact_profiles_too(open_engine):
    engine = open_engine(shapes=[A, B], profiles=None)
    assert [output.shape for output in engine.outputs] == [(1, 2, -1, -1), (1, 2)]


def test_asking_for_shapes_does_not_confuse_the_spare(open_engine, conv, fresh):
    engine = open_engine()
    serve(engine, conv, fresh, [A])
    engine.output_shapes(B)
    serve(engine, conv, fresh, [A])


def test_outputs_are_the_callers_own(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B])
    inputs = [fresh(shape) for shape in (A, A, ODD, ODD)]
    results = [engine.infer({"x": x}) for x in inputs]
    engine.close()
    for outputs, x in zip(results, inputs):
        assert_matches(outputs, conv, x)
        assert outputs["y"].flags.owndata and outputs["y"].flags.writeable


@pytest.mark.parametrize("share_scratch", [True, False])
@pytest.mark.parametrize("graphs", [True, False])
@pytest.mark.parametrize("memory", ["mapped", "device"])
def test_every_switch_gives_the_same_answers(
    open_engine, on_gpu, conv, fresh, graphs, share_scratch, memory
):
    engine = open_engine(shapes=[A, B], graphs=graphs, share_scratch=share_scratch, memory=memory)
    serve(engine, conv, fresh, [A, B, A, ODD, (4, 1, 64, 64), ODD, B])
    assert row(engine, A).graph == graphs


def test_arrays_of_any_layout_or_float_type(open_engine, conv, fresh):
    engine = open_engine(shapes=[WIDE, TALL])
    x = fresh(WIDE)
    read_only = np.frombuffer(x.tobytes(), np.float32).reshape(WIDE)
    for given in (
        np.asfortranarray(x),
        x.transpose(0, 1, 3, 2),
        x[:, :, ::-1, ::-1],
        fresh((1, 1, 40, 40))[:, :, ::2, ::3],
        np.broadcast_to(np.float32(0.5), A),
        read_only,
        x.astype(np.float64),
        x.astype(np.float16),
        x.astype(">f4"),
        fresh(A).tolist(),
    ):
        assert_matches(engine.infer(given), conv, np.array(given, np.float32, order="C"))


def test_scalars(open_engine, folder, fresh):
    model = models.scaled_sum(folder)
    engine = open_engine(model, profiles=[trtrun.Profile({"x": ((1, 2), (2, 2), (8, 2))})])
    for rows, gain in ((2, 2), (3, -0.5), (2, np.float32(7)), (2, np.array(3.0))):
        x = fresh((rows, 2))
        outputs = engine.infer({"gain": gain, "x": x})
        assert_matches(outputs, model, {"x": x, "gain": np.array(gain, np.float32)})
        assert type(outputs["total"]) is np.ndarray


def test_empty_tensors(open_engine, folder, fresh):
    model = models.pair(folder)
    ranges = {"a": ((0, 4), (2, 4), (8, 4)), "b": ((0, 2), (2, 2), (8, 2))}
    engine = open_engine(model, profiles=[trtrun.Profile(ranges)])
    for rows in (2, 0, 2, 0, 0, 0, 3):
        inputs = {"a": fresh((rows, 4)), "b": fresh((rows, 2))}
        assert_matches(engine.infer(inputs), model, inputs)


def test_int64_comes_back_as_int64(open_engine, folder, backend):
    model = models.lookup(folder)
    engine = open_engine(model, max_batch=8)
    assert engine.inputs[0].dtype == np.int64
    for ids in ([3, 9], [1], [0, 4]):
        assert_matches(engine.infer(np.array(ids, np.uint8)), model, np.array(ids, np.int64))
    if backend.name.startswith("8."):
        with pytest.raises(trtrun.InputError, match=r"4294967297.*int32.*has no int64"):
            engine.infer(np.array([2**32 + 1]))


def test_a_shape_tensors_values_tell_calls_apart(open_engine, folder, fresh):
    model = models.expand(folder)
    profile = trtrun.Profile(values={"size": ([1, 2], [4, 4], [8, 9])})
    engine = open_engine(model, shapes=[{"size": [2, 3]}], profiles=[profile])
    for size in ([2, 3], [2, 4], [3, 2], [2, 3], [8, 9], [2, 4], [2, 4], [2, 4], [3, 2]):
        inputs = {"x": fresh((1, 1)), "size": np.array(size)}
        assert_matches(engine.infer(inputs), model, inputs)
    assert engine.output_shapes({"size": [5, 6]}) == {"y": (5, 6)}
    with pytest.raises(trtrun.ShapeError, match=r"holds \[8, 10\].*1\.\.8x2\.\.9"):
        engine.infer({"x": fresh((1, 1)), "size": [8, 10]})


def test_an_output_whose_shape_depends_on_the_data(open_engine, folder, backend):
    model = models.nonzero(folder)
    if backend.name != "cpu" and (library.load().is_rtx or not library.load().has_name_api):
        with pytest.raises((trtrun.BuildError, trtrun.PlanError), match="NonZero"):
            open_engine(model, shapes=[(4,)], max_batch=300)
        return
    engine = open_engine(model, shapes=[(4,)], max_batch=300)
    for values in ([0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1], [1] * 300, [0, 1], [1, 0, 0, 0]):
        x = np.array(values, np.float32)
        assert_matches(engine.infer(x), model, x)
    assert engine.output_shapes((4,)) == {"where": (1, -1)}
    assert not any(row.graph for row in engine.stats().shapes)
    with pytest.raises(trtrun.InputError, match="depends on the data"):
        engine.no_copy((4,))


def test_a_closed_engine_says_so(open_engine, fresh):
    with open_engine(shapes=[A, B]) as engine:
        engine.infer(fresh(A))
    engine.close()
    for use in (
        lambda: engine.infer(fresh(A)),
        lambda: engine.submit(fresh(A)),
        lambda: engine.no_copy(A),
        lambda: engine.output_shapes(A),
        engine.warmup,
    ):
        with pytest.raises(trtrun.Error, match="closed"):
            use()
    assert (engine.stats().contexts, engine.stats().device_bytes) == (0, 0)
