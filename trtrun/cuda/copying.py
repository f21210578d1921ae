"""Large host copies, shared among a few cores: one core cannot fill the memory bus.

Each line here counts several times over, as the threads take turns at the GIL to run it.
"""

import contextlib
import functools
import os
import queue
import threading
from typing import Any, List, NamedTuple, Optional

import numpy as np

from trtrun.cuda.device import Device, Stream
from trtrun.helper_thread import HelperThread

LARGE_BYTES = 1 << 20  # below this, waking a thread costs more than it saves
_BYTES_FOR_ALL_CORES = 3 * 10**6  # below this, so does waking a second
_HEAD_START_BYTES = 1 << 18  # what the caller copies while a helper wakes
_MOST_CORES = 4


class Upload(NamedTuple):
    """Where the target, which is pinned and contiguous, goes on to."""

    device: Device
    stream: Stream
    address: int


class _Piece:
    """Whoever comes first copies it, so a helper that is slow to wake delays nobody."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments: Any = arguments
        self._lock = threading.Lock()

    def copy(self, device: Optional[Device] = None) -> None:
        """A helper passes the device, which is not active on its thread."""
        with self._lock:
            if not self._arguments:
                return
            if device:
                device.push()
            try:
                _copy(*self._arguments)
                self._arguments = None
            finally:
                if device:
                    device.pop()

    def cancel(self) -> None:
        with self._lock:
            self._arguments = None


class _Crew:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.pieces: Any = getattr(queue, "SimpleQueue", queue.Queue)()
        self.size = 1  # with the caller
        self.last_caller = threading.get_ident()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
        with contextlib.suppress(RuntimeError):  # no memory for a thread
            while self.size < min(cores, _MOST_CORES):
                HelperThread(target=self._help, name="trtrun-copy", daemon=True).start()
                self.size += 1

    def _help(self) -> None:
        while True:
            try:  # noqa: SIM105
                _Piece.copy(*self.pieces.get())
            except Exception:  # the caller tries that piece again, and raises
                pass


_crew: Optional[_Crew] = None


def copy_into(
    target: np.ndarray,
    source: np.ndarray,
    upload: Optional[Upload] = None,
    rows: Optional[np.ndarray] = None,
) -> None:
    """`target[...] = source`, or `source[rows]`. With `upload`, the transfer is queued too."""
    global _crew
    if target.nbytes < LARGE_BYTES:
        _copy(target, source, rows, upload, 0)
        return
    if _crew is None or _crew.pid != os.getpid():
        _crew = _Crew()
    crew = _crew
    last_caller, crew.last_caller = crew.last_caller, threading.get_ident()
    if last_caller != crew.last_caller:  # callers on several threads fill the cores by themselves
        _copy(target, source, rows, upload, 0)
    elif rows is not None:
        _share(crew, target, source, rows, upload)
    elif target.flags.c_contiguous and source.flags.c_contiguous:
        _share(crew, target.reshape(-1), source.reshape(-1), None, upload)
    else:
        axis = target.shape.index(max(target.shape))
        _share(crew, target.swapaxes(0, axis), source.swapaxes(0, axis), None, None)
        if upload:
            upload.stream.upload(upload.address, target.reshape(-1))


def _share(
    crew: _Crew,
    target: np.ndarray,
    source: np.ndarray,
    rows: Optional[np.ndarray],
    upload: Optional[Upload],
) -> None:
    step = target.strides[0]
    own, *others = [
        _Piece(target[span], source[span], None, upload, span.start * step)
        if rows is None
        else _Piece(target[span], source, rows[span], upload, span.start * step)
        for span in _spans(len(target), target.nbytes, crew.size)
    ]
    try:
        for piece in others:
            crew.pieces.put((piece, upload and upload.device))
        own.copy()
        for piece in reversed(others):
            piece.copy()
    except BaseException:  # no helper may write after the target is freed
        for piece in others:
            piece.cancel()
        raise


@functools.lru_cache(maxsize=64)
def _spans(length: int, nbytes: int, cores: int) -> List[slice]:
    """The part of the first axis that each thread copies, the caller first."""
    threads = cores if nbytes >= _BYTES_FOR_ALL_CORES else min(cores, 2)
    share = length * (nbytes - _HEAD_START_BYTES) // nbytes // threads
    edges = sorted({0, *(length - share * count for count in range(threads))})
    return [slice(start, stop) for start, stop in zip(edges, edges[1:])]


def _copy(
    target: np.ndarray,
    source: np.ndarray,
    rows: Optional[np.ndarray],
    upload: Optional[Upload],
    offset: int,
) -> None:
    if rows is None:
        target[...] = source  # NumPy lets go of the GIL for this
    elif source.flags.c_contiguous:
        source.take(rows, 0, target, "clip")  # any other mode goes through a buffer
    else:
        target[...] = source[rows]
    if upload:
        upload.stream.upload(upload.address + offset, target.reshape(-1))
