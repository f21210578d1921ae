"""Finishes recordings when SIGHUP or SIGTERM ends a program that does not handle them."""

import contextlib
import ctypes
import logging
import os
import signal
import threading
from typing import Any, Dict, Iterator, List, Sequence

import numpy as np

from trtrun.errors import Error
from trtrun.media.sink import Sink

logger = logging.getLogger("trtrun.vision")

_SIGNALS = (signal.SIGHUP, signal.SIGTERM)
# `signal.getsignal` misses a handler that C code has set, as rclpy's does.
_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


class _ThisThread(threading.local):
    is_busy = False  # in a recording's `write` or `close`, which a handler must not interrupt
    pending = 0  # the signal that came meanwhile


_this_thread = _ThisThread()
_recordings: List["FinishedOnSignal"] = []
_taken: Dict[int, int] = {}  # the signals handled here, and the C handler that each got


class FinishedOnSignal(Sink):
    """Closes `sink` before those signals end the process. A program's own handlers are left be."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._lock = threading.RLock()
        self._process = 0  # the one that writes, which may be a child of this one
        _recordings.append(self)
        for number in _settable_signals():
            if _c_handler(number) is None:  # SIG_DFL
                signal.signal(number, _finish_and_die)
                _taken[number] = _c_handler(number)

    def write(self, image: np.ndarray, title: str) -> None:
        with self._uninterrupted():
            self._process = self._process or os.getpid()
            self._sink.write(image, title)
            self.is_open = self._sink.is_open

    def close(self) -> None:
        with self._uninterrupted():
            try:
                self._finish()
            finally:
                _recordings.remove(self)
                for number in () if _recordings else filter(_is_ours, _settable_signals()):
                    signal.signal(number, signal.SIG_DFL)

    def _finish(self) -> None:
        if self._process == os.getpid():  # a forked child must not touch its parent's file
            self._sink.close()

    @contextlib.contextmanager
    def _uninterrupted(self) -> Iterator[None]:
        was_busy = _this_thread.is_busy
        try:
            _this_thread.is_busy = True
            with self._lock:
                yield
        finally:
            _this_thread.is_busy = was_busy
            if _this_thread.pending and not was_busy:
                _die(_this_thread.pending)


def _settable_signals() -> Sequence[int]:
    return _SIGNALS if threading.current_thread() is threading.main_thread() else ()


def _is_ours(number: int) -> bool:
    is_pythons = _taken.get(number) in (None, _c_handler(number))
    return is_pythons and signal.getsignal(number) is _finish_and_die


def _finish_and_die(number: int, frame: Any) -> None:
    if not _is_ours(number):
        return  # a later handler, such as ROS's, passes the signal on, but means to go on
    if _this_thread.is_busy:
        _this_thread.pending = number
    else:
        _die(number)


def _die(number: int) -> None:
    _this_thread.is_busy = True  # a terminal that hangs up sends its signal twice
    try:
        for recording in [each for each in _recordings if each._process == os.getpid()]:
            recording._lock.acquire()  # and keep it, so that no thread writes again
            try:
                recording._finish()
            except Error as error:
                logger.error("%s", error)
    finally:
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        os._exit(128 + number)  # a container's first process does not get its own signals
