"""TensorRT 8.0 to 8.4, where a tensor is a binding index and each profile has its own row."""

import contextlib
from typing import Any, Dict, List, Mapping, Optional, Sequence

from trtrun.backends.interface import ExecutionContext
from trtrun.backends.output_dims import common_dims
from trtrun.backends.tensorrt.context import TensorRTContext
from trtrun.backends.tensorrt.plan import Tensor, TensorRTPlan
from trtrun.errors import PlanError
from trtrun.profiles import Shape


class BindingPlan(TensorRTPlan):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.library.has_late_outputs:
            self._refuse_late_outputs()

    def _refuse_late_outputs(self) -> None:
        """Refuse outputs whose shape the data decides, which this API would return empty."""
        for name, shape in (self.exact_output_dims.get(0) or self._dims_by_name()).items():
            if -1 in shape:
                raise PlanError(
                    f"the shape of output '{name}' depends on the data, as after "
                    "NonZero or NonMaxSuppression, and this TensorRT lacks execute_async_v3, which "
                    "such outputs need. Export the model without that step, and do it in NumPy."
                )

    def _dims_by_name(self) -> Dict[str, Shape]:
        """The output dims at the first profile's opt. Only the name API marks late ones."""
        profile = self.profiles[0]
        shapes = {name: sizes.opt for name, sizes in profile.shapes.items()}
        values = {name: sizes.opt for name, sizes in profile.values.items()}
        with contextlib.closing(self.device.create_stream()) as stream:
            raw = self._create_on_profile(0, stream, needs_scratch=True, one_shape=False)
            with contextlib.closing(self._wrap(raw, 0, needs_scratch=True)) as context:
                return {
                    n: tuple(raw.get_tensor_shape(n)) for n in context.set_shapes(shapes, values)
                }

    def _read_tensors(self) -> List[Tensor]:
        engine = self.engine
        tensors = []
        for index in range(engine.num_bindings // self.profile_count):
            name = engine.get_binding_name(index)
            rows = [self.binding(name, profile) for profile in range(self.profile_count)]
            tensor = Tensor(
                name=name,
                is_input=engine.binding_is_input(index),
                is_shape=engine.is_shape_binding(index),
                dtype=engine.get_binding_dtype(index),
                shape=common_dims([tuple(engine.get_binding_shape(row)) for row in rows]),
            )
            if not tensor.is_input and not engine.is_execution_binding(index):
                raise PlanError(
                    f"output '{name}' is a shape tensor that the plan never writes. "
                    "Rebuild the plan with it as an ordinary output."
                )
            tensors.append(tensor)
        return tensors

    def _format(self, name: str, profile: int) -> Any:
        return self.engine.get_binding_format(self.binding(name, profile))

    def _shape_range(self, tensor: Tensor, profile: int) -> Sequence[Any]:
        return self.engine.get_profile_shape(profile, self.binding(tensor.name, profile))

    def _value_range(self, tensor: Tensor, profile: int) -> Sequence[Sequence[int]]:
        return self.engine.get_profile_shape_input(profile, self.binding(tensor.name, profile))

    def _wrap(self, context: Any, profile: int, needs_scratch: bool) -> ExecutionContext:
        return _BindingContext(self, context, profile, needs_scratch)


class _BindingContext(TensorRTContext):
    def __init__(self, plan: BindingPlan, context: Any, profile: int, needs_scratch: bool) -> None:
        super().__init__(plan, context, needs_scratch)
        self._indices = {tensor.name: plan.binding(tensor.name, profile) for tensor in plan.tensors}
        # TensorRT reads a slot for every profile, and does not check the list's length.
        self._bindings = [0] * plan.engine.num_bindings

    def set_addresses(self, addresses: Mapping[str, int]) -> None:
        for name, index in self._indices.items():
            self._bindings[index] = addresses[name]

    def _set_input(self, name: str, shape: Shape, values: Optional[Shape]) -> bool:
        if values is not None:
            return self._context.set_shape_input(self._indices[name], list(values))
        return self._context.set_binding_shape(self._indices[name], shape)

    def _output_dims(self, name: str) -> Any:
        return self._context.get_binding_shape(self._indices[name])

    def _execute(self, stream: int) -> bool:
        return self._context.execute_async_v2(self._bindings, stream)
