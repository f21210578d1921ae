"""A build's settings: flags, profiles and the timing cache."""

import json

from tests.standins.releases import NAME_API, TEN_ON, only, setting, warn_deprecated
from tests.standins.trt.values import (
    Calibrator,
    Dims,
    ILogger,
    host_memory,
    int32_list,
    member_name,
    names_in_mask,
    shape_argument,
    unsigned,
)

CALIBRATES = "-10.13"
LIBRARY_TACTICS = ("CUBLAS", "CUBLAS_LT", "CUDNN")
DLA_OPERATORS = frozenset(
    [
        "Conv",
        "ConvTranspose",
        "Relu",
        "LeakyRelu",
        "Sigmoid",
        "Tanh",
        "Clip",
        "MaxPool",
        "AveragePool",
        "Add",
        "Sub",
        "Mul",
        "Concat",
        "BatchNormalization",
        "Gemm",
        "LRN",
    ]
)


class IOptimizationProfile:
    def __init__(self):
        self._shapes, self._values = {}, {}

    def set_shape(self, input, min, opt, max):
        corners = [shape_argument(shape) for shape in (min, opt, max)]
        for which, corner in zip(("min", "opt", "max"), corners):
            if len(corner) != len(corners[0]) or any(size < 0 for size in corner):
                raise RuntimeError(f"Shape provided for {which} is inconsistent with other shapes.")
        self._shapes[input] = corners

    def get_shape(self, input):
        return [Dims(corner) for corner in self._shapes.get(input, [])]

    def set_shape_input(self, input, min, opt, max):
        corners = [int32_list(values) for values in (min, opt, max)]
        for which, corner in zip(("min", "opt", "max"), corners):
            if len(corner) != len(corners[0]):
                raise RuntimeError(
                    f"{which} input provided for shape tensor is inconsistent with other inputs."
                )
        self._values[input] = corners

    def get_shape_input(self, input):
        return [list(corner) for corner in self._values.get(input, [])]

    def __bool__(self):
        ranges = [*self._shapes.values(), *self._values.values()]
        return all(low <= usual <= high for each in ranges for low, usual, high in zip(*each))


class ITimingCache:
    def __init__(self, device, entries):
        self._device, self._entries = device, set(entries)

    def serialize(self):
        return host_memory(json.dumps(["timing", self._device, sorted(self._entries)]).encode())

    def combine(self, input_cache, ignore_mismatch):
        if input_cache._device != self._device and not ignore_mismatch:
            return False
        self._entries |= input_cache._entries
        return self._standin.release.key != "8.5"  # which fails on Myelin's part

    def reset(self):
        self._entries.clear()
        return True


class IBuilderConfig:
    def __init__(self, logger):
        trt, ten = self._standin.trt, self._release.has(TEN_ON)
        self._logger, self._profiles, self._previews, self._layer_devices = logger, [], set(), {}
        self._flags = 1 << int(trt.BuilderFlag.TF32)
        self._default_device_type, self._DLA_core = trt.DeviceType.GPU, -1
        self._calibrator = self._calibration_profile = self._timing_cache = None
        self._progress_monitor = None
        self._pools = {"WORKSPACE": self._standin.options["total_memory"]}
        if self._release.has("-8.2"):
            self._pools["WORKSPACE"] = 0
        sources = trt.TacticSource.__members__.values()
        self._tactics = sum(
            1 << s.value for s in sources if not (ten and s.name in LIBRARY_TACTICS)
        )
        self._device = [self._release.version, list(self._standin.options["sm"])]

    flags = setting("flags")
    default_device_type = setting("default_device_type")
    DLA_core = setting("DLA_core")
    avg_timing_iterations = setting("avg_timing_iterations", 1)
    profile_stream = setting("profile_stream", 0)
    builder_optimization_level = setting("builder_optimization_level", 3, "8.6- rtx")
    max_aux_streams = setting("max_aux_streams", -1, "8.6- rtx")
    progress_monitor = setting("progress_monitor", None, TEN_ON)
    num_optimization_profiles = property(lambda self: len(self._profiles))

    def _flag_names(self):
        return names_in_mask(self._standin.trt.BuilderFlag, self._flags)

    def set_flag(self, flag):
        member_name(flag, "BuilderFlag")
        self._flags |= 1 << int(flag)

    def clear_flag(self, flag):
        member_name(flag, "BuilderFlag")
        self._flags &= ~(1 << int(flag))

    def get_flag(self, flag):
        return member_name(flag, "BuilderFlag") in self._flag_names()

    def _set_workspace(self, size):
        if self._release.has("8.4-8.6"):
            warn_deprecated("max_workspace_size")
        self._pools["WORKSPACE"] = unsigned(size)

    max_workspace_size = only("-8.6")(
        property(lambda self: self._pools["WORKSPACE"], _set_workspace)
    )

    @only("8.4- rtx")
    def set_memory_pool_limit(self, pool, pool_size):
        self._pools[member_name(pool, "MemoryPoolType")] = unsigned(pool_size)

    @only("8.4- rtx")
    def get_memory_pool_limit(self, pool):
        return self._pools.get(member_name(pool, "MemoryPoolType"), 0)

    @only(NAME_API)
    def set_preview_feature(self, feature, enable):
        change = self._previews.add if enable else self._previews.discard
        change(member_name(feature, "PreviewFeature"))

    @only(NAME_API)
    def get_preview_feature(self, feature):
        return member_name(feature, "PreviewFeature") in self._previews

    def get_tactic_sources(self):
        return self._tactics

    def set_tactic_sources(self, tactic_sources):
        if unsigned(tactic_sources) >> len(self._standin.trt.TacticSource.__members__):
            return False
        self._tactics = tactic_sources
        return True

    def add_optimization_profile(self, profile):
        if not profile:
            self._logger.log(ILogger.ERROR, "Parameter check failed, condition: profile->isValid()")
            return -1
        self._profiles.append(profile)
        return len(self._profiles) - 1

    def _set_calibrator(self, calibrator):
        self._calibrator = calibrator and Calibrator._check(calibrator)

    int8_calibrator = only(CALIBRATES)(property(lambda self: self._calibrator, _set_calibrator))

    @only(CALIBRATES)
    def set_calibration_profile(self, profile):
        self._calibration_profile = profile if profile else None
        return bool(profile)

    @only(CALIBRATES)
    def get_calibration_profile(self):
        return self._calibration_profile

    def can_run_on_DLA(self, layer):
        return layer._operator in DLA_OPERATORS

    def set_device_type(self, layer, device_type):
        self._layer_devices[layer] = member_name(device_type, "DeviceType")

    def get_device_type(self, layer):
        name = self._layer_devices.get(layer, self._default_device_type.name)
        return getattr(self._standin.trt.DeviceType, name)

    def create_timing_cache(self, serialized_timing_cache):
        data = bytes(memoryview(serialized_timing_cache))
        try:
            _, device, entries = json.loads(data.decode()) if data else (0, self._device, [])
        except (ValueError, TypeError):
            self._logger.log(ILogger.ERROR, "Serialization assertion failed: timing cache header")
            return None
        if data and self._standin.release.key == "8.5":  # though its timings do get used
            where = "1: [myelinCache.h::deserializeFromBuffer::52]"
            self._logger.log(ILogger.ERROR, f"{where} Error Code 1: Myelin (Myelin error)")
            self._logger.log(ILogger.ERROR, "4: The timing cache will not be used!")
        return self._standin.trt.ITimingCache(device, entries)

    def set_timing_cache(self, cache, ignore_mismatch):
        if not isinstance(cache, self._standin.trt.ITimingCache):
            raise TypeError(f"set_timing_cache(): incompatible function arguments: {cache!r}")
        if cache._device != self._device and not ignore_mismatch:
            self._logger.log(ILogger.ERROR, "Timing cache header mismatch: another device made it")
            return False
        self._timing_cache = cache
        return True

    def get_timing_cache(self):
        return self._timing_cache
