"""The fake GPU that pycuda, cuda-python, libcuda and TensorRT all share."""

import itertools
import os
import threading

from tests.standins.memory import Heap
from tests.standins.status import CudaError
from tests.standins.streams import Streams, Work

__all__ = ["CudaError", "Gpu"]


class _ContextStack:
    """One thread's contexts. It is collected when the thread ends."""

    def __init__(self, standin):
        self.standin, self.contexts = standin, []
        self.pid, self.thread = os.getpid(), threading.current_thread().name

    def check_empty(self):
        if self.contexts and self.pid == os.getpid():
            self.standin.record(f"thread {self.thread} ended with a CUDA context still pushed")
            self.contexts = []

    def __del__(self):
        if self.standin.installed:
            self.check_empty()


class Gpu:
    def __init__(self, standin):
        self.standin = standin
        self.lock = threading.RLock()
        # Wider than 32 bits, so that a handle passed through ctypes as a C int is lost.
        self._handles = itertools.count(0x7F0000001000, 0x100)
        self._local = threading.local()
        self._initialised_in = None
        self.primary = self.new_handle()
        self.heap = Heap(self)
        self.streams = Streams(self)

    def new_handle(self):
        return next(self._handles)

    def initialise(self):
        self._initialised_in = self._initialised_in or os.getpid()
        self.require_initialised()

    @property
    def forked(self):
        return self._initialised_in not in (None, os.getpid())

    def require_initialised(self):
        if self._initialised_in != os.getpid():
            raise CudaError(3)

    @property
    def stack(self):
        if not hasattr(self._local, "stack"):
            self._local.stack = _ContextStack(self.standin)
        return self._local.stack

    @property
    def current(self):
        contexts = self.stack.contexts
        return contexts[-1] if contexts else None

    def push(self, context):
        self.require_initialised()
        self.stack.contexts.append(context)

    def pop(self):
        if not self.stack.contexts:
            self.standin.violate("pop of an empty CUDA context stack")
        return self.stack.contexts.pop()

    def require_context(self, call, owner=None):
        """The current context, which must be `owner` if that is given."""
        if self.forked:
            raise CudaError(3)
        if self.current is None:
            self.standin.violate(f"{call} with no current CUDA context")
        if owner not in (None, self.current):
            self.standin.violate(f"{call} with the wrong CUDA context current")
        return self.current

    def trip(self, point, code):
        if self.standin.trip(point):
            raise CudaError(code)

    def view(self, address, nbytes):
        return self.heap.find(address, nbytes, "an access").view(address, nbytes)

    def queue(self, stream, function, buffers=()):
        """Run `function()` when the stream gets to it. It uses the (address, nbytes) `buffers`."""
        uses = [self.heap.find(address, nbytes, "a kernel") for address, nbytes in buffers]
        self.streams.submit(stream, Work("a kernel", lambda replay: function(), uses))

    def upload(self, address, host_address, nbytes, stream):
        self.trip("upload", 1)
        target = self.heap.find(address, nbytes, "an upload")
        pinned = self._pinned(host_address, nbytes, stream, "an upload")
        if pinned:
            source, uses = pinned.view(host_address, nbytes), [target, pinned]
        else:  # the driver stages pageable memory before it returns
            source, uses = self.heap.raw(host_address, nbytes).copy(), [target]
        self._transfer("an upload", target.view(address, nbytes), source, uses, stream)

    def download(self, host_address, address, nbytes, stream):
        self.trip("download", 1)
        source = self.heap.find(address, nbytes, "a download")
        pinned = self._pinned(host_address, nbytes, stream, "a download")
        target = (pinned.view if pinned else self.heap.raw)(host_address, nbytes)
        uses = [source, pinned] if pinned else [source]
        self._transfer("a download", target, source.view(address, nbytes), uses, stream)
        if not pinned:  # a copy into pageable memory blocks
            self.streams.get(stream, "a download").drain()

    def copy(self, target, source, nbytes, stream):
        uses = [self.heap.find(address, nbytes, "a copy") for address in (target, source)]
        views = uses[0].view(target, nbytes), uses[1].view(source, nbytes)
        self._transfer("a copy", views[0], views[1], uses, stream)

    def fill(self, address, byte, nbytes, stream):
        target = self.heap.find(address, nbytes, "a memset")
        self._transfer("a memset", target.view(address, nbytes), byte, [target], stream)

    def _pinned(self, address, nbytes, stream, call):
        if self.heap.holding(address) is None:
            if self.streams.get(stream, call).capture:
                self.standin.violate(f"{call} of pageable memory during capture")
            return None
        allocation = self.heap.find(address, nbytes, call)
        if allocation.kind != "host":
            self.standin.violate(f"{call} was given device memory as its host side")
        return allocation

    def _transfer(self, call, target, source, uses, stream):
        def run(replay):
            target[:] = source

        self.streams.submit(stream, Work(call, run, uses))

    def live(self):
        with self.lock:
            return dict(self.heap.live(), **self.streams.live())
