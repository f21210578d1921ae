"""What a queued call's caller waits on."""

import threading
from concurrent.futures import Future
from typing import Any

from trtrun.runtime.batching import Outputs
from trtrun.runtime.signals import release_if_held

_NOTIFIED = "CANCELLED_AND_NOTIFIED"  # only wait() shows this state, and Ctrl-C can wedge wait()


class CallFuture(Future):
    is_cancelled = False  # read with no lock, which Ctrl-C could leave held

    def cancel(self) -> bool:
        self.is_cancelled = super().cancel()
        return self.is_cancelled

    def drop(self, was_interrupted: bool = False) -> None:
        """Cancel a call that has left the queue, so that `wait()` sees it too."""
        if was_interrupted:
            release_if_held(self._condition)
        if self.cancel() and self._state != _NOTIFIED:
            self.set_running_or_notify_cancel()


class Waiter:
    """What `infer` needs of a Future, at a fraction of the cost."""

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
