"""Pinned memory that holds a submitted call's inputs until a stream is free for them."""

import weakref
from typing import ContextManager, List, Optional, Sequence

import numpy as np

from trtrun.cuda.arrays import DeviceView, wait_for_producer
from trtrun.cuda.copying import copy_into
from trtrun.cuda.device import Memory
from trtrun.errors import OutOfMemoryError
from trtrun.runtime.buffers import Layout
from trtrun.runtime.context import Context
from trtrun.runtime.runtime import Runtime
from trtrun.runtime.signature import Array, Key


class Staged:
    """One queued call's inputs, in a pinned block that it owns."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.free = weakref.finalize(self, memory.release)  # even if Ctrl-C loses the block
        self.free.atexit = False  # a worker may still be using it
        self.key: Optional[Key] = None
        self.layout = Layout([])
        self.arrays: List[np.ndarray] = []

    def send(self, context: Context, position: int) -> None:
        """Queue the copy into `context`, as part `position` of its batch."""
        layout, stream = self.layout, context.stream
        for info, offset, size in zip(layout.tensors, layout.offsets, layout.sizes):
            target = context.addresses[info.name] + position * size
            if size and context.input_buffers.mapped:
                stream.copy(target, self.memory.address + offset, size)
            elif size:
                stream.upload(target, self.memory.array[offset : offset + size])


class Staging:
    """Hands out pinned blocks and reuses them, so they never outnumber the longest queue."""

    def __init__(self, runtime: Runtime, lock: ContextManager[bool]) -> None:
        self._pools = runtime.pools
        self._signature = runtime.model.signature
        self._device = runtime.model.plan.device
        self._idle: List[Staged] = []
        self._is_closed = False
        self._lock = lock  # the queue's own, so that there is one to recover after Ctrl-C

    def stage(self, key: Key, arrays: Sequence[Array]) -> Staged:
        staged = self._take(key)
        try:
            for target, array in zip(staged.arrays, arrays):
                if isinstance(array, DeviceView):
                    self._fetch(target, array)
                else:
                    copy_into(target, array)
        except BaseException:
            self.give_back(staged)
            raise
        return staged

    def give_back(self, staged: Staged) -> None:
        with self._lock:
            if not self._is_closed:
                self._idle.append(staged)
                return
        staged.free()

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._is_closed = self._idle, [], True
        for staged in idle:
            staged.free()

    def _take(self, key: Key) -> Staged:
        with self._lock:
            if self._idle and self._idle[-1].key == key:
                return self._idle.pop()
            self._idle.sort(key=lambda staged: (staged.key == key, staged.memory.nbytes))
            staged = self._idle.pop() if self._idle else None
        if staged and staged.key == key:
            return staged
        layout = Layout(self._signature.bound_inputs(key))
        if staged is None or staged.memory.nbytes < layout.nbytes:
            if staged:
                staged.free()
            staged = self._allocate(layout.nbytes)
        staged.key, staged.layout, staged.arrays = key, layout, layout.views(staged.memory.array)
        return staged

    def _allocate(self, nbytes: int) -> Staged:
        while True:
            try:
                with self._device.active():
                    return Staged(self._device.allocate_host(nbytes))
            except OutOfMemoryError:
                if not self._evict_for(nbytes):
                    raise

    def _evict_for(self, nbytes: int) -> bool:
        """Evict one context, unless inputs of that size could never run."""
        limit = self._pools[0].policy.memory_limit
        if limit is not None and nbytes > limit:
            return False
        return any(pool.lane.call(pool.evict_one) for pool in self._pools)

    def _fetch(self, target: np.ndarray, array: DeviceView) -> None:
        if not target.size:
            return
        with self._device.active():
            stream = self._device.create_stream()
            try:
                wait_for_producer(array, stream)
                stream.download(target.reshape(-1), array.address)
                stream.synchronize()
            finally:
                stream.close()
