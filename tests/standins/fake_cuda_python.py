"""cuda-python's driver module over the fake GPU. Each call returns (status, results...)."""

import enum
import operator

import numpy as np

from tests.standins.status import CUDA_STATUS, CudaError

CUresult = enum.IntEnum("CUresult", {name: code for code, (name, _) in CUDA_STATUS.items()})
CUstream_flags = enum.IntEnum(
    "CUstream_flags", {"CU_STREAM_DEFAULT": 0, "CU_STREAM_NON_BLOCKING": 1}
)


class _Handle:
    """Converts with int(), but is no int: it has no arithmetic, and ctypes will not take it."""

    def __init__(self, value=0):
        self._value = int(value)

    def __int__(self):
        return self._value


CUdevice, CUcontext, CUstream, CUdeviceptr = (
    type(name, (_Handle,), {}) for name in ("CUdevice", "CUcontext", "CUstream", "CUdeviceptr")
)


def _host_address(buffer):
    if isinstance(buffer, int):
        return buffer
    if isinstance(buffer, np.ndarray) and not buffer.flags.forc:
        raise RuntimeError("Failed to retrieve buffer through Buffer Protocol")
    array = buffer if isinstance(buffer, np.ndarray) else np.frombuffer(buffer, np.uint8)
    return array.__array_interface__["data"][0]


def make_driver(standin):
    """The names of `cuda.bindings.driver`."""
    gpu, options = standin.gpu, standin.options
    heap, streams = gpu.heap, gpu.streams
    attributes = enum.IntEnum(
        "CUdevice_attribute",
        {"CU_DEVICE_ATTRIBUTE_" + name: code for name, code in standin.DEVICE_ATTRIBUTES.items()},
    )
    types = CUresult, CUstream_flags, CUdevice, CUcontext, CUstream, CUdeviceptr, attributes
    names = {value.__name__: value for value in types}
    names.update(CU_MEMHOSTALLOC_PORTABLE=1, CU_MEMHOSTALLOC_DEVICEMAP=2)

    def add(name, results, function):
        def call(*args):
            standin.count(name)
            try:
                value = function(*args)
            except CudaError as error:
                return (CUresult(error.code),) + (None,) * results
            return (CUresult.CUDA_SUCCESS, *(value if results > 1 else [value][:results]))

        call.__name__ = name
        names[name] = call

    def of_device(device, value):
        gpu.require_initialised()
        if int(device) != 0:
            raise CudaError(101)
        return value

    def memory_info():
        gpu.require_context("cuMemGetInfo")
        return heap.free_bytes, options["total_memory"]

    def device_pointer(host, flags):
        gpu.require_context("cuMemHostGetDevicePointer")
        if heap.find(_host_address(host), 0, "cuMemHostGetDevicePointer").kind != "host":
            raise CudaError(1)
        return CUdeviceptr(_host_address(host))

    def allocate(nbytes, kind):
        return heap.allocate(operator.index(nbytes), kind).address

    def destroy_stream(stream):
        streams.get(int(stream), "cuStreamDestroy")
        streams.destroy(int(stream))

    def device_name(length, device):
        return of_device(device, (standin.device_name.encode() + b"\0").ljust(length)[:length])

    def attribute(which, device):
        return of_device(device, standin.device_attribute(which.value))

    def upload(target, source, nbytes, stream):
        gpu.upload(int(target), _host_address(source), nbytes, int(stream))

    def download(target, source, nbytes, stream):
        gpu.download(_host_address(target), int(source), nbytes, int(stream))

    add("cuInit", 0, lambda flags: gpu.initialise())
    add("cuDriverGetVersion", 1, lambda: standin.release.cuda)
    add("cuGetErrorName", 1, lambda status: CUDA_STATUS[status.value][0].encode())
    add("cuGetErrorString", 1, lambda status: CUDA_STATUS[status.value][1].encode())
    add("cuDeviceGetCount", 1, lambda: of_device(0, 1))
    add("cuDeviceGet", 1, lambda ordinal: of_device(ordinal, CUdevice(0)))
    add("cuDeviceGetName", 1, device_name)
    add("cuDeviceGetAttribute", 1, attribute)
    add("cuDeviceTotalMem", 1, lambda device: of_device(device, options["total_memory"]))
    add("cuDevicePrimaryCtxRetain", 1, lambda device: of_device(device, CUcontext(gpu.primary)))
    add("cuDevicePrimaryCtxRelease", 0, lambda device: of_device(device, None))
    add("cuCtxPushCurrent", 0, lambda context: gpu.push(int(context)))
    add("cuCtxPopCurrent", 1, lambda: CUcontext(gpu.pop()))
    add("cuCtxGetCurrent", 1, lambda: CUcontext(gpu.current or 0))
    add("cuCtxSynchronize", 0, streams.synchronize_all)
    add("cuMemGetInfo", 2, memory_info)
    add("cuMemAlloc", 1, lambda nbytes: CUdeviceptr(allocate(nbytes, "device")))
    add("cuMemFree", 0, lambda address: heap.free(int(address), "device"))
    add("cuMemHostAlloc", 1, lambda nbytes, flags: allocate(nbytes, "host"))
    add("cuMemHostGetDevicePointer", 1, device_pointer)
    add("cuMemFreeHost", 0, lambda host: heap.free(_host_address(host), "host"))
    add("cuStreamCreate", 1, lambda flags: CUstream(streams.create(operator.index(flags))))
    add("cuStreamSynchronize", 0, lambda stream: streams.synchronize(int(stream)))
    add("cuStreamDestroy", 0, destroy_stream)
    add("cuMemcpyHtoDAsync", 0, upload)
    add("cuMemcpyDtoHAsync", 0, download)
    add("cuMemcpyDtoDAsync", 0, lambda to, src, n, s: gpu.copy(int(to), int(src), n, int(s)))
    add("cuMemsetD8Async", 0, lambda to, byte, n, s: gpu.fill(int(to), byte, n, int(s)))
    return names
