"""The stand-ins offer only what their release has, and their strictness really fires."""

import contextlib
import ctypes
import importlib
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests import standins
from tests.standins.by_hand import Bench, Call
from tests.standins.standin import FAIL_POINTS

VERSIONS = ["8.0", "8.2", "8.4", "8.5", "8.6", "10.3", "10.13", "11", "rtx"]
RANGE = {"x": [(1, 2), (2, 4), (8, 8)]}
A, B = np.arange(8, dtype=np.float32).reshape(2, 4), np.ones((4, 2), np.float32)
FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
node = helper.make_node
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def model(nodes, inputs=None, outputs=None, weights=(), opset=13):
    ends = [
        [helper.make_tensor_value_info(name, *info) for name, info in side.items()]
        for side in (inputs or {"x": (FLOAT, ["h", "w"])}, outputs or {"y": (FLOAT, None)})
    ]
    tensors = [numpy_helper.from_array(array, name) for name, array in dict(weights).items()]
    graph = helper.make_graph(nodes, "test", *ends, tensors)
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)
    return made.SerializeToString()


DOUBLE = model([node("Add", ["x", "x"], ["y"])])
ADD = model([node("Add", ["x", "z"], ["y"])], {"x": (FLOAT, ["a", "b"]), "z": (FLOAT, ["c", "d"])})
SQUARE_AND_ROOT = [node("Mul", ["x", "x"], ["s"], "square"), node("Sqrt", ["s"], ["y"], "root")]
FILL = model([node("Expand", ["x", "size"], ["y"])], {"x": (FLOAT, [1, 1]), "size": (INT64, [2])})
SIZES = {"size": [[1, 2], [3, 4], [5, 6]]}
INTEGERS = model([node("Add", ["x", "x"], ["y"])], {"x": (INT64, ["h", "w"])}, {"y": (INT64, None)})


@pytest.fixture
def start():
    """Installs a stand-in and returns a Bench on it. No violation may be left unclaimed."""
    benches = []

    def install(version, **options):
        benches.append(Bench(standins.install(version, **options)))
        return benches[-1].open() if options.get("driver", "pycuda") == "pycuda" else benches[-1]

    yield install
    for bench in reversed(benches):
        if bench.cuda:
            bench.close()
        bench.standin.uninstall()
    assert [bench.standin.violations for bench in benches] == [[]] * len(benches)


@contextlib.contextmanager
def violation(bench, text):
    with pytest.raises(standins.Violation, match=text):
        yield
    assert len(bench.standin.violations) == 1
    bench.standin.violations.clear()


def double(bench, profiles=1, **options):
    return bench.load(bench.build(DOUBLE, [RANGE] * profiles, **options))


def warm_call(bench):
    call = Call(bench, double(bench).create_execution_context(), {"x": A})
    assert call.enqueue()
    call.results()
    return call


def python(code):
    return subprocess.run([sys.executable, "-c", code], cwd="/", stdout=subprocess.PIPE)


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
        own = Bench(bench.standin).open()
        try:
            context = engine.create_execution_context()
            inputs = [x + seed for x in [A, B] * 20]
            return all((own.infer(context, {"x": x})["y"] == 2 * x).all() for x in inputs)
        finally:
            own.close()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [True] * 8


class TestCuda:
    def test_work_runs_only_when_waited_for(self, start):
        bench = start("8.2")
        cuda, stream = bench.cuda, bench.stream
        source, target = cuda.pagelocked_empty(4, np.uint8), cuda.pagelocked_empty(4, np.uint8)
        device = cuda.mem_alloc(4)
        source[:] = 1
        cuda.memcpy_htod_async(device, source, stream)
        cuda.memcpy_dtoh_async(target, device, stream)
        source[:] = 2
        assert target.tolist() == [255] * 4
        with violation(bench, "queued work"):
            device.free()
        stream.synchronize()
        assert target.tolist() == [2] * 4

    def test_short_and_freed_buffers(self, start):
        bench = start("8.2")
        device = bench.cuda.mem_alloc(4)
        with violation(bench, "past the end"):
            bench.cuda.memcpy_htod_async(device, A, bench.stream)
        device.free()
        with violation(bench, "was freed"):
            bench.cuda.memset_d8_async(int(device), 0, 4, bench.stream)

    def test_no_context_wrong_context_and_empty_stack(self, start):
        bench = start("8.2")
        call = warm_call(bench)
        bench.cuda.Context.pop()
        with violation(bench, "no current CUDA context"):
            call.enqueue()
        with violation(bench, "empty"):
            bench.cuda.Context.pop()
        bench.cuda.Device(0).make_context()
        with violation(bench, "wrong CUDA context"):
            call.enqueue()
        bench.cuda.Context.pop()
        bench.primary.push()

    def test_a_thread_may_not_end_with_a_context_pushed(self, start):
        bench = start("8.2")
        thread = threading.Thread(target=bench.primary.push)
        thread.start()
        thread.join()
        assert "still pushed" in bench.standin.violations.pop()

    def test_memory_runs_out(self, start):
        bench = start("8.2", total_memory=1 << 20, context_overhead=600000)
        engine = double(bench, profiles=2)
        context = engine.create_execution_context()
        assert bench.cuda.mem_get_info()[0] == (1 << 20) - 600000 - engine.device_memory_size
        assert engine.create_execution_context() is None
        with pytest.raises(bench.cuda.MemoryError):
            bench.cuda.mem_alloc(600000)
        del context
        assert int(bench.cuda.mem_alloc(600000)) % 512 == 0

    @pytest.mark.parametrize("old", [False, True])
    def test_cuda_python_returns_tuples(self, start, old):
        standin = start("10.3", driver="cuda-python", old_cuda_python=old).standin
        cuda = importlib.import_module("cuda.cuda" if old else "cuda.bindings.driver")
        assert cuda.cuDeviceGet(0) == (cuda.CUresult.CUDA_ERROR_NOT_INITIALIZED, None)
        assert cuda.cuInit(0) == (0,)
        cuda.cuCtxPushCurrent(cuda.cuDevicePrimaryCtxRetain(0)[1])
        failure = standin.fail("allocate", nth=2)
        address = cuda.cuMemAlloc(8)[1]
        assert not failure.fired
        assert cuda.cuMemAlloc(8) == (2, None) and failure.fired
        assert cuda.cuMemFree(address) == (0,)
        cuda.cuCtxPopCurrent()

    def test_libcuda_follows_ctypes_and_the_cuda_version(self, start):
        bench = start("8.2")
        libcuda = ctypes.CDLL("libcuda.so.1")
        assert not hasattr(libcuda, "cuGraphInstantiateWithFlags")
        with violation(bench, "takes 5 arguments"):
            libcuda.cuGraphInstantiate(None, None, 0)
        with violation(bench, "does not exist"):  # without argtypes, ctypes cuts it to 32 bits
            libcuda.cuStreamSynchronize(bench.stream.handle)
        libcuda.cuStreamSynchronize.argtypes = [ctypes.c_void_p]
        assert libcuda.cuStreamSynchronize(bench.stream.handle) == 0
        bench.standin.fail("synchronize", error=KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            libcuda.cuStreamSynchronize(bench.stream.handle)

    @pytest.mark.parametrize("waits", [False, True])
    def test_a_device_array_is_ready_only_after_its_stream(self, start, waits):
        bench = start("10.3")
        array = bench.standin.device_array(A)
        interface, event = array.__cuda_array_interface__, ctypes.c_void_p()
        if waits:
            libcuda = ctypes.CDLL("libcuda.so.1")
            libcuda.cuEventCreate(ctypes.byref(event), 2)
            libcuda.cuEventRecord(event, ctypes.c_void_p(interface["stream"]))
            libcuda.cuStreamWaitEvent(ctypes.c_void_p(bench.stream.handle), event, 0)
        host = bench.cuda.pagelocked_empty(A.shape, A.dtype)
        bench.cuda.memcpy_dtoh_async(host, interface["data"][0], bench.stream)
        bench.stream.synchronize()
        assert np.array_equal(host, A) == waits
        np.testing.assert_array_equal(bench.standin.to_host(array), A)


class TestGraphs:
    @pytest.mark.parametrize("corrupt", [False, True])
    def test_replay_reads_the_captured_buffers(self, start, corrupt):
        bench = start("8.2", corrupt_replay=corrupt)
        call = warm_call(bench)
        launch = call.capture()
        bench.cuda.memcpy_htod_async(call.buffers["x"], A + 5, bench.stream)
        assert launch() == 0
        assert np.array_equal(call.results()["y"], 2 * (A + 5)) != corrupt

    @pytest.mark.parametrize("version", ["8.2", "10.3"])
    @pytest.mark.parametrize("change", ["shape", "buffer", "context"])
    def test_nothing_may_change_under_a_graph(self, start, version, change):
        bench = start(version)
        call = warm_call(bench)
        launch = call.capture()
        if change == "shape":
            bench.infer(call.context, {"x": B})
        elif change == "buffer":
            call.buffers["y"].free()
        else:
            call.context = None
        with violation(bench, f"a graph was launched after .*{change}"):
            launch()

    def test_capture_needs_a_plain_run_and_a_capturable_network(self, start):
        bench = start("10.3")
        call = Call(bench, double(bench).create_execution_context(), {"x": A})
        assert call.capture() is None
        assert call.enqueue() and call.capture()
        bench.standin.configure(uncapturable=True)
        assert call.capture() is None
        np.testing.assert_array_equal(call.results()["y"], 2 * A)

    def test_nothing_may_block_during_capture(self, start):
        bench = start("8.2")
        libcuda, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(bench.stream.handle)
        libcuda.cuStreamBeginCapture_v2(stream, 1)
        with violation(bench, "during stream capture"):
            bench.cuda.mem_alloc(4)
        with violation(bench, "during stream capture"):
            bench.stream.synchronize()
        assert libcuda.cuStreamEndCapture(stream, ctypes.byref(ctypes.c_void_p())) == 901


class TestContexts:
    def test_bindings_come_in_rows(self, start):
        bench = start("8.2")
        engine = bench.load(bench.build(DOUBLE, [{"x": [(2, 4)] * 3}, RANGE]))
        names = [engine.get_binding_name(index) for index in range(engine.num_bindings)]
        assert names == ["x", "y", "x [profile 1]", "y [profile 1]"]
        assert [tuple(engine.get_binding_shape(index)) for index in (1, 3)] == [(2, 4), (-1, -1)]
        context = engine.create_execution_context()
        bench.select(context, 1)
        assert not context.set_binding_shape(0, (2, 4))
        call = Call(bench, context, {"x": A})
        assert not context.execute_async_v2(call.bindings()[::-1], bench.stream.handle)
        with violation(bench, "list of 2"):
            context.execute_async_v2(call.bindings()[2:], bench.stream.handle)
        with violation(bench, "misaligned"):
            context.execute_async_v2([0, 0, int(call.buffers["x"]) + 4, 256], bench.stream.handle)

    @pytest.mark.parametrize("version", VERSIONS)
    def test_who_may_share_a_profile(self, start, version):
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

    def test_8_6_shares_when_built_to(self, start):
        bench = start("8.6")
        sharing = bench.trt.PreviewFeature.PROFILE_SHARING_0806
        engine = double(bench, edit=lambda _, config: config.set_preview_feature(sharing, True))
        contexts = [engine.create_execution_context() for _ in range(2)]
        assert [context.active_optimization_profile for context in contexts] == [0, 0]

    def test_clashing_inputs_give_invalid_dims(self, start):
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
    def test_scratch_is_needed_and_not_shared_between_streams(self, start, version):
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

    def test_old_releases_take_scratch_only_in_a_capsule(self, start):
        bench = start("8.4")
        with pytest.raises(TypeError):
            bench.bare_context(double(bench)).device_memory = 512

    def test_a_context_must_outlive_its_work(self, start):
        bench = start("10.3")
        call = warm_call(bench)
        call.enqueue()
        call.context = None
        assert "still queued" in bench.standin.violations.pop()
        bench.stream.synchronize()

    @pytest.mark.parametrize("version", ["8.2", "8.5", "10.3"])
    def test_shape_tensors(self, start, version):
        bench = start(version)
        engine = bench.load(bench.build(FILL, [{}], SIZES))
        if version == "10.3":
            assert engine.get_tensor_profile_values(0, "size") == SIZES["size"]
        else:
            assert engine.get_profile_shape_input(0, "size") == [[1], [3], [5]]
        context, x = engine.create_execution_context(), A[:1, 1:2]
        assert bench.infer(context, {"x": x, "size": np.array([2, 5])})["y"].shape == (2, 5)
        with pytest.raises(ValueError):
            bench.infer(context, {"x": x, "size": np.array([2, 7])})

    def test_data_dependent_outputs_go_to_an_allocator(self, start):
        bench = start("8.5")
        plan = bench.build(
            model([node("NonZero", ["x"], ["y"])], None, {"y": (INT64, None)}), [RANGE]
        )
        context, shapes = bench.load(plan).create_execution_context(), []
        x, y = bench.standin.device_array(A, bench.stream.handle), bench.cuda.mem_alloc(256)

        class Allocator(bench.trt.IOutputAllocator):
            def reallocate_output(self, name, memory, size, alignment):
                return int(y)

            def notify_shape(self, name, dims):
                shapes.append(tuple(dims))

        context.set_input_shape("x", A.shape)
        context.set_tensor_address("x", x.__cuda_array_interface__["data"][0])
        assert context.get_tensor_shape("y") == (2, -1)
        assert not context.execute_async_v3(bench.stream.handle)
        context.set_output_allocator("y", Allocator())
        assert context.execute_async_v3(bench.stream.handle) and shapes == [(2, 7)]
        bench.stream.synchronize()
        found = np.empty((2, 7), np.int32)
        bench.cuda.memcpy_dtoh(found, y)
        np.testing.assert_array_equal(found, np.nonzero(A))

    def test_binding_calls_warn_where_names_exist(self, start):
        engine = double(start("8.5"))
        with pytest.warns(DeprecationWarning):
            engine.get_binding_shape(0)

    def test_rtx_compiles_once_for_each_shape(self, start):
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


class TestBuilding:
    @pytest.mark.parametrize(
        ("data", "last", "first", "text"),
        [
            (model([node("Relu", ["x"], ["y"])], opset=14), "8.2", "8.4", "Opset 14"),
            (model([node("NonZero", ["x"], ["y"])]), "8.4", "8.5", "Plugin not found"),
            (
                model([node("Cast", ["x"], ["y"], to=FLOAT)], {"x": (TensorProto.UINT8, [1])}),
                "8.4",
                "8.5",
                "convertDtype",
            ),
        ],
        ids=["opset", "operator", "input type"],
    )
    def test_parser_limits(self, start, data, last, first, text):
        bench = start(last)
        assert bench.parse(data) is None
        assert text in bench.parser.get_error(0).desc()
        assert start(first).parse(data) is not None

    def test_profiles_are_checked(self, start):
        bench = start("8.2")
        assert bench.build(DOUBLE) is None
        assert "no optimization profile has been defined" in bench.errors[-1]
        assert bench.build(ADD, [dict(RANGE, z=[(1, 2), (2, 4), (8, 7)])]) is None
        assert "kMAX values for profile 0" in bench.errors[-1]
        with pytest.raises(RuntimeError):
            bench.build(DOUBLE, [{"x": [(-1, 2)] * 3}])

    @pytest.mark.parametrize(("version", "dtype"), [("8.6", np.int32), ("10.3", np.int64)])
    def test_int64_is_narrowed_before_10(self, start, version, dtype):
        bench = start(version)
        context = bench.load(bench.build(INTEGERS, [RANGE])).create_execution_context()
        y = bench.infer(context, {"x": A})["y"]
        assert y.dtype == dtype and np.array_equal(y, 2 * A)

    @pytest.mark.parametrize(
        ("flags", "kept", "finite"),
        [
            ([], 0, True),
            (["FP16"], 2, False),
            (["FP16", "OBEY_PRECISION_CONSTRAINTS"], 1, False),
            (["FP16", "OBEY_PRECISION_CONSTRAINTS"], 2, True),
        ],
    )
    def test_fp16_overflows_outside_kept_layers(self, start, flags, kept, finite):
        bench = start("8.2")

        def keep(network, config):
            for index in range(kept):
                network.get_layer(index).precision = bench.trt.float32
                network.get_layer(index).set_output_type(0, bench.trt.float32)

        plan = bench.build(model(SQUARE_AND_ROOT), [RANGE], flags=flags, edit=keep)
        y = bench.infer(bench.load(plan).create_execution_context(), {"x": A + 300})["y"]
        assert np.isfinite(y).all() == finite

    def test_an_fp16_graph_overflows_and_rtx_refuses_the_flag(self, start):
        bench = start("rtx")
        assert bench.build(DOUBLE, [RANGE], flags=["FP16"]) is None
        half = TensorProto.FLOAT16
        data = model(SQUARE_AND_ROOT, {"x": (half, ["h", "w"])}, {"y": (half, None)})
        context = bench.load(bench.build(data, [RANGE])).create_execution_context()
        y = bench.infer(context, {"x": A * 50})["y"]
        assert y.dtype == np.float16 and np.array_equal(np.isfinite(y), A * 50 < 256)

    def test_calibration_reads_batches_or_a_cache(self, start):
        bench = start("8.2")
        batch, written = bench.standin.device_array(A * 127, stream=None), []
        batches = [[batch.__cuda_array_interface__["data"][0]]] * 2

        class Calibrator(bench.trt.IInt8EntropyCalibrator2):
            def get_batch_size(self):
                return 1

            def get_batch(self, names):
                return batches.pop() if batches else None

            def read_calibration_cache(self):
                return written[0] if written else None

            def write_calibration_cache(self, cache):
                written.append(bytes(cache))

        def calibrate(network, config):
            profile = bench.builder.create_optimization_profile()
            profile.set_shape("x", *RANGE["x"])
            config.set_calibration_profile(profile)
            config.int8_calibrator = Calibrator()

        assert bench.build(DOUBLE, [RANGE], flags=["INT8"]) is None
        for _ in range(2):
            assert bench.build(DOUBLE, [RANGE], flags=["INT8"], edit=calibrate)
        assert written == [b"TRT-8201-EntropyCalibration2\nx: 40e00000\n"]
        assert [build["calibration_batches"] for build in bench.standin.builds] == [0, 2, 0]

    def test_dla_needs_a_core_low_precision_and_fallback(self, start):
        bench = start("8.2", dla_cores=1)
        data = model([node("Relu", ["x"], ["t"]), node("Sqrt", ["t"], ["y"])], {"x": (FLOAT, [2])})

        def build(core, *flags):
            def edit(network, config):
                config.default_device_type, config.DLA_core = bench.trt.DeviceType.DLA, core

            return bench.build(data, flags=flags, edit=edit)

        assert not build(1, "FP16", "GPU_FALLBACK")
        assert not build(0, "GPU_FALLBACK")
        assert not build(0, "FP16")
        assert build(0, "FP16", "GPU_FALLBACK") and bench.standin.builds[-1]["dla_core"] == 0

    def test_a_timing_cache_belongs_to_one_gpu(self, start):
        bench = start("8.2")
        cache = bench.builder.create_builder_config().create_timing_cache(b"")
        for _ in range(2):
            double(bench, edit=lambda _, config: config.set_timing_cache(cache, False))
        assert [build["timing_cache_hit"] for build in bench.standin.builds] == [False, True]
        config = start("8.2", sm=(5, 3)).builder.create_builder_config()
        assert not config.set_timing_cache(config.create_timing_cache(cache.serialize()), False)

    def test_faults_of_the_parser_and_the_tactics(self, start):
        bench = start("8.2", wrong_output_dims=True, needs_cudnn=True)
        exact = [{"x": [(2, 4)] * 3}]
        assert not bench.build(DOUBLE, exact, edit=lambda _, config: config.set_tactic_sources(0))
        assert bench.load(bench.build(DOUBLE, exact)).get_binding_shape(1) == (2, 5)

    def test_plugins_must_be_registered(self, start):
        bench = start("8.2", plugin_libraries={"libmine.so": ["Mine"]})
        data = model([node("LReLU_TRT", ["x"], ["t"], negSlope=0.5), node("Mine", ["t"], ["y"])])
        bench.trt.init_libnvinfer_plugins(bench.logger, "")
        assert bench.parse(data) is None
        ctypes.CDLL("/opt/libmine.so")
        plan = bench.build(data, [RANGE])
        y = bench.infer(bench.load(plan).create_execution_context(), {"x": -A})["y"]
        np.testing.assert_array_equal(y, -A / 2)
        other = start("8.2")
        assert other.load(plan) is None and "Cannot deserialize plugin" in other.errors[-1]

    @pytest.mark.parametrize(
        ("version", "options", "length", "text"),
        [
            ("8.0", {}, None, "Version tag does not match"),
            ("10.3", {}, None, "kPLAN_MAGIC_TAG"),
            ("8.2", {"sm": (5, 3)}, None, "incompatible device"),
            ("8.2", {}, 100, "does not match archive size"),
            ("8.2", {}, 3, "Magic tag does not match"),
        ],
    )
    def test_foreign_and_truncated_plans(self, start, version, options, length, text):
        plan = start("8.2").build(DOUBLE, [RANGE])
        bench = start(version, **options)
        assert bench.load(plan[:length]) is None
        assert text in bench.errors[-1]


class TestChildProcesses:
    def test_load_the_stand_in_lazily_and_report_violations(self, start):
        standin = start("8.4").standin
        child = python(
            "import sys; print('numpy' in sys.modules)\n"
            "import pycuda.driver as cuda, tensorrt; print(tensorrt.__version__)\n"
            "cuda.init(); cuda.Device(0).retain_primary_context().push()"
        )
        assert child.stdout.split() == [b"False", b"8.4.1.5"]
        assert "still pushed" in standin.violations.pop()

    def test_a_killed_build_is_counted(self, start):
        standin = start("8.2", build_killed="libraries").standin
        child = python(
            "import tensorrt as trt\n"
            "builder = trt.Builder(trt.Logger()); network = builder.create_network(1)\n"
            f"trt.OnnxParser(network, trt.Logger()).parse({DOUBLE!r})\n"
            "network.get_input(0).shape = (1, 2)\n"
            "for tactics in 0, 7:\n"
            "    config = builder.create_builder_config(); config.set_tactic_sources(tactics)\n"
            "    print(bool(builder.build_serialized_network(network, config)), flush=True)"
        )
        assert (child.returncode, child.stdout) == (-signal.SIGKILL, b"True\n")
        assert [len(build["tactic_sources"]) for build in standin.builds] == [0, 3]


class TestOverRtx:
    @pytest.fixture(params=["stand-in", "real"])
    def bench(self, request, start):
        if request.param == "real":
            request.getfixturevalue("gpu")
            pytest.importorskip("tensorrt_rtx")
            pytest.importorskip("pycuda")
        else:
            start("rtx")
        return start("8.2", over_rtx=True)

    def test_the_binding_api_runs_on_the_name_api(self, bench):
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

    def test_shape_tensors(self, bench):
        context = bench.load(bench.build(FILL, [{}], SIZES)).create_execution_context()
        for size in (2, 5), (4, 3):
            y = bench.infer(context, {"x": A[:1, 1:2], "size": np.array(size)})["y"]
            np.testing.assert_array_equal(y, np.ones(size))

    def test_real_rtx_builds_each_distinct_profile_once(self):
        pytest.importorskip("tensorrt_rtx")
        standin = standins.install("8.2", over_rtx=True)
        try:
            plan = Bench(standin).build(INTEGERS, [RANGE, {"x": [(2, 4)] * 3}, RANGE])
        finally:
            standin.uninstall()
        assert b'"real_profiles": [0, 1, 0]' in plan and b"vtrt" in plan
