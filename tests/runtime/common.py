import contextlib
import threading

import trtrun
from tests.models import assert_matches

WIDE, TALL, ODD = (1, 1, 256, 512), (1, 1, 512, 256), (1, 1, 17, 33)
LARGE = (1, 1, 700, 900)  # enough for helper threads, and for an upload in pieces
ONE, FOUR = (1, 1, 8, 16), (4, 1, 8, 16)  # a call, and a batch of such calls
A, B, C, D = (1, 1, 8, 16), (1, 1, 16, 8), (2, 1, 8, 8), (1, 1, 12, 12)
RANGE = trtrun.Profile({"x": ((1, 1, 4, 4), (1, 1, 32, 32), (4, 1, 64, 64))})


def serve(engine, model, fresh, shapes):
    """Check each shape on new data."""
    for shape in shapes:
        x = fresh(shape)
        assert_matches(engine.infer(x), model, x)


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


def row(engine, shape):
    return next(row for row in engine.stats().shapes if row.shapes == {"x": shape})


def bound(engine):
    return {row.shapes["x"] for row in engine.stats().shapes if row.context is not None}
