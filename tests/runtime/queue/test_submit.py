import asyncio
import concurrent.futures
import contextlib
import queue
import sys
import threading
import time

import numpy as np
import pytest

import trtrun
from tests.models import assert_matches
from tests.runtime.common import FOUR, LARGE, ODD, ONE, RANGE, A, B, serve, worker_held
from trtrun.runtime.runtime import Runtime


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


@pytest.mark.parametrize("method", ["submit", "infer"])
def test_a_callback_never_waits_for_another_engines_queue(conv, fresh, method):
    """That Engine's worker may be waiting for this one's queue."""
    x, done = fresh(ONE), concurrent.futures.Future()
    options = {"shapes": [ONE, FOUR], "batch_wait": 0, "queue_size": 1, "backend": "cpu"}
    with trtrun.Engine(conv, **options) as first, trtrun.Engine(conv, **options) as second:
        with worker_held(second, x):
            second.submit(x)
            with worker_held(first, x):
                call = getattr(second, method)
                first.submit(x).add_done_callback(lambda _: done.set_result(call(x)))
            answer = done.result(timeout=20)
        assert_matches(answer if method == "infer" else answer.result(timeout=120), conv, x)


@pytest.mark.parametrize("calls, warnings", [(20, 0), (50, 1)])
def test_callbacks_that_outrun_an_engine_are_named_once(conv, fresh, caplog, calls, warnings):
    x, options = fresh(A), {"shapes": [A], "queue_size": 2, "backend": "cpu"}
    with trtrun.Engine(conv, **options) as slow, worker_held(slow, x):
        fast = trtrun.Engine(conv, **options)
        with fast, worker_held(fast, x):
            fast.submit(x).add_done_callback(lambda _: [slow.submit(x) for _ in range(calls)])
    assert caplog.text.count("faster than") == warnings


def test_a_callback_that_closes_waits_for_the_other_stream(conv, fresh, monkeypatch):
    engine, x = trtrun.Engine(conv, shapes=[A], streams=2, backend="cpu"), fresh(A)
    run, gates = Runtime.run, queue.Queue()

    def gated_run(*arguments):
        gate = threading.Event()
        gates.put(gate)
        gate.wait(120)
        return run(*arguments)

    monkeypatch.setattr(Runtime, "run", gated_run)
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


@pytest.mark.parametrize("when_full", ["block", "drop_oldest"])
def test_a_cancelled_call_gives_up_its_place(conv, fresh, when_full):
    x = fresh(A)
    with trtrun.Engine(
        conv, shapes=[A], queue_size=2, when_full=when_full, backend="cpu"
    ) as engine:
        with worker_held(engine, x):
            first, second = engine.submit(x), engine.submit(x)
            assert second.cancel()
            third = engine.submit(x)
            assert concurrent.futures.wait([second], timeout=0).done
        for future in (first, third):
            assert_matches(future.result(timeout=120), conv, x)
        assert engine.stats().dropped == 0


def test_a_future_that_its_caller_settles_does_not_stop_the_queue(conv, fresh):
    x = fresh(A)
    with trtrun.Engine(conv, shapes=[A], backend="cpu") as engine:
        with worker_held(engine, x):
            engine.submit(x).set_exception(TimeoutError())
        assert_matches(engine.submit(x).result(timeout=120), conv, x)


def test_stats_count_the_time_in_the_queue(conv, fresh, monkeypatch):
    clock, x = time.perf_counter, fresh(A)
    with trtrun.Engine(conv, shapes=[A], backend="cpu") as engine:
        monkeypatch.setattr("trtrun.runtime.queue.scheduler.perf_counter", lambda: clock() - 1000)
        engine.submit(x).result()
        slowest = engine.stats().slowest_call
    assert slowest.milliseconds >= 1e6 and "the queue" in slowest.waited_for


def test_submit_evicts_for_its_pinned_memory(standin, conv, fresh):
    x = fresh(A)
    with trtrun.Engine(conv, shapes=[A], profiles=[RANGE]) as engine:
        serve(engine, conv, fresh, [A, B])
        standin.fail("allocate_host")
        assert_matches(engine.submit(x).result(timeout=120), conv, x)
        assert engine.stats().evictions == 1
