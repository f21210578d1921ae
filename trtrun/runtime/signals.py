"""Help for code that a signal may cut into at any point: by raising, or by calling it again."""

import contextlib
import sys
import threading
from typing import Any, Optional

_FUTURES = "concurrent.futures._base"
_HOLD_LOCKS = (
    "trtrun.backends.",
    "trtrun.cuda.",
    "trtrun.runtime.",
    "trtrun.vision.gpu.pipeline",
    "trtrun.vision.segmentation.kept_frames",
)


class _ThisThread(threading.local):
    # A worker runs callbacks. It waits for no Engine's queue, whose worker may be waiting for it.
    is_worker = False


this_thread = _ThisThread()


class Bell:
    """Wakes one waiter, or else the next to wait.

    Ringing is one step. A Condition's `notify` is several, and loses a later wake-up if Ctrl-C
    comes between them.
    """

    def __init__(self) -> None:
        self._silence = threading.Lock()
        self._silence.acquire()

    def ring(self) -> None:
        try:
            if self._silence.locked():
                self._silence.release()
        except RuntimeError:  # another thread rang it meanwhile
            pass

    def wait(self, seconds: Optional[float]) -> None:
        self._silence.acquire(timeout=-1 if seconds is None else max(seconds, 0))


def release_if_held(lock: Any) -> None:
    """For an RLock, after an exception: one that comes as a `with` block ends skips its exit."""
    with contextlib.suppress(RuntimeError):
        lock.release()


def is_on_top_of_a_call() -> bool:
    """Whether the caller was called from inside any Engine's work, as a handler or callback is.

    That work may hold a lock that another Engine needs too. On the main thread a Future's methods
    count as well, since a handler there may hold its lock.
    """
    on_main = threading.current_thread() is threading.main_thread()
    frame: Any = sys._getframe(1).f_back
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_HOLD_LOCKS) or (module == _FUTURES and on_main):
            return True
        frame = frame.f_back
    return False
