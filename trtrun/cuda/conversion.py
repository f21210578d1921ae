"""Converting a caller's input to an array of the plan's type, without changing its values."""

from typing import Any, Union

import numpy as np

from trtrun.cuda.arrays import DeviceView, read_interface
from trtrun.cuda.device import Device
from trtrun.errors import InputError
from trtrun.profiles import TensorInfo

Array = Union[np.ndarray, DeviceView]


def convert_input(value: Any, info: TensorInfo, dtype: np.dtype, device: Device) -> Array:
    """Return `value` as an array of `dtype`, the plan's type. `info` has the model's own type."""
    if _is_on_device(value):
        if device.has_device_arrays:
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
