"""The options that say how an Engine runs. `Engine` documents each of them."""

from typing import Any, NamedTuple, Optional

from trtrun.errors import InputError
from trtrun.shapes.limits import check_streams
from trtrun.support.checks import check_choice, check_count, check_number, option_error
from trtrun.support.units import parse_bytes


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
        """Return the options in their plain form, or raise for the first that is wrong."""
        most, limit, wait = self.max_contexts, self.memory_limit, self.batch_wait
        try:
            wait = None if wait is None else check_number(wait, "batch_wait", 0, 1)
        except InputError:
            wanted = "seconds, from 0 to 1. For 2 ms, pass 0.002"
            raise option_error(wait, "batch_wait", wanted) from None
        return RunOptions(
            max_contexts=None if most is None else check_count(most, "max_contexts"),
            memory_limit=None if limit is None else parse_bytes(limit, "memory_limit"),
            graphs=check_choice(self.graphs, "graphs", (True, False)),
            share_scratch=check_choice(self.share_scratch, "share_scratch", (True, False)),
            memory=check_choice(self.memory, "memory", ("auto", "mapped", "device")),
            streams=check_streams(self.streams),
            queue_size=check_count(self.queue_size, "queue_size"),
            when_full=check_choice(self.when_full, "when_full", ("block", "drop_oldest")),
            batch_wait=wait,
        )
