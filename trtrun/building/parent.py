"""Runs a build in a child process, so that its memory comes back and its death is only an error."""

import contextlib
import logging
import signal
import subprocess
from typing import Any, Iterable, Optional

from trtrun.backends.tensorrt.diagnostics import SWAP_ADVICE
from trtrun.backends.tensorrt.job import Built, Job, RetryableError
from trtrun.building.progress import Progress
from trtrun.errors import BuildError
from trtrun.support.processes import Child, signal_name

_OUTPUT_KEPT = 2000
_SECONDS_TO_EXIT = 10
_SECONDS_PER_TICK = 0.5


def build_in_child(job: Job, samples: Iterable[Any] = ()) -> Built:
    with Progress(job.label) as progress:
        with contextlib.closing(_start()) as child:
            result = _serve(child, job, samples, progress)
            child.wait(_SECONDS_TO_EXIT)
        if isinstance(result, Built):
            return result
        raise _failure(job.label, result, child.status, child.output)


def _start() -> Child:
    try:
        return Child(
            "trtrun.building.child:main",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            ignore_ctrl_c=True,
        )
    except OSError as error:
        raise BuildError(f"cannot start Python for the build: {error}.") from None


def _serve(child: Child, job: Job, samples: Iterable[Any], progress: Progress) -> Any:
    """Answer the child until it sends its result or its error. Return None if it dies first."""
    remaining = enumerate(samples, 1)
    child.send((logging.getLogger("trtrun.tensorrt").getEffectiveLevel(), job))
    while True:
        has_message = child.poll(_SECONDS_PER_TICK)
        progress.tick()
        if not has_message:
            continue
        received = child.receive()
        if received is None:
            return None
        kind, content = received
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
            child.send(sample)
        else:
            return content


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
    how = f"crashed with {signal_name(-status)}" if status < 0 else f"exited with status {status}"
    last_words = f" It printed:\n{printed}" if printed else ""
    return RetryableError(
        f"the build of {label} {how}. To see the last step that TensorRT took, set the logger "
        f"'trtrun.tensorrt' to DEBUG.{last_words}"
    )
