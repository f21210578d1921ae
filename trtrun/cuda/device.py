"""The small interface that everything above uses to reach a device."""

import contextlib
import functools
import threading
from abc import ABC, abstractmethod
from typing import Any, Callable, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from trtrun.cuda.libcuda import Event, Graph
from trtrun.cuda.usage import own_device_bytes
from trtrun.support.signals import defers_close, this_thread

ALIGNMENT = 512  # the strictest that TensorRT asks of a tensor or a scratch block


class DeviceInfo(NamedTuple):
    name: str
    compute_capability: Tuple[int, int]
    integrated: bool  # shares its memory with the CPU, as on every Jetson
    total_memory: int
    cuda_version: Tuple[int, int]


class Memory:
    """An allocation that is freed when its last holder releases it. Any thread may release.

    `address` is where the device sees it. `array` holds its bytes where the host can see them too.
    """

    def __init__(
        self, address: int, nbytes: int, array: Optional[np.ndarray], free: Callable[[], None]
    ) -> None:
        self.address = address
        self.nbytes = nbytes
        self._array = array
        self._free = free
        self._holders = 1
        self._lock = threading.RLock()  # the garbage collector may release while we retain

    @property
    def array(self) -> np.ndarray:
        assert self._array is not None, "device memory, or freed memory, has no host view"
        return self._array

    @property
    def is_shared(self) -> bool:
        return self._holders > 1

    def retain(self) -> None:
        with self._lock:
            self._holders += 1

    @defers_close
    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders:
                return
        self._array = None
        self._free()


class Stream(ABC):
    """A queue of device work. Host arrays must be contiguous, and live until `synchronize`."""

    handle: int

    @abstractmethod
    def upload(self, address: int, array: np.ndarray) -> None: ...

    @abstractmethod
    def download(self, array: np.ndarray, address: int) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Copy between two device addresses."""

    @abstractmethod
    def fill(self, address: int, byte: int, nbytes: int) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class Pushes(threading.local):
    """This thread's pushes of a CUDA context. `push` and `pop` must be the driver's C functions.

    Each is joined with its entry in `stack`, so that after Ctrl-C the count is still right.
    """

    def __init__(self, push: Callable[[], Any], pop: Callable[[], Any]) -> None:
        self.stack: List[None] = []
        self.push = _in_one_step(push, functools.partial(self.stack.append, None))
        self.pop = _in_one_step(self.stack.pop, pop)


def _in_one_step(*calls: Callable[[], Any]) -> Callable[[], Tuple[Any, ...]]:
    """Return a function that makes `calls` in turn, and gives their results.

    It is built of C iterators, so no Python code runs between the calls and no signal parts them.
    """
    return zip(*(iter(call, object()) for call in calls)).__next__


class Device(ABC):
    """A GPU's primary context, or the host standing in its place for the CPU back end.

    Every call, on the device or on what it made, needs the device active on the calling thread.
    Failures are `DeviceError`s; a failed allocation is an `OutOfMemoryError`.
    """

    driver: str
    info: DeviceInfo
    has_device_arrays = True  # whether it takes and gives `__cuda_array_interface__`
    runs_kernels = True  # whether it can load CUDA code
    capture_lock: Any  # keeps calls that wait for the whole device away from a graph capture
    pushes: Pushes

    @abstractmethod
    def push(self) -> None: ...

    @abstractmethod
    def pop(self) -> None: ...

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Allocate device memory. Zero bytes still gives an address."""

    @abstractmethod
    def allocate_host(self, nbytes: int) -> Memory:
        """Allocate pinned host memory, mapped so that the device can also use it in place."""

    @abstractmethod
    def create_stream(self) -> Stream:
        """Create a stream that does not wait for the default stream."""

    def create_event(self) -> Any:
        """Create an event that times work on a stream, with the methods of `libcuda.Event`."""
        return Event()

    def maps_buffers(self, memory: str) -> bool:
        """Whether the device works in the pinned host buffers, under the option `memory`."""
        # A GPU with memory of its own would read mapped memory over PCIe.
        return memory == "mapped" or (memory == "auto" and self.info.integrated)

    def own_memory(self) -> Optional[int]:
        """Return the GPU memory that this process uses, or None where the driver does not tell."""
        return own_device_bytes()

    def used_memory(self) -> int:
        """Return the GPU memory in use: by this process where that is known, else by all."""
        return self.own_memory() or self.info.total_memory - self.free_memory()

    def capture(self, stream: Stream, enqueue: Callable[[], None], in_order: bool = False) -> Graph:
        """Record what `enqueue` puts on `stream`. With `in_order`, no kernel may start early."""
        raise NotImplementedError

    def pop_to(self, depth: int) -> None:
        """Pop until this thread has `depth` pushes left."""
        while len(self.pushes.stack) > depth:
            self.pop()

    @contextlib.contextmanager
    def active(self, may_hold_locks: bool = True) -> Iterator[None]:
        """Make the device's context current on this thread for a `with` block.

        While the block `may_hold_locks`, `Engine.close()` in it leaves the work to another thread.
        """
        depth, was_busy = len(self.pushes.stack), this_thread.is_busy
        try:  # the push and the pop are inside, since Ctrl-C may come on either side of them
            this_thread.is_busy = was_busy or may_hold_locks
            self.push()
            yield
            self.pop()
            this_thread.is_busy = was_busy
        except BaseException:
            this_thread.is_busy = was_busy
            self.pop_to(depth)
            raise


class _HostBytes:
    def __init__(self, address: int, nbytes: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }


def bytes_at(address: int, nbytes: int, owner: object = None) -> np.ndarray:
    """Return host memory as an array. It, and every view of it, keeps `owner` alive."""
    return np.asarray(_HostBytes(address, nbytes, owner))
