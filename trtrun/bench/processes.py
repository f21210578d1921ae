"""Work in fresh processes: to time a start, to compile side by side, and to survive a crash."""

import contextlib
import logging
import traceback
from multiprocessing.connection import Connection
from typing import Any, Callable, List, Optional, Sequence, Tuple

from trtrun.errors import Error
from trtrun.support.processes import Child

logger = logging.getLogger(__name__)

_EXIT_SECONDS = 20


class Worker:
    """A new Python process that calls `function(pause, *arguments)`.

    `pause()` hands control to the parent: its `wait()` returns, and the worker sleeps until
    `resume()`. What the function returns is the value of the last `wait()`.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._child = Child(f"{__name__}:_serve", faulthandler=True)
        self._child.send((function, arguments))
        self._finished = False

    def wait(self, seconds: Optional[float] = None) -> Any:
        """Wait for the next pause or for the result. Any failure is an `Error`."""
        if not self._child.poll(seconds):
            raise Error("it took too long and was stopped.")
        received = self._child.receive()
        if received is None:
            self._child.wait(_EXIT_SECONDS)
            raise Error(f"its process died with status {self._child.status}.")
        kind, value = received
        self._finished = kind != "paused"
        if kind == "raised":
            raise value
        return value

    def resume(self) -> None:
        self._child.send(None)

    def close(self) -> None:
        if self._finished:
            self._child.wait(_EXIT_SECONDS)
        self._child.close()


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


def _serve(connection: Connection) -> None:
    def pause() -> None:
        connection.send(("paused", None))
        connection.recv()

    try:
        function, arguments = connection.recv()
        connection.send(("returned", function(pause, *arguments)))
    except KeyboardInterrupt:
        pass  # the parent heard it too, and reports it
    except Exception as error:
        failure = error if isinstance(error, Error) else Error(describe_failure(error))
        with contextlib.suppress(OSError):  # the parent has gone
            connection.send(("raised", failure))
