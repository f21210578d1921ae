"""`Signature`: turning a caller's inputs into arrays of the plan's types, and into a key.

A key is a tuple of each input's shape, followed by each shape tensor's values.
"""

from collections import abc
from typing import Any, Dict, List, Mapping, Tuple, TypeVar

import numpy as np

from trtrun.backends.interface import Plan
from trtrun.cuda.conversion import Array, convert_input
from trtrun.errors import InputError
from trtrun.profiles import Profile, Shape, TensorInfo
from trtrun.shapes.planning import complete_entry
from trtrun.shapes.traffic import Key

Tensors = Tuple[TensorInfo, ...]
Value = TypeVar("Value")


class Signature:
    """The inputs and outputs as the caller sees them. `shown` has the outputs' public names."""

    def __init__(self, plan: Plan, inputs: Tensors, outputs: Tensors, shown: Tensors) -> None:
        dtypes = {info.name: info.dtype for info in plan.inputs}
        self.inputs, self.outputs = inputs, outputs
        # An output that is also an input has another name in the plan than in the file.
        self.shown = {bound.name: info.name for bound, info in zip(outputs, shown)}
        self.names = [info.name for info in self.inputs]
        self.shape_inputs = [name for name in self.names if name in plan.shape_inputs]
        self.dtypes = [dtypes.get(info.name, info.dtype) for info in self.inputs]
        self._is_simple = len(self.names) == 1 and not self.shape_inputs
        self._device = plan.device

    def read(self, given: Any) -> Tuple[Key, List[Array]]:
        if self._is_simple and type(given) is np.ndarray and given.dtype == self.dtypes[0]:
            return (given.shape,), [given]
        arrays = [
            value
            if type(value) is np.ndarray and value.dtype == dtype
            else convert_input(value, info, dtype, self._device)
            for value, info, dtype in zip(self._in_order(given), self.inputs, self.dtypes)
        ]
        key = [array.shape for array in arrays]
        for name in self.shape_inputs:
            values = arrays[self.names.index(name)]
            if not isinstance(values, np.ndarray):
                raise InputError(f"input '{name}' is a shape tensor: pass it in host memory.")
            key.append(tuple(values.ravel().tolist()))
        return tuple(key), arrays

    def read_shapes(self, entry: Any) -> Key:
        """Return the key for one entry of the kind that `shapes=` takes."""
        shape = entry.get(self.names[0]) if type(entry) is dict and len(entry) == 1 else entry
        if self._is_simple and type(shape) is tuple and set(map(type, shape)) == {int}:
            return (shape,)
        return self.key_of(complete_entry(self.inputs, frozenset(self.shape_inputs), entry))

    def key_of(self, profile: Profile, corner: str = "opt") -> Key:
        ranges = profile.shapes
        shapes = [
            getattr(ranges[name], corner) if name in ranges else tuple(map(abs, shape))
            for name, _, shape in self.inputs
        ]
        return (*shapes, *(getattr(profile.values[name], corner) for name in self.shape_inputs))

    def split(self, key: Key) -> Tuple[Dict[str, Shape], Dict[str, Shape]]:
        return dict(zip(self.names, key)), dict(zip(self.shape_inputs, key[len(self.names) :]))

    def show(self, outputs: Mapping[str, Value]) -> Dict[str, Value]:
        return {self.shown[name]: value for name, value in outputs.items()}

    def bound_inputs(self, key: Key) -> List[TensorInfo]:
        return [TensorInfo(*fields) for fields in zip(self.names, self.dtypes, key)]

    def _in_order(self, given: Any) -> List[Any]:
        if not isinstance(given, (dict, abc.Mapping)):
            if len(self.names) == 1:
                return [given]
            raise InputError(f"the model has several inputs, so pass a dict: {self._example()}.")
        if len(given) == len(self.names):
            try:
                return [given[name] for name in self.names]
            except KeyError:
                pass
        faults = [f"the model has no input {name!r}" for name in given if name not in self.names]
        faults += [f"input '{name}' is missing" for name in self.names if name not in given]
        raise InputError(f"{' and '.join(faults)}. Pass {self._example()}.")

    def _example(self) -> str:
        return "{" + ", ".join(f"{name!r}: ..." for name in self.names) + "}"
