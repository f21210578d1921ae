"""The device interface over pycuda."""

from typing import Any, Callable

import numpy as np
import pycuda.driver as cuda

from trtrun.cuda.device import DeviceInfo, Pushes, Stream
from trtrun.cuda.gpu import NON_BLOCKING_STREAM, Allocation, Gpu, split_version
from trtrun.errors import DeviceError, OutOfMemoryError


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except cuda.MemoryError as error:
        raise OutOfMemoryError(str(error)) from None
    except cuda.Error as error:
        raise DeviceError(str(error)) from None


class _Stream(Stream):
    def __init__(self) -> None:
        self._stream = _call(cuda.Stream, NON_BLOCKING_STREAM)
        self.handle = self._stream.handle

    def upload(self, address: int, array: np.ndarray) -> None:
        _call(cuda.memcpy_htod_async, address, array, self._stream)

    def download(self, array: np.ndarray, address: int) -> None:
        _call(cuda.memcpy_dtoh_async, array, address, self._stream)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        _call(cuda.memcpy_dtod_async, target, source, nbytes, self._stream)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        _call(cuda.memset_d8_async, address, byte, nbytes, self._stream)

    def synchronize(self) -> None:
        _call(self._stream.synchronize)

    def close(self) -> None:
        self._stream = None  # pycuda destroys a stream with its last reference


class _PycudaGpu(Gpu):
    driver = "pycuda"

    def __init__(self) -> None:
        super().__init__()
        cuda.init()
        device = cuda.Device(0)
        self.info = DeviceInfo(
            name=device.name(),
            compute_capability=device.compute_capability(),
            integrated=bool(device.get_attribute(cuda.device_attribute.INTEGRATED)),
            total_memory=device.total_memory(),
            cuda_version=split_version(cuda.get_driver_version()),
        )
        self._context = device.retain_primary_context()
        self.pushes = Pushes(self._context.push, cuda.Context.pop)

    def push(self) -> None:
        _call(self.pushes.push)

    def pop(self) -> None:
        _call(self.pushes.pop)

    def free_memory(self) -> int:
        return _call(cuda.mem_get_info)[0]

    def create_stream(self) -> Stream:
        return _Stream()

    def _allocate(self, nbytes: int) -> Allocation:
        allocation = _call(cuda.mem_alloc, nbytes)
        return int(allocation), None, lambda: _call(allocation.free)

    def _allocate_host(self, nbytes: int) -> Allocation:
        flags = cuda.host_alloc_flags.DEVICEMAP
        array = _call(lambda: cuda.pagelocked_empty(nbytes, np.uint8, mem_flags=flags))
        allocation = array.base
        return int(_call(allocation.get_device_pointer)), array, lambda: _call(allocation.free)


def open_gpu() -> Gpu:
    return _call(_PycudaGpu)
