"""What TensorRT-RTX needs beyond the name API: compiling, and used contexts."""

import pytest

import trtrun
from tests.runtime.common import RANGE, A, B, C, D, bound, row, serve
from trtrun.backends.tensorrt import library
from trtrun.cuda.device import Device
from trtrun.engine import source_of
from trtrun.support.units import MIB


def test_a_promoted_shape_is_bound_by_the_call_that_promotes_it(use_standin, conv, fresh):
    standin = use_standin("rtx")
    with trtrun.Engine(conv, shapes=[A, B], profiles=[RANGE]) as engine:
        serve(engine, conv, fresh, [C] * 3)
        assert bound(engine) == {C} and row(engine, C).graph
        compiled = len(standin.compilations)
        serve(engine, conv, fresh, [C])
        assert engine.stats().last_call.hit and len(standin.compilations) == compiled
    assert not any(standin.live().values())


def test_an_evicted_context_serves_the_next_shape(use_standin, conv, fresh):
    standin = use_standin("rtx")
    with trtrun.Engine(conv, profiles=[RANGE], max_contexts=2) as engine:
        serve(engine, conv, fresh, [A] * 5)
        creation = standin.fail("create_context")
        serve(engine, conv, fresh, [B] * 8 + [C] * 8)
        assert (bound(engine), engine.stats().evictions, creation.remaining) == ({C}, 2, 1)
        assert row(engine, C).graph
    assert not any(standin.live().values())


def test_both_contexts_that_a_large_shape_displaces_are_used_again(use_standin, conv, fresh):
    standin, small, large = use_standin("rtx"), (1, 1, 5, 5), (1, 1, 600, 600)
    standin.configure(context_overhead=20 * MIB)
    wide = [trtrun.Profile({"x": ((1, 1, 4, 4), large, large)})]

    def promote(engine, *shapes):
        for shape in shapes:
            serve(engine, conv, fresh, [shape] * 12)
            engine.warmup()
        return bound(engine)

    with trtrun.Engine(conv, profiles=wide) as engine:
        promote(engine, large, A, B)
        limit = engine.stats().device_bytes - row(engine, large).bytes + 2 * MIB
    with trtrun.Engine(conv, profiles=wide, memory_limit=limit) as engine:
        engine.warmup()
        assert promote(engine, A, B) == {A, B}
        creation = standin.fail("create_context")
        assert promote(engine, large) == {large}
        assert promote(engine, D, small) == {D, small}
        assert not creation.fired
    assert not any(standin.live().values())


@pytest.mark.parametrize("layers, rebinds", [(6, 4096), (60, 546), (900, 128)])
def test_a_deeper_networks_spare_is_renewed_sooner(use_standin, conv, monkeypatch, layers, rebinds):
    use_standin("rtx")
    monkeypatch.setattr(library.load().trt.ICudaEngine, "num_layers", layers)
    with trtrun.Engine(conv, profiles=[RANGE]) as engine:
        assert source_of(engine).plan.most_rebinds == rebinds


def test_a_spare_is_renewed_after_many_rebinds(use_standin, conv, fresh):
    standin = use_standin("rtx")
    with trtrun.Engine(conv, profiles=[RANGE], max_contexts=1) as engine:
        source_of(engine).plan.most_rebinds = 3
        creations = standin.fail("create_context", nth=10)
        serve(engine, conv, fresh, [A, B] * 4)
        assert (creations.remaining, standin.live()["contexts"]) == (10 - 3, 1)


@pytest.mark.parametrize("share_scratch", [True, False])
@pytest.mark.parametrize("creation_fails", [False, True])
def test_a_renewed_spare_keeps_its_kernels_in_order(
    use_standin, conv, fresh, share_scratch, creation_fails
):
    standin = use_standin("rtx", early_starts_fail=True)
    options = {"max_contexts": 2, "share_scratch": share_scratch}
    with trtrun.Engine(conv, shapes=[C], profiles=[RANGE], **options) as engine:
        source_of(engine).plan.most_rebinds = 2
        serve(engine, conv, fresh, [A, B])
        creation = standin.fail("create_context", nth=1 if creation_fails else 100)
        serve(engine, conv, fresh, [A, B, D] * 3)
        assert creation.fired if creation_fails else creation.remaining == 100 - 5
    assert not any(standin.live().values())


@pytest.mark.parametrize("point", ["graph_launch", "synchronize"])
def test_a_context_that_failed_is_not_reused(use_standin, conv, fresh, point):
    standin = use_standin("rtx")
    with trtrun.Engine(conv, shapes=[A, B]) as engine:
        engine.warmup()
        standin.fail(point)
        with pytest.raises(trtrun.DeviceError):
            engine.infer(fresh(A))
        assert standin.live()["contexts"] == 1
        serve(engine, conv, fresh, [A, B])


def test_contexts_evicted_for_memory_are_freed(use_standin, conv, fresh):
    standin = use_standin("rtx")
    standin.configure(context_overhead=10 * MIB)
    wide = [trtrun.Profile({"x": ((1, 1, 4, 4), (1, 1, 32, 32), (1, 1, 1200, 1200))})]
    with trtrun.Engine(conv, profiles=wide) as engine:
        engine.warmup()
        limit = engine.stats().device_bytes + 32 * MIB
    with trtrun.Engine(conv, profiles=wide, memory_limit=limit) as engine:
        serve(engine, conv, fresh, [A] * 4 + [B] * 4 + [D] * 4 + [(1, 1, 1100, 1100)])
        assert engine.stats().evictions and standin.device_bytes <= limit
        assert standin.live()["contexts"] == engine.stats().contexts


def test_a_neighbours_memory_is_not_held_against_later_engines(use_standin, conv, monkeypatch):
    standin = use_standin("rtx")
    used, neighbour = Device.used_memory, set()

    def with_a_neighbour(device):
        neighbour.update([500 * MIB] if standin.live()["contexts"] else [])
        return used(device) + sum(neighbour)

    monkeypatch.setattr(Device, "used_memory", with_a_neighbour)
    with trtrun.Engine(trtrun.build(conv, shapes=[A]), memory_limit=100 * MIB) as engine:
        assert neighbour and bound(engine) == {A}
