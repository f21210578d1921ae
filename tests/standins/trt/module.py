"""Puts together the names of one release's `tensorrt` module."""

import numpy as np

from tests.standins.releases import NAME_API, TEN_ON, specialise
from tests.standins.trt import builder, config, context, engine, network, parser, runtime, values

STANDARD_PLUGINS = {"LReLU_TRT"}
RUNS_BY_NAME = ("execute_async_v3", "set_input_shape", "set_tensor_address", "set_output_allocator")
CALIBRATORS = {
    "IInt8Calibrator": "Calibration",
    "IInt8LegacyCalibrator": "LegacyCalibration",
    "IInt8EntropyCalibrator": "EntropyCalibration",
    "IInt8EntropyCalibrator2": "EntropyCalibration2",
    "IInt8MinMaxCalibrator": "MinMaxCalibration",
}


def make_tensorrt(standin):
    release = standin.release

    def nptype(dtype):
        if release.has("-8.5") and np.lib.NumpyVersion(np.__version__) >= "1.24.0":
            # NumPy 2 has np.bool again, but no board pairs it with these releases.
            raise AttributeError("module 'numpy' has no attribute 'bool'")
        if values.member_name(dtype, "DataType") in values.NO_NUMPY_TYPE:
            raise TypeError("Could not resolve TensorRT datatype to an equivalent numpy datatype.")
        return np.dtype(values.DTYPE_NAMES[dtype.name]).type

    def init_libnvinfer_plugins(logger, namespace):
        standin.count("init_libnvinfer_plugins")
        standin.plugins.update(STANDARD_PLUGINS)
        return True

    names = values.make_enums(release)
    for name, member in names["DataType"].__members__.items():
        names[values.DTYPE_NAMES[name]] = member
    offered = [values.Dims, values.ILogger, values.IProfiler, values.Logger, values.volume]
    offered += [nptype, init_libnvinfer_plugins]
    offered += [values.IOutputAllocator] * release.has(NAME_API)
    offered += [values.IProgressMonitor] * release.has(TEN_ON)
    templates = [builder.Builder, config.IBuilderConfig, config.IOptimizationProfile]
    templates += [config.ITimingCache, network.INetworkDefinition, network.ILayer, network.ITensor]
    templates += [parser.OnnxParser, parser.ParserError, runtime.Runtime, engine.ICudaEngine]
    templates += [context.IExecutionContext]
    templates += [runtime.IRuntimeConfig] * release.has("10.13- rtx")
    templates += [runtime.IRuntimeCache] * release.is_rtx
    offered += [specialise(template, standin) for template in templates]
    if release.has("-10.13 rtx"):
        offered += [
            type(name, (values.Calibrator,), {"_algorithm": algorithm})
            for name, algorithm in CALIBRATORS.items()
        ]
    names.update({value.__name__: value for value in offered}, __version__=release.version)
    if standin.options["binding_api_only"]:
        for call in RUNS_BY_NAME:
            delattr(names["IExecutionContext"], call)
    if release.has("-8.0"):
        names["ILogger"] = values.BareLogger
    return names
