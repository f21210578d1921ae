"""A plan with too few profiles is loaded again, so that each common shape has a context."""

import json

import numpy as np
import pytest

import trtrun
from tests import models
from tests.models import assert_matches
from tests.runtime.common import ODD, RANGE, A, B, C, D, bound, row, serve
from trtrun.backends.tensorrt.plan import TensorRTPlan
from trtrun.support import board


@pytest.fixture
def nano(use_standin):
    return use_standin("8.2")


@pytest.fixture
def loads(monkeypatch):
    """Gains an entry each time that a plan is loaded again."""
    seen, reload = [], TensorRTPlan.reload
    monkeypatch.setattr(TensorRTPlan, "reload", lambda plan: seen.append(1) or reload(plan))
    return seen


def one_range(conv):
    return trtrun.build(conv, profiles=[RANGE], quick=True)


def test_declared_and_recurring_shapes_get_graphs(
    open_engine, on_gpu, conv, fresh, caplog, tmp_path
):
    plan = tmp_path / "conv.engine"  # on TensorRT 8.0, a file beside it keeps the outputs' order
    trtrun.build(conv, plan, profiles=[RANGE], quick=True)
    caplog.clear()  # the build may have waited for another test's
    engine = open_engine(plan, shapes=[A, B])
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
        for outputs in (engine.infer(x), first.outputs, second.outputs):
            assert_matches({name: outputs[name] for name in ("y", "mean")}, conv, x)


def test_a_displaced_shape_hands_its_copy_on(nano, conv, fresh, loads):
    with trtrun.Engine(one_range(conv), max_contexts=2) as engine:
        serve(engine, conv, fresh, ([A] * 25 + [B] * 25) * 2)
        assert (bound(engine), engine.stats().evictions, len(loads)) == ({B}, 3, 1)
    assert not any(nano.live().values())


def test_a_handle_for_each_frame_loads_nothing_anew(nano, conv, fresh, loads):
    plan = one_range(conv)
    with trtrun.Engine(plan, shapes=[A]) as engine:
        for _ in range(5):
            with engine.no_copy(A) as call:
                call.inputs["x"][...] = x = fresh(A)
                kept = call.run()  # so the context is closed, and not given back
            models.assert_matches(dict(kept), conv, x)
        assert (engine.stats().contexts, len(loads)) == (0, 1)
        assert engine.stats().device_bytes > len(plan)
    del kept, call
    assert not any(nano.live().values())


def test_an_idle_copy_is_the_first_to_go_when_the_device_is_full(nano, conv, fresh):
    with trtrun.Engine(one_range(conv), shapes=[A, B]) as engine:
        engine.warmup()
        nano.fail("graph_launch")
        with pytest.raises(trtrun.DeviceError):
            serve(engine, conv, fresh, [A])
        assert nano.live()["engines"] == 3
        nano.fail("allocate")
        serve(engine, conv, fresh, [(4, 1, 64, 64)])
        assert (bound(engine), nano.live()["engines"]) == ({B}, 2)


@pytest.mark.parametrize("limit", [None, "1GiB"])
def test_a_lent_shape_on_an_exact_profile_is_still_served(nano, conv, fresh, limit):
    with trtrun.Engine(conv, shapes=[A, B], memory_limit=limit) as engine, engine.no_copy(A):
        serve(engine, conv, fresh, [A] * 2)
        assert engine.stats().last_call.hit


def test_a_handle_takes_a_profile_of_the_plan_before_a_copy(nano, conv, fresh, loads):
    with trtrun.Engine(conv, profiles=[RANGE], memory_limit="1GiB") as engine:
        serve(engine, conv, fresh, [A, B] * 3)
        with engine.no_copy(C):
            assert (bound(engine), loads) == ({B, C}, [])
        serve(engine, conv, fresh, [D] * 3)
        on_a_copy = row(engine, D).bytes
        with engine.no_copy(D):
            assert row(engine, D).bytes < on_a_copy and len(loads) == 1


def test_a_declared_shape_too_large_for_the_limit_leaves_the_others_served(nano, conv, fresh):
    options = {"shapes": [RANGE.shapes["x"].max, A], "memory_limit": "100KiB"}
    with trtrun.Engine(one_range(conv), **options) as engine:
        serve(engine, conv, fresh, [A])
        assert bound(engine) == {A}


def test_the_room_for_a_copy_counts_outputs_that_the_data_sizes(use_standin, tmp_path, loads):
    use_standin("8.5")
    model, sizes = models.nonzero(tmp_path), (4, 9)
    options = {"shapes": [(n,) for n in sizes], "profiles": {"x": ((1,), (9,), (50000,))}}
    with trtrun.Engine(model, quick=True, **options) as engine:
        engine.warmup()
        limit = engine.stats().device_bytes * 5 // 6  # for the spare and one more
    del loads[:]
    with trtrun.Engine(model, quick=True, memory_limit=limit, **options) as engine:
        for x in [np.ones(n, np.float32) for n in sizes] * 6:
            models.assert_matches(engine.infer(x), model, x)
        assert (len(loads), engine.stats().evictions) == (1, 0)


def test_the_traffic_file_leaves_the_copies_out(nano, conv, fresh, tmp_path):
    costs = []
    for source in (one_range(conv), conv):
        with trtrun.Engine(source, shapes=[A]) as engine:
            serve(engine, conv, fresh, [A])
            engine.save_traffic(tmp_path / "traffic.json")
        (entry,) = json.loads((tmp_path / "traffic.json").read_text())["traffic"]
        costs.append(entry["context_bytes"])
    assert costs[0] == costs[1]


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


@pytest.mark.parametrize("declared", [[A, B], None])
def test_a_copy_that_does_not_load_is_tried_ever_more_rarely(nano, conv, fresh, loads, declared):
    with trtrun.Engine(one_range(conv), shapes=declared) as engine:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(nano.trt.Runtime, "deserialize_cuda_engine", lambda *_: None)
            serve(engine, conv, fresh, [A, B] * 100)
            assert (bound(engine), len(loads)) == (set(), 3)
            with pytest.raises(trtrun.InputError, match="no room to load the plan again"):
                engine.no_copy(A)
        engine.warmup()
        assert bound(engine) == {A, B}


def test_the_copies_warn_once_of_scratch_that_cannot_be_shared(nano, conv, fresh, caplog):
    plan = one_range(conv)
    nano.configure(scratch_setter_raises=True)
    with trtrun.Engine(plan, shapes=[A, B]) as engine:
        serve(engine, conv, fresh, [A, B, ODD])
        assert bound(engine) == {A, B}
    assert caplog.text.count("Scratch memory cannot be shared") == 1
