"""The builder's interface."""

from tests.standins.releases import TEN_ON, only, setting
from tests.standins.status import Refused
from tests.standins.trt.values import BareLogger, ILogger, host_memory, names_in_mask, unsigned


class Builder:
    def __init__(self, logger):
        self._logger = BareLogger._check(logger)
        self._sm = tuple(self._standin.options["sm"])

    logger = only("8.2- rtx")(property(lambda self: self._logger))
    max_threads = setting("max_threads", 1, "8.4- rtx")
    max_batch_size = setting("max_batch_size", 1, "-8.6")
    num_DLA_cores = property(lambda self: self._standin.dla_cores)

    @only("-10.13")
    @property
    def platform_has_fast_fp16(self):
        return self._sm >= (5, 3) and self._sm != (6, 1)

    @only("-10.13")
    @property
    def platform_has_fast_int8(self):
        return self._sm >= (6, 1) and self._sm != (6, 2)

    def create_network(self, flags=0):
        trt, release = self._standin.trt, self._release
        names = names_in_mask(trt.NetworkDefinitionCreationFlag, unsigned(flags))
        explicit_batch = "EXPLICIT_BATCH" in names or release.has(TEN_ON)
        strongly_typed = "STRONGLY_TYPED" in names or release.has("11- rtx")
        return trt.INetworkDefinition(flags, explicit_batch, strongly_typed)

    def create_builder_config(self):
        return self._standin.trt.IBuilderConfig(self._logger)

    def create_optimization_profile(self):
        return self._standin.trt.IOptimizationProfile()

    @only("8.0- rtx")
    def build_serialized_network(self, network, config):
        from tests.standins.trt.build import build_plan

        try:
            return host_memory(build_plan(self._standin, network, config))
        except Refused as reason:
            self._logger.log(ILogger.ERROR, str(reason))
            return None
