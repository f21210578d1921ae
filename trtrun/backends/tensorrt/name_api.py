"""The name API: TensorRT 10 and newer, and on 8.5 and 8.6 the plans with late outputs."""

from typing import Any, Dict, List, Mapping, Optional, Sequence, Set, Tuple

import numpy as np

from trtrun.backends.interface import ExecutionContext
from trtrun.backends.tensorrt.context import TensorRTContext
from trtrun.backends.tensorrt.late_output import LateOutput
from trtrun.backends.tensorrt.plan import Tensor, TensorRTPlan
from trtrun.cuda.device import Stream
from trtrun.cuda.host import HostDevice
from trtrun.errors import PlanError
from trtrun.profiles import Shape, volume


class NamePlan(TensorRTPlan):
    def _read_tensors(self) -> List[Tensor]:
        engine = self.engine
        tensors = []
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            tensor = Tensor(
                name=name,
                is_input=engine.get_tensor_mode(name) == self.library.trt.TensorIOMode.INPUT,
                is_shape=engine.is_shape_inference_io(name),
                dtype=engine.get_tensor_dtype(name),
                shape=tuple(engine.get_tensor_shape(name)),
            )
            if self.is_on_host(name) and not (tensor.is_input and tensor.is_shape):
                raise PlanError(
                    f"the plan keeps tensor '{name}' in host memory, which only a shape input "
                    "may be. Rebuild the plan with it as an ordinary input or output."
                )
            tensors.append(tensor)
        return tensors

    def _format(self, name: str, profile: int) -> Any:
        return self.engine.get_tensor_format(name, profile)

    def _shape_range(self, tensor: Tensor, profile: int) -> Sequence[Any]:
        return self.engine.get_tensor_profile_shape(tensor.name, profile)

    def _value_range(self, tensor: Tensor, profile: int) -> Sequence[Sequence[int]]:
        engine = self.engine
        try:
            return engine.get_tensor_profile_values(profile, tensor.name)
        except TypeError:  # the order that its keyword labels have always promised
            return engine.get_tensor_profile_values(tensor.name, profile)

    def _wrap(self, context: Any, profile: int, needs_scratch: bool) -> ExecutionContext:
        return NameContext(self, context, needs_scratch)


class NameContext(TensorRTContext):
    def __init__(self, plan: TensorRTPlan, context: Any, needs_scratch: bool) -> None:
        super().__init__(plan, context, needs_scratch)
        self._late_axes: Dict[str, Set[int]] = {}
        self._late: Dict[str, LateOutput] = {}
        # TensorRT reads shape tensors from these whenever it works out a shape.
        self._values: Dict[str, np.ndarray] = {}
        for name, dtype, shape in plan.inputs:
            if name in plan.shape_inputs:
                memory = HostDevice().allocate(max(volume(shape), 1) * dtype.itemsize)
                self._values[name] = memory.array.view(dtype)
        self._on_host = set(filter(plan.is_on_host, self._values))

    def set_shapes(
        self, shapes: Mapping[str, Shape], values: Mapping[str, Shape]
    ) -> Dict[str, Shape]:
        outputs = super().set_shapes(shapes, values)
        for name, shape in outputs.items():
            # After a run, TensorRT gives that run's size where it first gave -1.
            late = self._late_axes.setdefault(name, {i for i, dim in enumerate(shape) if dim < 0})
            if late:
                outputs[name] = tuple(-1 if i in late else dim for i, dim in enumerate(shape))
            if late and name not in self._late:
                self._late[name] = LateOutput(self._plan.library.trt, self._plan.device)
                if not self._context.set_output_allocator(name, self._late[name].allocator):
                    raise self._plan.failure(f"take an allocator for output '{name}'")
        return outputs

    def set_addresses(self, addresses: Mapping[str, int]) -> None:
        for name, address in addresses.items():
            if name not in self._on_host and not self._context.set_tensor_address(name, address):
                raise self._plan.failure(f"take the address of '{name}'")

    def enqueue(self, stream: Stream) -> None:
        for output in self._late.values():
            output.reset()
        try:
            super().enqueue(stream)
        finally:
            for output in self._late.values():
                output.raise_failure()

    def late_output(self, name: str) -> Tuple[int, Shape]:
        return self._late[name].result(name)

    def held_bytes(self) -> int:
        return sum(output.nbytes for output in self._late.values())

    def close(self) -> None:
        super().close()
        while self._late:
            self._late.popitem()[1].close()

    def _set_input(self, name: str, shape: Shape, values: Optional[Shape]) -> bool:
        if values is None:
            return self._context.set_input_shape(name, shape)
        array = self._values[name]
        array[: len(values)] = values
        # Setting the address again is what tells TensorRT that the values have changed.
        return self._context.set_tensor_address(name, array.ctypes.data)

    def _output_dims(self, name: str) -> Any:
        return self._context.get_tensor_shape(name)

    def _execute(self, stream: int) -> bool:
        return self._context.execute_async_v3(stream)
