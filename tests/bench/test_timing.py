import os
import threading

import numpy as np
import pytest

import trtrun
from trtrun.bench import timing
from trtrun.bench.peers.reference import WRONG, worst_error
from trtrun.bench.processes import in_fresh_processes


class Clock:
    """Time that passes only when a contender says so."""

    def __init__(self):
        self.now = 0.0
        self.log = []

    def perf_counter(self):
        return self.now

    def contender(self, name, rounds, seconds=0.0, inputs=((1, 3), (2, 4))):
        def call(cost):
            self.now += cost
            self.log.append(name)

        return timing.Contender(call, inputs, rounds, seconds)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "time", clock)
    return clock


def test_each_call_is_timed_and_the_data_changes_every_round(clock):
    times = timing.race({"a": clock.contender("a", 3), "b": clock.contender("b", 25)})
    assert times["a"].tolist() == [[1, 3], [2, 4], [1, 3]]
    assert times["b"].shape == (25, 2)
    assert timing.per_call(times["a"]) == 2


def test_contenders_take_turns_in_a_rotating_order(clock):
    timing.race({name: clock.contender(name, timing.BLOCKS, inputs=[[1]]) for name in "abc"})
    assert "".join(clock.log).startswith("abc" + "bca" + "cab" + "abc")


@pytest.mark.parametrize("rounds, seconds, expected", [(5, 40, 40), (70, 40, 70), (1, 0, 1)])
def test_count_and_duration_are_both_minimums(clock, rounds, seconds, expected):
    times = timing.race({"a": clock.contender("a", rounds, seconds, inputs=[[1]])})
    assert len(times["a"]) == expected


def test_calls_longer_than_a_block_do_not_stretch_the_run(clock):
    times = timing.race({"a": clock.contender("a", 1, seconds=10, inputs=[[4]])})
    assert len(times["a"]) == 3


@pytest.mark.parametrize("seconds, calls", [(0, 2), (9, 4), (11, 6)])
def test_warm_up_runs_whole_rounds(clock, seconds, calls):
    timing.warm_up(*clock.contender("a", 0)[:2], seconds)
    assert len(clock.log) == calls


def test_percentiles_tails_and_drift():
    ramp = np.arange(101.0)[:, None] / 1000
    assert timing.latency(ramp) == pytest.approx((50, 90, 99, 100))
    assert timing.tails(np.hstack([ramp, np.ones_like(ramp)])) == pytest.approx([1.98, 1])
    steady = np.ones((40, 2))
    steady[7] = 50
    assert timing.drift(steady) == 0
    steady[30:] = 1.25
    assert timing.drift(steady) == 0.25


def test_pinning_takes_in_running_threads_and_is_undone():
    before, go, seen = os.sched_getaffinity(0), threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait() and seen.append(os.sched_getaffinity(0)))
    thread.start()
    with timing.pinned([max(before)]):
        go.set()
        thread.join()
    assert seen == [{max(before)}]
    assert os.sched_getaffinity(0) == before


def test_the_error_is_the_worst_relative_norm():
    right = {"a": np.float32([3, 4]), "b": np.float32([100])}
    assert worst_error({"a": np.float32([3, 5]), "b": np.float32([101])}, right) == pytest.approx(
        0.2
    )
    for a in ([3, np.nan], [[3, 4]]):
        assert worst_error({**right, "a": np.float32(a)}, right) == WRONG
    assert worst_error({"a": right["a"]}, right) == WRONG


def test_a_fresh_process_returns_its_result_or_the_reason_for_none():
    assert in_fresh_processes([(os.getppid,), (divmod, 7, 2)]) == [os.getpid(), (3, 1)]
    with pytest.raises(trtrun.Error, match="ZeroDivisionError"):
        in_fresh_processes([(divmod, 1, 0)])
    with pytest.raises(trtrun.Error, match="died with status 3"):
        in_fresh_processes([(os._exit, 3)])
