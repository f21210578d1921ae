"""Each release's rules for parsing, building and loading."""

import ctypes

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from tests.standin_rules.common import (
    ADD,
    DOUBLE,
    FLOAT,
    INTEGERS,
    RANGE,
    SQUARE_AND_ROOT,
    A,
    double,
    model,
    node,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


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
def test_parser_limits(start, data, last, first, text):
    bench = start(last)
    assert bench.parse(data) is None
    assert text in bench.parser.get_error(0).desc()
    assert start(first).parse(data) is not None


def test_the_parser_follows_a_link_to_the_weights(start, tmp_path):
    bench, path = start("10.3"), str(tmp_path / "add.onnx")
    data = model([node("Add", ["x", "w"], ["y"])], {"x": (FLOAT, [2, 4])}, weights={"w": A})
    options = {"save_as_external_data": True, "location": "link", "size_threshold": 0}
    onnx.save(onnx.load_from_string(data), path, **options)
    (tmp_path / "link").rename(tmp_path / "weights")
    (tmp_path / "link").symlink_to("weights")
    network = bench.builder.create_network(0)
    assert bench.trt.OnnxParser(network, bench.logger).parse_from_file(path)
    plan = bench.builder.build_serialized_network(network, bench.builder.create_builder_config())
    y = bench.infer(bench.load(bytes(plan)).create_execution_context(), {"x": A + 1})["y"]
    np.testing.assert_array_equal(y, 2 * A + 1)


def test_profiles_are_checked(start):
    bench = start("8.2")
    assert bench.build(DOUBLE) is None
    assert "no optimization profile has been defined" in bench.errors[-1]
    assert bench.build(ADD, [dict(RANGE, z=[(1, 2), (2, 4), (8, 7)])]) is None
    assert "kMAX values for profile 0" in bench.errors[-1]
    with pytest.raises(RuntimeError):
        bench.build(DOUBLE, [{"x": [(-1, 2)] * 3}])


@pytest.mark.parametrize(("version", "dtype"), [("8.6", np.int32), ("10.3", np.int64)])
def test_int64_is_narrowed_before_10(start, version, dtype):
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
def test_fp16_overflows_outside_kept_layers(start, flags, kept, finite):
    bench = start("8.2")

    def keep(network, config):
        for index in range(kept):
            network.get_layer(index).precision = bench.trt.float32
            network.get_layer(index).set_output_type(0, bench.trt.float32)

    plan = bench.build(model(SQUARE_AND_ROOT), [RANGE], flags=flags, edit=keep)
    y = bench.infer(bench.load(plan).create_execution_context(), {"x": A + 300})["y"]
    assert np.isfinite(y).all() == finite


def test_an_fp16_graph_overflows_and_rtx_refuses_the_flag(start):
    bench = start("rtx")
    assert bench.build(DOUBLE, [RANGE], flags=["FP16"]) is None
    half = TensorProto.FLOAT16
    data = model(SQUARE_AND_ROOT, {"x": (half, ["h", "w"])}, {"y": (half, None)})
    context = bench.load(bench.build(data, [RANGE])).create_execution_context()
    y = bench.infer(context, {"x": A * 50})["y"]
    assert y.dtype == np.float16 and np.array_equal(np.isfinite(y), A * 50 < 256)


def test_calibration_reads_batches_or_a_cache(start):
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


def test_dla_needs_a_core_low_precision_and_fallback(start):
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


def test_a_timing_cache_belongs_to_one_gpu(start):
    bench = start("8.2")
    cache = bench.builder.create_builder_config().create_timing_cache(b"")
    for _ in range(2):
        double(bench, edit=lambda _, config: config.set_timing_cache(cache, False))
    assert [build["timing_cache_hit"] for build in bench.standin.builds] == [False, True]
    config = start("8.2", sm=(5, 3)).builder.create_builder_config()
    assert not config.set_timing_cache(config.create_timing_cache(cache.serialize()), False)


def test_faults_of_the_parser_and_the_tactics(start):
    bench = start("8.2", wrong_output_dims=True, needs_cudnn=True)
    exact = [{"x": [(2, 4)] * 3}]
    assert not bench.build(DOUBLE, exact, edit=lambda _, config: config.set_tactic_sources(0))
    assert bench.load(bench.build(DOUBLE, exact)).get_binding_shape(1) == (2, 5)


def test_plugins_must_be_registered(start):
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
def test_foreign_and_truncated_plans(start, version, options, length, text):
    plan = start("8.2").build(DOUBLE, [RANGE])
    bench = start(version, **options)
    assert bench.load(plan[:length]) is None
    assert text in bench.errors[-1]
