"""A wake-up call between threads that Ctrl-C cannot leave half done."""

import threading
from typing import Optional


class Wakeup:
    """Wakes one waiting thread, or else the next one to wait.

    `notify` is one step. A Condition's is several, and loses a later wake-up if Ctrl-C comes
    between them.
    """

    def __init__(self) -> None:
        self._asleep = threading.Lock()
        self._asleep.acquire()

    def notify(self) -> None:
        try:
            if self._asleep.locked():
                self._asleep.release()
        except RuntimeError:  # another thread notified meanwhile
            pass

    def wait(self, seconds: Optional[float]) -> None:
        self._asleep.acquire(timeout=-1 if seconds is None else max(seconds, 0))
