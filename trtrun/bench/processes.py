"""Work in fresh processes: to time a start, to compile side by side, and to survive a crash."""

import contextlib
import ctypes
import faulthandler
import logging
import multiprocessing
import signal
import sys
import traceback
from typing import Any, Callable, List, Optional, Sequence, Tuple

from trtrun.errors import Error

logger = logging.getLogger(__name__)

_EXIT_SECONDS = 20
_PR_SET_PDEATHSIG = 1


class Worker:
    """A new Python process that calls `function(pause, *arguments)`.

    `pause()` hands control to the parent: its `wait()` returns, and the worker sleeps until
    `resume()`. What the function returns is the value of the last `wait()`.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        spawn = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._pipe, theirs = spawn.Pipe()
        self._process = spawn.Process(target=_serve, args=(theirs, function, arguments))
        self._process.start()
        theirs.close()
        self.finished = False

    def wait(self, seconds: Optional[float] = None) -> Any:
        """Wait for the next pause or for the result. Any failure is an `Error`."""
        if not self._pipe.poll(seconds):
            raise Error("it took too long and was stopped.")
        try:
            kind, value = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(_EXIT_SECONDS)
            raise Error(f"its process died with status {self._process.exitcode}.") from None
        self.finished = kind != "paused"
        if kind == "raised":
            raise value
        return value

    def resume(self) -> None:
        with contextlib.suppress(OSError):  # the next wait() reports a dead process
            self._pipe.send(None)

    def close(self) -> None:
        if not self.finished:
            self._process.terminate()
        self._pipe.close()
        self._process.join(_EXIT_SECONDS)
        self._process.terminate()


def in_fresh_processes(calls: Sequence[Tuple[Any, ...]]) -> List[Any]:
    """Make each (function, *arguments) call in a process of its own, all at once."""
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(contextlib.closing(Worker(_call, *call))) for call in calls]
        return [worker.wait() for worker in workers]


def describe_failure(error: Exception) -> str:
    """The message of an expected failure. Any other is logged with its traceback first."""
    if isinstance(error, Error):
        return str(error)
    logger.error("unexpected failure", exc_info=error)
    return "".join(traceback.format_exception_only(type(error), error)).strip()


def _call(pause: Callable[[], None], function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _serve(pipe: Any, function: Callable[..., Any], arguments: Tuple[Any, ...]) -> None:
    def pause() -> None:
        pipe.send(("paused", None))
        pipe.recv()

    faulthandler.enable()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))  # never outlive the parent
    try:
        pipe.send(("returned", function(pause, *arguments)))
    except KeyboardInterrupt:
        pass  # the parent heard it too, and reports it
    except Exception as error:
        failure = error if isinstance(error, Error) else Error(describe_failure(error))
        with contextlib.suppress(OSError):  # the parent has gone
            pipe.send(("raised", failure))
