"""The futures that the callers of queued calls wait on."""

import contextlib
import functools
import inspect
import threading
import traceback
from concurrent.futures import Future, wait
from typing import Any, Callable

from trtrun.runtime.queue.batching import Outputs
from trtrun.support.signals import release_if_held


def may_hold_a_future() -> bool:
    """Whether a signal handler has interrupted `concurrent.futures`, which may hold a lock.

    `wait()` and `as_completed()` lock our futures from outside, where no marker can be set.
    """
    is_main = threading.current_thread() is threading.main_thread()
    frames = traceback.walk_stack(inspect.currentframe())
    return is_main and any(frame.f_globals is wait.__globals__ for frame, _ in frames)


def _guarded(method: Callable[..., Any]) -> Any:
    """Wrap a Future's method so that Ctrl-C cannot leave the Future's lock held.

    In a loop that polls `done()` that happens often, and the worker and `close()` would then wait
    for ever. The lock has no public name.
    """

    @functools.wraps(method)
    def guarded(future: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return method(future, *arguments, **options)
        except (KeyboardInterrupt, SystemExit):
            release_if_held(future._condition)
            raise

    return guarded


class CallFuture(Future):
    """The Future that `submit` returns."""

    is_cancelled = False  # for the queue to read without the lock

    add_done_callback = _guarded(Future.add_done_callback)
    cancelled = _guarded(Future.cancelled)
    done = _guarded(Future.done)
    exception = _guarded(Future.exception)
    result = _guarded(Future.result)
    running = _guarded(Future.running)

    @_guarded
    def cancel(self) -> bool:
        self.is_cancelled = super().cancel()
        return self.is_cancelled

    @_guarded
    def drop(self) -> None:
        """Cancel a call that has left the queue, and tell `wait()`. It may be repeated."""
        if self.cancel():
            with contextlib.suppress(RuntimeError):  # Ctrl-C came just after the first time
                self.set_running_or_notify_cancel()


class Waiter:
    """A cheap substitute for a Future, for an `infer` call that waits for its batch."""

    is_cancelled = False

    def __init__(self) -> None:
        self._outcome: Any = None
        self._done = threading.Lock()
        self._done.acquire()

    def set_running_or_notify_cancel(self) -> bool:
        return True

    def set_result(self, outcome: Any) -> None:
        self._outcome = outcome
        self._done.release()

    set_exception = set_result

    def result(self) -> Outputs:
        self._done.acquire()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome
