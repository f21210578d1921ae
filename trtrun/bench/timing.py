"""The timing loops that every benchmark shares."""

import contextlib
import itertools
import os
import time
from typing import Any, Callable, Dict, Iterable, Iterator, List, NamedTuple, Optional, Sequence

import numpy as np

BLOCKS = 10  # how many turns each contender's time is cut into
UNSTEADY = 0.10  # the drift above which timings are called unsteady

Clock = Callable[[], float]
Round = Sequence[Any]  # the arguments of calls that are made one after the other


class Contender(NamedTuple):
    """One way to do the work. `call` returns only when the work is finished."""

    call: Callable[[Any], Any]
    inputs: Sequence[Round]  # taken in turn, so that no round sees the data of the one before
    rounds: int  # at least this many,
    seconds: float = 0.0  # and for at least this long


class Latency(NamedTuple):
    """Times in milliseconds."""

    median: float
    p90: float
    p99: float
    worst: float


def race(contenders: Dict[str, Contender], clock: Optional[Clock] = None) -> Dict[str, np.ndarray]:
    """Time the contenders in turns, so that a drifting clock or a busy neighbour hits all alike.

    Returns each one's seconds per call, with a row for each round.
    """
    names = list(contenders)
    feeds = {name: itertools.cycle(contenders[name].inputs) for name in names}
    rows: Dict[str, List[List[float]]] = {name: [] for name in names}
    spent = dict.fromkeys(names, 0.0)
    for block in range(BLOCKS):
        for place in range(len(names)):
            name = names[(block + place) % len(names)]
            call, _, rounds, seconds = contenders[name]
            rounds_due, seconds_due = (total * (block + 1) / BLOCKS for total in (rounds, seconds))
            while len(rows[name]) < rounds_due or spent[name] < seconds_due:
                rows[name].append(_time_round(call, next(feeds[name]), clock))
                spent[name] += sum(rows[name][-1])
    return {name: np.array(rows[name]) for name in names}


def _time_round(
    call: Callable[[Any], Any], arguments: Round, clock: Optional[Clock] = None
) -> List[float]:
    clock = clock or time.perf_counter
    times = []
    for argument in arguments:
        start = clock()
        call(argument)
        times.append(clock() - start)
    return times


def warm_up(call: Callable[[Any], Any], inputs: Sequence[Round], seconds: float) -> None:
    """Run one round, and then more until `seconds` have passed."""
    deadline = time.perf_counter() + seconds
    for arguments in itertools.cycle(inputs):
        _time_round(call, arguments)
        if time.perf_counter() >= deadline:
            return


def cpu_per_call(call: Callable[[Any], Any], inputs: Sequence[Round], seconds: float) -> float:
    """The CPU time of all threads, over one stretch of calls: some systems count it in 10 ms."""
    rounds, calls = itertools.cycle(inputs), 0
    deadline, start = time.perf_counter() + seconds, time.process_time()
    while not calls or time.perf_counter() < deadline:
        calls += len(_time_round(call, next(rounds)))
    return (time.process_time() - start) / calls


def per_call(seconds: np.ndarray) -> float:
    """The median, over the rounds, of a round's time per call."""
    return float(np.median(seconds.mean(axis=1)))


def latency(seconds: np.ndarray) -> Latency:
    return Latency(*(float(ms) for ms in np.percentile(seconds, [50, 90, 99, 100]) * 1e3))


def tails(seconds: np.ndarray) -> List[float]:
    """The p99 over the median, for each call of a round."""
    median, p99 = np.percentile(seconds, [50, 99], axis=0)
    return [float(ratio) for ratio in p99 / median]


def drift(seconds: np.ndarray) -> float:
    """How far apart the medians of the run's four quarters lie, as a share of its median."""
    quarters = [per_call(part) for part in np.array_split(seconds, min(4, len(seconds)))]
    return (max(quarters) - min(quarters)) / per_call(seconds)


def pin(cores: Iterable[int]) -> None:
    """Keep every thread of this process, and those that they start, on these cores."""
    allowed = set(cores)
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):  # it has just ended
            os.sched_setaffinity(int(thread), allowed)


@contextlib.contextmanager
def pinned(cores: Iterable[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    pin(cores)
    try:
        yield
    finally:
        pin(before)
