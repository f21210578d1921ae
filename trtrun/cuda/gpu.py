"""`Gpu`: the part of a device that is the same over pycuda and cuda-python."""

import functools
import gc
import os
import threading
from abc import abstractmethod
from typing import Callable, Optional, Tuple

import numpy as np

from trtrun.cuda.device import Device, Memory, Stream
from trtrun.cuda.libcuda import Graph
from trtrun.errors import OutOfMemoryError
from trtrun.support.units import format_bytes

NON_BLOCKING_STREAM = 1

# The device address, the host's view if there is one, and how to free it.
Allocation = Tuple[int, Optional[np.ndarray], Callable[[], None]]


class Gpu(Device):
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.capture_lock = threading.RLock()

    @abstractmethod
    def _allocate(self, nbytes: int) -> Allocation: ...

    @abstractmethod
    def _allocate_host(self, nbytes: int) -> Allocation: ...

    def allocate(self, nbytes: int) -> Memory:
        return self._own(self._allocate, nbytes, "device")

    def allocate_host(self, nbytes: int) -> Memory:
        return self._own(self._allocate_host, nbytes, "pinned")

    def capture(self, stream: Stream, enqueue: Callable[[], None], in_order: bool = False) -> Graph:
        with self.capture_lock:
            collecting = gc.isenabled()
            gc.disable()  # a finalizer that frees memory on this thread would break the capture
            try:
                return Graph(stream.handle, enqueue, in_order)
            finally:
                if collecting:
                    gc.enable()

    def _own(self, allocate: Callable[[int], Allocation], nbytes: int, kind: str) -> Memory:
        try:
            address, array, free = allocate(max(nbytes, 1))
        except OutOfMemoryError:
            raise OutOfMemoryError(
                f"out of {kind} memory: {format_bytes(nbytes)} were needed, and the GPU has "
                f"{format_bytes(self.free_memory())} free."
            ) from None
        return Memory(address, nbytes, array, functools.partial(self._free, free))

    def _free(self, free: Callable[[], None]) -> None:
        if self.pid == os.getpid():  # a forked child must leave its parent's memory alone
            with self.capture_lock, self.active():
                free()


def split_version(version: int) -> Tuple[int, int]:
    return version // 1000, version % 1000 // 10
