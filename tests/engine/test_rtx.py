"""What TensorRT-RTX needs beyond the name API: compiling, one stream, and used contexts."""

import threading

import trtrun
from tests.engine.common import RANGE, A, B, C, bound, row, serve
from tests.models import assert_matches
from trtrun.backends.tensorrt.rtx import RtxPlan
from trtrun.runtime.preparation import Preparation


def test_calls_go_on_while_a_context_compiles(use_standin, conv, fresh, monkeypatch):
    standin = use_standin("rtx")
    may_compile, compile_now = threading.Event(), Preparation.run
    monkeypatch.setattr(Preparation, "run", lambda self: may_compile.wait(60) and compile_now(self))
    with trtrun.Engine(conv, shapes=[A, B], profiles=[RANGE]) as engine:
        engine.warmup()
        compiled = len(standin.compilations)
        for shape in [C, A] * 5:
            x = fresh(shape)
            assert_matches(engine.infer(x), conv, x)
        assert (bound(engine), len(standin.compilations)) == ({A, B}, compiled)
        may_compile.set()
        engine.warmup()
        x = fresh(C)
        assert_matches(engine.infer(x), conv, x)
        assert engine.stats().last_call.hit and row(engine, C).graph
    assert not any(standin.live().values())


def test_networks_never_overlap_on_the_gpu(use_standin, conv, fresh):
    standin = use_standin("rtx")
    with trtrun.Engine(conv, shapes=[A, B], streams=2) as first:
        with trtrun.Engine(conv, shapes=[A, B]) as second:
            first.warmup()
            serve(second, conv, fresh, [A, B])
            assert standin.live()["streams"] == 1
        serve(first, conv, fresh, [A, B, A])
        assert row(first, A).graph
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


def test_a_spare_is_renewed_after_many_rebinds(use_standin, conv, fresh, monkeypatch):
    standin = use_standin("rtx")
    monkeypatch.setattr(RtxPlan, "most_rebinds", 3)
    with trtrun.Engine(conv, profiles=[RANGE], max_contexts=1) as engine:
        creations = standin.fail("create_context", nth=10)
        serve(engine, conv, fresh, [A, B] * 4)
        assert (creations.remaining, standin.live()["contexts"]) == (10 - 3, 1)
