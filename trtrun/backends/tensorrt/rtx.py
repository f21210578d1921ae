"""TensorRT-RTX: the name API, kernels that are compiled at run time, and that library's faults.

docs/tensorrt-rtx.md has the measurements behind each workaround.
"""

import logging
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Tuple
from weakref import WeakKeyDictionary

import numpy as np

from trtrun.backends.interface import ExecutionContext, GraphCheck
from trtrun.backends.tensorrt.name_api import NameContext, NamePlan
from trtrun.cuda.device import Device, Memory, Stream
from trtrun.cuda.libcuda import Graph
from trtrun.cuda.usage import own_device_bytes
from trtrun.profiles import Shape

_log = logging.getLogger(__name__)

# A context keeps host memory for each layer at each rebind, until it is closed. Renewing it costs a
# stall and leaks a little, so that is neither frequent nor left for ever.
_KEPT_PER_LAYER = 1 << 10
_REBIND_BYTES = 32 << 20
# Closed contexts that wait for reuse count against no limit. Two are kept because, near a memory
# limit, one shape often displaces two contexts and the next displaces none.
_MOST_IDLE = 2
# From this compute capability a kernel can start before the one ahead of it has ended. RTX's
# convolutions do, and can then answer wrongly: see docs/tensorrt-rtx.md.
_EARLY_STARTS = (9, 0)

_first_context_bytes: "WeakKeyDictionary[Device, int]" = WeakKeyDictionary()


class Kind(NamedTuple):
    """What a context was created with. Only one of the same kind can take its place."""

    profile: int
    needs_scratch: bool
    one_shape: bool


class RtxPlan(NamePlan):
    compiles_kernels = True

    def prepare_kernels(self, saved: Optional[bytes], save: Callable[[bytes], None]) -> None:
        """Start from the kernels in `saved`. `flush` passes newer ones to `save`."""
        self._saved, self._save = saved, save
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
        self._idle: Dict[Kind, List[Any]] = {}  # closed contexts, all of one kind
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
        """Reuse a closed context if there is one: a new one is slow to make, and leaks memory."""
        kind = Kind(profile, share_scratch and not self._cannot_attach.is_set(), one_shape)
        with self.device.capture_lock:
            alike = self._idle.get(kind, [])
            context = alike.pop() if alike else None
            self._idle = {kind: alike}
        if context is None:
            context = self.create_raw_context(profile, stream, kind.needs_scratch, one_shape)
        return RtxContext(self, context, kind, stream)

    def keep_for_reuse(self, kind: Kind, context: Any) -> None:
        with self.device.capture_lock:
            self._idle = {kind: [*self._idle.get(kind, []), context][-_MOST_IDLE:]}

    def kernel_cache(self) -> Optional[bytes]:
        serialized = self._cache.serialize()
        return None if serialized is None else bytes(memoryview(serialized))

    def flush(self) -> None:
        kernels = self.kernel_cache()
        if kernels and kernels != self._saved:
            self._saved = kernels
            self._save(kernels)

    def trim(self) -> None:
        with self.device.capture_lock:
            self._idle = {}

    def close(self) -> None:
        self.trim()
        self._configs = {}
        self._cache = None
        super().close()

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


class RtxContext(NameContext):
    """Keeps kernels in order, and bounds the host memory that rebinding and closing leak.

    Where kernels can start early, no unprotected run's answer reaches a caller: a graph has its
    edges made ordinary, and a plain run has a profiler, whose events stand between the kernels.
    """

    _plan: RtxPlan

    def __init__(self, plan: RtxPlan, context: Any, kind: Kind, stream: Stream) -> None:
        super().__init__(plan, context, kind.needs_scratch)
        self._kind = kind
        self._stream = stream
        self._scratch: Optional[Memory] = None
        self._rebinds = 0
        self._wants_graph = False
        self._is_profiled = False
        # A context that has its own scratch block, or points to shape values, would keep those.
        self._is_reusable = kind.one_shape and kind.needs_scratch and not plan.shape_inputs

    def attach_scratch(self, scratch: Memory) -> bool:
        self._scratch = scratch
        return self._context is None or super().attach_scratch(scratch)  # None: a renewal failed

    def set_shapes(
        self, shapes: Mapping[str, Shape], values: Mapping[str, Shape]
    ) -> Dict[str, Shape]:
        if self._rebinds >= self._plan.most_rebinds:
            self._renew()
        self._rebinds += 1
        return super().set_shapes(shapes, values)

    def enqueue(self, stream: Stream) -> None:
        if self._plan.has_racy_kernels and not self._is_profiled:
            if self._context.profiler is None:  # a reused context may have one already
                self._attach_profiler(lambda *_: None)
            self._context.enqueue_emits_profile = False
            self._is_profiled = True
        super().enqueue(stream)

    def capture(self, stream: Stream, check: GraphCheck) -> Tuple[Optional[Graph], str]:
        self._wants_graph = True
        return super().capture(stream, check)

    def layer_times(self, stream: Stream) -> List[Tuple[str, float]]:
        self._is_reusable = False
        if self._plan.has_racy_kernels:
            self._context.enqueue_emits_profile = True
        return super().layer_times(stream)

    def close(self) -> None:
        is_reusable, self._is_reusable = self._is_reusable, False
        # A profiler cannot be taken off again, and its events would slow the next graph.
        would_slow_a_graph = self._wants_graph and self._is_profiled
        if is_reusable and self._has_run and not self._late and not would_slow_a_graph:
            self._plan.keep_for_reuse(self._kind, self._context)
        super().close()

    def _attach_profiler(self, report: Callable[[Any, str, float], None]) -> None:
        super()._attach_profiler(report)
        self._is_profiled = True

    def _execute(self, stream: int) -> bool:
        succeeded = super()._execute(stream)
        self._is_reusable = self._is_reusable and succeeded
        return succeeded

    def _record(self, stream: Stream) -> Graph:
        in_order = self._plan.has_racy_kernels
        return self._plan.device.capture(stream, lambda: self._run(stream), in_order)

    def _is_right(
        self,
        replayed: List[np.ndarray],
        expected: List[np.ndarray],
        stream: Stream,
        check: GraphCheck,
    ) -> bool:
        if check.agree(replayed, expected):
            return True
        if not self._plan.has_racy_kernels:
            return False
        self.enqueue(stream)  # `expected` came from an unprotected run, and may be the wrong one
        return check.agree(replayed, check.read())

    def _renew(self) -> None:
        """Replace TensorRT's context, to free what its rebinds have kept.

        If this fails, the next `set_shapes` tries again, and nothing runs before that.
        """
        self._stream.synchronize()
        super().close()
        self._is_profiled = False
        self._late_axes.clear()
        profile, needs_scratch, one_shape = self._kind
        self._context = self._plan.create_raw_context(
            profile, self._stream, needs_scratch, one_shape
        )
        if self._scratch and not super().attach_scratch(self._scratch):
            raise self._plan.failure("give a renewed context its scratch memory")
        self._rebinds = 0
