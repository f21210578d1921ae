import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtrun
from tests.conftest import ROOT
from tests.models import assert_matches
from tests.runtime.common import ODD, A, B, C, D, serve
from trtrun.engine import run_bound


@pytest.mark.parametrize("streams", [1, 2])
def test_threads_call_anything(open_engine, conv, streams):
    engine = open_engine(shapes=[A, B], streams=streams, max_contexts=4 * streams)

    def caller(seed):
        choose = random.Random(seed)
        for _ in range(8):
            shape = choose.choice([A, B, C, D, ODD])
            for _ in range(6):
                x = np.random.RandomState(choose.getrandbits(31)).rand(*shape).astype(np.float32)
                outputs = engine.infer(x) if seed % 2 else engine.submit(x).result()
                assert_matches(outputs, conv, x)
            assert engine.output_shapes(shape)["mean"] == (shape[0], 2)
            assert engine.stats().contexts <= 4 * streams
            engine.warmup()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(caller, range(4)))
    assert engine.stats().hits + engine.stats().misses == 4 * 8 * 6


def test_streams_let_calls_overlap(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B], streams=2)

    def call_while_holding_a_stream(_):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(engine.infer, x).result(timeout=120)

    x = fresh(A)
    assert_matches(run_bound(engine, A, call_while_holding_a_stream), conv, x)


def test_close_waits_for_a_call_in_flight(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B])
    closer = threading.Thread(target=engine.close)

    def slow_call(context):
        closer.start()
        closer.join(0.1)
        assert closer.is_alive()
        return context.infer([x])

    x = fresh(A)
    assert_matches(run_bound(engine, A, slow_call), conv, x)
    closer.join()
    assert engine.stats().contexts == 0


def test_close_from_a_signal_handler_lets_the_call_finish(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B])

    def interrupted_call(context):
        with pytest.raises(trtrun.Error, match="already inside a call"):
            engine.infer(x)
        engine.close()
        return context.infer([x])

    x = fresh(A)
    assert_matches(run_bound(engine, A, interrupted_call), conv, x)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_use_after_fork_is_refused(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B])
    serve(engine, conv, fresh, [A])
    child = os.fork()
    if child == 0:
        refusals = 0
        try:
            for use in (engine.infer, engine.submit):
                try:
                    use(fresh(A))
                except trtrun.DeviceError as error:
                    refusals += "fork" in str(error)
            engine.close()
        finally:
            os._exit(refusals)
    assert os.WEXITSTATUS(os.waitpid(child, 0)[1]) == 2
    serve(engine, conv, fresh, [A])


def test_a_program_may_end_without_close(backend, open_engine, conv):
    open_engine(shapes=[A, B], profiles=None)  # or the program may say that it waits for a build
    program = f"""
import threading, numpy, trtrun
engine = trtrun.Engine({str(conv)!r}, shapes=[{A}, {B}], backend={backend.option!r})
x = numpy.zeros({A}, "float32")
thread = threading.Thread(target=engine.infer, args=[x]); thread.start(); thread.join()
view = engine.no_copy({B}).inputs["x"]
engine.submit(x).add_done_callback(lambda future: print(future.result()["y"].shape))
"""
    child = subprocess.run(
        [sys.executable, "-c", program],
        cwd=str(ROOT),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    assert (child.returncode, child.stdout, child.stderr) == (0, b"(1, 2, 8, 16)\n", b"")
