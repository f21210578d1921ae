"""The part of a loaded plan that the binding API and the name API have in common."""

import copy
import logging
import threading
from abc import abstractmethod
from typing import Any, List, NamedTuple, Optional, Sequence

from trtrun.backends.interface import ExecutionContext, Plan
from trtrun.backends.output_dims import common_dims
from trtrun.backends.tensorrt.library import Library, ignore_deprecations
from trtrun.cuda.device import Device, Stream
from trtrun.errors import DeviceError, OutOfMemoryError, PlanError
from trtrun.profiles import Profile, Range, Shape, TensorInfo, volume

_log = logging.getLogger(__name__)

INT32_LIMITS = (-(2**31), 2**31 - 1)


class Tensor(NamedTuple):
    """An input or output as TensorRT describes it."""

    name: str
    is_input: bool
    is_shape: bool
    dtype: Any
    shape: Shape


class TensorRTPlan(Plan):
    backend = "tensorrt"
    can_capture = needs_warm_up = True

    def __init__(
        self,
        library: Library,
        device: Device,
        runtime: Any,
        engine: Any,
        built_for: Sequence[Profile] = (),
    ) -> None:
        self.library = library
        self.device = device
        self.engine = engine
        self.description = f"{library.name} {library.version} on {device.info.name}"
        self._runtime = runtime
        self._choosing_profile = threading.Lock()
        self._cannot_attach = threading.Event()  # an object, so that copies of the plan share it
        self.profile_count: int = engine.num_optimization_profiles
        self.tensors = self._read_tensors()
        self._refuse_packed_formats()
        inputs = [tensor for tensor in self.tensors if tensor.is_input]
        self.shape_inputs = frozenset(tensor.name for tensor in inputs if tensor.is_shape)
        self.profiles = tuple(
            self._read_profile(inputs, index, built_for) for index in range(self.profile_count)
        )
        self.inputs = tuple(self._describe(t, self._input_shape(t.name)) for t in inputs)
        self.outputs = tuple(self._describe(t, t.shape) for t in self.tensors if not t.is_input)
        self.outputs_cover_profiles = library.has_binding_api or len(set(self.profiles)) == 1
        # Contexts of a static plan all use profile 0, on every version.
        self.is_static = self.profile_count == 1 and self.profiles[0].is_exact
        self.shares_profiles = library.shares_profiles or self._second_context_gets_a_profile()

    def is_on_host(self, name: str) -> bool:
        return self.engine.get_tensor_location(name) == self.library.trt.TensorLocation.HOST

    @abstractmethod
    def _read_tensors(self) -> List[Tensor]:
        """List the tensors, with -1 where a dim varies: in any profile, or else in the first."""

    @abstractmethod
    def _format(self, name: str, profile: int) -> Any: ...

    @abstractmethod
    def _shape_range(self, tensor: Tensor, profile: int) -> Sequence[Any]: ...

    @abstractmethod
    def _value_range(self, tensor: Tensor, profile: int) -> Sequence[Sequence[int]]: ...

    @abstractmethod
    def _wrap(self, context: Any, profile: int, needs_scratch: bool) -> ExecutionContext: ...

    def scratch_bytes(self) -> int:
        size = getattr(self.engine, "device_memory_size_v2", None)
        return self.engine.device_memory_size if size is None else size

    def create_context(
        self, profile: int, stream: Stream, share_scratch: bool, one_shape: bool
    ) -> ExecutionContext:
        needs_scratch = share_scratch and not self._cannot_attach.is_set()
        context = self.create_raw_context(profile, stream, needs_scratch, one_shape)
        return self._wrap(context, profile, needs_scratch)

    def create_raw_context(
        self, profile: int, stream: Stream, needs_scratch: bool, one_shape: bool
    ) -> Any:
        """Create TensorRT's own IExecutionContext, on `profile`."""
        self.library.take_errors()
        if self.library.shares_profiles:
            return self._create_on_profile(profile, stream, needs_scratch, one_shape)
        # A new context may hold profile 0 for a moment, when another thread wants it.
        with self._choosing_profile:
            return self._create_on_profile(profile, stream, needs_scratch, one_shape)

    def reload(self) -> Plan:
        # Serializing spares a board from keeping the plan's bytes in memory for this.
        again = copy.copy(self)
        self.library.take_errors()
        with self.device.capture_lock:
            data = self.engine.serialize()
            again.engine = None if data is None else self._runtime.deserialize_cuda_engine(data)
        if again.engine is None:  # it has loaded once, so memory is the cause
            raise OutOfMemoryError(str(self.failure("load the plan again")))
        return again

    def stop_attaching(self, reason: str) -> None:
        self._cannot_attach.set()
        _log.warning(
            "Scratch memory cannot be shared here, so each context has its own: %s", reason
        )

    def failure(self, action: str) -> DeviceError:
        return device_error(action, self.library.take_errors())

    def close(self) -> None:
        with self.device.capture_lock:
            self.engine = None
            self._runtime = None

    def _new_context(self, needs_scratch: bool, one_shape: bool) -> Any:
        if not needs_scratch:
            return self.engine.create_execution_context()
        strategies = getattr(self.library.trt, "ExecutionContextAllocationStrategy", None)
        if strategies is None:
            return self.engine.create_execution_context_without_device_memory()
        return self.engine.create_execution_context(strategies.USER_MANAGED)

    def _create_on_profile(
        self, profile: int, stream: Stream, needs_scratch: bool, one_shape: bool
    ) -> Any:
        if not 0 <= profile < self.profile_count:  # TensorRT 8.4 to 10.12 would crash
            raise PlanError(f"the plan has {self.profile_count} profiles, and no number {profile}.")
        context = self._new_context(needs_scratch, one_shape)
        if context is None:
            # Memory is nearly always the cause, and the log does not always say so.
            raise OutOfMemoryError(str(self.failure("create an execution context")))
        try:
            if context.active_optimization_profile == profile:
                return context
            if self.library.has_binding_api:  # the setter fails safely, where the method crashes
                ignore_deprecations()
                context.active_optimization_profile = profile
            elif context.set_optimization_profile_async(profile, stream.handle) is False:
                raise RuntimeError
            stream.synchronize()
            return context
        except RuntimeError:
            raise self.failure(f"select profile {profile}") from None
        finally:
            del context  # a traceback must not keep it, and so its profile, alive

    def _second_context_gets_a_profile(self) -> bool:
        """Whether an 8.x plan is static, or was built for sharing. No attribute tells."""
        if not self.is_static and not hasattr(self.library.trt.IBuilderConfig, "max_aux_streams"):
            return False  # sharing came in 8.6, together with that setting
        contexts = [self._new_context(needs_scratch=True, one_shape=False) for _ in range(2)]
        self.library.take_errors()
        return all(c is not None and c.active_optimization_profile == 0 for c in contexts)

    def _refuse_packed_formats(self) -> None:
        for tensor in self.tensors:
            for profile in range(self.profile_count):
                layout = self._format(tensor.name, profile)
                if layout != self.library.trt.TensorFormat.LINEAR:
                    raise PlanError(
                        f"tensor '{tensor.name}' has the packed format {layout.name}, but only "
                        "LINEAR can be read as an array. Rebuild the plan without trtexec's "
                        "--inputIOFormats and --outputIOFormats."
                    )

    def _read_profile(
        self, inputs: Sequence[Tensor], index: int, built_for: Sequence[Profile]
    ) -> Profile:
        shapes, values = {}, {}
        for tensor in inputs:
            if tensor.is_shape:
                shapes[tensor.name] = (tensor.shape,) * 3
                known = built_for[index].values.get(tensor.name) if built_for else None
                values[tensor.name] = known or self._read_values(tensor, index)
                continue
            corners = [read_dims(dims) for dims in self._shape_range(tensor, index)]
            usable = all(c is not None and len(c) == len(tensor.shape) for c in corners)
            if not usable and -1 in tensor.shape:
                raise PlanError(f"profile {index} of the plan has no range for '{tensor.name}'.")
            shapes[tensor.name] = tuple(corners) if usable else (tensor.shape,) * 3  # type: ignore
        self.library.take_errors()
        return Profile(shapes, values)

    def _read_values(self, tensor: Tensor, profile: int) -> Range:
        low, usual, high = [tuple(v) for v in self._value_range(tensor, profile)] or [(), (), ()]
        # TensorRT 8's Python cuts these lists short. It still checks the rest when they are set.
        unread = volume(tensor.shape) - len(low)
        return Range(
            low + INT32_LIMITS[:1] * unread,
            usual + (usual[-1:] or (1,)) * unread,
            high + INT32_LIMITS[1:] * unread,
        )

    def _input_shape(self, name: str) -> Shape:
        ranges = [profile.shapes[name] for profile in self.profiles]
        return common_dims([corner for r in ranges for corner in (r.min, r.max)])

    def _describe(self, tensor: Tensor, shape: Shape) -> TensorInfo:
        return TensorInfo(tensor.name, self.library.numpy_dtype(tensor.dtype, tensor.name), shape)


def device_error(action: str, reason: str) -> DeviceError:
    lacks_memory = "outofmemory" in reason.lower().replace(" ", "").replace("_", "")
    kind = OutOfMemoryError if lacks_memory else DeviceError
    return kind(f"TensorRT could not {action}: {reason or 'it gave no reason'}")


def read_dims(dims: Any) -> Optional[Shape]:
    """Return a `Dims` as a tuple, or None for TensorRT's invalid one."""
    try:
        return tuple(dims)
    except ValueError:
        return None
