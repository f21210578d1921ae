"""TensorRT 8.5's rules, on two subjects: the stand-in, and the real library where there is one.

Where the two differ, the stand-in is wrong. Rules whose breach crashes a process are tested on the
stand-ins alone, in the files beside this one.
"""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from tests.standin_rules.common import (
    ADD,
    DOUBLE,
    FILL,
    FLOAT,
    INT64,
    INTEGERS,
    RANGE,
    SIZES,
    SQUARE_AND_ROOT,
    A,
    B,
    model,
    node,
)
from tests.standins.by_hand import Call

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
both_apis = pytest.mark.parametrize("by_name", [True, False], ids=["by name", "by binding"])

EXACT = {"x": [(2, 4)] * 3}
NONZERO = model([node("NonZero", ["x"], ["y"])], None, {"y": (INT64, None)})
_plans = {}


def load(bench, data, *profiles, **options):
    """Real builds are slow, so each plan is built once."""
    key = repr((bench.trt.__spec__.origin, data, profiles, options))
    if key not in _plans:
        _plans[key] = bench.build(data, profiles, **options)
    return bench.load(_plans[key])


def context_on(bench, engine, profile):
    context = engine.create_execution_context()
    bench.select(context, profile)
    return context


def test_profiles_are_checked(bench, caplog):
    assert bench.build(DOUBLE) is None
    assert "no optimization profile has been defined" in caplog.text
    assert bench.build(ADD, [dict(RANGE, z=[(1, 2), (2, 3), (8, 8)])]) is None
    assert bench.build(ADD, [dict(RANGE, z=[(1, 2), (2, 4), (8, 7)])])  # only opt must be valid
    with pytest.raises(RuntimeError):
        bench.build(DOUBLE, [{"x": [(-1, 2)] * 3}])


def test_bindings_come_in_rows(bench, caplog):
    engine = load(bench, DOUBLE, EXACT, RANGE)
    names = [engine.get_binding_name(index) for index in range(engine.num_bindings)]
    assert names == ["x", "y", "x [profile 1]", "y [profile 1]"]
    assert [tuple(engine.get_binding_shape(index)) for index in (1, 3)] == [(2, 4), (-1, -1)]
    assert engine.get_tensor_shape("y") == (2, 4)  # as in the first profile
    context, bench.by_name = context_on(bench, engine, 1), False
    assert context.set_binding_shape(0, (2, 4))
    assert "bindingIndex 0 is not in profile 1" in caplog.text
    call = Call(bench, context, {"x": A})
    assert not context.execute_async_v2(call.bindings()[::-1], bench.stream.handle)


def test_binding_calls_are_deprecated(bench):
    engine = load(bench, DOUBLE, EXACT, RANGE)
    with pytest.warns(DeprecationWarning):
        engine.get_binding_shape(0)


def test_asking_for_a_later_profile_by_name_warns(bench, caplog):
    engine = load(bench, DOUBLE, EXACT, RANGE)
    assert engine.get_profile_shape(1, 2) == RANGE["x"]
    assert "is not in profile" not in caplog.text
    assert engine.get_tensor_profile_shape("x", 1) == RANGE["x"]
    assert caplog.text.count("bindingIndex 0 is not in profile 1") == 3
    assert context_on(bench, engine, 1).set_input_shape("x", A.shape)
    assert caplog.text.count("bindingIndex 0 is not in profile 1") == 6


def test_an_exact_profile_gives_no_output_shape_by_name(bench, caplog):
    exact = {"size": [[2, 3]] * 3}
    engine = load(bench, FILL, {}, {}, values=[exact, SIZES])
    context, size = engine.create_execution_context(), np.array([2, 3], np.int32)
    assert context.set_tensor_address("size", size.ctypes.data)
    with pytest.raises(ValueError):
        tuple(context.get_tensor_shape("y"))
    assert "insufficient number of slots provided" in caplog.text
    assert context.get_binding_shape(2) == (2, 3)


@both_apis
def test_a_b_a_on_a_later_profile(bench, by_name):
    context, bench.by_name = context_on(bench, load(bench, DOUBLE, EXACT, RANGE), 1), by_name
    for x in A, B, A + 1:
        np.testing.assert_array_equal(bench.infer(context, {"x": x})["y"], 2 * x)
    with pytest.raises(ValueError):
        bench.infer(context, {"x": np.ones((9, 2), np.float32)})


def test_a_profile_serves_one_context(bench, caplog):
    engine = load(bench, DOUBLE, EXACT, RANGE)
    first, second = engine.create_execution_context(), engine.create_execution_context()
    assert (first.active_optimization_profile, second.active_optimization_profile) == (0, -1)
    with pytest.raises(RuntimeError):
        second.active_optimization_profile = 0
    assert "has been chosen by another" in caplog.text
    del first
    second.active_optimization_profile = 0


def test_a_static_plan_serves_many_contexts(bench):
    engine = load(bench, model([node("Add", ["x", "x"], ["y"])], {"x": (FLOAT, [2, 4])}))
    for context in [engine.create_execution_context() for _ in range(2)]:
        assert context.active_optimization_profile == 0
        np.testing.assert_array_equal(bench.infer(context, {"x": A})["y"], 2 * A)


def test_clashing_inputs_give_invalid_dims(bench):
    context = load(bench, ADD, dict(RANGE, z=RANGE["x"])).create_execution_context()
    assert context.set_input_shape("x", A.shape) and context.set_input_shape("z", B.shape)
    with pytest.raises(ValueError):
        tuple(context.get_tensor_shape("y"))
    assert [size for size in context.get_tensor_shape("y")] == []  # noqa: C416


@both_apis
def test_shape_tensors(bench, by_name):
    engine, bench.by_name = load(bench, FILL, {}, values=[SIZES]), by_name
    assert engine.get_profile_shape_input(0, "size") == [[1], [3], [5]]
    context, x = engine.create_execution_context(), A[:1, 1:2]
    for size in (2, 5), (4, 3):
        assert bench.infer(context, {"x": x, "size": np.array(size)})["y"].shape == size
    too_large = np.array([2, 7], np.int32)
    if by_name:
        context.set_tensor_address("size", too_large.ctypes.data)
        assert context.get_tensor_shape("y") == (2, 7)
    else:
        assert not context.set_shape_input(engine.get_binding_index("size"), too_large.tolist())


def test_int64_is_narrowed(bench):
    y = bench.infer(load(bench, INTEGERS, RANGE).create_execution_context(), {"x": A})["y"]
    assert y.dtype == np.int32 and np.array_equal(y, 2 * A)


def test_data_dependent_outputs_go_to_an_allocator(bench):
    context, shapes = load(bench, NONZERO, RANGE).create_execution_context(), []
    x, y = bench.cuda.mem_alloc(A.nbytes), bench.cuda.mem_alloc(1024)
    bench.cuda.memcpy_htod_async(x, A, bench.stream)

    class Allocator(bench.trt.IOutputAllocator):
        def reallocate_output(self, name, memory, size, alignment):
            return int(y)

        def notify_shape(self, name, dims):
            shapes.append(tuple(dims))

    context.set_input_shape("x", A.shape)
    context.set_tensor_address("x", int(x))
    assert context.get_tensor_shape("y") == (2, -1)
    assert not context.execute_async_v3(bench.stream.handle)
    allocator = Allocator()
    context.set_output_allocator("y", allocator)
    assert context.execute_async_v3(bench.stream.handle) and shapes == [(2, 7)]
    bench.stream.synchronize()
    found = np.empty((2, 7), np.int32)
    bench.cuda.memcpy_dtoh(found, y)
    np.testing.assert_array_equal(found, np.nonzero(A))
    context.set_input_shape("x", (1, 3))
    assert context.get_tensor_shape("y") == (2, 7)  # the last run's


@pytest.mark.parametrize("by_binding_too", [False, True])
def test_data_dependent_outputs_lag_behind(bench, by_binding_too):
    """The shape is the one before, unless it is set by binding. The size is the last run's."""
    context = load(bench, NONZERO, RANGE).create_execution_context()
    x, y, sizes, counts = bench.cuda.mem_alloc(256), bench.cuda.mem_alloc(1024), [], []
    bench.cuda.memcpy_htod_async(x, np.ones(64, np.float32), bench.stream)

    class Allocator(bench.trt.IOutputAllocator):
        def reallocate_output(self, name, memory, size, alignment):
            sizes.append(size)
            return int(y)

        def notify_shape(self, name, dims):
            counts.append(dims[1])

    allocator = Allocator()
    context.set_output_allocator("y", allocator)
    context.set_tensor_address("x", int(x))
    for shape in (8, 8), (2, 4), (4, 8):
        if by_binding_too:
            context.set_binding_shape(0, shape)
        context.set_input_shape("x", shape)
        assert context.get_max_output_size("y") == 512  # as for the first shape
        assert context.execute_async_v3(bench.stream.handle)
        bench.stream.synchronize()
    assert counts == ([64, 8, 32] if by_binding_too else [64, 64, 8])
    assert sizes == [512, 512, 8 * counts[1]]


def test_data_dependent_outputs_are_empty_by_binding(bench):
    context, bench.by_name = load(bench, NONZERO, RANGE).create_execution_context(), False
    assert bench.infer(context, {"x": A})["y"].shape == (2, 0)


@both_apis
def test_a_graph_replays_on_shared_scratch(bench, by_name):
    engine, bench.by_name = load(bench, DOUBLE, EXACT, RANGE), True
    context, scratch = bench.bare_context(engine), bench.cuda.mem_alloc(1 << 16)
    bench.select(context, 1)
    bench.attach(context, int(scratch))
    bench.by_name = by_name
    call = Call(bench, context, {"x": A})
    assert call.enqueue() and call.results()
    launch = call.capture()
    bench.cuda.memcpy_htod_async(call.buffers["x"], A + 5, bench.stream)
    assert launch() == 0
    np.testing.assert_array_equal(call.results()["y"], 2 * (A + 5))


def test_a_profiler_hears_of_the_layers_and_allows_capture(bench):
    layers = []

    class Profiler(bench.trt.IProfiler):
        def report_layer_time(self, name, milliseconds):
            layers.append(name)

    context = load(bench, model(SQUARE_AND_ROOT), RANGE).create_execution_context()
    context.profiler = Profiler()
    call = Call(bench, context, {"x": A})
    assert call.enqueue() and call.results()
    assert "square" in layers[0] and "root" in layers[-1]
    assert call.capture()


@pytest.mark.parametrize(
    ("nodes", "flag"),
    [
        (
            [
                node("Cast", ["x"], ["h"], to=TensorProto.FLOAT16),
                node("Relu", ["h"], ["r"]),
                node("Cast", ["r"], ["y"], to=FLOAT),
            ],
            "FP16",
        ),
        (
            [
                node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
                node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
            ],
            "INT8",
        ),
    ],
    ids=["FP16", "INT8"],
)
def test_a_models_own_types_need_their_flag(bench, caplog, nodes, flag):
    weights = {"scale": np.array(0.5, np.float32), "zero": np.array(0, np.int8)}
    data = model(nodes, {"x": (FLOAT, [1, 1, 2, 4])}, weights=weights)
    assert bench.build(data) is None
    assert f"{flag.lower()} is not configured" in caplog.text
    assert bench.build(data, flags=[flag])


def test_only_a_cast_shows_that_a_tensor_is_fp16(bench):
    half = TensorProto.FLOAT16
    nodes = [node("Cast", ["x"], ["h"], to=half), node("Relu", ["h"], ["r"])]
    network = bench.parse(model([*nodes, node("Cast", ["r"], ["y"], to=FLOAT)]))
    assert [layer.get_output(0).dtype.name for layer in network] == ["HALF", "FLOAT", "FLOAT"]


def test_calibration_reads_batches_or_a_cache(bench):
    batch, written = bench.cuda.mem_alloc(A.nbytes), []
    bench.cuda.memcpy_htod_async(batch, A * 127, bench.stream)
    bench.stream.synchronize()
    batches = [[int(batch)]] * 2

    class Calibrator(bench.trt.IInt8MinMaxCalibrator):
        def get_batch_size(self):
            return 1

        def get_batch(self, names):
            return batches.pop() if batches else None

        def read_calibration_cache(self):
            return written[0] if written else None

        def write_calibration_cache(self, cache):
            written.append(bytes(cache))

    calibrator = Calibrator()

    def calibrate(network, config):
        profile = bench.builder.create_optimization_profile()
        profile.set_shape("x", *RANGE["x"])
        config.set_calibration_profile(profile)
        config.int8_calibrator = calibrator

    assert bench.build(DOUBLE, [RANGE], flags=["INT8"]) is None
    assert bench.build(DOUBLE, [RANGE], flags=["INT8"], edit=calibrate) and not batches
    assert written[0].startswith(b"TRT-8502-MinMaxCalibration\nx: 40e00000\n")
    batches.append([int(batch)])
    assert bench.build(DOUBLE, [RANGE], flags=["INT8"], edit=calibrate) and batches


def test_the_parser_follows_a_link_to_the_weights(bench, tmp_path):
    path = str(tmp_path / "add.onnx")
    data = model([node("Add", ["x", "w"], ["y"])], {"x": (FLOAT, [2, 4])}, weights={"w": A})
    options = {"save_as_external_data": True, "location": "link", "size_threshold": 0}
    onnx.save(onnx.load_from_string(data), path, **options)
    (tmp_path / "link").rename(tmp_path / "weights")
    (tmp_path / "link").symlink_to("weights")
    plan = bench.build((tmp_path / "add.onnx").read_bytes(), path=path)
    y = bench.infer(bench.load(plan).create_execution_context(), {"x": A + 1})["y"]
    np.testing.assert_array_equal(y, 2 * A + 1)


def test_foreign_and_truncated_plans(bench, caplog):
    plan = bytes(memoryview(load(bench, DOUBLE, EXACT, RANGE).serialize()))
    assert plan[:4] == b"ptrt"
    assert bench.load(b"ftrt" + plan[4:]) is None
    assert "Magic tag does not match" in caplog.text
    assert bench.load(plan[: len(plan) // 2]) is None
    assert "does not match archive size" in caplog.text
