"""How an Engine runs, checked before anything is built."""

import numbers
from typing import Any, NamedTuple, Optional, Sequence

from trtrun.errors import InputError
from trtrun.support.units import parse_bytes

MOST_STREAMS = 32
_LONGEST_BATCH_WAIT = 1.0


class RunOptions(NamedTuple):
    max_contexts: Optional[int]
    memory_limit: Any
    graphs: bool
    share_scratch: bool
    memory: str
    streams: int
    queue_size: int
    when_full: str
    batch_wait: Optional[float]

    def checked(self) -> "RunOptions":
        if self.max_contexts is not None:
            _check_count("max_contexts", self.max_contexts)
        _check_count("streams", self.streams, MOST_STREAMS)
        _check_count("queue_size", self.queue_size)
        _check_choice("graphs", self.graphs, (True, False))
        _check_choice("share_scratch", self.share_scratch, (True, False))
        _check_choice("memory", self.memory, ("auto", "mapped", "device"))
        _check_choice("when_full", self.when_full, ("block", "drop_oldest"))
        wait = self.batch_wait
        is_number = isinstance(wait, numbers.Real) and not isinstance(wait, bool)
        if wait is not None and not (is_number and 0 <= wait <= _LONGEST_BATCH_WAIT):
            raise InputError(
                f"batch_wait is {wait!r}, but it takes seconds, from 0 to {_LONGEST_BATCH_WAIT:g}. "
                "For 2 ms, pass 0.002."
            )
        limit = self.memory_limit
        return self._replace(
            memory_limit=None if limit is None else parse_bytes(limit, "memory_limit"),
            batch_wait=None if wait is None else float(wait),
        )


def _check_count(name: str, value: Any, most: Optional[int] = None) -> None:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or value < 1 or (most and value > most):
        span = f"from 1 to {most}" if most else "of 1 or more"
        raise InputError(f"{name} is {value!r}, but it takes a whole number {span}.")


def _check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}, but it takes {' or '.join(map(repr, choices))}.")
