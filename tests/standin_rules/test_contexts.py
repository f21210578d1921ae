"""Each release's rules for execution contexts."""

import numpy as np
import pytest

from tests.standin_rules.common import (
    ADD,
    DOUBLE,
    FILL,
    RANGE,
    SIZES,
    VERSIONS,
    A,
    B,
    double,
    violation,
    warm_call,
)
from tests.standins.by_hand import Call

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_a_short_or_misaligned_list_of_bindings(start):
    bench = start("8.2")
    context = double(bench, profiles=2).create_execution_context()
    bench.select(context, 1)
    call = Call(bench, context, {"x": A})
    with violation(bench, "list of 2"):
        context.execute_async_v2(call.bindings()[2:], bench.stream.handle)
    with violation(bench, "misaligned"):
        context.execute_async_v2([0, 0, int(call.buffers["x"]) + 4, 256], bench.stream.handle)


@pytest.mark.parametrize("version", VERSIONS)
def test_who_may_share_a_profile(start, version):
    bench = start(version)
    engine = double(bench)
    first, second = engine.create_execution_context(), engine.create_execution_context()
    assert second.active_optimization_profile == (-1 if version.startswith("8") else 0)
    if version.startswith("8"):
        with pytest.raises(RuntimeError):
            second.active_optimization_profile = 0
        assert "has been chosen by another" in bench.errors[-1]
        del first
        second.active_optimization_profile = 0
    crashes = version in ("8.4", "8.5", "8.6", "10.3")
    with violation(bench, "segmentation") if crashes else pytest.raises(RuntimeError):
        second.set_optimization_profile_async(1, bench.stream.handle)


def test_8_6_shares_when_built_to(start):
    bench = start("8.6")
    sharing = bench.trt.PreviewFeature.PROFILE_SHARING_0806
    engine = double(bench, edit=lambda _, config: config.set_preview_feature(sharing, True))
    contexts = [engine.create_execution_context() for _ in range(2)]
    assert [context.active_optimization_profile for context in contexts] == [0, 0]


def test_clashing_inputs_give_invalid_dims(start):
    bench = start("10.3")
    engine = bench.load(bench.build(ADD, [dict(RANGE, z=RANGE["x"])]))
    context = engine.create_execution_context()
    assert [engine.get_tensor_name(index) for index in range(3)] == ["z", "x", "y"]
    assert context.get_tensor_shape("y") == (-1, -1)
    assert context.set_input_shape("x", A.shape) and context.set_input_shape("z", B.shape)
    with pytest.raises(ValueError):
        tuple(context.get_tensor_shape("y"))
    assert [size for size in context.get_tensor_shape("y")] == []  # noqa: C416
    with violation(bench, "segmentation"):
        context.infer_shapes()


@pytest.mark.parametrize("version", ["8.4", "8.5", "11"])
def test_scratch_is_needed_and_not_shared_between_streams(start, version):
    bench = start(version)
    engine, other = double(bench, profiles=2), bench.cuda.Stream(1)
    contexts = [bench.bare_context(engine) for _ in range(2)]
    bench.select(contexts[1], 1)
    calls = [Call(bench, context, {"x": A}) for context in contexts]
    assert not calls[0].enqueue()
    short, scratch = bench.cuda.mem_alloc(8), bench.cuda.mem_alloc(1 << 16)
    with violation(bench, "past the end"):
        bench.attach(contexts[0], int(short))
    for context in contexts:
        bench.attach(context, int(scratch))
    assert calls[0].enqueue() and calls[1].enqueue()
    with violation(bench, "two streams overlap"):
        calls[1].enqueue(other)
    bench.stream.synchronize()
    assert calls[1].enqueue(other)
    other.synchronize()


def test_old_releases_take_scratch_only_in_a_capsule(start):
    bench = start("8.4")
    with pytest.raises(TypeError):
        bench.bare_context(double(bench)).device_memory = 512


def test_a_context_must_outlive_its_work(start):
    bench = start("10.3")
    call = warm_call(bench)
    call.enqueue()
    call.context = None
    assert "still queued" in bench.standin.violations.pop()
    bench.stream.synchronize()


@pytest.mark.parametrize("version", ["8.2", "10.3"])
def test_shape_tensors(start, version):
    bench = start(version)
    engine = bench.load(bench.build(FILL, [{}], [SIZES]))
    if version == "10.3":
        assert engine.get_tensor_profile_values(0, "size") == SIZES["size"]
    else:
        assert engine.get_profile_shape_input(0, "size") == [[1], [3], [5]]
    context, x = engine.create_execution_context(), A[:1, 1:2]
    assert bench.infer(context, {"x": x, "size": np.array([2, 5])})["y"].shape == (2, 5)
    with pytest.raises(ValueError):
        bench.infer(context, {"x": x, "size": np.array([2, 7])})


def test_rtx_compiles_once_for_each_shape(start):
    bench = start("rtx")
    engine, saved = double(bench), b""
    for _ in range(2):
        config = engine.create_runtime_config()
        strategies = bench.trt.DynamicShapesKernelSpecializationStrategy
        config.dynamic_shapes_kernel_specialization_strategy = strategies.EAGER
        cache = config.create_runtime_cache()
        assert cache.deserialize(saved) == bool(saved)
        config.set_runtime_cache(cache)
        context = engine.create_execution_context(config)
        for x in A, B, A:
            bench.infer(context, {"x": x})
        saved = bytes(cache.serialize())
        assert len(bench.standin.compilations) == 2
    with violation(bench, "has run"):
        context.update_device_memory_size_for_shapes()


def test_an_engine_tells_the_dims_of_its_first_profile(start):
    bench = start("10.3")
    exact = {"x": [(2, 4)] * 3}
    assert bench.load(bench.build(DOUBLE, [exact, RANGE])).get_tensor_shape("y") == (2, 4)
    assert bench.load(bench.build(DOUBLE, [RANGE, exact])).get_tensor_shape("y") == (-1, -1)


def test_a_profiler_prevents_capture(start):
    bench = start("10.3")

    class Profiler(bench.trt.IProfiler):
        def report_layer_time(self, name, milliseconds):
            pass

    call = warm_call(bench)
    call.context.profiler = Profiler()
    assert call.capture() is None
