"""TensorRT 8, where a tensor is a binding index and each profile has its own row.

8.5 and 8.6 also have the name API. On 8.5 that fails to give output shapes for many plans with
several profiles, and does not check the values of shape tensors. So it runs only the plans with
late outputs, whose shape the data decides: the binding API would return those empty.
"""

import contextlib
from typing import Any, Dict, List, Mapping, Optional, Sequence, Tuple

from trtrun.backends.interface import ExecutionContext
from trtrun.backends.output_dims import common_dims
from trtrun.backends.tensorrt.context import TensorRTContext
from trtrun.backends.tensorrt.library import ignore_deprecations
from trtrun.backends.tensorrt.name_api import NameContext
from trtrun.backends.tensorrt.plan import INT32_LIMITS, Tensor, TensorRTPlan
from trtrun.errors import PlanError, ShapeError
from trtrun.profiles import Profile, Shape

_NEEDS_MODEL = (
    "To serve such an output, trtrun must know the range of each shape tensor, which TensorRT 8 "
    "does not tell of a ready plan. Pass the ONNX model instead."
)


class BindingPlan(TensorRTPlan):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        late = self._find_late_outputs() if self.library.has_late_outputs else []
        self._runs_by_name = bool(late)
        self._may_hide_late_outputs = late is None
        if late and not self.library.has_name_api:
            raise PlanError(
                f"the shape of output '{late[0]}' depends on the data, as after NonZero or "
                "NonMaxSuppression, and this TensorRT lacks execute_async_v3, which such an "
                "output needs. Export the model without that step, and do it in NumPy."
            )
        if late and any(INT32_LIMITS[1] in r.max for p in self.profiles for r in p.values.values()):
            raise PlanError(f"the shape of output '{late[0]}' depends on the data. {_NEEDS_MODEL}")

    def binding(self, name: str, profile: int) -> int:
        """Return the index of a tensor in a profile's row."""
        row_length = self.engine.num_bindings // self.profile_count
        return profile * row_length + self.engine.get_binding_index(name)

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
        ignore_deprecations()
        if self._runs_by_name:
            return _LateContext(self, context, profile, needs_scratch)
        if self._may_hide_late_outputs:
            return _WaryContext(self, context, profile, needs_scratch)
        return _BindingContext(self, context, profile, needs_scratch)

    def _find_late_outputs(self) -> Optional[List[str]]:
        """Name the outputs whose shape the data decides, or return None if that is unknown."""
        varying = [info.name for info in self.outputs if -1 in info.shape]
        exact = [index for index, profile in enumerate(self.profiles) if profile.is_exact]
        if exact or not varying:
            ask = self.engine.get_binding_shape
            return [name for name in varying if -1 in tuple(ask(self.binding(name, exact[0])))]
        raw = self._new_context(needs_scratch=True, one_shape=False)
        if raw is None:
            raise self.failure("create an execution context")
        # With all inputs known, a late dim is -1 by name. By binding, it looks empty.
        probes: List[Tuple[TensorRTContext, int]] = [(_BindingContext(self, raw, 0, True), 0)]
        if self.library.has_name_api:
            probes.insert(0, (NameContext(self, raw, True), -1))
        del raw
        try:
            for context, mark in probes:
                with contextlib.suppress(ShapeError):
                    dims = context.set_shapes(*_corner(self.profiles[0], "opt"))
                    return [name for name in varying if mark in dims[name]]
            return None
        finally:
            for context, _ in probes:
                context.close()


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
        ignore_deprecations()
        if values is not None:
            return self._context.set_shape_input(self._indices[name], list(values))
        return self._context.set_binding_shape(self._indices[name], shape)

    def _output_dims(self, name: str) -> Any:
        return self._context.get_binding_shape(self._indices[name])

    def _execute(self, stream: int) -> bool:
        return self._context.execute_async_v2(self._bindings, stream)


class _WaryContext(_BindingContext):
    """A context for a plan that may have late outputs, where an empty one is not to be trusted."""

    def set_shapes(
        self, shapes: Mapping[str, Shape], values: Mapping[str, Shape]
    ) -> Dict[str, Shape]:
        outputs = super().set_shapes(shapes, values)
        for name, shape in outputs.items():
            if 0 in shape and not any(0 in given for given in shapes.values()):
                raise PlanError(
                    f"output '{name}' may depend on the data for its shape. {_NEEDS_MODEL}"
                )
        return outputs


class _LateContext(NameContext):
    """A context for a plan with late outputs, which works around three faults of 8.5."""

    def __init__(self, plan: BindingPlan, context: Any, profile: int, needs_scratch: bool) -> None:
        super().__init__(plan, context, needs_scratch)
        self._by_binding = _BindingContext(plan, context, profile, needs_scratch)
        self._profile = plan.profiles[profile]
        self._is_reserved = False

    def set_shapes(
        self, shapes: Mapping[str, Shape], values: Mapping[str, Shape]
    ) -> Dict[str, Shape]:
        # 8.5 asks the allocator for the last run's size, and then writes this run's. Its upper
        # bound holds only for the first shapes that a context is given, so those are the largest.
        if not self._is_reserved:
            try:
                super().set_shapes(*_corner(self._profile, "max"))
            except ShapeError as error:
                raise PlanError(
                    "an output's shape depends on the data, so on TensorRT 8 the model must be "
                    f"able to run the max shapes of {self._profile}, but it cannot: {error}"
                ) from None
            for name, output in self._late.items():
                nbytes = self._context.get_max_output_size(name)
                if nbytes < 0:
                    raise self._plan.failure(f"find the largest size of output '{name}'")
                output.reserve(nbytes)
            self._is_reserved = True
        return super().set_shapes(shapes, values)

    def close(self) -> None:
        self._by_binding.close()
        super().close()

    def _set_input(self, name: str, shape: Shape, values: Optional[Shape]) -> bool:
        # Given a new shape by name alone, 8.5 runs once more at the old one.
        is_set = self._by_binding._set_input(name, shape, values)
        return is_set and super()._set_input(name, shape, values)

    def _output_dims(self, name: str) -> Any:
        # The context may give no dims by name on an exact profile, but the plan has them there.
        if self._profile.is_exact:
            return self._plan.engine.get_binding_shape(self._by_binding._indices[name])
        return super()._output_dims(name)


def _corner(profile: Profile, corner: str) -> List[Dict[str, Shape]]:
    """Return the shapes, and the values of shape tensors, at a profile's min, opt or max."""
    parts = profile.shapes, profile.values
    return [{name: getattr(sizes, corner) for name, sizes in part.items()} for part in parts]
