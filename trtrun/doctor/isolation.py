"""Calls a function in a process of its own, so that a crash or a hang becomes an answer."""

import contextlib
import logging
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, Callable, Iterable, List, Mapping, NamedTuple, Optional, TypeVar

from trtrun.errors import Error
from trtrun.support import board
from trtrun.support.processes import Child, signal_name
from trtrun.support.units import GIB

T = TypeVar("T")
R = TypeVar("R")

_MEMORY_PER_CHILD = 2 * GIB  # CUDA, TensorRT and a build, with room to spare
_LINES_KEPT = 12


class Outcome(NamedTuple):
    value: Any = None
    failure: str = ""  # empty if the function returned and its process ended cleanly
    log: str = ""  # the end of what the process wrote to standard error


def call(
    function: Callable[..., Any],
    *arguments: Any,
    environment: Optional[Mapping[str, str]] = None,
    timeout: float = 900,  # a Nano takes minutes over any build
) -> Outcome:
    """Call a module-level `function`, with `environment` added, for at most `timeout` seconds."""
    deadline = time.monotonic() + timeout
    try:
        child = Child(
            f"{__name__}:_answer",
            environment=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            faulthandler=True,
        )
    except OSError as error:
        return Outcome(None, f"could not start: {error}")
    with contextlib.closing(child):
        child.send((function, arguments))
        answer = child.receive() if child.poll(timeout) else None
        if not child.wait(max(deadline - time.monotonic(), 0)):
            return Outcome(None, f"hung: no answer in {timeout:g} s", _tail(child.output))
    value, failure = answer or (None, "")
    if not failure and (child.status or not answer):
        failure = _describe_end(child.status) + (" as the process exited" if answer else "")
    return Outcome(value, failure, _tail(child.output))


def side_by_side(function: Callable[[T], R], items: Iterable[T]) -> List[R]:
    """`function` of each item, as many at once as the cores and the free memory allow."""
    workers = min(os.cpu_count() or 1, board.available_memory() // _MEMORY_PER_CHILD)
    with ThreadPoolExecutor(max(workers, 1)) as pool:
        return list(pool.map(function, items))


def _describe_end(status: int) -> str:
    if status == -signal.SIGKILL:
        return "killed, most likely for lack of memory"
    return f"crashed with {signal_name(-status)}" if status < 0 else f"ended with status {status}"


def _tail(stderr: bytearray) -> str:
    """The last lines; after a crash, the first of its report, which name the call that died."""
    lines = [line for line in stderr.decode("ascii", "replace").splitlines() if line.strip()]
    fatal = [index for index, line in enumerate(lines) if line.startswith("Fatal Python error")]
    start = max(fatal[0] - 3, 0) if fatal else -_LINES_KEPT
    return "\n".join(line[:200] for line in lines[start:][:_LINES_KEPT])


def _answer(connection: Connection) -> None:
    logging.basicConfig(format="%(message)s")
    value, failure = None, ""
    try:
        function, arguments = connection.recv()
        value = function(*arguments)
    except Error as error:
        failure = str(error)
    except Exception as error:
        logging.exception("")
        failure = f"{type(error).__name__}: {error}"
    connection.send((value, failure))
