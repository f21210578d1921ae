"""Each release's rules for parsing, building and loading."""

import ctypes

import numpy as np
import pytest
from onnx import TensorProto

from tests.standin_rules.common import (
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
