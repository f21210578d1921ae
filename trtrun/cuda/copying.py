"""Large host copies, shared among a few cores: one core cannot fill the memory bus."""

import contextlib
import functools
import os
import queue
import threading
from collections import deque
from time import perf_counter
from typing import Any, Callable, Deque, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.cuda.device import Device, Stream

_KIB = 1024
_HEAD_START_BYTES = 512 * _KIB  # what the caller copies while a helper wakes, and reports back
_LEAST_SHARE_BYTES = 256 * _KIB
_SLICE_BYTES = 768 * _KIB  # each is sent while the next is copied
_MOST_CORES = 4
_TIMES_KEPT = 3
_CALLS_BETWEEN_TRIALS = 128  # of the slower way, in case that has changed

LARGE_BYTES = _HEAD_START_BYTES + 2 * _LEAST_SHARE_BYTES  # a smaller copy is done in one go

Span = Tuple[int, int]


class Upload(NamedTuple):
    """Where the target, which is pinned and contiguous, goes on to."""

    device: Device
    stream: Stream
    address: int


class _Share:
    """Whoever comes first copies it, so a helper that is slow to wake delays nobody."""

    def __init__(self, move: Callable[[int, int], None], spans: Sequence[Span]) -> None:
        self._move: Any = move
        self._spans = list(spans)
        self._lock = threading.Lock()

    def copy(self, device: Optional[Device] = None) -> None:
        with self._lock:
            if self._spans and device:
                with device.active():
                    self._copy_spans()
            else:
                self._copy_spans()

    def cancel(self) -> None:
        with self._lock:
            self._spans, self._move = [], None

    def _copy_spans(self) -> None:
        while self._spans:
            self._move(*self._spans[0])
            del self._spans[0]
        self._move = None  # an idle helper must not keep the arrays alive


class _Crew:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.shares: Any = getattr(queue, "SimpleQueue", queue.Queue)()
        self.size = 0
        self.last_caller = threading.get_ident()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
        with contextlib.suppress(RuntimeError):  # no memory for a thread
            while self.size < min(cores, _MOST_CORES) - 1:
                threading.Thread(target=self._help, name="trtrun-copy", daemon=True).start()
                self.size += 1

    def is_free_for_caller(self) -> bool:
        """Callers on several threads keep the cores busy by themselves."""
        last, self.last_caller = self.last_caller, threading.get_ident()
        return self.size > 0 and last == threading.get_ident()

    def _help(self) -> None:
        while True:
            with contextlib.suppress(Exception):  # the caller tries what is left, and raises
                _Share.copy(*self.shares.get())


class _Contest:
    """Whether sharing pays at one size. That depends on the board, and on what else it runs."""

    def __init__(self) -> None:
        self._seconds: List[Deque[float]] = [deque(maxlen=_TIMES_KEPT) for _ in range(2)]
        self._calls = 0

    def sharing_is_next(self) -> bool:
        self._calls += 1
        alone, shared = map(sorted, self._seconds)
        if min(len(alone), len(shared)) < _TIMES_KEPT:
            return len(shared) <= len(alone)
        pays = shared[_TIMES_KEPT // 2] < alone[_TIMES_KEPT // 2]
        return pays != (self._calls % _CALLS_BETWEEN_TRIALS == 0)

    def note(self, was_shared: bool, seconds: float) -> None:
        self._seconds[was_shared].append(seconds)


_crew: Optional[_Crew] = None


def copy_into(
    target: np.ndarray,
    source: np.ndarray,
    upload: Optional[Upload] = None,
    rows: Optional[np.ndarray] = None,
) -> None:
    """`target[...] = source`, or `source[rows]`. With `upload`, the transfer is queued too."""
    if target.nbytes < LARGE_BYTES and upload is None and rows is None:
        target[...] = source
        return
    if rows is None and not (target.flags.c_contiguous and source.flags.c_contiguous):
        _copy_strided(target, source)
        if upload:
            upload.stream.upload(upload.address, target.reshape(-1))
        return
    if rows is None:
        target, source = target.reshape(-1), source.reshape(-1)

    def move(start: int, stop: int) -> None:
        part = target[start:stop]
        if rows is None:
            part[...] = source[start:stop]  # NumPy lets go of the GIL for this
        elif source.flags.c_contiguous:
            source.take(rows[start:stop], 0, part, "clip")  # any other mode goes through a buffer
        else:
            part[...] = source[rows[start:stop]]
        if upload:
            upload.stream.upload(upload.address + start * target.strides[0], part.reshape(-1))

    _share_out(move, target, upload)


def _copy_strided(target: np.ndarray, source: np.ndarray) -> None:
    axis = target.shape.index(max(target.shape))
    target, source = target.swapaxes(0, axis), source.swapaxes(0, axis)

    def move(start: int, stop: int) -> None:
        target[start:stop] = source[start:stop]

    _share_out(move, target, None)


def _share_out(
    move: Callable[[int, int], None], target: np.ndarray, upload: Optional[Upload]
) -> None:
    if target.nbytes < LARGE_BYTES:
        move(0, len(target))
        return
    crew = _hire()
    contest = _contest(target.nbytes >> 18) if crew.is_free_for_caller() else None
    is_shared = contest is not None and contest.sharing_is_next()
    began = perf_counter()
    plan = _plan(len(target), target.nbytes, crew.size * is_shared, upload is not None)
    own, *others = [_Share(move, spans) for spans in plan]
    try:
        for share in others:
            crew.shares.put((share, upload and upload.device))
        own.copy()
        for share in reversed(others):
            share.copy()
    except BaseException:  # no helper may write after the target is freed
        for share in others:
            share.cancel()
        raise
    if contest:
        contest.note(is_shared, perf_counter() - began)


@functools.lru_cache(maxsize=64)
def _contest(size: int) -> _Contest:
    return _Contest()


def _hire() -> _Crew:
    global _crew
    if _crew is None or _crew.pid != os.getpid():
        _crew = _Crew()
    return _crew


@functools.lru_cache(maxsize=64)
def _plan(length: int, nbytes: int, helpers: int, in_slices: bool) -> List[List[Span]]:
    """The spans of the first axis that each thread copies, the caller first."""
    shared_bytes = nbytes - _HEAD_START_BYTES
    helpers = min(helpers, shared_bytes // _LEAST_SHARE_BYTES - 1)
    share = length * shared_bytes // nbytes // (helpers + 1)
    edges = [0, *(length - share * count for count in range(helpers, -1, -1))]
    plan = []
    for start, stop in zip(edges, edges[1:]):
        slices = max(round((stop - start) * nbytes / length / _SLICE_BYTES) * in_slices, 1)
        cuts = sorted({start + (stop - start) * index // slices for index in range(slices + 1)})
        plan.append(list(zip(cuts, cuts[1:])))
    return plan
