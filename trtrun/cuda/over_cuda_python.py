"""The device interface over NVIDIA's cuda-python."""

from functools import partial
from typing import Any, Callable

import numpy as np

from trtrun.cuda import libcuda
from trtrun.cuda.device import DeviceInfo, Pushes, Stream, bytes_at
from trtrun.cuda.gpu import NON_BLOCKING_STREAM, Allocation, Gpu, split_version
from trtrun.errors import DeviceError

try:
    from cuda.bindings import driver as cuda
except ImportError:
    from cuda import cuda  # its name before 12.6

_HOST_ALLOC_DEVICEMAP = 2


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    code, *results = function(*arguments)
    if int(code):
        raise libcuda.failure(function.__name__, int(code))
    return results[0] if results else None


class _Stream(Stream):
    def __init__(self) -> None:
        self._stream = _call(cuda.cuStreamCreate, NON_BLOCKING_STREAM)
        self.handle = int(self._stream)

    def upload(self, address: int, array: np.ndarray) -> None:
        _call(cuda.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self._stream)

    def download(self, array: np.ndarray, address: int) -> None:
        _call(cuda.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, self._stream)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        _call(cuda.cuMemcpyDtoDAsync, target, source, nbytes, self._stream)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        _call(cuda.cuMemsetD8Async, address, byte, nbytes, self._stream)

    def synchronize(self) -> None:
        _call(cuda.cuStreamSynchronize, self._stream)

    def close(self) -> None:
        _call(cuda.cuStreamDestroy, self._stream)


class _CudaPythonGpu(Gpu):
    driver = "cuda-python"

    def __init__(self) -> None:
        super().__init__()
        _call(cuda.cuInit, 0)
        device = _call(cuda.cuDeviceGet, 0)

        def attribute(name: str) -> int:
            which = getattr(cuda.CUdevice_attribute, "CU_DEVICE_ATTRIBUTE_" + name)
            return _call(cuda.cuDeviceGetAttribute, which, device)

        self.info = DeviceInfo(
            name=_call(cuda.cuDeviceGetName, 256, device).split(b"\0")[0].decode().strip(),
            compute_capability=(
                attribute("COMPUTE_CAPABILITY_MAJOR"),
                attribute("COMPUTE_CAPABILITY_MINOR"),
            ),
            integrated=bool(attribute("INTEGRATED")),
            total_memory=_call(cuda.cuDeviceTotalMem, device),
            cuda_version=split_version(_call(cuda.cuDriverGetVersion)),
        )
        self._context = _call(cuda.cuDevicePrimaryCtxRetain, device)
        self.pushes = Pushes(partial(cuda.cuCtxPushCurrent, self._context), cuda.cuCtxPopCurrent)

    def push(self) -> None:
        (code,), _ = self.pushes.push()
        if int(code):
            self.pushes.stack.pop()
            raise libcuda.failure("cuCtxPushCurrent", int(code))

    def pop(self) -> None:
        _, (code, _) = self.pushes.pop()
        if int(code):
            raise libcuda.failure("cuCtxPopCurrent", int(code))

    def free_memory(self) -> int:
        return _call(cuda.cuMemGetInfo)

    def create_stream(self) -> Stream:
        return _Stream()

    def _allocate(self, nbytes: int) -> Allocation:
        address = int(_call(cuda.cuMemAlloc, nbytes))
        return address, None, lambda: _call(cuda.cuMemFree, address)

    def _allocate_host(self, nbytes: int) -> Allocation:
        host = int(_call(cuda.cuMemHostAlloc, nbytes, _HOST_ALLOC_DEVICEMAP))
        address = int(_call(cuda.cuMemHostGetDevicePointer, host, 0))
        return address, bytes_at(host, nbytes), lambda: _call(cuda.cuMemFreeHost, host)


def open_gpu() -> Gpu:
    try:
        return _CudaPythonGpu()
    except RuntimeError as error:  # how cuda-python reports a machine with no driver
        raise DeviceError(f"the NVIDIA driver cannot be loaded: {error}") from None
