"""Functions for a child process to go wrong in. The imports are few, so that it starts fast."""

import atexit
import os
import resource
import signal
import sys
import time

from trtrun.errors import DeviceError


def _die(number):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), number)


def chatter(value):
    sys.stdout.buffer.write(b"[TRT] \xff no newline")
    atexit.register(os.write, 1, b"and more at exit\n")
    return [value, os.environ["DOCTOR_TEST"]]


def segfault():
    _die(signal.SIGSEGV)


def run_out_of_memory():
    _die(signal.SIGKILL)


def abort_at_exit():
    atexit.register(_die, signal.SIGABRT)


def leave_quietly():
    os._exit(0)


def refuse():
    raise DeviceError("no such GPU")


def have_a_bug():
    return {}["key"]


def hang():
    time.sleep(60)
