import concurrent.futures
import itertools
import json
import queue
import threading
import time

import numpy as np
import pytest

import trtrun
from tests import models
from tests.models import assert_matches
from tests.runtime.common import FOUR, ONE, RANGE, A, B, serve, worker_held
from trtrun.runtime.context import Context
from trtrun.runtime.runtime import Runtime


@pytest.mark.parametrize("memory", ["mapped", "device"])
def test_calls_of_one_shape_run_as_a_batch(open_engine, conv, fresh, memory):
    engine = open_engine(shapes=[ONE, FOUR], batch_wait=0.001, memory=memory)
    frames = [fresh(shape) for shape in [ONE, B, ONE, ONE, ONE, ONE, (2, 1, 8, 8), ONE, ONE]]
    with worker_held(engine, frames[0]):
        futures = [engine.submit(x) for x in frames]
    for x, future in zip(frames, futures):
        assert_matches(future.result(), conv, x)
        assert future.result()["y"].flags.owndata
    calls = {row.shapes["x"]: row.calls for row in engine.stats().shapes}
    assert (calls[FOUR], calls[B]) == (2, 1)


def test_infer_joins_a_batch_too(open_engine, conv, fresh):
    engine = open_engine(shapes=[ONE, FOUR], batch_wait=1)
    frames = [fresh(ONE) for _ in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        for x, outputs in zip(frames, threads.map(engine.infer, frames)):
            assert_matches(outputs, conv, x)
    assert engine.stats().last_call.shapes == {"x": FOUR}


def test_the_caller_that_fills_a_batch_runs_it_and_close_waits(conv, fresh, monkeypatch):
    engine = trtrun.Engine(conv, shapes=[ONE, FOUR], batch_wait=1, backend="cpu")
    frames, run, runners = [fresh(ONE) for _ in range(4)], Runtime.run, queue.Queue()
    release = threading.Event()

    def held_run(*arguments):
        runners.put(threading.current_thread().name)
        release.wait(120)
        return run(*arguments)

    monkeypatch.setattr(Runtime, "run", held_run)
    with concurrent.futures.ThreadPoolExecutor(5, "camera") as threads:
        answers = threads.map(engine.infer, frames)
        runner = runners.get(timeout=120)
        closing = threads.submit(engine.close)
        was_waiting = concurrent.futures.wait([closing], timeout=0.1).not_done
        release.set()
        for x, outputs in zip(frames, answers):
            assert_matches(outputs, conv, x)
    assert runner.startswith("camera") and was_waiting


def test_a_full_batch_passes_a_waiting_call_of_another_shape(conv, fresh):
    tall, x = B, fresh(ONE)
    shapes = [ONE, FOUR, tall, (4, *tall[1:])]
    finished = []
    with trtrun.Engine(conv, shapes=shapes, batch_wait=1, backend="cpu") as engine:
        for frame in (fresh(tall), x, x, x, x):
            last = engine.submit(frame)
            last.add_done_callback(lambda _, shape=frame.shape: finished.append(shape))
        last.result()
    assert finished == [ONE] * 4 + [tall]


@pytest.mark.parametrize("queue_size", [3, 4])
def test_a_queue_too_short_for_any_batch_is_named(conv, fresh, caplog, queue_size):
    options = {"shapes": [ONE, FOUR], "batch_wait": 0, "queue_size": queue_size}
    with trtrun.Engine(conv, backend="cpu", **options) as engine:
        serve(engine, conv, fresh, [ONE, FOUR, ONE])
    assert (
        caplog.text.count("takes 4, but queue_size is 3") == len(caplog.records) == 4 - queue_size
    )


def test_no_caller_runs_another_callers_callback(conv, fresh):
    x, called_on = fresh(ONE), queue.Queue()
    with trtrun.Engine(conv, shapes=[ONE, FOUR], batch_wait=1, backend="cpu") as engine:
        for _ in range(3):
            engine.submit(x).add_done_callback(lambda _: called_on.put(threading.current_thread()))
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            assert_matches(thread.submit(engine.infer, x).result(), conv, x)
    assert [called_on.get_nowait().name for _ in range(3)] == ["trtrun-submit"] * 3


@pytest.mark.parametrize("streams", [1, 2])
def test_a_lone_call_is_answered_whenever_it_comes(conv, fresh, streams):
    options = {"shapes": [ONE, FOUR], "batch_wait": 0.01, "streams": streams, "backend": "cpu"}
    with trtrun.Engine(conv, **options) as engine:
        for pause in (0, 0, 0.005, 0.01, 0.05, 0):  # during a worker's watch, and after it
            time.sleep(pause)
            x = fresh(ONE)
            assert_matches(engine.submit(x).result(timeout=120), conv, x)


def test_bad_data_fails_only_its_own_caller(folder):
    model = models.lookup(folder)
    with trtrun.Engine(model, max_batch=4, batch_wait=1, backend="cpu") as engine:
        futures = [engine.submit(np.array([value])) for value in (1, 99, 3, 4)]
    assert isinstance(futures[1].exception(), trtrun.InputError)
    assert [futures[i].result()["doubled"].tolist() for i in (0, 2, 3)] == [[2], [6], [8]]


def test_a_failed_batch_leaves_nothing_in_the_next(folder):
    model = models.lookup(folder)
    with trtrun.Engine(model, shapes=[(1,), (4,)], batch_wait=0, backend="cpu") as engine:
        for values in ((1, 2, 3, 99), (1, 2, 3)):
            with worker_held(engine, np.array([0])):
                futures = [engine.submit(np.array([value])) for value in values]
            concurrent.futures.wait(futures)
        assert list(engine.stats().last_call.shapes.values()) == [(4,)]


def test_the_traffic_of_batches_names_the_callers_shape(open_engine, fresh, tmp_path):
    with open_engine(shapes=[ONE, FOUR], batch_wait=1) as engine:
        for _ in range(4):
            engine.submit(fresh(ONE))
    engine.save_traffic(tmp_path / "traffic.json")
    rows = json.loads((tmp_path / "traffic.json").read_text())["traffic"]
    costs = {tuple(row["shapes"]["x"]): row.get("context_bytes") for row in rows}
    assert set(costs) == {ONE, FOUR} and costs[FOUR] > 0


def test_a_model_with_no_batch_axis_is_refused(open_engine, folder):
    nodes = [models.node("Transpose", ["x"], ["y"])]
    model = models.save_model(folder / "turn.onnx", nodes, {"x": ["N", 1]}, {"y": [1, "N"]})
    with pytest.raises(trtrun.InputError, match="for a batch of 4 'y' is 1x4"):
        open_engine(model, shapes=[(1, 1), (4, 1)], batch_wait=0.001)
    with pytest.raises(trtrun.InputError, match="Declare a larger batch"):
        open_engine(shapes=[A, B], profiles=None, batch_wait=0.001)


def test_calls_are_not_joined_along_a_sequence(folder):
    dims = ["sequence", "batch", 2]
    nodes = [models.node("Softmax", ["x"], ["y"], axis=0)]
    model = models.save_model(folder / "sequence.onnx", nodes, {"x": dims}, {"y": dims})
    with pytest.raises(trtrun.InputError, match="names axis 1 of 'x' as its batch"):
        trtrun.Engine(model, shapes=[(2, 1, 2), (4, 1, 2)], batch_wait=0, backend="cpu")


@pytest.mark.parametrize("reverse", [0, 1])
def test_a_sequence_is_refused_whatever_its_name(folder, reverse):
    nodes, dims = [models.node("CumSum", ["x", "axis"], ["y"], reverse=reverse)], ["N", 3]
    path = folder / f"running_sum_{reverse}.onnx"
    model = models.save_model(path, nodes, {"x": dims}, {"y": dims}, {"axis": np.int64(0)})
    profile = trtrun.Profile({"x": ((1, 3), (10, 3), (100, 3))})
    with pytest.raises(trtrun.InputError, match="row of output 'y' changes with"):
        trtrun.Engine(model, profiles=[profile], batch_wait=0, backend="cpu")


def test_a_network_that_mixes_rows_is_refused(open_engine, folder):
    nodes = [
        models.node("ReduceMean", ["x"], ["m"], axes=[0]),
        models.node("Sub", ["x", "m"], ["y"]),
    ]
    model = models.save_model(folder / "centre.onnx", nodes, {"x": ["N", 3]}, {"y": ["N", 3]})
    with pytest.raises(trtrun.InputError, match="that axis is no batch"):
        open_engine(model, shapes=[(1, 3), (4, 3)], batch_wait=0)


@pytest.mark.parametrize("steps, message", [(4, "'y' is 4x2x3"), (2, "no batch")])
def test_an_output_that_is_as_long_by_chance_is_refused(folder, steps, message):
    nodes = [models.node("Transpose", ["x"], ["y"], perm=[1, 0, 2])]
    model = models.save_model(folder / "tb.onnx", nodes, {"x": ["N", "T", 3]}, {"y": ["T", "N", 3]})
    profile = trtrun.Profile({"x": ((1, 1, 3), (steps, steps, 3), (8, 64, 3))})
    with pytest.raises(trtrun.InputError, match=message):
        trtrun.Engine(model, profiles=[profile], batch_wait=0, backend="cpu")


def knows_its_batch(folder, kind):
    """x Nx4 -> y, in which no row changes another."""
    node = models.node
    size = [node("Shape", ["x"], ["shape"]), node("Gather", ["shape", "zero"], ["n"])]
    place = [node("Range", ["zero", "n", "one"], ["i"]), node("Gather", ["table", "i"], ["p"])]
    nodes = {
        "position": [*place, node("Add", ["x", "p"], ["y"])],
        "size": [node("Cast", ["n"], ["f"], to=1), node("Div", ["x", "f"], ["y"])],
        "index": [*place, node("Cast", ["p"], ["y"], to=6)],
    }[kind]
    table = np.arange(32, dtype=np.float32).reshape(8, 4)
    weights = {"zero": np.int64(0), "one": np.int64(1), "table": table}
    y = ("int32", ["N", 4]) if kind == "index" else ["N", 4]
    path = folder / f"{kind}.onnx"
    return models.save_model(path, size + nodes, {"x": ["N", 4]}, {"y": y}, weights)


@pytest.mark.parametrize("kind", ["position", "size", "index"])
@pytest.mark.parametrize(
    "options",
    [
        {"shapes": [(1, 4), (4, 4)]},
        {"shapes": [(2, 4), (4, 4)]},
        {"profiles": [trtrun.Profile({"x": ((1, 4), (4, 4), (8, 4))})]},
        {"profiles": [trtrun.Profile({"x": ((3, 4), (3, 4), (8, 4))})]},
    ],
    ids=["1,4", "2,4", "1..8", "3..8"],
)
def test_a_network_that_knows_its_batch_is_refused(folder, kind, options):
    with pytest.raises(trtrun.InputError, match="'y' differs between a batch and"):
        trtrun.Engine(knows_its_batch(folder, kind), batch_wait=0, backend="cpu", **options)


def test_a_rows_position_shows_through_fp16(standin, folder):
    model = knows_its_batch(folder, "position")
    with pytest.raises(trtrun.InputError, match="'y' differs between a batch and"):
        trtrun.Engine(model, shapes=[(1, 4), (4, 4)], batch_wait=0, precision="fp16")


@pytest.mark.parametrize("precision, rounding", [("fp32", 2e-3), ("fp16", 2e-2)])
@pytest.mark.parametrize("kind", ["plain", "sorted", "steep"])
def test_a_batch_that_rounds_otherwise_is_accepted(
    use_standin, folder, monkeypatch, precision, rounding, kind
):
    """Each profile has its own kernels. Their rounding reorders near ties, and can be amplified."""
    infer, random = Context.infer, np.random.RandomState(1)

    def with_other_kernels(context, arrays):
        (x,) = arrays
        error = rounding * (1 if kind == "plain" else 0.05) * (len(x) > 1)
        y = infer(context, arrays)["y"] * (1 + error * random.uniform(-1, 1, x.shape))
        return {"y": {"plain": y, "sorted": y.argsort(), "steep": np.sin(5000 * y)}[kind]}

    use_standin("8.2")
    monkeypatch.setattr(Context, "infer", with_other_kernels)
    nodes, dims = [models.node("Relu", ["x"], ["y"])], ["N", 4000]
    model = models.save_model(folder / "wide.onnx", nodes, {"x": dims}, {"y": dims})
    options = {"shapes": [(1, 4000), (4, 4000)], "precision": precision}
    with trtrun.Engine(model, batch_wait=0, **options) as engine:
        assert engine.submit(np.ones((1, 4000), np.float32)).result()["y"].sum() == 4000


@pytest.mark.parametrize("lasts", [False, True])
@pytest.mark.parametrize("nth", range(9))
def test_answers_that_drift_during_the_trial_refuse_nothing(conv, fresh, monkeypatch, nth, lasts):
    """As where TensorRT swaps in other kernels, or one run goes astray."""
    infer, runs = Context.infer, itertools.count()

    def drifting(context, arrays):
        run = next(runs)
        drift = run >= nth if lasts else run == nth
        return {name: array + drift for name, array in infer(context, arrays).items()}

    monkeypatch.setattr(Context, "infer", drifting)
    with trtrun.Engine(conv, shapes=[ONE, FOUR], batch_wait=0, backend="cpu") as engine:
        assert next(runs) > nth
        serve(engine, conv, fresh, [ONE])


@pytest.mark.parametrize(
    "reduction, dtype", [("ReduceMax", "float32"), ("ReduceMin", "float32"), ("ReduceMax", "uint8")]
)
def test_scaling_by_the_batchs_range_is_refused(folder, reduction, dtype):
    nodes = [models.node("Cast", ["x"], ["f"], to=1), models.node(reduction, ["f"], ["end"])]
    nodes.append(models.node("Sub", ["f", "end"], ["y"]))
    dims, path = ["N", 5000], folder / f"{reduction}_{dtype}.onnx"
    model = models.save_model(path, nodes, {"x": (dtype, dims)}, {"y": dims})
    with pytest.raises(trtrun.InputError, match="that axis is no batch"):
        trtrun.Engine(model, max_batch=4, batch_wait=0, backend="cpu")


def test_a_trial_that_does_not_fit_is_made_smaller_or_named(folder, caplog):
    nodes, dims = [models.node("Softmax", ["x"], ["y"], axis=0)], ["N", "W"]
    model = models.save_model(folder / "across.onnx", nodes, {"x": dims}, {"y": dims})

    def open_from(least):
        profile = trtrun.Profile({"x": ((1, least), (1, 10000), (8, 10000))})
        options = {"batch_wait": 0, "memory_limit": 100000, "backend": "cpu"}
        return trtrun.Engine(model, profiles=[profile], **options)

    with pytest.raises(trtrun.InputError, match="that axis is no batch"):
        open_from(8)
    open_from(9999).close()
    assert "No trial batch ran" in caplog.text


def test_the_trial_batch_is_no_call(open_engine):
    stats = open_engine(shapes=[ONE, FOUR], batch_wait=0).stats()
    assert (stats.hits, stats.misses, stats.last_call) == (0, 0, None)


def test_a_batch_that_cannot_run_is_named_once(conv, fresh, caplog):
    x = fresh((1, 1, 64, 64))
    options = {"batch_wait": 1, "memory_limit": "100KiB", "backend": "cpu"}
    with trtrun.Engine(conv, profiles=[RANGE], **options) as engine:
        futures = [engine.submit(x) for _ in range(8)]
    for future in futures:
        assert_matches(future.result(), conv, x)
    assert len(caplog.records) == 1 and "memory_limit allows" in caplog.text
