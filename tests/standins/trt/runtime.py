"""Loading plans, and TensorRT-RTX's run-time settings."""

import json

from tests.standins.releases import only, setting
from tests.standins.status import CudaError, Refused
from tests.standins.trt.loaded import LoadedPlan
from tests.standins.trt.values import BareLogger, ILogger, host_memory, member_name


class Runtime:
    def __init__(self, logger):
        self._logger, self._DLA_core = BareLogger._check(logger), 0

    logger = only("8.2- rtx")(property(lambda self: self._logger))
    max_threads = setting("max_threads", 1, "8.4- rtx")
    engine_host_code_allowed = setting("engine_host_code_allowed", False, "8.6- rtx")
    DLA_core = setting("DLA_core")
    num_DLA_cores = property(lambda self: self._standin.dla_cores)

    def deserialize_cuda_engine(self, serialized_engine):
        try:
            plan = LoadedPlan(self._standin, self, bytes(memoryview(serialized_engine)))
        except (Refused, CudaError) as reason:
            self._logger.log(ILogger.ERROR, str(reason))
            return None
        return self._standin.trt.ICudaEngine(plan)


class IRuntimeCache:
    def __init__(self):
        self._kernels = set()
        self._device = [self._release.version, list(self._standin.options["sm"])]

    def serialize(self):
        return host_memory(json.dumps([self._device, sorted(self._kernels)]).encode())

    def deserialize(self, blob):
        try:
            device, kernels = json.loads(bytes(memoryview(blob)).decode())
        except ValueError:
            return False
        if device == self._device:
            self._kernels.update(kernels)
        return device == self._device

    def reset(self):
        self._kernels.clear()
        return True


class IRuntimeConfig:
    def __init__(self):
        trt = self._standin.trt
        self._strategy, self._cache = trt.ExecutionContextAllocationStrategy.STATIC, None
        if self._release.is_rtx:
            self._specialization = trt.DynamicShapesKernelSpecializationStrategy.LAZY
            self._graph_strategy = trt.CudaGraphStrategy.DISABLED

    dynamic_shapes_kernel_specialization_strategy = setting("specialization", span="rtx")
    cuda_graph_strategy = setting("graph_strategy", span="rtx")

    def get_execution_context_allocation_strategy(self):
        return self._strategy

    def set_execution_context_allocation_strategy(self, strategy):
        member_name(strategy, "ExecutionContextAllocationStrategy")
        self._strategy = strategy

    @only("rtx")
    def create_runtime_cache(self):
        return self._standin.trt.IRuntimeCache()

    @only("rtx")
    def set_runtime_cache(self, cache):
        self._cache = cache
        return True

    @only("rtx")
    def get_runtime_cache(self):
        return self._cache
