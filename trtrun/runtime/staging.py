"""The memory that holds a submitted call's inputs until a stream is free for them."""

import contextlib
import threading
from typing import List, Optional, Sequence

import numpy as np

from trtrun.cuda.arrays import DeviceView, wait_for_producer
from trtrun.cuda.copying import LARGE_BYTES, Upload, copy_into
from trtrun.cuda.device import Device
from trtrun.errors import OutOfMemoryError
from trtrun.runtime.buffers import Layout
from trtrun.runtime.context import Context, Setup
from trtrun.runtime.signature import Array, Key


class Staged:
    """One call's inputs, in pinned memory."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.key: Optional[Key] = None
        self._device = device
        self._layout = Layout([])
        self._arrays: List[np.ndarray] = []
        self.pinned = device.allocate_host(nbytes)

    def lay_out(self, key: Key, layout: Layout) -> None:
        self.key, self._layout, self._arrays = key, layout, layout.views(self.pinned.array)

    def fill(self, arrays: Sequence[Array]) -> None:
        for target, array in zip(self._arrays, arrays):
            if isinstance(array, DeviceView):
                self._fetch(target, array)
            else:
                copy_into(target, array)

    def send(self, context: Context, position: int) -> None:
        """Queue the copy into `context`, as part `position` of its batch."""
        layout = self._layout
        for info, offset, size in zip(layout.tensors, layout.offsets, layout.sizes):
            if size:
                self._send(context, context.addresses[info.name] + position * size, offset, size)

    def release(self) -> None:
        self.pinned.release()

    def _send(self, context: Context, target: int, offset: int, size: int) -> None:
        if context.input_buffers.mapped:
            context.stream.copy(target, self.pinned.address + offset, size)
        else:
            context.stream.upload(target, self.pinned.array[offset : offset + size])

    def _fetch(self, target: np.ndarray, array: DeviceView) -> None:
        if target.size:
            with self._device.active(), contextlib.closing(self._device.create_stream()) as stream:
                wait_for_producer(array, stream)
                stream.download(target.reshape(-1), array.address)
                stream.synchronize()


class Uploaded(Staged):
    """Also in device memory, where it goes on a stream of its own while earlier calls compute."""

    def __init__(self, device: Device, nbytes: int) -> None:
        super().__init__(device, nbytes)
        with contextlib.ExitStack() as stack:
            stack.callback(self.pinned.release)
            self._twin = device.allocate(nbytes)
            stack.callback(self._twin.release)
            self._stream = device.create_stream()
            stack.callback(self._stream.close)
            self._resources = stack.pop_all()

    def fill(self, arrays: Sequence[Array]) -> None:
        with self._device.active():
            try:
                for target, array, offset in zip(self._arrays, arrays, self._layout.offsets):
                    address = self._twin.address + offset
                    if not target.size:
                        continue
                    if isinstance(array, DeviceView):
                        # By way of the host: on TensorRT-RTX no copy kernel may overlap a network.
                        self._fetch(target, array)
                        self._stream.upload(address, target.reshape(-1))
                    else:
                        copy_into(target, array, Upload(self._stream, address))
            finally:
                self._stream.synchronize()

    def release(self) -> None:
        with self._device.active():
            self._resources.close()

    def _send(self, context: Context, target: int, offset: int, size: int) -> None:
        context.stream.copy(target, self._twin.address + offset, size)


class Staging:
    """Blocks are reused, so there are never more than there were calls waiting at one time."""

    def __init__(self, setup: Setup, may_use_device: bool) -> None:
        self._signature = setup.signature
        self._device = setup.plan.device
        self._uploads_early = may_use_device and not setup.mapped
        self._idle: List[Staged] = []
        self._is_closed = False
        self._lock = threading.RLock()

    def stage(self, key: Key, arrays: Sequence[Array]) -> Staged:
        staged = self._take(key)
        try:
            staged.fill(arrays)
        except BaseException:
            self.give_back(staged)
            raise
        return staged

    def give_back(self, staged: Staged) -> None:
        with self._lock:
            if not self._is_closed:
                self._idle.append(staged)
                return
        staged.release()

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._is_closed = self._idle, [], True
        for staged in idle:
            staged.release()

    def _take(self, key: Key) -> Staged:
        with self._lock:
            if self._idle and self._idle[-1].key == key:
                return self._idle.pop()
            self._idle.sort(key=lambda staged: (staged.key == key, staged.pinned.nbytes))
            staged = self._idle.pop() if self._idle else None
        if staged and staged.key == key:
            return staged
        layout = Layout(self._signature.bound_inputs(key))
        if staged is None or staged.pinned.nbytes < layout.nbytes:
            if staged:
                staged.release()
            staged = self._allocate(layout.nbytes)
        staged.lay_out(key, layout)
        return staged

    def _allocate(self, nbytes: int) -> Staged:
        with self._device.active():
            if self._uploads_early and nbytes >= LARGE_BYTES:
                with contextlib.suppress(OutOfMemoryError):
                    return Uploaded(self._device, nbytes)
            return Staged(self._device, nbytes)
