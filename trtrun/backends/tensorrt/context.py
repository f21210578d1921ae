"""What an execution context does alike under the binding API and the name API."""

import ctypes
import re
from abc import abstractmethod
from typing import Any, Callable, Dict, List, Mapping, Optional, Tuple

from trtrun.backends.interface import ExecutionContext
from trtrun.backends.tensorrt.plan import TensorRTPlan, device_error, read_dims
from trtrun.cuda.device import Memory, Stream
from trtrun.errors import ShapeError
from trtrun.profiles import Shape


class TensorRTContext(ExecutionContext):
    def __init__(self, plan: TensorRTPlan, context: Any, needs_scratch: bool) -> None:
        self._plan = plan
        self._context = context
        self.needs_scratch = needs_scratch
        self._has_run = False
        self._wants_graph = False
        self._is_profiled = False
        self.hand_back: Optional[Callable[[Any], None]] = None  # takes a recycled context

    @abstractmethod
    def _set_input(self, name: str, shape: Shape, values: Optional[Shape]) -> bool: ...

    @abstractmethod
    def _output_dims(self, name: str) -> Any: ...

    @abstractmethod
    def _execute(self, stream: int) -> bool: ...

    def attach_scratch(self, scratch: Memory) -> bool:
        library = self._plan.library
        library.take_errors()
        try:
            if hasattr(self._context, "set_device_memory"):
                self._context.set_device_memory(scratch.address, scratch.nbytes)
            elif library.has_name_api:  # both came in 8.5
                self._context.device_memory = scratch.address
            else:
                self._context.device_memory = _capsule(scratch.address)
            reason = library.take_errors()
        except (TypeError, RuntimeError) as error:
            reason = str(error)
        if reason:
            self._plan.stop_attaching(reason)
        return not reason

    def set_shapes(
        self, shapes: Mapping[str, Shape], values: Mapping[str, Shape]
    ) -> Dict[str, Shape]:
        library = self._plan.library
        library.take_errors()
        self._has_run = False
        for name, _, _ in self._plan.inputs:
            if not self._set_input(name, shapes[name], values.get(name)):
                raise ShapeError(library.take_errors() or f"TensorRT refused input '{name}'")
        # infer_shapes() would say the same, but crashes on a clash in TensorRT 8.5 to 10.12.
        outputs = {}
        for name, _, declared in self._plan.outputs:
            shape = read_dims(self._output_dims(name))
            reason = library.take_errors()
            if reason or shape is None or len(shape) != len(declared):
                raise ShapeError(reason or f"TensorRT found no shape for output '{name}'")
            outputs[name] = shape
        return outputs

    def enqueue(self, stream: Stream, for_graph: bool = False) -> None:
        self._wants_graph |= for_graph
        if self._plan.has_racy_kernels and not for_graph and not self._is_profiled:
            # A profiler puts an event between each two kernels, so none can start early.
            if self._context.profiler is None:  # else it was recycled with one
                self._attach_profiler(lambda *_: None)
            self._context.enqueue_emits_profile = False
            self._is_profiled = True
        if self._execute(stream.handle):
            self._has_run = True
            return
        self.hand_back = None
        reason = self._plan.library.take_errors()
        # Some clashes between shapes come to light only at the first run.
        if not self._has_run and re.search("shape|dimension", reason, re.IGNORECASE):
            raise ShapeError(reason)
        raise device_error("run the network", reason)

    def layer_times(self, stream: Stream) -> List[Tuple[str, float]]:
        self.hand_back = None
        times: List[Tuple[str, float]] = []
        self._attach_profiler(lambda _, layer, ms: times.append((layer, ms)))
        if self._plan.has_racy_kernels:
            self._context.enqueue_emits_profile = True
        self.enqueue(stream)
        stream.synchronize()
        return list(times)

    def recycle(self) -> None:
        # A profiler cannot be taken off again, and its events would slow the next graph.
        if self.hand_back and self._has_run and not (self._wants_graph and self._is_profiled):
            self.hand_back(self._context)
        self.close()

    def close(self) -> None:
        self.hand_back = None
        with self._plan.device.quiet:
            self._context = None

    def _attach_profiler(self, report: Callable[[Any, str, float], None]) -> None:
        base = self._plan.library.trt.IProfiler
        self._context.profiler = type("Profiler", (base,), {"report_layer_time": report})()
        self._is_profiled = True


def _capsule(address: int) -> Any:
    """An address as a raw pointer, the only form that TensorRT 8.0 to 8.4 take for scratch."""
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )
    return signature(("PyCapsule_New", ctypes.pythonapi))(address, None, None)
