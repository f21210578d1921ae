"""Each stand-in offers only what its release has, runs a model, and can be made to fail."""

import ctypes
import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests import standins
from tests.standin_rules.common import VERSIONS, A, B, double
from tests.standins.by_hand import Bench, Call
from tests.standins.standin import FAIL_POINTS

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize("version", VERSIONS)
def test_offers_no_name_that_the_release_lacks(start, shared, version):
    surfaces = json.loads((shared / "reference" / "api-surface.json").read_text())
    surface = surfaces[{"11": "11.1", "rtx": "rtx-1.4"}.get(version, version)]
    trt = start(version).trt
    unlisted = {"INetworkDefinition": {"num_layers", "get_layer"}}  # it lists only IO members
    extra = []
    for name in [name for name in vars(trt) if not name.startswith("_")]:
        if name not in surface["tensorrt"]:
            extra.append(name)
        if name in surface:
            members = {member for member in dir(getattr(trt, name)) if not member.startswith("_")}
            extra += [(name, m) for m in members - {*surface[name], *unlisted.get(name, ())}]
    assert extra == []


def test_an_option_of_another_release_cannot_be_set(start):
    with pytest.raises(AttributeError):
        start("10.3").builder.create_builder_config().max_workspace_size = 1


@pytest.mark.parametrize("version", VERSIONS)
def test_runs_a_b_a_on_a_later_profile_and_frees_everything(start, version):
    bench = start(version)
    context = double(bench, profiles=2).create_execution_context()
    bench.select(context, 1)
    for x in A, B, A + 1:
        np.testing.assert_array_equal(bench.infer(context, {"x": x})["y"], 2 * x)
    assert bench.standin.live()["contexts"] == bench.standin.live()["engines"] == 1
    del context
    bench.stream = None
    assert not any(bench.standin.live().values())
    assert bench.standin.device_bytes == 0


def test_uninstall_puts_everything_back():
    before = ctypes.CDLL, sys.modules.get("tensorrt", 0), sys.modules.get("pycuda.driver", 0)
    standin = standins.install("8.2", driver="cuda-python")
    with pytest.raises(ImportError):
        importlib.import_module("pycuda.driver")
    standin.uninstall()
    assert before == (
        ctypes.CDLL,
        sys.modules.get("tensorrt", 0),
        sys.modules.get("pycuda.driver", 0),
    )


@pytest.mark.parametrize("point", sorted(FAIL_POINTS))
def test_every_fail_point_is_reached(start, point):
    bench = start("10.3")
    engine, scratch = double(bench), bench.cuda.mem_alloc(1 << 16)
    failure = bench.standin.fail(point, error=KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt) as caught:
        context = bench.bare_context(engine)
        bench.attach(context, int(scratch))
        call = Call(bench, context, {"x": A})
        call.enqueue()
        call.results()
        call.capture()()
    assert failure.fired
    bench.stream.synchronize()
    del caught  # it held the buffers of the interrupted call until their work was done


def test_threads_on_their_own_streams_get_their_own_answers(start):
    bench = start("10.3")
    engine = double(bench)

    def work(seed):
        own = Bench(bench.trt).open()
        try:
            context = engine.create_execution_context()
            inputs = [x + seed for x in [A, B] * 20]
            return all((own.infer(context, {"x": x})["y"] == 2 * x).all() for x in inputs)
        finally:
            own.close()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [True] * 8
