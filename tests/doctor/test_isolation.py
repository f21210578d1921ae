import os
import sys
import threading

import pytest

from tests.doctor import misbehaving
from tests.doctor.boards import fake_board
from trtrun.doctor import isolation


def test_the_answer_is_found_among_native_output(monkeypatch, tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('the wrong module')")
    monkeypatch.setattr("sys.path", list(map(os.path.abspath, sys.path)))
    monkeypatch.chdir(tmp_path)
    outcome = isolation.call(misbehaving.chatter, {"a": 1}, environment={"DOCTOR_TEST": "set"})
    assert (outcome.value, outcome.failure) == ([{"a": 1}, "set"], "")


@pytest.mark.parametrize(
    ("function", "failure", "logged"),
    [
        (misbehaving.segfault, "crashed with SIGSEGV", "in segfault"),
        (misbehaving.run_out_of_memory, "killed, most likely for lack of memory", ""),
        (misbehaving.abort_at_exit, "crashed with SIGABRT as the process exited", "Aborted"),
        (misbehaving.leave_quietly, "ended with status 0", ""),
        (misbehaving.refuse, "no such GPU", ""),
        (misbehaving.have_a_bug, "KeyError: 'key'", "in have_a_bug"),
    ],
)
def test_every_bad_end_is_a_failure(function, failure, logged):
    outcome = isolation.call(function)
    assert outcome.failure == failure
    assert logged in outcome.log


def test_a_hang_is_ended():
    assert isolation.call(misbehaving.hang, timeout=0.2).failure == "hung: no answer in 0.2 s"


def test_a_nano_runs_one_child_at_a_time(monkeypatch, tmp_path):
    fake_board(monkeypatch, tmp_path, "32.7.1", ram=3956)
    assert len(set(isolation.side_by_side(lambda _: threading.get_ident(), range(20)))) == 1


def test_a_large_board_runs_them_together(monkeypatch, tmp_path):
    fake_board(monkeypatch, tmp_path, "36.4.3", ram=62000)
    monkeypatch.setattr("os.cpu_count", lambda: 12)
    meeting = threading.Barrier(3, timeout=30)
    assert sorted(isolation.side_by_side(lambda _: meeting.wait(), range(3))) == [0, 1, 2]
