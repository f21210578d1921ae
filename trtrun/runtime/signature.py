"""From what a caller passes to arrays of the plan's types, and the key that names their shapes."""

from collections import abc
from typing import Any, Dict, List, Mapping, Sequence, Tuple, TypeVar, Union

import numpy as np

from trtrun.building.source import Source
from trtrun.cuda.arrays import DeviceView, read_interface
from trtrun.errors import InputError
from trtrun.profiles import Profile, Shape, TensorInfo
from trtrun.shapes.planning import complete_entry
from trtrun.shapes.traffic import Key

Array = Union[np.ndarray, DeviceView]
Value = TypeVar("Value")


class Signature:
    def __init__(self, source: Source) -> None:
        plan = source.plan
        dtypes = {info.name: info.dtype for info in plan.inputs}
        self.inputs: Sequence[TensorInfo] = source.inputs
        self.outputs: Sequence[TensorInfo] = source.outputs
        # An output that is also an input has another name in the plan than in the file.
        shown = source.model.outputs if source.model else source.outputs
        self.shown = {bound.name: info.name for bound, info in zip(source.outputs, shown)}
        self.names = [info.name for info in self.inputs]
        self.shape_inputs = [name for name in self.names if name in plan.shape_inputs]
        self.dtypes = [dtypes.get(info.name, info.dtype) for info in self.inputs]
        self._is_simple = len(self.names) == 1 and not self.shape_inputs
        self._on_gpu = plan.device.is_gpu

    def read(self, given: Any) -> Tuple[Key, List[Array]]:
        if self._is_simple and type(given) is np.ndarray and given.dtype == self.dtypes[0]:
            return (given.shape,), [given]
        arrays = [
            value
            if type(value) is np.ndarray and value.dtype == dtype
            else self._convert(value, info, dtype)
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
        """The key for one entry of the kind that `shapes=` takes."""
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

    def _convert(self, value: Any, info: TensorInfo, dtype: np.dtype) -> Array:
        if _is_on_device(value):
            if self._on_gpu:
                return _device_array(value, info.name, dtype)
            if not hasattr(value, "__array_interface__"):
                raise InputError(
                    f"input '{info.name}' is in GPU memory, but this Engine runs on the CPU. "
                    "Copy it to a NumPy array first."
                )
        return _host_array(value, info, dtype)


def _is_on_device(value: Any) -> bool:
    try:
        return hasattr(value, "__cuda_array_interface__")
    except (RuntimeError, TypeError):  # there, but refused; reading it gives the reason
        return True


def _device_array(value: Any, name: str, dtype: np.dtype) -> DeviceView:
    view = read_interface(value, name)
    if view.dtype != dtype:
        raise InputError(
            f"input '{name}' is {view.dtype} on the GPU, but the plan takes {dtype}. "
            "Device arrays are not converted: cast it first."
        )
    if view.strides is not None:
        raise InputError(
            f"input '{name}' is not contiguous on the GPU. "
            "Pass x.contiguous(), or cupy.ascontiguousarray(x)."
        )
    return view


def _host_array(value: Any, info: TensorInfo, dtype: np.dtype) -> np.ndarray:
    name = info.name
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input '{name}' cannot be read as an array: {error}") from None
    if array.dtype.kind not in "biufc" or np.ma.is_masked(value):
        came = type(value).__name__ + (f" of {array.dtype}" if array.ndim else "")
        raise InputError(f"input '{name}' is of type {came}, but takes a plain {info.dtype} array.")
    kinds = {"f": "f", "b": "b"}.get(dtype.kind, "iu")
    if dtype.kind == "f" and not hasattr(value, "dtype") and isinstance(value, (int, list, tuple)):
        kinds += "iu"  # 2 is a fine way to write 2.0, but raw pixels are usually a mistake
    if array.dtype.kind not in kinds:
        raise InputError(
            f"input '{name}' is {array.dtype}, but the model takes {info.dtype}. If the values "
            f"are already what it expects, pass x.astype('{info.dtype}')."
        )
    with np.errstate(over="ignore"):
        converted = array.astype(dtype, copy=False)
    if not np.can_cast(array.dtype, dtype):
        _refuse_overflow(array, converted, info)
    return converted


def _refuse_overflow(array: np.ndarray, converted: np.ndarray, info: TensorInfo) -> None:
    if converted.dtype.kind == "f":
        lost = np.isinf(converted)
        if lost.any():
            lost = lost & np.isfinite(array)
    else:
        lost = converted != array
    if lost.any():
        narrowed = "" if converted.dtype == info.dtype else f" This TensorRT has no {info.dtype}."
        raise InputError(
            f"input '{info.name}' holds {array[lost].flat[0]}, which does not fit the plan's "
            f"{converted.dtype}.{narrowed}"
        )
