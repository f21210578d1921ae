"""The part of an execution context that the binding API and the name API have in common."""

import ctypes
import re
from abc import abstractmethod
from typing import Any, Callable, Dict, List, Mapping, Optional, Tuple

import numpy as np

from trtrun.backends.interface import ExecutionContext, GraphCheck
from trtrun.backends.tensorrt.plan import TensorRTPlan, device_error, read_dims
from trtrun.cuda.device import Memory, Stream
from trtrun.cuda.libcuda import Graph
from trtrun.errors import Error, ShapeError
from trtrun.profiles import Shape


class TensorRTContext(ExecutionContext):
    def __init__(self, plan: TensorRTPlan, context: Any, needs_scratch: bool) -> None:
        self._plan = plan
        self._context = context
        self.needs_scratch = needs_scratch
        self._has_run = False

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

    def enqueue(self, stream: Stream) -> None:
        self._run(stream)

    def capture(self, stream: Stream, check: GraphCheck) -> Tuple[Optional[Graph], str]:
        self._run(stream)  # TensorRT's first run at a shape does work that cannot be captured
        expected = check.read()
        graph = None
        try:
            graph = self._record(stream)
            if self._is_right(check.replay(graph), expected, stream, check):
                proven, graph = graph, None
                return proven, ""
            reason = "its replay differed from a plain run"
        except Error as error:
            reason = f"capture failed: {error}"
        finally:
            if graph is not None:
                try:
                    stream.synchronize()
                finally:
                    graph.close()
        self.enqueue(stream)
        return None, reason

    def layer_times(self, stream: Stream) -> List[Tuple[str, float]]:
        times: List[Tuple[str, float]] = []
        self._attach_profiler(lambda _, layer, ms: times.append((layer, ms)))
        self.enqueue(stream)
        stream.synchronize()
        return list(times)

    def close(self) -> None:
        with self._plan.device.capture_lock:
            self._context = None

    def _run(self, stream: Stream) -> None:
        if self._execute(stream.handle):
            self._has_run = True
            return
        reason = self._plan.library.take_errors()
        # Some clashes between shapes come to light only at the first run.
        if not self._has_run and re.search("shape|dimension", reason, re.IGNORECASE):
            raise ShapeError(reason)
        raise device_error("run the network", reason)

    def _record(self, stream: Stream) -> Graph:
        return self._plan.device.capture(stream, lambda: self._run(stream))

    def _is_right(
        self,
        replayed: List[np.ndarray],
        expected: List[np.ndarray],
        stream: Stream,
        check: GraphCheck,
    ) -> bool:
        return check.agree(replayed, expected)

    def _attach_profiler(self, report: Callable[[Any, str, float], None]) -> None:
        base = self._plan.library.trt.IProfiler
        self._context.profiler = type("Profiler", (base,), {"report_layer_time": report})()


def _capsule(address: int) -> Any:
    """Wrap an address in a PyCapsule, the only form that TensorRT 8.0 to 8.4 take for scratch."""
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )
    return signature(("PyCapsule_New", ctypes.pythonapi))(address, None, None)
