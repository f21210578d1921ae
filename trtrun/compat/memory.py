"""`cudaMemory`, and jetson-utils' calls for streams and events.

Every call in this package has finished when it returns. So there is one stream, and waiting for
any stream or event means waiting for what other libraries have queued on the GPU.
"""

import collections
import contextlib
import time
import weakref
from typing import Any, Deque, Iterator, Optional, Tuple

import numpy as np

from trtrun import cuda
from trtrun.cuda import libcuda
from trtrun.cuda.arrays import lend_host_bytes
from trtrun.cuda.device import Device, Memory, bytes_at
from trtrun.cuda.host import HostDevice
from trtrun.errors import DeviceError, InputError
from trtrun.support.checks import check_count, check_number, option_error

MOST_BYTES = (1 << 31) - 1  # jetson-utils takes a C int

Block = Tuple[Device, int, np.ndarray]  # the address on that device, and the same bytes on the host

_HOST = HostDevice()


def find_device() -> Device:
    """The GPU, or the host where there is none."""
    try:
        return cuda.open_gpu()
    except DeviceError:
        return _HOST


class Recycler:
    """Allocates mapped memory, which is slow, and keeps the last blocks to lend them again.

    A block is lent again only once no image or array refers to it.
    """

    def __init__(self, most: int = 0) -> None:
        self._device, self._most = find_device(), most
        self._kept: Deque[Memory] = collections.deque()
        weakref.finalize(self, _release, self._kept, 0).atexit = False

    def take(self, nbytes: int) -> Block:
        free = [each for each in self._kept if each.nbytes == nbytes and not each.is_shared]
        if not free:
            with self._device.capture_lock, self._device.active():
                free.append(self._device.allocate_host(nbytes))
            self._kept.append(free[0])
        block = (self._device, free[0].address, lend_host_bytes(free[0]))
        _release(self._kept, self._most)
        return block


def _release(kept: Deque[Memory], most: int) -> None:
    while len(kept) > most:
        kept.popleft().release()


class cudaMemory:
    """Memory that the CPU and the GPU both reach. It is freed once nothing refers to it."""

    stream: Any = None
    event: Any = None

    def __init__(self, size: float, mapped: Any = True, freeOnDelete: Any = True) -> None:
        size = int(check_number(size, "size", 1, MOST_BYTES))  # from a / that Python 2 rounded
        self._adopt(Recycler().take(size), mapped, freeOnDelete)
        self._bytes[...] = 0

    def _adopt(self, block: Block, mapped: Any = True, freeOnDelete: Any = True) -> None:
        self._device, self._address, self._bytes = block
        self.size = self._bytes.nbytes
        self.mapped, self.freeOnDelete = bool(mapped), bool(freeOnDelete)
        self._is_exposed = False  # whether another library may be working on it
        self._is_mirror = False  # whether `_bytes` is only a copy of what the device holds
        if not freeOnDelete:
            _never_freed.append(self._bytes)

    def _borrow(self, address: int, size: int, mapped: Any) -> None:
        """Stand for another library's memory, which stays that library's to free."""
        device, address = cuda.open_gpu(), check_count(address, "ptr")
        host = bytes_at(address, size) if mapped else np.empty(size, np.uint8)
        self._adopt((device, address, host), mapped)
        self.freeOnDelete, self._is_exposed, self._is_mirror = False, True, not mapped

    @property
    def ptr(self) -> int:
        self._is_exposed = True
        return self._address

    gpudata = ptr  # pycuda's name

    def _read(self) -> np.ndarray:
        """The bytes, once the GPU has finished with them."""
        if self._is_exposed:
            _synchronize(self._device)
        if self._is_mirror:
            with _stream_on(self._device) as stream:
                stream.download(self._bytes, self._address)
        return self._bytes

    def _flush(self) -> None:
        """Call it after writing to the bytes."""
        if self._is_mirror:
            with _stream_on(self._device) as stream:
                stream.upload(self._address, self._bytes)

    def _view(self) -> np.ndarray:
        """The bytes, for the program to keep."""
        if self._is_mirror:
            raise InputError(
                "the CPU cannot reach this image, which was made from a pointer to GPU memory. "
                "Use a copy: cudaMemcpy(image)."
            )
        return self._read()

    def __repr__(self) -> str:
        return describe("cudaMemory", ptr=hex(self._address), size=self.size, mapped=self.mapped)


_never_freed: Deque[np.ndarray] = collections.deque()


def describe(kind: str, **fields: Any) -> str:
    """An object as the two libraries print theirs."""
    width = max(7, *map(len, fields)) + 1
    lines = [f"   -- {name + ':':<{width}} {_format(value)}" for name, value in fields.items()]
    return "\n".join([f"<{kind} object>", *lines])


def _format(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_format, value))})"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


@contextlib.contextmanager
def _stream_on(device: Device) -> Iterator[Any]:
    with device.active(), contextlib.closing(device.create_stream()) as stream:
        yield stream
        stream.synchronize()


def _synchronize(device: Device) -> None:
    if device.has_device_arrays:
        with device.capture_lock, device.active():
            libcuda.function("cuCtxSynchronize")()


def cudaDeviceSynchronize() -> None:
    _synchronize(find_device())


def cudaStreamCreate(nonblocking: bool = False, priority: int = 0) -> int:
    """The default stream's handle, which is valid for other libraries too."""
    return 0


def cudaStreamSynchronize(stream: int) -> None:
    cudaDeviceSynchronize()


cudaStreamDestroy = cudaStreamSynchronize


class _Event:
    seconds: Optional[float] = None  # when it was recorded


def cudaEventCreate() -> _Event:
    return _Event()


def cudaEventRecord(event: Optional[_Event] = None, stream: int = 0) -> _Event:
    event = _checked(event or _Event())
    cudaDeviceSynchronize()
    event.seconds = time.perf_counter()
    return event


def cudaEventElapsedTime(start: _Event, end: _Event) -> float:
    """Milliseconds."""
    first, last = _checked(start).seconds, _checked(end).seconds
    if first is None or last is None:
        raise InputError("cudaEventElapsedTime takes two events that have been recorded.")
    return 1000 * (last - first)


def cudaEventQuery(event: _Event) -> bool:
    """True: an event is complete as soon as it has been recorded."""
    return bool(_checked(event))


def cudaEventSynchronize(event: _Event) -> None:
    _checked(event)


cudaEventDestroy = cudaEventSynchronize


def cudaStreamWaitEvent(stream: int, event: _Event) -> None:
    _checked(event)


def _checked(event: Any) -> _Event:
    if not isinstance(event, _Event):
        raise option_error(event, "event", "an event from cudaEventCreate or cudaEventRecord")
    return event
