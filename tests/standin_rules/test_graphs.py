"""What a stand-in graph replays, and when capture or a launch fails."""

import ctypes

import numpy as np
import pytest

from tests.standin_rules.common import A, B, double, violation, warm_call
from tests.standins.by_hand import Call

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize("corrupt", [False, True])
def test_replay_reads_the_captured_buffers(start, corrupt):
    bench = start("8.2", corrupt_replay=corrupt)
    call = warm_call(bench)
    launch = call.capture()
    bench.cuda.memcpy_htod_async(call.buffers["x"], A + 5, bench.stream)
    assert launch() == 0
    assert np.array_equal(call.results()["y"], 2 * (A + 5)) != corrupt


@pytest.mark.parametrize("version", ["8.2", "10.3"])
@pytest.mark.parametrize("change", ["shape", "buffer", "context"])
def test_nothing_may_change_under_a_graph(start, version, change):
    bench = start(version)
    call = warm_call(bench)
    launch = call.capture()
    if change == "shape":
        bench.infer(call.context, {"x": B})
    elif change == "buffer":
        call.buffers["y"].free()
    else:
        call.context = None
    with violation(bench, f"a graph was launched after .*{change}"):
        launch()


def test_capture_needs_a_plain_run_and_a_capturable_network(start):
    bench = start("10.3")
    call = Call(bench, double(bench).create_execution_context(), {"x": A})
    assert call.capture() is None
    assert call.enqueue() and call.capture()
    bench.standin.configure(uncapturable=True)
    assert call.capture() is None
    np.testing.assert_array_equal(call.results()["y"], 2 * A)


def test_nothing_may_block_during_capture(start):
    bench = start("8.2")
    libcuda, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(bench.stream.handle)
    libcuda.cuStreamBeginCapture_v2(stream, 1)
    with violation(bench, "during stream capture"):
        bench.cuda.mem_alloc(4)
    with violation(bench, "during stream capture"):
        bench.stream.synchronize()
    assert libcuda.cuStreamEndCapture(stream, ctypes.byref(ctypes.c_void_p())) == 901
