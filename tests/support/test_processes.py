import contextlib
import os
import signal
import subprocess
import sys

import pytest

from trtrun.support.processes import Child


def flood(connection):
    sys.stdout.write("x" * 3_000_000)
    sys.stdout.flush()
    connection.send(connection.recv() * 2)
    print("last words")


def echo(connection):
    connection.send("ready")
    connection.send(connection.recv())


def test_a_child_that_fills_its_pipe_still_answers_and_its_last_output_is_kept():
    with contextlib.closing(Child(f"{__name__}:flood", stdout=subprocess.PIPE)) as child:
        child.send(21)
        assert child.poll(60) and child.receive() == 42
        assert child.wait(60) and child.status == 0
    assert len(child.output) == 1 << 20 and child.output.endswith(b"xlast words\n")


@pytest.mark.parametrize("ignore, answer", [(True, "alive"), (False, None)])
def test_ctrl_c_reaches_a_child_unless_it_is_left_to_the_parent(ignore, answer):
    # A shell's background job starts with SIGINT ignored, which a child would inherit.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    child = Child(f"{__name__}:echo", stderr=subprocess.DEVNULL, ignore_ctrl_c=ignore)
    signal.signal(signal.SIGINT, before)
    with contextlib.closing(child):
        assert child.receive() == "ready"
        assert not child.poll(0)
        os.kill(child._process.pid, signal.SIGINT)
        child.send("alive")
        assert child.receive() == answer
