"""Large host copies: by the C code in copier/ where the install compiled it, else by NumPy."""

import functools
import importlib
import os
from typing import Any, NamedTuple, Optional

import numpy as np

from trtrun.cuda import libcuda
from trtrun.cuda.device import Stream
from trtrun.errors import InputError

try:
    copier: Any = importlib.import_module("trtrun.cuda._copier")
except ImportError:
    copier = None

LARGE_BYTES = 3 << 18  # below this, the copy is over before a helper thread has woken
_SMALL_BYTES = 1 << 16  # below this, NumPy is as fast
_MOST_THREADS = 4
_UPLOAD = "cuMemcpyHtoDAsync_v2"


class Upload(NamedTuple):
    """The stream and device address to upload a pinned target to. The device must be active."""

    stream: Stream
    address: int


def copy_into(
    target: np.ndarray,
    source: np.ndarray,
    upload: Optional[Upload] = None,
    rows: Optional[np.ndarray] = None,
) -> None:
    """Copy `source`, or `source[rows]`, into `target`. With `upload`, queue its transfer too.

    The target is contiguous. It must not overlap the source.
    """
    nbytes = target.nbytes
    if nbytes < _SMALL_BYTES or copier is None or source.dtype != target.dtype:
        _copy_with_numpy(target, source, rows)
        if upload:
            upload.stream.upload(upload.address, target.reshape(-1))
        return
    onward = (libcuda.address(_UPLOAD), upload.address, upload.stream.handle) if upload else ()
    status = copier.copy(target, source, rows, _helpers() if nbytes >= LARGE_BYTES else 0, *onward)
    if status:
        raise libcuda.failure(_UPLOAD, status)


def describe() -> str:
    if copier is None:
        return (
            "by NumPy, which is slower: install gcc and python3-dev, then reinstall trtrun "
            "(to run it inside a checkout, with pip install -e .)"
        )
    return f"compiled, on {_helpers() + 1} thread(s)"


@functools.lru_cache(maxsize=None)
def _helpers() -> int:
    wanted = os.environ.get("TRTRUN_COPY_THREADS") or str(_MOST_THREADS)
    if wanted not in map(str, range(1, _MOST_THREADS + 1)):
        raise InputError(f"TRTRUN_COPY_THREADS is {wanted!r}, but it takes 1 to {_MOST_THREADS}.")
    return min(len(os.sched_getaffinity(os.getpid())), int(wanted)) - 1


def _copy_with_numpy(target: np.ndarray, source: np.ndarray, rows: Optional[np.ndarray]) -> None:
    if rows is None:
        target[...] = source
    elif source.flags.c_contiguous:
        source.take(rows, 0, target, "clip")  # any other mode goes through a buffer
    else:
        target[...] = source[rows]
