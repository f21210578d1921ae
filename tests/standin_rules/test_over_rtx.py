"""An old release's API, laid over TensorRT-RTX."""

import numpy as np
import pytest

from tests import standins
from tests.standin_rules.common import FILL, INTEGERS, RANGE, SIZES, A, B
from tests.standins.by_hand import Bench, Call

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def bench(request, start):
    if request.param == "real":
        request.getfixturevalue("gpu")
        pytest.importorskip("tensorrt_rtx")
        pytest.importorskip("pycuda")
    else:
        start("rtx")
    return start("8.2", over_rtx=True)


def test_the_binding_api_runs_on_the_name_api(bench):
    engine = bench.load(bench.build(INTEGERS, [RANGE, RANGE, {"x": [(2, 4)] * 3}]))
    scratch = bench.cuda.mem_alloc(engine.device_memory_size + 1)
    contexts = [engine.create_execution_context(), bench.bare_context(engine)]
    assert contexts[1].active_optimization_profile == -1
    bench.attach(contexts[1], int(scratch))
    for profile, x in (1, A), (1, B), (2, A + 1):
        contexts[1].active_optimization_profile = profile
        for context in contexts:
            y = bench.infer(context, {"x": x})["y"]
            assert y.dtype == np.int32 and np.array_equal(y, 2 * x)
    call = Call(bench, contexts[1], {"x": A})
    assert call.enqueue() and call.results()
    launch = call.capture()
    bench.cuda.memcpy_htod_async(call.buffers["x"], np.ones(8, np.int32), bench.stream)
    assert launch() == 0 and (call.results()["y"] == 2).all()


def test_shape_tensors(bench):
    context = bench.load(bench.build(FILL, [{}], SIZES)).create_execution_context()
    for size in (2, 5), (4, 3):
        y = bench.infer(context, {"x": A[:1, 1:2], "size": np.array(size)})["y"]
        np.testing.assert_array_equal(y, np.ones(size))


def test_real_rtx_builds_each_distinct_profile_once():
    pytest.importorskip("tensorrt_rtx")
    standin = standins.install("8.2", over_rtx=True)
    try:
        plan = Bench(standin).build(INTEGERS, [RANGE, {"x": [(2, 4)] * 3}, RANGE])
    finally:
        standin.uninstall()
    assert b'"real_profiles": [0, 1, 0]' in plan and b"vtrt" in plan
