"""The host in a device's place, so that the CPU back end runs through the same pool."""

import platform
import threading
import time
from typing import Any, Optional

import numpy as np

from trtrun.cuda.device import ALIGNMENT, Device, DeviceInfo, Memory, Pushes, Stream, bytes_at
from trtrun.errors import OutOfMemoryError
from trtrun.support import board
from trtrun.support.units import format_bytes


class _ImmediateStream(Stream):
    handle = 0

    def upload(self, address: int, array: np.ndarray) -> None:
        self.copy(address, array.ctypes.data, array.nbytes)

    def download(self, array: np.ndarray, address: int) -> None:
        self.copy(array.ctypes.data, address, array.nbytes)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        bytes_at(target, nbytes)[...] = bytes_at(source, nbytes)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        bytes_at(address, nbytes)[...] = byte

    def synchronize(self) -> None:
        pass

    def close(self) -> None:
        pass


class _ImmediateEvent:
    """Stands for a CUDA event on the CPU, where work is finished when its call returns."""

    def record(self, stream: int) -> None:
        self._time = time.perf_counter()

    def milliseconds_since(self, earlier: "_ImmediateEvent") -> float:
        return (self._time - earlier._time) * 1e3

    def close(self) -> None:
        pass


class HostDevice(Device):
    driver = "none"
    has_device_arrays = runs_kernels = False

    def __init__(self) -> None:
        self.pushes = Pushes(int, int)  # it stays empty, as there is no context to push
        self.info = DeviceInfo(
            f"{platform.machine()} CPU", (0, 0), True, board.total_memory(), (0, 0)
        )
        self.capture_lock = threading.RLock()

    def push(self) -> None:
        pass

    def pop(self) -> None:
        pass

    def free_memory(self) -> int:
        return board.available_memory()

    def allocate(self, nbytes: int) -> Memory:
        try:
            block = np.empty(nbytes + ALIGNMENT, np.uint8)
        except MemoryError:
            raise OutOfMemoryError(f"out of memory: {format_bytes(nbytes)} were needed.") from None
        array = block[-block.ctypes.data % ALIGNMENT :]
        return Memory(array.ctypes.data, nbytes, array[:nbytes], lambda: None)

    def allocate_host(self, nbytes: int) -> Memory:
        return self.allocate(nbytes)

    def create_stream(self) -> Stream:
        return _ImmediateStream()

    def create_event(self) -> Any:
        return _ImmediateEvent()

    def maps_buffers(self, memory: str) -> bool:
        return True

    def own_memory(self) -> Optional[int]:
        return None

    def used_memory(self) -> int:
        return 0
