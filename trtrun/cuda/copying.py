"""Large host copies, shared among a few cores: one core cannot fill the memory bus."""

import os
import queue
import threading
from typing import Any, List, Optional, Tuple

import numpy as np

_LEAST_PIECE_BYTES = 384 * 1024  # below this, waking a thread costs more than it saves
_MOST_CORES = 4


class _Piece:
    """Whoever comes first copies it, so a helper that is slow to wake delays nobody."""

    def __init__(self, target: np.ndarray, source: np.ndarray) -> None:
        self._arrays: Optional[Tuple[np.ndarray, np.ndarray]] = (target, source)
        self._lock = threading.Lock()

    def copy(self) -> None:
        with self._lock:
            if self._arrays:
                self._arrays[0][...] = self._arrays[1]  # NumPy lets go of the GIL for this
                self._arrays = None

    def cancel(self) -> None:
        with self._lock:
            self._arrays = None


class _Crew:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.pieces: Any = getattr(queue, "SimpleQueue", queue.Queue)()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
        self.size = min(cores, _MOST_CORES)
        for _ in range(self.size - 1):
            threading.Thread(target=self._help, name="trtrun-copy", daemon=True).start()

    def _help(self) -> None:
        while True:
            self.pieces.get().copy()


_crew: Optional[_Crew] = None
_in_use = threading.Lock()


def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, for arrays of one shape."""
    # Callers on several threads keep the cores busy by themselves.
    if target.nbytes < 2 * _LEAST_PIECE_BYTES or _in_use.locked():
        target[...] = source
        return
    global _crew
    with _in_use:
        if _crew is None or _crew.pid != os.getpid():
            _crew = _Crew()
        pieces = _split(target, source, min(_crew.size, target.nbytes // _LEAST_PIECE_BYTES))
        try:
            for piece in pieces[1:]:
                _crew.pieces.put(piece)
            pieces[0].copy()
            for piece in pieces[:0:-1]:
                piece.copy()
        except BaseException:  # no helper may write after the target is freed
            for piece in pieces:
                piece.cancel()
            raise


def _split(target: np.ndarray, source: np.ndarray, count: int) -> List[_Piece]:
    if target.flags.c_contiguous and source.flags.c_contiguous:
        target, source = target.reshape(-1), source.reshape(-1)
    else:
        axis = target.shape.index(max(target.shape))
        target, source = target.swapaxes(0, axis), source.swapaxes(0, axis)
    step = -(-len(target) // count)
    return [_Piece(target[i : i + step], source[i : i + step]) for i in range(0, len(target), step)]
