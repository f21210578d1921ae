import asyncio
import concurrent.futures
import contextlib
import json
import queue
import sys
import threading
import time

import numpy as np
import pytest

import trtrun
from tests import models
from tests.engine.common import FOUR, LARGE, ODD, ONE, RANGE, A, B, serve
from tests.models import assert_matches
from trtrun.runtime.core import Core


@contextlib.contextmanager
def worker_held(engine, x):
    """The queue stands still meanwhile: the one worker is inside a callback."""
    held, release = threading.Event(), threading.Event()
    main = threading.current_thread()

    def hold(_):
        if threading.current_thread() is not main:
            held.set()
            release.wait(120)

    while not held.is_set():
        future = engine.submit(x)
        future.add_done_callback(hold)
        future.result()
        held.wait(0.05)
    try:
        yield
    finally:
        release.set()


@pytest.mark.parametrize("memory", ["mapped", "device"])
def test_the_array_is_free_as_soon_as_submit_returns(open_engine, conv, fresh, memory):
    engine = open_engine(shapes=[A, B], queue_size=3, memory=memory)
    calls = []
    for shape in [A, B, A, ODD] * 4:
        x = fresh(shape)
        calls.append((x.copy(), engine.submit(x)))
        x[...] = np.nan
    engine.close()
    for x, future in calls:
        assert_matches(future.result(timeout=0), conv, x)


def test_large_inputs_from_several_threads(open_engine, conv, fresh):
    engine = open_engine(shapes=[LARGE, A], memory="device", streams=2)
    frames = [fresh(shape) for shape in [LARGE, LARGE, A] * 4]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        for x, future in zip(frames, threads.map(engine.submit, frames)):
            assert_matches(future.result(), conv, x)


def test_asyncio_can_await_it(open_engine, conv, fresh):
    engine, x = open_engine(shapes=[A, B]), fresh(A)

    async def call():
        return await asyncio.wrap_future(engine.submit(x))

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        assert_matches(loop.run_until_complete(call()), conv, x)


def test_a_full_queue_drops_the_oldest(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B], queue_size=2, when_full="drop_oldest")
    frames = [fresh(A) for _ in range(5)]
    with worker_held(engine, frames[0]):
        futures = [engine.submit(x) for x in frames]
    assert not concurrent.futures.wait(futures, timeout=120).not_done
    assert [future.cancelled() for future in futures] == [True, True, True, False, False]
    assert_matches(futures[3].result(), conv, frames[3])
    assert engine.stats().dropped == 3


def test_a_full_queue_blocks(open_engine, conv, fresh):
    engine, x = open_engine(shapes=[A, B], queue_size=1), fresh(A)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        with worker_held(engine, x):
            cancelled = engine.submit(fresh(A))
            blocked = thread.submit(engine.submit, x)
            assert concurrent.futures.wait([blocked], timeout=0.1).not_done
            assert cancelled.cancel()
        assert_matches(blocked.result().result(), conv, x)


def test_a_callback_may_use_and_close_the_engine(open_engine, conv, fresh):
    engine, x = open_engine(shapes=[ONE, FOUR], batch_wait=0, queue_size=1), fresh(ONE)
    done = concurrent.futures.Future()

    def callback(_):
        results = [engine.infer(x), engine.submit(x), engine.submit(x)]
        engine.close()
        done.set_result(results)

    with worker_held(engine, x):
        engine.submit(x).add_done_callback(callback)
    outputs, *futures = done.result(timeout=120)
    for result in (outputs, *(future.result(timeout=120) for future in futures)):
        assert_matches(result, conv, x)


def test_a_callback_that_closes_waits_for_the_other_stream(conv, fresh, monkeypatch):
    engine, x = trtrun.Engine(conv, shapes=[A], streams=2, backend="cpu"), fresh(A)
    run, gates = Core.run, queue.Queue()

    def gated_run(*arguments):
        gate = threading.Event()
        gates.put(gate)
        gate.wait(120)
        return run(*arguments)

    monkeypatch.setattr(Core, "run", gated_run)
    closed = threading.Event()
    engine.submit(x).add_done_callback(lambda _: (engine.close(), closed.set()))
    first_gate = gates.get(timeout=120)
    second = engine.submit(x)
    second_gate = gates.get(timeout=120)
    first_gate.set()
    assert closed.wait(120)
    second_gate.set()
    assert_matches(second.result(timeout=120), conv, x)
    engine.close()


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
    frames, run, runners = [fresh(ONE) for _ in range(4)], Core.run, queue.Queue()
    release = threading.Event()

    def held_run(*arguments):
        runners.put(threading.current_thread().name)
        release.wait(120)
        return run(*arguments)

    monkeypatch.setattr(Core, "run", held_run)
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
    tall, x = (1, 1, 16, 8), fresh(ONE)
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


def test_a_callback_that_exits_does_not_stop_the_queue(open_engine, conv, fresh):
    engine, x = open_engine(shapes=[A, B]), fresh(A)
    with worker_held(engine, x):
        engine.submit(x).add_done_callback(sys.exit)
    assert_matches(engine.submit(x).result(timeout=120), conv, x)


def test_threads_that_cannot_start_wedge_nothing(use_standin, conv, fresh, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    use_standin("rtx")
    with trtrun.Engine(conv, profiles=[RANGE]) as engine:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            serve(engine, conv, fresh, [A] * 4)
            with pytest.raises(trtrun.DeviceError, match="cannot start"):
                engine.submit(fresh(A))
        x = fresh(A)
        assert_matches(engine.submit(x).result(timeout=120), conv, x)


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
