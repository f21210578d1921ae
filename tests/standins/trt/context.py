"""IExecutionContext, in both its APIs. Each call reports failure as the real one does."""

import ctypes

from tests.standins.releases import (
    BINDING_API,
    NAME_API,
    TEN_ON,
    binding_call,
    only,
    setting,
    warn_deprecated,
)
from tests.standins.status import CudaError, Refused
from tests.standins.trt.execution import IO_ALIGNMENT, refusal
from tests.standins.trt.values import (
    Dims,
    IOutputAllocator,
    IProfiler,
    int32_list,
    shape_argument,
    unsigned,
)

CRASHES_ON_ERROR = "8.4-10.3"  # these set a Python error without holding the GIL
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _void_pointer(value):
    if value is not None and type(value).__name__ != "PyCapsule":
        raise TypeError(f"incompatible function arguments: expected a capsule, got {value!r}")
    return 0 if value is None else _capsule_pointer(value, None)


class IExecutionContext:
    def __init__(self, engine, execution):
        self._engine, self._execution, self._plan = engine, execution, execution.plan

    def __del__(self):
        self._execution.destroy()

    engine = property(lambda self: self._engine)
    name = setting("name", "")
    debug_sync = setting("debug_sync", False)

    def _attempt(self, action, *args, failed=False):
        """`action`'s result (True for none), or `failed` with the reason logged."""
        try:
            result = action(*args)
        except (Refused, CudaError) as reason:
            self._plan.error(reason)
            return failed
        return True if result is None else result

    def _fail_loudly(self, call):
        if self._release.has(CRASHES_ON_ERROR):
            self._standin.violate(f"{call} failed, which is a segmentation fault in this release")
        raise RuntimeError(f"Error in {call}.")

    def _set_profile(self, profile):
        if not self._release.has(BINDING_API):
            raise AttributeError("property of 'IExecutionContext' object has no setter")
        self._standin.count("active_optimization_profile")
        warn_deprecated("active_optimization_profile")
        if not self._attempt(self._execution.select_profile, profile, None):
            raise RuntimeError("Error in set optimization profile.")

    active_optimization_profile = property(lambda self: self._execution.profile, _set_profile)

    def set_optimization_profile_async(self, profile_index, stream_handle):
        if not self._attempt(
            self._execution.select_profile, profile_index, unsigned(stream_handle)
        ):
            self._fail_loudly("set_optimization_profile_async")
        return True

    def _set_profiler(self, profiler):
        self._execution.profiler = IProfiler._check(profiler)

    profiler = property(lambda self: self._execution.profiler, _set_profiler)

    def _set_emits(self, emits):
        self._execution.emits_profile = emits

    enqueue_emits_profile = only("8.2- rtx")(
        property(lambda self: self._execution.emits_profile, _set_emits)
    )

    def _set_device_memory(self, memory):
        self._standin.count("device_memory")
        if self._standin.options["scratch_setter_raises"]:
            raise TypeError("incompatible function arguments")
        address = unsigned(memory) if hasattr(self, "execute_async_v3") else _void_pointer(memory)
        self._attempt(self._execution.set_scratch, address, self._plan.program.scratch_bytes())

    device_memory = property(None, _set_device_memory)

    @only(TEN_ON)
    def set_device_memory(self, memory, size):
        if self._standin.options["scratch_setter_raises"]:
            raise TypeError("set_device_memory(): incompatible function arguments")
        self._attempt(self._execution.set_scratch, unsigned(memory), unsigned(size))

    @only(TEN_ON)
    def update_device_memory_size_for_shapes(self):
        return self._attempt(self._execution.scratch_needed, failed=0)

    @only("rtx")
    def is_stream_capturable(self, stream):
        return self._execution.capturable

    def _specified(self, shape_tensors):
        by_name = not self._release.has(BINDING_API)
        missing = self._attempt(self._execution.unspecified, by_name, failed=self._plan.inputs)
        return all(self._plan.tensors[name]["shape_tensor"] != shape_tensors for name in missing)

    all_binding_shapes_specified = property(lambda self: self._specified(False))
    all_shape_inputs_specified = only("-10.13")(property(lambda self: self._specified(True)))

    def _shape(self, name, by_name):
        execution = self._execution
        if name is None or execution.profile < 0:
            raise refusal("a valid tensor and mOptimizationProfile >= 0")
        if name in self._plan.inputs:
            return execution.input_shape(name, by_name)
        if by_name and execution.unspecified(by_name):
            return self._plan.shape(name)
        if by_name and self._release.has(BINDING_API) and self._plan.lacks_slots(execution.profile):
            raise Refused(
                "2: [shapeMachine.cpp] Error Code 2: Internal Error (Assertion slots.size() >= "
                "static_cast<size_t>(code.nbSlots) failed. insufficient number of slots provided)"
            )
        shape = execution.resolve(by_name)[1][name]
        if -1 not in shape:
            return shape
        if by_name:
            return execution.last_outputs.get(name, shape)
        return tuple(max(size, 0) for size in shape)

    # The binding API

    def _own_row(self, binding):
        name = self._plan.in_profile(binding, self._execution.profile, "setBindingDimensions")
        if name is None or self._engine.has_implicit_batch_dimension:
            raise refusal(
                f"binding {binding} is in the context's profile, of an explicit-batch plan"
            )
        return name

    @binding_call
    def set_binding_shape(self, binding, shape):
        shape = shape_argument(shape)
        return self._attempt(
            lambda: self._execution.set_shape(self._own_row(binding), shape, False)
        )

    @binding_call
    def set_shape_input(self, binding, shape):
        values = int32_list(shape)
        return self._attempt(lambda: self._execution.set_values(self._own_row(binding), values))

    @binding_call
    def get_binding_shape(self, binding):
        name = self._plan.in_profile(binding, self._execution.profile)
        return Dims(self._attempt(self._shape, name, False, failed=None))

    @binding_call
    def get_shape(self, binding):
        name = self._plan.in_profile(binding, self._execution.profile)
        if name not in self._execution.values:
            raise RuntimeError("Error in get shape bindings.")
        return list(self._execution.values[name])

    @only(BINDING_API)
    def execute_async_v2(self, bindings, stream_handle, input_consumed=None):
        bindings = [unsigned(address) for address in bindings]
        return self._attempt(self._execution.enqueue, unsigned(stream_handle), bindings)

    # The name API

    def _known(self, name):
        return name if self._plan.named(name) else None

    @only(NAME_API)
    def set_input_shape(self, name, shape):
        if self._release.has(BINDING_API) and self._execution.profile > 0:
            self._engine.get_tensor_profile_shape(name, self._execution.profile)  # which warns
        return self._attempt(
            self._execution.set_shape, self._known(name), shape_argument(shape), True
        )

    @only(NAME_API)
    def get_tensor_shape(self, name):
        return Dims(self._attempt(self._shape, self._known(name), True, failed=None))

    @only(NAME_API)
    def set_tensor_address(self, name, memory):
        tensor, address = self._plan.named(name), unsigned(memory)
        if tensor is None:
            return False
        if address % IO_ALIGNMENT and not tensor["shape_tensor"]:
            self._standin.violate(f"the address of '{name}' is misaligned")
        self._execution.state.addresses[name] = address
        return True

    @only(NAME_API)
    def get_tensor_address(self, name):
        return self._execution.state.addresses.get(name, 0)

    @only(NAME_API)
    def set_output_allocator(self, name, output_allocator):
        if self._known(name) not in self._plan.outputs:
            return False
        self._execution.allocators[name] = IOutputAllocator._check(output_allocator)
        return True

    @only(NAME_API)
    def get_output_allocator(self, name):
        return self._execution.allocators.get(name)

    @only(NAME_API)
    def get_max_output_size(self, name):
        return self._attempt(self._execution.max_output_bytes, name, failed=-1)

    @only(NAME_API)
    def infer_shapes(self):
        missing = self._attempt(self._execution.unspecified, True, failed=None)
        if missing is None or not (missing or self._attempt(self._execution.resolve, True)):
            self._fail_loudly("infer_shapes")
        return missing

    @only(NAME_API)
    def execute_async_v3(self, stream_handle):
        return self._attempt(self._execution.enqueue, unsigned(stream_handle))
