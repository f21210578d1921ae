"""Arrays on the device, through `__cuda_array_interface__`, and views that keep memory alive."""

import weakref
from typing import Any, Dict, NamedTuple, Optional, Tuple

import numpy as np

from trtrun.cuda import libcuda
from trtrun.cuda.device import Memory, Stream, bytes_at
from trtrun.errors import InputError
from trtrun.profiles import Shape, volume


class DeviceView(NamedTuple):
    """Another library's device array. `owner` keeps it alive."""

    address: int
    shape: Shape
    dtype: np.dtype
    strides: Optional[Tuple[int, ...]]  # None in C order
    stream: Optional[int]
    owner: object


def read_interface(array: Any, name: str) -> DeviceView:
    try:
        interface = array.__cuda_array_interface__
        shape = tuple(int(dim) for dim in interface["shape"])
        dtype = np.dtype(interface["typestr"])
        address = int(interface["data"][0] or 0)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"'{name}' is a device array that cannot be read: {error}") from None
    if interface.get("mask") is not None:
        raise InputError(f"'{name}' is a masked device array. Pass a plain one.")
    strides = interface.get("strides")
    if strides is not None:
        strides = None if _is_c_order(shape, strides, dtype.itemsize) else tuple(strides)
    return DeviceView(address, shape, dtype, strides, interface.get("stream"), array)


def wait_for_producer(view: DeviceView, stream: Stream) -> None:
    """Hold `stream` back until the work that fills `view` is done.

    torch and jetson-utils name no stream, and work on the default one.
    """
    event = libcuda.Event(timing=False)
    try:
        event.record(view.stream or libcuda.LEGACY_STREAM)
        event.hold_back(stream.handle)
    finally:
        event.close()


class _Hold:
    """Keeps `memory` allocated for as long as this object is referred to."""

    def __init__(self, memory: Memory) -> None:
        memory.retain()
        weakref.finalize(self, memory.release).atexit = False  # a view may be read even then


class DeviceArray:
    """A tensor in device memory, for `torch.as_tensor`, `cupy.asarray` or another Engine."""

    def __init__(self, memory: Memory, offset: int, shape: Shape, dtype: np.dtype) -> None:
        self.shape = shape
        self.dtype = dtype
        self._address = memory.address + offset
        self._hold = _Hold(memory)

    @property
    def __cuda_array_interface__(self) -> Dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self._address if volume(self.shape) else 0, False),
            "strides": None,
            "stream": None,  # it is complete by the time the caller has it
        }

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"


def lend_host_bytes(memory: Memory) -> np.ndarray:
    """Return a view of `memory` for a user, which keeps the memory allocated while it lives."""
    return bytes_at(memory.array.ctypes.data, memory.nbytes, _Hold(memory))


def _is_c_order(shape: Shape, strides: Shape, itemsize: int) -> bool:
    for dim, stride in zip(reversed(shape), reversed(strides)):
        if dim > 1 and stride != itemsize:
            return False
        itemsize *= dim
    return True
