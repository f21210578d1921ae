"""Child processes, in this Python or in the distribution's, which has GStreamer and ROS."""

import contextlib
import os
import socket
import subprocess
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def system_python():
    python = os.environ.get("TRTRUN_TEST_SYSTEM_PYTHON")
    if not python:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("TRTRUN_TEST_SYSTEM_PYTHON names no Python with GStreamer and ROS; see .ci/run")
    return python


def environment(**extra):
    unwanted = ("DISPLAY", "WAYLAND_DISPLAY", "LD_LIBRARY_PATH", "QT_", "ROS_")  # cv2 sets some
    kept = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    return {**kept, "PYTHONPATH": str(ROOT), "no_proxy": "127.0.0.1", **extra}


@contextlib.contextmanager
def started(*command, stderr=None, **variables):
    process = subprocess.Popen(
        [str(word) for word in command],
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=environment(**variables),
        encoding="utf-8",
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def run(*command, **variables):
    """(exit code, stdout, stderr)"""
    with started(*command, stderr=subprocess.PIPE, **variables) as process:
        out, err = process.communicate(timeout=300)
    return process.returncode, out, err


def run_code(python, code, *args, **variables):
    """The last line that a program prints. It must succeed."""
    status, out, err = run(python, "-c", textwrap.dedent(code), *args, **variables)
    assert status == 0, err
    return out.splitlines()[-1]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
