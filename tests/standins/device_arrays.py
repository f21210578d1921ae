"""Another library's device array, as torch or CuPy would hand one over."""

import contextlib

import numpy as np

from tests.standins.memory import Allocation
from tests.standins.status import Violation
from tests.standins.streams import Work


class DeviceArray:
    def __init__(self, gpu, array, stream):
        array = np.array(array, order="C")
        self._gpu = gpu
        self._allocation = gpu.heap.add(Allocation(max(array.nbytes, 1), "foreign", gpu.primary))
        self._own_stream = gpu.streams.create(1, foreign=True) if stream is True else None
        stream = self._own_stream or stream
        target = self._allocation.bytes[: array.nbytes]

        def fill(replay):
            target[:] = array.reshape(-1).view(np.uint8)

        if stream is None:
            fill(False)
        else:
            gpu.streams.append(gpu.streams.lookup(stream, "a fill"), Work("a fill", fill))
        self.shape, self.dtype = array.shape, array.dtype
        self.__cuda_array_interface__ = {
            "shape": array.shape,
            "typestr": array.dtype.str,
            "data": (self._allocation.address if array.size else 0, False),
            "strides": None,
            "stream": stream,
            "version": 3,
        }

    def __del__(self):
        if self._gpu.standin.installed and not self._gpu.forked:
            with contextlib.suppress(Violation):  # it is on record
                if self._own_stream:
                    self._gpu.streams.destroy(self._own_stream)
                self._gpu.heap.discard(self._allocation)


def to_host(gpu, device_array):
    interface = device_array.__cuda_array_interface__
    if interface.get("stream"):
        gpu.streams.lookup(interface["stream"], "a consumer's wait").drain()
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = interface.get("strides") or np.empty(shape, dtype).strides
    extent = dtype.itemsize + sum((size - 1) * step for size, step in zip(shape, strides))
    return np.ndarray(shape, dtype, gpu.view(interface["data"][0], extent), strides=strides).copy()
