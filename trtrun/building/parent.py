"""Running a build in a child process: its memory comes back, and its death is only an error.

The child is a new interpreter. A fork cannot use CUDA, and multiprocessing would run the user's
script again.
"""

import contextlib
import logging
import os
import signal
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Iterable, List, Optional

from trtrun.backends.tensorrt.job import Built, Job, RetryableError
from trtrun.backends.tensorrt.refusals import SWAP_ADVICE
from trtrun.building.progress import Progress
from trtrun.errors import BuildError

_PROGRAM = """\
import sys
sys.path[:] = sys.argv[3:]  # before any import: -c puts the current folder first
import signal
signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
from trtrun.building.child import main
main(int(sys.argv[1]), int(sys.argv[2]))
"""
# Found now, in case the program changes its folder or sys.path before it builds.
_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_OUTPUT_KEPT = 2000
_SECONDS_TO_EXIT = 10
_SECONDS_PER_TICK = 0.5


def build_in_child(job: Job, samples: Iterable[Any] = ()) -> Built:
    output = bytearray()
    connection, far_end = Pipe()
    with connection, Progress(job.label) as progress:
        with far_end:
            process = _start(far_end.fileno())
        try:
            result = _serve(process, connection, job, samples, progress, output)
            with contextlib.suppress(subprocess.TimeoutExpired):
                output += process.communicate(timeout=_SECONDS_TO_EXIT)[0]
        finally:
            process.kill()
            process.wait()
            assert process.stdout
            process.stdout.close()
        if isinstance(result, Built):
            return result
        raise _failure(job.label, result, process.returncode, output)


def _start(descriptor: int) -> "subprocess.Popen[bytes]":
    paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
    arguments = [str(descriptor), str(os.getpid()), *paths, _PACKAGE_ROOT]
    try:
        return subprocess.Popen(
            [sys.executable or "python3", "-c", _PROGRAM, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[descriptor],
        )
    except OSError as error:
        raise BuildError(f"cannot start Python for the build: {error}.") from None


def _serve(
    process: "subprocess.Popen[bytes]",
    connection: Connection,
    job: Job,
    samples: Iterable[Any],
    progress: Progress,
    output: bytearray,
) -> Any:
    """Answer the child until it sends its result or its error. None if it dies first."""
    assert process.stdout
    printed = process.stdout.fileno()
    sources: List[Any] = [connection, printed]
    remaining = enumerate(samples, 1)
    _send(connection, (logging.getLogger("trtrun.tensorrt").getEffectiveLevel(), job))
    while True:
        ready = wait(sources, _SECONDS_PER_TICK)
        progress.tick()
        if printed in ready:
            chunk = os.read(printed, 1 << 16)
            output[:] = (output + chunk)[-_OUTPUT_KEPT:]
            if not chunk:
                sources.remove(printed)
        if connection not in ready:
            continue
        try:
            kind, content = connection.recv()
        except (EOFError, OSError):
            return None
        if kind == "log":
            name, level, message = content
            if logging.getLogger(name).isEnabledFor(level):
                progress.clear()
                logging.getLogger(name).log(level, "%s", message)
        elif kind == "stage":
            progress.stage = content
        elif kind == "sample":
            number, sample = next(remaining, (0, None))
            progress.stage = f"calibrating on sample {number}" if number else "optimizing"
            _send(connection, sample)
        else:
            return content


def _send(connection: Connection, message: Any) -> None:
    with contextlib.suppress(OSError):  # the child has died, which the next read shows
        connection.send(message)


def _failure(label: str, error: Optional[Exception], status: int, output: bytearray) -> Exception:
    if error is not None and not isinstance(error, MemoryError):
        return error
    printed = output[-_OUTPUT_KEPT:].decode(errors="replace").strip()
    if error is not None or "bad_alloc" in printed:
        return BuildError(f"the build of {label} ran out of memory. {SWAP_ADVICE}")
    if status == -signal.SIGKILL:
        return BuildError(
            f"the build of {label} was killed, as Linux does to a process when it is out of "
            f"memory. {SWAP_ADVICE}"
        )
    names = {-member.value: member.name for member in signal.Signals}
    how = f"crashed with {names[status]}" if status in names else f"exited with status {status}"
    last_words = f" It printed:\n{printed}" if printed else ""
    return RetryableError(
        f"the build of {label} {how}. To see the last step that TensorRT took, set the logger "
        f"'trtrun.tensorrt' to DEBUG.{last_words}"
    )
