"""ONNX Runtime in a child process, for checking a plan.

Some releases abort on a valid model, and Linux kills a process that takes too much memory. Neither
may end a program that only runs the plan.
"""

import subprocess
from multiprocessing.connection import Connection
from typing import Any, Callable, List, Mapping, Optional, Sequence

import numpy as np

from trtrun.backends import cpu
from trtrun.errors import DeviceError, Error, ModelError
from trtrun.support.processes import Child, die_first_without_memory, signal_name

_SECONDS_TO_EXIT = 10


class _DiedError(ModelError):
    """The child ended without an answer."""


class ChildSession:
    """An ONNX Runtime session for a model's bytes. It lasts no longer than the opening thread."""

    def __init__(self, model: bytes) -> None:
        try:
            self._start(model, optimize=True)
        except _DiedError:  # as 1.16's optimizer does on a LayerNormalization with no bias
            self._start(model, optimize=False)

    def run(
        self,
        names: Sequence[str],
        feed: Mapping[str, np.ndarray],
        summarize: Optional[Callable[[Any], Any]] = None,
    ) -> List[Any]:
        """Return the named tensors, or only what `summarize` makes of each in the child."""
        return list(self._ask(names, dict(feed), summarize))

    def close(self) -> None:
        self._child.close()

    def _start(self, model: bytes, optimize: bool) -> None:
        try:
            self._child = Child(
                f"{__name__}:_serve",
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                ignore_ctrl_c=True,
            )
        except OSError as error:
            raise DeviceError(f"cannot start Python for ONNX Runtime: {error}.") from None
        try:
            self._ask(model, optimize)
        except BaseException:
            self.close()
            raise

    def _ask(self, *request: Any) -> Any:
        child = self._child
        child.send(request)
        child.poll()
        reply = child.receive()
        if reply is None:
            if not child.wait(_SECONDS_TO_EXIT):
                child.close()
            how = signal_name(-child.status) if child.status < 0 else f"status {child.status}"
            last_words = child.output[-300:].decode(errors="replace")
            raise _DiedError(f"ONNX Runtime ended with {how} on this model. {last_words}".strip())
        error, answer = reply
        if error:
            raise error
        return answer


class ChildPlan(cpu.CpuPlan):
    """The CPU back end over a `ChildSession`."""

    def close(self) -> None:
        self._session.close()

    def _open(self, model: Any) -> Any:
        self.description = "ONNX Runtime in a child process"
        return ChildSession(model)


def _serve(connection: Connection) -> None:
    die_first_without_memory()
    try:
        session = cpu.open_session(*connection.recv())
    except Error as error:
        connection.send((error, None))
        return
    connection.send((None, None))
    while True:
        names, feed, summarize = connection.recv()
        try:
            results = session.run(names, feed)
            connection.send((None, list(map(summarize, results)) if summarize else results))
        except Exception as error:  # its exceptions have no common base, and do not pickle
            connection.send((ModelError(str(error)), None))
