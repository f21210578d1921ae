"""Calls a function in a process of its own, so that a crash or a hang becomes an answer."""

import importlib
import json
import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Iterable, List, Mapping, NamedTuple, Optional, TypeVar

from trtrun.errors import Error
from trtrun.support import board
from trtrun.support.units import GIB

T = TypeVar("T")
R = TypeVar("R")

_MEMORY_PER_CHILD = 2 * GIB  # CUDA, TensorRT and a build, with room to spare
_MARK = "\ntrtrun-doctor-answer:"  # native libraries print to standard output too
_START = (  # the path comes before any import, since -c puts the current folder first
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from trtrun.doctor.isolation import _answer; _answer(sys.argv[1])"
)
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
    """Run a module-level function whose arguments and result are JSON."""
    request = json.dumps([function.__module__, function.__name__, arguments])
    try:
        child = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", _START, request, *map(str, sys.path)],
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired as hang:
        return Outcome(None, f"hung: no answer in {timeout:g} s", _tail(hang.stderr or b""))
    except OSError as error:
        return Outcome(None, f"could not start: {error}")
    _, answered, answer = child.stdout.decode("ascii", "replace").rpartition(_MARK)
    value, failure = json.loads(answer.splitlines()[0]) if answered else (None, "")
    if not failure and (child.returncode or not answered):
        failure = _describe_end(child.returncode) + (" as the process exited" if answered else "")
    return Outcome(value, failure, _tail(child.stderr))


def side_by_side(function: Callable[[T], R], items: Iterable[T]) -> List[R]:
    """`function` of each item, as many at once as the cores and the free memory allow."""
    workers = min(os.cpu_count() or 1, board.available_memory() // _MEMORY_PER_CHILD)
    with ThreadPoolExecutor(max(workers, 1)) as pool:
        return list(pool.map(function, items))


def _describe_end(status: int) -> str:
    if status == -signal.SIGKILL:
        return "killed, most likely for lack of memory"
    if status < 0:
        names = {int(known): known.name for known in signal.Signals}
        return f"crashed with {names.get(-status, f'signal {-status}')}"
    return f"ended with status {status}"


def _tail(stderr: bytes) -> str:
    """The last lines; after a crash, the first of its report, which name the call that died."""
    lines = [line for line in stderr.decode("ascii", "replace").splitlines() if line.strip()]
    fatal = [index for index, line in enumerate(lines) if line.startswith("Fatal Python error")]
    start = max(fatal[0] - 3, 0) if fatal else -_LINES_KEPT
    return "\n".join(line[:200] for line in lines[start:][:_LINES_KEPT])


def _answer(request: str) -> None:
    module, name, arguments = json.loads(request)
    logging.basicConfig(format="%(message)s")
    value, failure = None, ""
    try:
        value = getattr(importlib.import_module(module), name)(*arguments)
    except Error as error:
        failure = str(error)
    except Exception as error:
        logging.exception("")
        failure = f"{type(error).__name__}: {error}"
    print(_MARK + json.dumps([value, failure]), flush=True)
