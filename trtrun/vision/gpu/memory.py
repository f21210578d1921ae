"""Growable buffers for the vision kernels."""

from typing import Callable, Optional

from trtrun.cuda.device import Device, Memory

_GRANULE = 1 << 16


class Buffer:
    """Memory that grows to the largest size asked of it. Growing loses what it held."""

    def __init__(self, allocate: Callable[[int], Memory]) -> None:
        self._allocate = allocate
        self._memory: Optional[Memory] = None

    def reserve(self, nbytes: int) -> Memory:
        if self._memory is None or self._memory.nbytes < nbytes:
            self.free()
            self._memory = self._allocate(-(-nbytes // _GRANULE) * _GRANULE)
        return self._memory

    @property
    def is_lent(self) -> bool:
        """Whether a result's array still points into this memory."""
        return self._memory is not None and self._memory.is_shared

    def free(self) -> None:
        memory, self._memory = self._memory, None
        if memory is not None:
            memory.release()


class BufferPair:
    """Device memory, and the pinned memory through which it is filled or read."""

    def __init__(self, device: Device) -> None:
        self.host = Buffer(device.allocate_host)
        self.device = Buffer(device.allocate)

    def free(self) -> None:
        self.host.free()
        self.device.free()
