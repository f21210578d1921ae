"""What a signal can do to a queued call: Ctrl-C, or a handler's close(), at each line in turn."""

import concurrent.futures
import contextlib
import itertools
import sys
import threading

import numpy as np
import pytest

import trtrun
from tests.models import assert_matches
from tests.runtime.common import FOUR, ONE, worker_held
from tests.vision.helpers import RAW, brightest, stripes
from trtrun.cuda import device, gpu, open_gpu
from trtrun.engine import on_close
from trtrun.runtime import lane, runtime
from trtrun.runtime.queue import answering, futures, scheduler, staging, wakeup
from trtrun.support import signals
from trtrun.vision import SegNet
from trtrun.vision.segmentation import kept_frames

QUEUE = (scheduler, staging, answering, futures, wakeup, signals)
DEVICE = (lane, device, gpu, signals)
DRIVERS = {"pycuda": "trtrun.cuda.over_pycuda", "cuda-python": "trtrun.cuda.over_cuda_python"}
CALLS = {
    "submit": lambda engine, x: engine.submit(x).result(timeout=120),
    "infer": lambda engine, x: engine.infer(x),
}


@contextlib.contextmanager
def at_line(nth, modules, handler):
    """Run `handler` before the nth line that this thread runs in `modules`. Yields if it ran."""
    lines, ran = itertools.count(), []
    names = {module.__name__ for module in modules}

    def trace(frame, event, _):
        if frame.f_globals.get("__name__") not in names:
            return None
        if event == "line" and next(lines) == nth:
            ran.append(nth)
            handler()
        return trace

    before, was_busy = sys.gettrace(), signals.this_thread.is_busy
    sys.settrace(trace)
    try:
        yield ran
    finally:
        sys.settrace(before)
        assert signals.this_thread.is_busy == was_busy, nth


def interrupt():
    raise KeyboardInterrupt


def wait_for_closers():
    closers = [thread for thread in threading.enumerate() if thread.name == "trtrun-close"]
    for thread in closers:
        thread.join()


def open_small(conv):
    return trtrun.Engine(conv, shapes=[ONE, FOUR], batch_wait=0, backend="cpu")


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_at_any_line_leaves_the_queue_working(conv, fresh, call):
    x = fresh(ONE)
    with open_small(conv) as engine, concurrent.futures.ThreadPoolExecutor(1) as other:
        engine.infer(x)
        for nth in itertools.count():
            with contextlib.suppress(KeyboardInterrupt), at_line(nth, QUEUE, interrupt) as ran:
                CALLS[call](engine, x)
            assert_matches(other.submit(CALLS[call], engine, x).result(timeout=120), conv, x)
            if not ran:
                break
    assert nth > 30


@pytest.mark.parametrize("call", CALLS)
def test_a_handler_may_close_at_any_line(conv, fresh, call):
    x = fresh(ONE)
    for nth in itertools.count():
        engine = open_small(conv)
        engine.infer(x)
        with at_line(nth, (*QUEUE, concurrent.futures._base), engine.close) as ran:
            try:
                outputs = CALLS[call](engine, x)
            except trtrun.ClosedError:
                pass
            else:
                assert_matches(outputs, conv, x)
        if not ran:
            break
        wait_for_closers()
        with pytest.raises(trtrun.ClosedError):
            engine.infer(x)
    engine.close()
    assert nth > 30


def test_ctrl_c_at_any_line_leaves_the_stream_free(conv, fresh):
    x = fresh(ONE)
    engine = trtrun.Engine(conv, shapes=[ONE], backend="cpu")
    with engine, concurrent.futures.ThreadPoolExecutor(1) as other:
        for nth in itertools.count():
            with contextlib.suppress(KeyboardInterrupt), at_line(nth, [lane], interrupt) as ran:
                engine.infer(x)
            assert_matches(other.submit(engine.infer, x).result(timeout=120), conv, x)
            if not ran:
                break
    assert nth > 10


@pytest.mark.parametrize("driver", ["pycuda", "cuda-python"])
@pytest.mark.parametrize("callers_own", [0, 1])
def test_ctrl_c_at_any_line_pops_what_the_call_pushed(
    use_standin, conv, fresh, driver, callers_own
):
    standin, x = use_standin("8.2", driver=driver), fresh(ONE)
    pushed = standin.gpu.stack.contexts
    with trtrun.Engine(conv, shapes=[ONE]) as engine, contextlib.ExitStack() as stack:
        if callers_own:
            stack.enter_context(open_gpu().active())
        engine.infer(x)
        modules = (*DEVICE, sys.modules[DRIVERS[driver]])
        for nth in itertools.count():
            with contextlib.suppress(KeyboardInterrupt), at_line(nth, modules, interrupt) as ran:
                engine.infer(x)
            assert len(pushed) == callers_own
            assert_matches(engine.infer(x), conv, x)
            if not ran:
                break
    assert nth > 20


@pytest.mark.parametrize("driver", ["pycuda", "cuda-python"])
def test_ctrl_c_at_any_line_of_active_pops_the_context(use_standin, driver):
    pushed = use_standin("8.2", driver=driver).gpu.stack.contexts
    active = open_gpu().active
    for nth in itertools.count():
        inside = at_line(nth, (*DEVICE, sys.modules[DRIVERS[driver]]), interrupt)
        with contextlib.suppress(KeyboardInterrupt), inside as ran, active():
            assert len(pushed) == 1
        assert not pushed
        if not ran:
            break
    assert nth > 5


def test_ctrl_c_never_strands_a_dropped_call(use_standin, conv, fresh):
    standin, x, calls = use_standin("8.2"), fresh(ONE), []
    engine = trtrun.Engine(conv, shapes=[ONE], queue_size=1, when_full="drop_oldest")
    with engine, worker_held(engine, x):
        for nth in itertools.count():
            calls.append(engine.submit(x))
            with contextlib.suppress(KeyboardInterrupt), at_line(nth, QUEUE, interrupt) as ran:
                engine.submit(x)
            if not ran:
                break
    assert nth > 30 and len(concurrent.futures.wait(calls, timeout=0).done) == len(calls)
    assert not any(standin.live().values())


def test_a_handler_that_cut_into_any_call_closes_on_another_thread(conv, fresh):
    """Closing in place would wait for a worker, which may need a lock that the call holds."""
    x, closed_on = fresh(ONE), set()
    with trtrun.Engine(conv, shapes=[ONE], backend="cpu") as engine:
        held = engine._runtime.pools[0].lane

        def close_another():
            other = trtrun.Engine(conv, shapes=[ONE], backend="cpu")
            if held._lock._is_owned() or held._gate._is_owned():
                on_close(other, lambda: closed_on.add(threading.current_thread().name))
            other.close()

        for nth in itertools.count():
            with at_line(nth, [lane], close_another) as ran:
                engine.infer(x)
            if not ran:
                break
        wait_for_closers()
    assert closed_on == {"trtrun-close"}


def test_a_handler_may_close_while_wait_has_locked_a_future(conv, fresh):
    x = fresh(ONE)
    for nth in itertools.count():
        engine = trtrun.Engine(conv, shapes=[ONE], backend="cpu")
        with worker_held(engine, x):  # so a close() that waited for the worker would hang
            call = engine.submit(x)
            with at_line(nth, [concurrent.futures._base], engine.close) as ran:
                concurrent.futures.wait([call], timeout=0)
            assert not call.done()
        assert_matches(call.result(timeout=120), conv, x)
        wait_for_closers()
        engine.close()
        if not ran:
            break
    assert nth > 10


def test_a_handler_may_close_during_close(use_standin, conv, fresh):
    standin = use_standin("8.2")
    for nth in itertools.count():
        engine = trtrun.Engine(conv, shapes=[ONE])
        engine.submit(fresh(ONE)).result()
        with at_line(nth, (*QUEUE, runtime, lane), engine.close) as ran:
            engine.close()
        wait_for_closers()
        assert not any(standin.live().values())
        if not ran:
            break
    assert nth > 30


@pytest.mark.parametrize("method", ["cancel", "cancelled", "done", "running"])
def test_ctrl_c_inside_a_future_does_not_hold_up_the_worker(conv, fresh, method):
    x = fresh(ONE)
    with trtrun.Engine(conv, shapes=[ONE], queue_size=100, backend="cpu") as engine:
        with worker_held(engine, x):
            for nth in itertools.count():
                call = getattr(engine.submit(x), method)
                inside = at_line(nth, (concurrent.futures._base, threading), interrupt)
                with contextlib.suppress(KeyboardInterrupt), inside as ran:
                    call()
                if not ran:
                    break
        assert_matches(engine.submit(x).result(timeout=120), conv, x)
    assert nth > 2


def test_a_handler_may_close_during_an_overlay(use_standin, tmp_path):
    standin, model, frame = use_standin("8.2"), brightest(tmp_path), stripes(30, 90)[0]
    for nth in itertools.count():
        with SegNet(model, sizes=[(96, 96)], **RAW) as net:
            result = net.segment(frame)
            expected = result.overlay()
            with at_line(nth, [kept_frames], net.close) as ran:
                assert net.uses_kernels
                picture = result.overlay()
        wait_for_closers()
        if not ran:
            break
        assert np.abs(picture.astype(int) - expected).max() <= 1  # the CPU may have finished it
    del result  # it keeps its own pinned memory
    assert nth > 10 and not any(standin.live().values())
