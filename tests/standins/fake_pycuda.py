"""pycuda.driver over the fake GPU."""

import contextlib
import functools
import operator
import threading
from types import SimpleNamespace

import numpy as np

from tests.standins.status import CudaError, Violation


class Error(Exception):
    pass


class LogicError(Error):
    pass


class LaunchError(Error):
    pass


class OutOfMemory(Error):
    pass


OutOfMemory.__name__ = "MemoryError"


def _host_range(buffer, writable=False):
    array = buffer if isinstance(buffer, np.ndarray) else np.frombuffer(buffer, np.uint8)
    if not (array.flags.c_contiguous or array.flags.f_contiguous):
        raise ValueError("ndarray is not contiguous")
    if writable and not array.flags.writeable:
        raise ValueError("buffer source array is read-only")
    return array.__array_interface__["data"][0], array.nbytes


def _handle(stream):
    return 0 if stream is None else stream.handle


def make_driver(standin):
    """The names of `pycuda.driver`."""
    gpu, options = standin.gpu, standin.options
    heap, streams = gpu.heap, gpu.streams
    wrappers = threading.local()  # the Context objects on this thread's stack

    def api(symbol):
        def decorate(function):
            @functools.wraps(function)
            def call(*args, **kwargs):
                standin.count(symbol)
                standin.count(function.__name__)
                try:
                    return function(*args, **kwargs)
                except CudaError as error:
                    kind = {2: OutOfMemory, 719: LaunchError}.get(error.code, LogicError)
                    raise kind(f"{symbol} failed: {error}") from None

            return call

        return decorate

    def pushed():
        return vars(wrappers).setdefault("contexts", [])

    class Context:
        def __init__(self, handle):
            self.handle, self._thread = handle, threading.get_ident()

        def __eq__(self, other):
            return isinstance(other, Context) and other.handle == self.handle

        def __hash__(self):
            return self.handle

        @api("cuCtxPushCurrent")
        def push(self):
            gpu.push(self.handle)
            pushed().append(self)

        @staticmethod
        @api("cuCtxPopCurrent")
        def pop():
            gpu.pop()
            pushed().pop()

        @staticmethod
        def get_current():
            return pushed()[-1] if pushed() else None

        @staticmethod
        @api("cuCtxSynchronize")
        def synchronize():
            streams.synchronize_all()

        def detach(self):
            if self.get_current() is self:
                self.pop()

    class Device:
        @api("cuDeviceGet")
        def __init__(self, ordinal):
            gpu.require_initialised()
            if ordinal != 0:
                raise CudaError(101)

        @staticmethod
        @api("cuDeviceGetCount")
        def count():
            gpu.require_initialised()
            return 1

        def name(self):
            return standin.device_name

        def compute_capability(self):
            return tuple(options["sm"])

        def total_memory(self):
            return options["total_memory"]

        def get_attribute(self, attribute):
            return standin.device_attribute(attribute)

        def retain_primary_context(self):
            return Context(gpu.primary)

        def make_context(self, flags=0):
            context = Context(gpu.new_handle())
            context.push()
            return context

    class Resource:
        """Freed on collection, but only where pycuda can activate its context: else it leaks."""

        _context = None

        def _own(self):
            self._context = Context.get_current()

        def __del__(self):
            context = self._context
            if context is None or not standin.installed or gpu.forked:
                return
            if gpu.current == context.handle or context._thread == threading.get_ident():
                with contextlib.suppress(Violation):  # it is on record
                    self._release()

    class Block(Resource):
        def __init__(self, allocation):
            self._allocation = allocation
            self._own()

        def _release(self):
            if not self._allocation.freed:
                heap.discard(self._allocation)

        @api("cuMemFree")
        def free(self):
            if self._allocation.freed:
                standin.violate(f"{self._allocation.label} was freed twice")
            heap.free(self._allocation.address, self._allocation.kind)

    class DeviceAllocation(Block):
        def __int__(self):
            return self._allocation.address

        __index__ = __int__

    class PagelockedHostAllocation(Block):
        @api("cuMemHostGetDevicePointer")
        def get_device_pointer(self):
            gpu.require_context("get_device_pointer", self._allocation.context)
            return self._allocation.address

    class Stream(Resource):
        @api("cuStreamCreate")
        def __init__(self, flags=0):
            self.handle = streams.create(flags)
            self._own()

        @api("cuStreamSynchronize")
        def synchronize(self):
            streams.synchronize(self.handle)

        def _release(self):
            streams.destroy(self.handle)

    @api("cuInit")
    def init(flags=0):
        gpu.initialise()

    @api("cuMemGetInfo")
    def mem_get_info():
        gpu.require_context("mem_get_info")
        return heap.free_bytes, options["total_memory"]

    @api("cuMemAlloc")
    def mem_alloc(nbytes):
        return DeviceAllocation(heap.allocate(operator.index(nbytes), "device"))

    @api("cuMemHostAlloc")
    def pagelocked_empty(shape, dtype, order="C", mem_flags=0):
        shape, dtype = tuple(np.atleast_1d(shape).astype(int).tolist()), np.dtype(dtype)
        allocation = heap.allocate(int(np.prod(shape)) * dtype.itemsize, "host")
        base = PagelockedHostAllocation(allocation)
        base.__array_interface__ = {
            "shape": shape,
            "typestr": dtype.str,
            "data": (allocation.address, False),
            "version": 3,
        }
        return np.asarray(base)

    @api("cuMemcpyHtoDAsync")
    def memcpy_htod_async(dest, src, stream=None):
        gpu.upload(operator.index(dest), *_host_range(src), _handle(stream))

    @api("cuMemcpyDtoHAsync")
    def memcpy_dtoh_async(dest, src, stream=None):
        address, nbytes = _host_range(dest, writable=True)
        gpu.download(address, operator.index(src), nbytes, _handle(stream))

    @api("cuMemcpyDtoDAsync")
    def memcpy_dtod_async(dest, src, size, stream=None):
        gpu.copy(operator.index(dest), operator.index(src), size, _handle(stream))

    @api("cuMemsetD8Async")
    def memset_d8_async(dest, data, size, stream=None):
        gpu.fill(operator.index(dest), data, size, _handle(stream))

    @api("cuMemcpyHtoD")
    def memcpy_htod(dest, src):
        gpu.upload(operator.index(dest), *_host_range(src), 0)
        streams.synchronize(0)

    @api("cuMemcpyDtoH")
    def memcpy_dtoh(dest, src):
        address, nbytes = _host_range(dest, writable=True)
        gpu.download(address, operator.index(src), nbytes, 0)
        streams.synchronize(0)

    cuda = standin.release.cuda
    offered = [Context, Device, DeviceAllocation, Stream, Error, LogicError, LaunchError]
    offered += [OutOfMemory, init, mem_get_info, mem_alloc, pagelocked_empty, memset_d8_async]
    offered += [memcpy_htod_async, memcpy_dtoh_async, memcpy_dtod_async, memcpy_htod, memcpy_dtoh]
    return dict(
        {value.__name__: value for value in offered},
        get_driver_version=lambda: cuda,
        get_version=lambda: (cuda // 1000, cuda % 1000 // 10, 0),
        host_alloc_flags=SimpleNamespace(PORTABLE=1, DEVICEMAP=2, WRITECOMBINED=4),
        device_attribute=SimpleNamespace(**standin.DEVICE_ATTRIBUTES),
    )
