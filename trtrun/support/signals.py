"""Help for code that a signal can interrupt anywhere, by raising or by closing an Engine."""

import contextlib
import functools
import threading
from typing import Any, Callable, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class _ThisThread(threading.local):
    # Set while the thread may hold a lock that `Engine.close()` waits for. A signal handler or a
    # finalizer that closes an Engine meanwhile must leave the closing to another thread.
    is_busy = False
    # A queue's worker runs callbacks. It waits for no queue, whose worker may be waiting for it.
    is_worker = False


this_thread = _ThisThread()


def defers_close(function: Function) -> Function:
    """Mark the thread as busy while `function` runs. `Lane.call` and `Device.active` do so too."""

    @functools.wraps(function)
    def marked(*arguments: Any, **options: Any) -> Any:
        was_busy = this_thread.is_busy
        try:  # not `finally`, which Ctrl-C could interrupt before its first line
            this_thread.is_busy = True
            result = function(*arguments, **options)
            this_thread.is_busy = was_busy
            return result
        except BaseException:
            this_thread.is_busy = was_busy
            raise

    return cast(Function, marked)


def release_if_held(lock: Any) -> None:
    """Release an RLock after an exception. Ctrl-C at the end of a `with` block skips its exit."""
    with contextlib.suppress(RuntimeError):
        lock.release()
