"""ICudaEngine, in both its APIs."""

from tests.standins.releases import BINDING_API, NAME_API, TEN_ON, binding_call, only
from tests.standins.status import CudaError, Refused
from tests.standins.trt import plan_file
from tests.standins.trt.execution import Execution
from tests.standins.trt.loaded import check_destruction
from tests.standins.trt.values import Dims, host_memory, member_name


class ICudaEngine:
    def __init__(self, plan):
        self._plan, self._trt = plan, self._standin.trt
        self._standin.track("engines", 1)

    def __del__(self):
        self._standin.track("engines", -1)
        check_destruction(self._standin, self._plan.cuda_context, "an engine")

    name = property(lambda self: self._plan.spec["name"])
    num_layers = property(lambda self: len(self._plan.spec["layers"]))
    num_optimization_profiles = property(lambda self: len(self._plan.profiles))
    device_memory_size = only("-10.13")(property(lambda self: self._plan.program.scratch_bytes()))
    device_memory_size_v2 = only(TEN_ON)(property(lambda self: self._plan.program.scratch_bytes()))

    @only("-10.13 rtx")
    @property
    def has_implicit_batch_dimension(self):
        return self._standin.options["implicit_batch"] and self._release.has(BINDING_API)

    @only(TEN_ON)
    def get_device_memory_size_for_profile_v2(self, profile_index):
        return self._plan.program.scratch_bytes(profile_index)

    def serialize(self):
        return host_memory(plan_file.pack(self._standin, self._plan.spec, self._plan.payload))

    def create_execution_context(self, strategy=None, runtime_config=None):
        if type(strategy).__name__ == "IRuntimeConfig" and runtime_config is None:
            strategy, runtime_config = None, strategy
        given = [argument for argument in (strategy, runtime_config) if argument is not None]
        if len(given) > self._release.has(TEN_ON):
            raise TypeError("create_execution_context(): incompatible function arguments")
        strategy = runtime_config._strategy if runtime_config else strategy
        name = member_name(strategy, "ExecutionContextAllocationStrategy") if strategy else "STATIC"
        return self._create_context(name != "USER_MANAGED", runtime_config)

    @only("-10.13", deprecated="10.3-")
    def create_execution_context_without_device_memory(self):
        self._standin.count("create_execution_context")
        return self._create_context(False, None)

    @only("10.13- rtx")
    def create_runtime_config(self):
        return self._trt.IRuntimeConfig()

    def _create_context(self, owns_scratch, config):
        try:
            return self._trt.IExecutionContext(self, Execution(self._plan, owns_scratch, config))
        except CudaError:
            self._plan.error("1: [defaultAllocator.cpp] Error Code 1: Cuda Runtime (out of memory)")
            self._plan.error(
                "2: [executionContext.cpp] Error Code 2: OutOfMemory (no further info)"
            )
        except Refused as reason:
            self._plan.error(reason)
        return None

    def _dtype(self, tensor):
        return getattr(self._trt.DataType, tensor.get("dtype", "FLOAT"))

    def _format(self):
        return getattr(self._trt.TensorFormat, self._standin.options["io_format"])

    def _location(self, tensor):
        return getattr(self._trt.TensorLocation, "HOST" if tensor.get("shape_tensor") else "DEVICE")

    def _corners(self, name, profile):
        if name in self._plan.inputs and 0 <= profile < len(self._plan.profiles):
            return [Dims(corner) for corner in self._plan.corners(name, profile)]
        self._plan.error(f"Parameter check failed: '{name}' is no input of profile {profile}.")
        return [Dims(None) for _ in range(3)]

    def _values(self, name, profile):
        if not self._plan.tensors.get(name, {}).get("shape_tensor"):
            raise RuntimeError("Binding index does not correspond to an input shape tensor.")
        if not 0 <= profile < len(self._plan.profiles):
            return []
        return [list(corner) for corner in self._plan.profiles[profile]["values"][name]]

    # The binding API

    def _bound(self, binding):
        return self._plan.tensors.get(self._plan.binding(binding)[0], {})

    num_bindings = only(BINDING_API)(property(lambda self: self._plan.binding_count))
    max_batch_size = only(BINDING_API)(property(lambda self: 1))

    @binding_call
    def get_binding_name(self, index):
        return self._plan.binding_name(index)

    @binding_call
    def get_binding_index(self, name):
        return self._plan.binding_index(name)

    @binding_call
    def binding_is_input(self, index):
        return self._bound(index).get("input", False)

    @binding_call
    def is_shape_binding(self, binding):
        return self._bound(binding).get("shape_tensor", False)

    @binding_call
    def is_execution_binding(self, binding):
        return self._bound(binding).get("execution", False)

    @binding_call
    def get_binding_dtype(self, index):
        return self._dtype(self._bound(index))

    @binding_call
    def get_binding_format(self, index):
        return self._format()

    @binding_call
    def get_location(self, index):
        return self._location(self._bound(index))

    @binding_call
    def get_binding_shape(self, index):
        name, profile = self._plan.binding(index)
        if name is None:
            return Dims(None)
        return Dims(self._plan.shape(name, profile)[self.has_implicit_batch_dimension :])

    @binding_call
    def get_profile_shape(self, profile_index, binding):
        return self._corners(self._plan.in_profile(binding, profile_index), profile_index)

    @binding_call
    def get_profile_shape_input(self, profile_index, binding):
        name = self._plan.in_profile(binding, profile_index)
        # The real binding takes the tensor's rank for its number of values.
        return [v[: len(self._plan.shape(name))] for v in self._values(name, profile_index)]

    # The name API

    def _named(self, name):
        return self._plan.named(name) or {}

    num_io_tensors = only(NAME_API)(property(lambda self: len(self._plan.names)))

    @only(NAME_API)
    def get_tensor_name(self, index):
        return self._plan.names[index] if 0 <= index < len(self._plan.names) else None

    @only(NAME_API)
    def get_tensor_mode(self, name):
        mode = {True: "INPUT", False: "OUTPUT", None: "NONE"}[self._named(name).get("input")]
        return getattr(self._trt.TensorIOMode, mode)

    @only(NAME_API)
    def is_shape_inference_io(self, name):
        return self._named(name).get("shape_tensor", False)

    @only(NAME_API)
    def get_tensor_dtype(self, name):
        return self._dtype(self._named(name))

    @only(NAME_API)
    def get_tensor_format(self, name, profile_index=0):
        return self._format()

    @only(NAME_API)
    def get_tensor_location(self, name):
        return self._location(self._named(name))

    @only(NAME_API)
    def get_tensor_shape(self, name):
        """As measured on TensorRT-RTX, it knows of the first profile only."""
        return Dims(self._plan.shape(name, 0) if self._named(name) else None)

    @only(NAME_API)
    def get_tensor_profile_shape(self, name, profile_index):
        if self._named(name) and profile_index and self._release.has(BINDING_API):
            for _ in range(3):
                self._plan.in_profile(self._plan.names.index(name), profile_index)
        return self._corners(name, profile_index)

    @only(TEN_ON)
    def get_tensor_profile_values(self, name, profile_index):
        profile, tensor = name, profile_index  # the real binding's labels are the wrong way round
        self._named(tensor)
        return self._values(tensor, profile)
