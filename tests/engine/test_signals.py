"""What a signal can do to a queued call: Ctrl-C, or a handler's close(), at each line in turn."""

import concurrent.futures
import contextlib
import itertools
import sys
import threading

import pytest

import trtrun
from tests.engine.common import FOUR, ONE
from tests.models import assert_matches

QUEUE = ("runtime.scheduler", "runtime.staging", "runtime.answering", "runtime.signals")
CALLS = {
    "submit": lambda engine, x: engine.submit(x).result(timeout=120),
    "infer": lambda engine, x: engine.infer(x),
}


@contextlib.contextmanager
def at_line(nth, modules, handler):
    """Run `handler` before the nth line that this thread runs in `modules`. Yields if it ran."""
    lines, ran = itertools.count(), []

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").endswith(modules):
            return None
        if event == "line" and next(lines) == nth:
            ran.append(nth)
            handler()
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield ran
    finally:
        sys.settrace(before)


def interrupt():
    raise KeyboardInterrupt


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
        with at_line(nth, (*QUEUE, "futures._base"), engine.close) as ran:
            try:
                outputs = CALLS[call](engine, x)
            except trtrun.Error as error:
                assert "closed" in str(error)
            else:
                assert_matches(outputs, conv, x)
        if not ran:
            break
        for thread in threading.enumerate():
            if thread.name == "trtrun-close":
                thread.join()
        with pytest.raises(trtrun.Error, match="closed"):
            engine.infer(x)
    engine.close()
    assert nth > 30
