"""What a pool remembers of each shape, and what a shape must show to earn a context."""

from collections import deque
from typing import Container, Deque, Dict, Optional

from trtrun.runtime.signature import Key

_CALLS_TO_EARN = 3
_CALLS_TO_DISPLACE = 5
_MOST_CALLS_TO_DISPLACE = 40
_SHAPES_REMEMBERED = 256
_LATENCIES_KEPT = 512


class Record:
    def __init__(self) -> None:
        self.calls = 0
        self.touched = 0
        self.latencies: Deque[float] = deque(maxlen=_LATENCIES_KEPT)
        self.profile = 0
        self.buffer_bytes = 0
        self.misses: Deque[int] = deque(maxlen=_MOST_CALLS_TO_DISPLACE)  # times on the pool's clock
        self._calls_to_earn = _CALLS_TO_EARN
        self._patience = _CALLS_TO_DISPLACE

    def has_earned(self, calls_under_way: int) -> bool:
        """Whether it has recurred enough for a context that is there to be had."""
        return len(self.misses) + calls_under_way >= self._calls_to_earn

    def displaces(self, last_used: int) -> bool:
        """Whether it has recurred often enough while a context stood idle.

        Shapes that take turns never displace each other, however many there are.
        """
        return len(self.misses) >= self._patience and self.misses[-self._patience] > last_used

    def back_off(self) -> None:
        """After losing a context it needs a longer run, or bursts would rebind for ever."""
        self.misses.clear()
        self._calls_to_earn = self._patience
        self._patience = min(2 * self._patience, _MOST_CALLS_TO_DISPLACE)


class History:
    """Records of the shapes that have a context, and of the latest others."""

    def __init__(self) -> None:
        self.records: Dict[Key, Record] = {}
        self._touches = 0

    def get(self, key: Optional[Key]) -> Optional[Record]:
        return None if key is None else self.records.get(key)

    def touch(self, key: Key, bound: Container[Key]) -> Record:
        self._touches += 1
        record = self.records.get(key)
        if record is not None:
            record.touched = self._touches
            return record
        unbound = [old for old in self.records if old not in bound]
        if len(unbound) >= _SHAPES_REMEMBERED:
            unbound.sort(key=lambda old: self.records[old].touched)
            for old in unbound[: _SHAPES_REMEMBERED // 8]:
                del self.records[old]
        record = self.records[key] = Record()
        record.touched = self._touches
        return record
