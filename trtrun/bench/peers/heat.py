"""A heat: ways of doing the same work, each checked, then timed against each other."""

import contextlib
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence

from trtrun.bench import timing
from trtrun.bench.processes import describe_failure

TOLERANCE = 0.02  # of the disagreement with ONNX Runtime: for tensors, a relative norm
_QUICK_ROUNDS = 2

Result = Dict[str, Any]


class Job(NamedTuple):
    """What a section is given. It runs in a process of its own, and returns a `Result`."""

    models: Path
    folder: Path  # for the section's own files
    quick: bool
    cores: List[int]  # where timing happens
    pause: Callable[[], None]

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until every other section is ready or finished, and move to the timing cores."""
        self.pause()
        with timing.pinned(self.cores):
            yield


class Way(NamedTuple):
    call: Callable[[Any], Any]
    inputs: Sequence[timing.Round]
    rounds: int
    answer: Optional[Callable[[Any], Any]] = None  # for a `call` that leaves the copies out


class Heat:
    """`disagreement(answer, argument)` compares an answer with ONNX Runtime's."""

    def __init__(self, job: Job, disagreement: Callable[[Any, Any], float]) -> None:
        self._job = job
        self._disagreement = disagreement
        self._ways: Dict[str, Way] = {}
        self._rows: Dict[str, Result] = {}

    def enter(self, key: str, make: Callable[[], Way]) -> None:
        """Set a way up and check it. One that fails is reported, and the others go on."""
        try:
            way = make()
            self._rows[key] = {"error": self._check(way)}
            self._ways[key] = way
        except Exception as error:
            self._rows[key] = {"failure": describe_failure(error)}

    def run(
        self,
        calls_per_argument: int = 1,
        clock: Optional[timing.Clock] = None,
        parts: Optional[Dict[str, Way]] = None,
        with_cpu_time: bool = False,
    ) -> Result:
        """`parts` are stages of the work, which give no answer. They take the same turns."""
        ways = {**self._ways, **(parts or {})}
        contenders = {
            key: timing.Contender(call, inputs, _QUICK_ROUNDS if self._job.quick else rounds)
            for key, (call, inputs, rounds, _) in ways.items()
        }
        with self._job.turn():
            for way in ways.values():
                timing.warm_up(way.call, way.inputs, 0 if self._job.quick else 0.05)
            times = timing.race(contenders, clock)
            for key, way in self._ways.items() if with_cpu_time else ():
                cpu = timing.cpu_per_call(way.call, way.inputs, 0 if self._job.quick else 0.5)
                self._rows[key]["cpu_microseconds"] = cpu / calls_per_argument * 1e6
        alone = {
            key: timing.per_call(times.pop(key)) / calls_per_argument * 1e6 for key in parts or ()
        }
        for key, seconds in times.items():
            row = self._rows[key]
            row["error"] = max(row["error"], self._check(self._ways[key]))
            row["microseconds"] = timing.per_call(seconds) / calls_per_argument * 1e6
            row["rounds"] = len(seconds)
            row["tails"] = timing.tails(seconds)
            row["drift"] = timing.drift(seconds)
        return {"ways": self._rows, **({"parts": alone} if alone else {})}

    def _check(self, way: Way) -> float:
        """Two rounds, so that every shape comes back with other data after another shape."""
        answer = way.answer or way.call
        return max(
            self._disagreement(answer(argument), argument)
            for arguments in way.inputs[:2]
            for argument in arguments
        )
