"""What TensorRT-RTX adds to the name API: kernels that are compiled at run time, and kept."""

import functools
import logging
from typing import Any, Dict, List, Optional, Tuple
from weakref import WeakKeyDictionary

from trtrun.backends.interface import ExecutionContext
from trtrun.backends.tensorrt.context import TensorRTContext
from trtrun.backends.tensorrt.name_api import NamePlan
from trtrun.cuda.device import Device, Stream
from trtrun.cuda.usage import own_device_bytes

_log = logging.getLogger(__name__)

Kind = Tuple[int, bool, bool]  # the profile, whether it needs scratch, whether it has one shape

# A context keeps host memory for each layer at each rebind, until it is closed. Renewing it costs a
# stall and leaks a little, so that is neither frequent nor left for ever.
_KEPT_PER_LAYER = 1 << 10
_REBIND_BYTES = 32 << 20
# No pool counts these. But near a memory limit, a shape often displaces two, and the next none.
_MOST_IDLE = 2
# From this compute capability a kernel can start before the one ahead of it has ended. RTX's
# convolutions do, and can then answer wrongly: see docs/performance.md.
_EARLY_STARTS = (9, 0)

_first_context_bytes: "WeakKeyDictionary[Device, int]" = WeakKeyDictionary()


class RtxPlan(NamePlan):
    compiles_kernels = True

    def prepare_kernels(self, saved: Optional[bytes]) -> None:
        trt = self.library.trt
        self.has_racy_kernels = self.device.info.compute_capability >= _EARLY_STARTS
        layers = max(self.engine.num_layers, 1)
        self.most_rebinds = min(max(_REBIND_BYTES // (layers * _KEPT_PER_LAYER), 128), 4096)
        self._cache = self._new_config().create_runtime_cache()
        if self._cache is None:
            raise self.failure("create a runtime cache")
        if saved and not self._cache.deserialize(saved):
            _log.info("Saved kernels do not fit this GPU: %s", self.library.take_errors())
            self._cache.reset()
        strategies = trt.ExecutionContextAllocationStrategy
        kernels = trt.DynamicShapesKernelSpecializationStrategy
        self._configs = {}
        self._idle: Dict[Kind, List[Any]] = {}  # of one kind
        for needs_scratch in (False, True):
            for one_shape in (False, True):
                config = self._configs[needs_scratch, one_shape] = self._new_config()
                config.set_execution_context_allocation_strategy(
                    strategies.USER_MANAGED if needs_scratch else strategies.STATIC
                )
                # A graph keeps the kernels that it was captured with, so those must be the best.
                config.dynamic_shapes_kernel_specialization_strategy = (
                    kernels.EAGER if one_shape else kernels.NONE
                )
                if config.set_runtime_cache(self._cache) is False:
                    raise self.failure("use a runtime cache")

    def least_context_bytes(self, profile: int) -> int:
        # A context is born on profile 0, and keeps that share when it moves to another.
        return _first_context_bytes.get(self.device, 0) * (2 if profile else 1)

    def create_context(
        self, profile: int, stream: Stream, share_scratch: bool, one_shape: bool
    ) -> ExecutionContext:
        """A recycled context is used again, as each new one leaks host memory and takes long."""
        kind = (profile, share_scratch and self._can_attach, one_shape)
        with self.device.quiet:
            alike = self._idle.get(kind, [])
            used = alike.pop() if alike else None
            self._idle = {kind: alike}
        if used is None:
            context = super().create_context(profile, stream, share_scratch, one_shape)
        else:
            context = self._wrap(used, profile, kind[1])
        # Not one that would keep a scratch block of its own, or pointers to shape values.
        if one_shape and context.needs_scratch and not self.shape_inputs:
            assert isinstance(context, TensorRTContext)
            context.hand_back = functools.partial(self._keep, kind)
        return context

    def kernel_cache(self) -> Optional[bytes]:
        serialized = self._cache.serialize()
        return None if serialized is None else bytes(memoryview(serialized))

    def close(self) -> None:
        with self.device.quiet:
            self._idle = {}
        self._configs = {}
        self._cache = None
        super().close()

    def _keep(self, kind: Kind, context: Any) -> None:
        with self.device.quiet:
            self._idle = {kind: [*self._idle.get(kind, []), context][-_MOST_IDLE:]}

    def _new_config(self) -> Any:
        config = self.engine.create_runtime_config()
        if config is None:
            raise self.failure("create a runtime configuration")
        return config

    def _new_context(self, needs_scratch: bool, one_shape: bool) -> Any:
        config = self._configs[needs_scratch, one_shape]
        # The driver keeps a closed context's memory for the next, so only the first shows it all.
        # That one reading lasts, so it must be one that no other program can disturb.
        before = None if self.device in _first_context_bytes else own_device_bytes()
        context = self.engine.create_execution_context(config)
        if context is not None and before is not None:
            own_scratch = 0 if needs_scratch else self.scratch_bytes()
            taken = (own_device_bytes() or 0) - before - own_scratch
            _first_context_bytes[self.device] = max(taken, 0)
        return context
