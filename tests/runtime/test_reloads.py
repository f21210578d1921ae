"""A plan with too few profiles is loaded again, so that each common shape has a context."""

import pytest

import trtrun
from tests.runtime.common import ODD, RANGE, A, B, C, D, bound, row, serve
from trtrun.support import board


@pytest.fixture
def nano(use_standin):
    return use_standin("8.2")


def one_range(conv):
    return trtrun.build(conv, profiles=[RANGE], quick=True)


def test_declared_and_recurring_shapes_get_graphs(open_engine, on_gpu, conv, fresh, caplog):
    engine = open_engine(one_range(conv), shapes=[A, B])
    serve(engine, conv, fresh, [A, B, C, D] * 4 + [ODD])
    assert bound(engine) == {A, B, C, D}
    assert all(row(engine, shape).graph for shape in (A, B, C, D))
    assert [r.message for r in caplog.records if r.levelname == "WARNING"] == []


def test_a_lent_shape_is_still_served(open_engine, on_gpu, conv, fresh):
    engine = open_engine(one_range(conv))
    with engine.no_copy(A) as first, engine.no_copy(A) as second:
        first.inputs["x"][...] = second.inputs["x"][...] = x = fresh(A)
        first.run()
        second.run()
        expected = engine.infer(x)["y"]
        assert first.outputs["y"] == pytest.approx(expected, abs=1e-3)
        assert second.outputs["y"] == pytest.approx(expected, abs=1e-3)


def test_a_displaced_shape_frees_its_copy(nano, conv, fresh):
    with trtrun.Engine(one_range(conv), max_contexts=2) as engine:
        serve(engine, conv, fresh, [A] * 4 + [B] * 8)
        assert (bound(engine), nano.live()["engines"]) == ({B}, 2)
    assert not any(nano.live().values())


def test_by_default_the_copies_take_a_sixteenth_of_the_memory(
    nano, conv, fresh, monkeypatch, caplog
):
    plan = one_range(conv)
    monkeypatch.setattr(board, "total_memory", lambda: 16 * 3 * len(plan) - 1)
    with trtrun.Engine(plan, shapes=[A, B, C]) as engine:
        serve(engine, conv, fresh, [A, B, C] * 6)
        assert (bound(engine), engine.stats().evictions) == ({A, B}, 0)
    assert caplog.text.count("too few profiles") == 1 and "--shape x:2x1x8x8 " in caplog.text
    with trtrun.Engine(plan, shapes=[A, B, C], memory_limit="1GiB") as engine:
        assert bound(engine) == {A, B, C}


def test_the_copies_count_towards_the_limit_and_never_fail_a_call(nano, conv, fresh):
    plan, largest, calls = one_range(conv), RANGE.shapes["x"].max, [A, B, ODD] * 2
    with trtrun.Engine(plan, max_contexts=1) as engine:
        serve(engine, conv, fresh, [largest])
        least = engine.stats().device_bytes
    with trtrun.Engine(plan, shapes=[A]) as engine:
        engine.warmup()
        assert row(engine, A).bytes > len(plan)
        step = row(engine, A).bytes // 2
    counts = set()
    for limit in range(least, least + 6 * step, step):
        with trtrun.Engine(plan, shapes=[A, B], memory_limit=limit) as engine:
            serve(engine, conv, fresh, [A, B, largest, *calls, largest])
            evictions = engine.stats().evictions
            serve(engine, conv, fresh, [A, B, largest] * 3)
            assert engine.stats().device_bytes <= limit
            assert engine.stats().evictions == evictions
            counts.add(len(bound(engine) & {A, B}))
    assert counts == {0, 1, 2}


def test_a_copy_that_does_not_load_is_tried_once(nano, conv, fresh, monkeypatch):
    tries = []
    with trtrun.Engine(one_range(conv), shapes=[A, B]) as engine:
        monkeypatch.setattr(nano.trt.Runtime, "deserialize_cuda_engine", tries.append)
        serve(engine, conv, fresh, [A, B] * 5)
        assert (bound(engine), len(tries)) == (set(), 1)
