"""`Lane`: a CUDA stream and its scratch block, which one call at a time may use."""

import threading
from typing import Any, Callable, Optional, Set, TypeVar

from trtrun.cuda.device import Device, Memory
from trtrun.cuda.libcuda import Event
from trtrun.errors import ClosedError, DeviceError, Error
from trtrun.support.signals import release_if_held, this_thread

Result = TypeVar("Result")


class Lane:
    """Owns its stream, scratch block and lock. Pools join it, and the last to leave frees it."""

    def __init__(self, device: Device, index: int) -> None:
        self.device = device
        self.index = index
        self.stream = device.create_stream()
        self.scratch: Optional[Memory] = None
        self.holder: Optional[int] = None  # the thread that is inside `call`
        self.users: Set[Any] = set()
        self._is_closed = False
        self._event: Optional[Event] = None
        self._lock = threading.RLock()
        # The next caller holds this while it waits, so a thread in a tight loop cannot starve it.
        self._gate = threading.RLock()

    def call(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Run `work` alone on this lane, with the device active."""
        me = threading.get_ident()
        if self.holder == me:
            raise Error("this thread is already inside a call on this Engine's stream.")
        device, was_busy = self.device, this_thread.is_busy
        depth = len(device.pushes.stack)
        try:  # not `finally`, which Ctrl-C could interrupt and so leave the lane locked
            this_thread.is_busy = True
            with self._gate:
                self._lock.acquire()
            self.holder = me
            device.push()
            result = work(*arguments)
            device.pop()
            self.holder = None
            self._lock.release()
            this_thread.is_busy = was_busy
            return result
        except BaseException:
            try:
                if len(device.pushes.stack) > depth:
                    try:
                        self.settle()
                    finally:
                        device.pop_to(depth)
            finally:
                if self.holder == me:
                    self.holder = None
                release_if_held(self._gate)
                release_if_held(self._lock)
                this_thread.is_busy = was_busy
            raise

    def settle(self) -> None:
        """Let queued work finish, since it may use memory that is about to be freed."""
        try:
            if not self._is_closed:
                self.stream.synchronize()
        except DeviceError:
            pass  # the failure that led here is the one to report

    def wait_for(self, producer: int) -> None:
        """Make this stream wait for the work that is now queued on the stream `producer`."""
        self._event = self._event or Event(timing=False)
        self._event.record(producer)
        self._event.hold_back(self.stream.handle)

    def join(self, user: Any, scratch_bytes: Optional[int]) -> None:
        """Add a pool. If it needs a larger scratch block, every pool's contexts move to one."""
        if self._is_closed:
            raise ClosedError("the Engine in share_with= has been closed.")
        self.users.add(user)
        if scratch_bytes is not None and (
            self.scratch is None or scratch_bytes > self.scratch.nbytes
        ):
            old, self.scratch = self.scratch, self.device.allocate(scratch_bytes)
            for other in self.users:
                other.follow_scratch()
            if old:
                old.release()

    def leave(self, user: Any) -> None:
        if user not in self.users:
            return
        self.users.remove(user)
        if not self.users:
            self._is_closed = True
            if self.scratch:
                self.scratch.release()
            self.scratch = None
            if self._event:
                self._event.close()
            self.stream.close()
