import random

import pytest

import trtrun
from tests.runtime.common import ODD, RANGE, A, B, C, D, bound, row, serve


def test_warmup_leaves_nothing_to_bind(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B])
    engine.warmup()
    assert bound(engine) == {A, B}
    serve(engine, conv, fresh, [A, B, A])
    assert (engine.stats().hits, engine.stats().misses) == (3, 0)


def test_shapes_earn_a_context_by_recurring(open_engine, conv, fresh, backend):
    engine = open_engine()
    serve(engine, conv, fresh, [A, B, A, B, ODD])
    assert bound(engine) == set()
    serve(engine, conv, fresh, [A, B, A, B])
    assert bound(engine) == {A, B}
    assert row(engine, A).graph == (backend.name != "cpu")
    if backend.standin:
        backend.standin.calls.clear()
    hits = engine.stats().hits
    serve(engine, conv, fresh, [A, B, A] * 2)
    assert engine.stats().hits == hits + 6
    if backend.standin:
        calls = backend.standin.calls
        assert calls["set_binding_shape"] == calls["set_input_shape"] == 0
        assert calls["execute_async_v2"] == calls["execute_async_v3"] == 0


def test_one_off_sizes_never_evict_a_hot_shape(open_engine, conv, fresh):
    engine = open_engine(max_contexts=2)
    serve(engine, conv, fresh, [A] * 3 + [(1, 1, 4 + n // 20, 20 + n % 20) for n in range(300)])
    assert bound(engine) == {A}
    assert engine.stats().evictions == 0
    assert len(engine.stats().shapes) <= 257


def test_disuse_evicts_earned_contexts_only(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B], max_contexts=4)
    serve(engine, conv, fresh, [A, B] + [C] * 3)
    assert bound(engine) == {A, B, C}
    serve(engine, conv, fresh, [D] * 6)
    assert bound(engine) == {A, B, D}
    assert (engine.stats().evictions, engine.stats().contexts) == (1, 4)
    serve(engine, conv, fresh, [C, A, D, B])


def test_more_shapes_than_contexts_do_not_thrash(open_engine, conv, fresh):
    engine = open_engine(max_contexts=3)
    serve(engine, conv, fresh, [A, B, C, D] * 10)
    assert (bound(engine), engine.stats().evictions) == ({A, B}, 0)


def test_bursts_stop_evicting_each_other(open_engine, conv, fresh):
    engine = open_engine(max_contexts=2)
    serve(engine, conv, fresh, ([A] * 8 + [B] * 8) * 5)
    assert engine.stats().evictions == 1


def test_the_nearest_opt_wins_and_then_the_narrower(open_engine, conv, fresh):
    large = trtrun.Profile({"x": ((1, 1, 4, 4), (1, 1, 64, 64), (1, 1, 64, 64))})
    narrow = trtrun.Profile({"x": ((1, 1, 30, 30), (1, 1, 32, 32), (1, 1, 34, 34))})
    engine = open_engine(profiles=[RANGE, large, narrow])
    for side, profile in ((8, 0), (60, 1), (31, 2), (45, 0), (46, 1)):
        serve(engine, conv, fresh, [(1, 1, side, side)])
        assert engine.stats().last_call.profile == profile


def test_stats_print_as_a_table(open_engine, conv, fresh):
    engine = open_engine(shapes=[A, B])
    serve(engine, conv, fresh, [A, A, ODD])
    stats = engine.stats()
    heading, first, second, total = str(stats).splitlines()
    assert heading.split()[:4] == ["shape", "calls", "profile", "context"]
    assert first.split()[:4] == ["x:1x1x8x16", "2", "0", "0"]
    assert second.split()[:4] == ["x:1x1x17x33", "1", "2", "spare"]
    assert "1 hits, 2 misses" in total
    assert 0 < stats.shapes[0].p50_ms <= stats.shapes[0].p99_ms <= stats.slowest_call.milliseconds
    assert 3 * 8 * 16 * 4 <= stats.shapes[0].bytes <= stats.device_bytes


def test_traffic_is_saved(open_engine, conv, fresh, tmp_path):
    from trtrun.shapes.traffic import read_traffic

    engine = open_engine(streams=2)
    serve(engine, conv, fresh, [A, B, A])
    engine.save_traffic(tmp_path / "traffic.json")
    assert read_traffic([tmp_path / "traffic.json"]).calls == {(A,): 2, (B,): 1}


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_shapes(open_engine, conv, fresh, backend, seed):
    choose = random.Random(seed)
    max_contexts = choose.randint(3, 6)
    memory_limit = choose.choice([None, 400000]) if not backend.is_real_gpu else None
    engine = open_engine(shapes=[A, B], max_contexts=max_contexts, memory_limit=memory_limit)
    shapes = [A, B, C, D, ODD, (1, 1, 64, 64), (1, 1, 40, 60), (1, 1, 60, 40)]
    calls = 0
    for _ in range(25):
        for shape in choose.sample(shapes, choose.randint(1, 3)) * choose.randint(1, 7):
            serve(engine, conv, fresh, [shape])
            calls += 1
            stats = engine.stats()
            assert stats.contexts <= max_contexts
            assert stats.device_bytes <= (memory_limit or stats.device_bytes)
        with pytest.raises(trtrun.ShapeError):
            engine.infer(fresh((1, 1, 65, 8)))
    assert stats.hits + stats.misses == calls
    assert bound(engine) >= {A, B}
