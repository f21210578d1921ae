"""The one stream for all of a process's work that must never overlap on the GPU."""

import contextlib
import threading
from typing import ContextManager, Dict, Set, Tuple

import numpy as np

from trtrun.cuda.device import Device, Stream

_lock = threading.RLock()
_streams: Dict[Device, Tuple[Stream, Set[int]]] = {}  # each with the ids of its users


class CommonStream(Stream):
    """One user's hold on it. The last to close frees it."""

    def __init__(self, device: Device) -> None:
        self._device = device
        with _lock:
            if device not in _streams:
                _streams[device] = (device.create_stream(), set())
            self._stream, self._users = _streams[device]
            self._users.add(id(self))
        self.handle = self._stream.handle

    def upload(self, address: int, array: np.ndarray) -> None:
        self._stream.upload(address, array)

    def download(self, array: np.ndarray, address: int) -> None:
        self._stream.download(array, address)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._stream.copy(target, source, nbytes)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        self._stream.fill(address, byte, nbytes)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def for_capture(self) -> ContextManager[Stream]:
        return contextlib.closing(self._device.create_stream())

    def close(self) -> None:
        with _lock:
            if id(self) in self._users:
                self._users.remove(id(self))
                if not self._users:
                    _streams.pop(self._device)[0].close()
