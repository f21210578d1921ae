import gc

import pytest

import trtrun
from tests.runtime.common import ODD, RANGE, A, B, C, bound, row, serve
from trtrun.runtime.context import Context
from trtrun.support.units import MIB

BIG = (1, 1, 200, 200)
UP_TO_BIG = trtrun.Profile({"x": ((1, 1, 4, 4), A, BIG)})


def open_range(conv, **options):
    return trtrun.Engine(conv, profiles=[RANGE], **options)


def test_contexts_share_one_scratch_block(standin, conv):
    taken = {}
    for share_scratch in (True, False):
        with open_range(conv, shapes=[A, B], share_scratch=share_scratch) as engine:
            engine.warmup()
            taken[share_scratch] = standin.device_bytes
    assert taken[True] < taken[False]


def test_buffers_fit_the_shape_and_not_the_profile(standin, conv, fresh):
    with open_range(conv) as engine:
        serve(engine, conv, fresh, [A] * 3)
        assert row(engine, A).bytes < 4 * 64 * 64


def test_the_limit_counts_what_a_context_really_costs(standin, conv, fresh):
    standin.configure(context_overhead=10 * MIB)
    with open_range(conv, memory_limit="25MiB") as engine:
        serve(engine, conv, fresh, [A] * 3 + [B] * 4)
        assert bound(engine) == {A}
        assert row(engine, A).bytes > 10 * MIB
        serve(engine, conv, fresh, [B] * 4)
        assert (bound(engine), engine.stats().evictions) == ({B}, 1)
        assert standin.device_bytes <= 25 * MIB


def test_a_neighbours_allocation_is_not_charged(standin, conv, monkeypatch):
    prime, neighbour = Context.prime, [32 * MIB]

    def prime_beside_a_neighbour(context):
        standin.gpu.heap.reserve(neighbour.pop() if neighbour else 0)
        prime(context)

    monkeypatch.setattr(Context, "prime", prime_beside_a_neighbour)
    with trtrun.Engine(conv, shapes=[A, B], memory_limit="16MiB") as engine:
        assert engine.stats().device_bytes < MIB
    standin.gpu.heap.reserve(-32 * MIB)


def test_memory_that_the_driver_reuses_is_still_charged(use_standin, conv, monkeypatch):
    standin = use_standin("rtx", context_overhead=10 * MIB)
    as_nvml_tells = "trtrun.backends.tensorrt.rtx.own_device_bytes"
    monkeypatch.setattr(as_nvml_tells, lambda: MIB + standin.device_bytes)
    for _ in range(2):
        with trtrun.Engine(conv, shapes=[A, B]) as engine:
            engine.warmup()
            assert [row(engine, shape).bytes // MIB for shape in (A, B)] == [10, 20]
        standin.configure(context_overhead=0)


def test_engines_of_two_back_ends_cannot_share(standin, conv):
    with open_range(conv) as engine, pytest.raises(trtrun.InputError, match="same backend="):
        open_range(conv, backend="cpu", share_with=engine)


def test_declared_shapes_that_cannot_fit_fail_at_once(standin, conv):
    standin.configure(context_overhead=10 * MIB)
    with pytest.raises(trtrun.DeviceError, match=r"16x8 cannot be served: 20\.\d MiB.*15\.0 MiB"):
        open_range(conv, shapes=[A, B], memory_limit="15MiB")
    assert not any(standin.live().values())


def test_a_full_device_evicts_and_then_says_what_was_needed(standin, use_standin, conv, fresh):
    use_standin(standin.version, total_memory=25 * MIB, context_overhead=10 * MIB)
    with open_range(conv, shapes=[A, B]) as engine:
        serve(engine, conv, fresh, [C] * 4 + [A, B])
        assert bound(engine) == {A, B}
        with pytest.raises(trtrun.DeviceError, match="17x33 cannot be served"):
            engine.infer(fresh(ODD))
        serve(engine, conv, fresh, [A, B])


def test_engines_share_a_stream_and_scratch(open_engine, conv, fresh, backend):
    small = open_engine(shapes=[A, B], profiles=None)
    serve(small, conv, fresh, [A, B])
    large = open_engine(share_with=small)
    for _ in range(4):
        serve(large, conv, fresh, [(4, 1, 64, 64)])
        serve(small, conv, fresh, [A, B])
    assert row(small, A).graph == (backend.name != "cpu")
    if backend.is_simulated:
        assert backend.standin.live()["streams"] == 1
    small.close()
    serve(large, conv, fresh, [A])
    with pytest.raises(trtrun.Error, match="closed"):
        open_engine(share_with=small)


def test_an_engine_that_is_dropped_frees_everything(standin, conv, fresh):
    engine = open_range(conv, shapes=[A, B])
    serve(engine, conv, fresh, [A, ODD])
    engine.submit(fresh(A)).result()
    del engine
    gc.collect()
    assert not any(standin.live().values())


@pytest.mark.parametrize(
    "integrated, memory, is_mapped",
    [
        (True, "auto", True),
        (False, "auto", False),
        (True, "device", False),
        (False, "mapped", True),
    ],
)
def test_a_jetson_uses_mapped_memory(use_standin, conv, fresh, integrated, memory, is_mapped):
    standin = use_standin("8.2", integrated=integrated, sm=(5, 3))
    with open_range(conv, shapes=[A, B], memory=memory) as engine:
        engine.warmup()
        transfers = [standin.fail("upload", nth=2), standin.fail("download", nth=2)]
        serve(engine, conv, fresh, [A])
        assert [failure.remaining for failure in transfers] == [2 if is_mapped else 1] * 2


def test_a_shared_scratch_block_costs_each_engine_only_its_own_need(standin, conv, fresh):
    with open_range(conv, memory_limit="1MiB") as small:
        before = small.stats().device_bytes
        with trtrun.Engine(conv, shapes=[(1, 1, 1500, 1500)], share_with=small):
            assert small.stats().device_bytes == before
            serve(small, conv, fresh, [A, B])


def open_tight(conv, fresh, spare_bytes):
    """An Engine with A and B promoted, whose limit is what BIG needs and `spare_bytes` more."""
    with trtrun.Engine(conv, profiles=[UP_TO_BIG]) as engine:
        serve(engine, conv, fresh, [BIG])
        limit = engine.stats().device_bytes + spare_bytes
    engine = trtrun.Engine(conv, profiles=[UP_TO_BIG], memory_limit=limit)
    serve(engine, conv, fresh, [A, B] * 4)
    assert bound(engine) == {A, B}
    return engine


def test_the_pool_recovers_from_one_large_frame(standin, conv, fresh):
    with open_tight(conv, fresh, 100) as engine:
        serve(engine, conv, fresh, [BIG])
        assert not bound(engine)
        serve(engine, conv, fresh, [A, B] * 15)
        assert bound(engine) == {A, B}


def test_a_large_frame_that_keeps_coming_keeps_its_buffers(standin, conv, fresh):
    with open_tight(conv, fresh, 100) as engine:
        serve(engine, conv, fresh, [BIG, A, B] * 15)
        assert engine.stats().evictions == 2


def test_a_frame_that_can_never_fit_evicts_nothing(standin, conv, fresh):
    with open_tight(conv, fresh, -100) as engine:
        with pytest.raises(trtrun.DeviceError, match="even with everything evicted"):
            engine.infer(fresh(BIG))
        assert (bound(engine), engine.stats().evictions) == ({A, B}, 0)
        serve(engine, conv, fresh, [A, ODD])


def test_a_roomy_limit_leaves_the_spares_buffers_alone(standin, conv, fresh):
    with open_range(conv, max_contexts=1, memory_limit="1GiB") as engine:
        serve(engine, conv, fresh, [(4, 1, 64, 64)])
        allocation = standin.fail("allocate_host")
        serve(engine, conv, fresh, [A] * 8 + [(4, 1, 64, 64)])
        assert not allocation.fired


def test_submit_evicts_nothing_for_inputs_above_the_limit(standin, conv, fresh):
    with trtrun.Engine(conv, profiles=[UP_TO_BIG], memory_limit="100KiB") as engine:
        serve(engine, conv, fresh, [A] * 4)
        standin.fail("allocate_host")
        with pytest.raises(trtrun.DeviceError, match="out of pinned memory"):
            engine.submit(fresh(BIG))
        assert bound(engine) == {A}
