"""Runs a function in a new Python process, whose memory comes back and whose crash is survived.

The child is a new interpreter: a fork cannot use CUDA, and multiprocessing would run the user's
script again.
"""

import contextlib
import ctypes
import importlib
import os
import signal
import subprocess
import sys
import time
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, List, Mapping, Optional

_PROGRAM = """\
import sys
sys.path[:] = sys.argv[5:]  # before any import: -c puts the current folder first
import signal
if sys.argv[4] == "True":  # before the slow imports
    signal.signal(signal.SIGINT, signal.SIG_IGN)
from trtrun.support.processes import _enter
_enter(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
"""
# Found now, in case the program changes its folder or sys.path later.
_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_OUTPUT_BYTES = 1 << 20
_PR_SET_PDEATHSIG = 1


class Child:
    """A process that calls `entry`, a "module:function", with its end of a `Connection`.

    On Linux it dies with the thread that started it. `environment` is added to this process's.
    `stdout` and `stderr` are as in `subprocess`; one may be PIPE, which is collected in `output`.
    With `faulthandler`, a crash prints the Python stack. With `ignore_ctrl_c`, only the parent
    acts on Ctrl-C.
    """

    def __init__(
        self,
        entry: str,
        *,
        environment: Optional[Mapping[str, str]] = None,
        stdout: Optional[int] = None,
        stderr: Optional[int] = None,
        faulthandler: bool = False,
        ignore_ctrl_c: bool = False,
    ) -> None:
        self.output = bytearray()  # the end of what it has printed
        python = [sys.executable or "python3", *(["-X", "faulthandler"] if faulthandler else [])]
        paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
        self._connection, far_end = Pipe()
        with far_end:
            arguments = [entry, far_end.fileno(), os.getpid(), ignore_ctrl_c, *paths, _PACKAGE_ROOT]
            self._process = subprocess.Popen(
                [*python, "-c", _PROGRAM, *map(str, arguments)],
                env={**os.environ, **environment} if environment else None,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[far_end.fileno()],
            )
        self._pipe: Any = self._process.stdout or self._process.stderr

    @property
    def status(self) -> int:
        """The exit status, or minus the signal that ended it. Valid after `wait` or `close`."""
        return self._process.returncode

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # the child has died, which the next receive() shows
            self._connection.send(message)

    def poll(self, seconds: Optional[float] = None) -> bool:
        """Wait until `receive` will not block, collecting output. False if `seconds` pass first."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while True:
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            sources: List[Any] = [self._connection, *filter(None, [self._pipe])]
            ready = wait(sources, left)
            if self._pipe in ready:
                self._collect()
            if self._connection in ready or left == 0:
                return self._connection in ready

    def receive(self) -> Any:
        """Return the child's next message, or None if it has died."""
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            return None

    def wait(self, seconds: float) -> bool:
        """Wait for the child to exit, collecting output. False if `seconds` pass first."""
        deadline = time.monotonic() + seconds
        while self._pipe and time.monotonic() < deadline:
            if wait([self._pipe], deadline - time.monotonic()):
                self._collect()
        try:
            self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            return False
        return True

    def close(self) -> None:
        """Kill the child if it still runs. It is safe to call again."""
        self._process.kill()
        self._process.wait()
        self._connection.close()
        if self._pipe:
            self._pipe.close()

    def _collect(self) -> None:
        chunk = os.read(self._pipe.fileno(), 1 << 16)
        self.output += chunk
        del self.output[:-_OUTPUT_BYTES]
        if not chunk:
            self._pipe.close()
            self._pipe = None


def die_first_without_memory() -> None:
    """Ask Linux to kill this process before any other when memory runs out."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def signal_name(number: int) -> str:
    return {known.value: known.name for known in signal.Signals}.get(number, f"signal {number}")


def _enter(entry: str, descriptor: int, parent: int) -> None:
    """Start the child's work. `_PROGRAM` calls this."""
    with contextlib.suppress(AttributeError):  # only Linux has prctl
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != parent:  # it died before the call above
        os._exit(1)
    module, function = entry.split(":")
    getattr(importlib.import_module(module), function)(Connection(descriptor))
