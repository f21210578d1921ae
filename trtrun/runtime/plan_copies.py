"""`PlanCopies`: further loads of a plan, for contexts that find no free profile in it."""

from typing import List, Optional

from trtrun.backends.interface import Plan
from trtrun.support import board

_SHARE_OF_MEMORY = 1 / 16  # without a memory_limit: 128 MiB of a Nano's 2 GiB
_FIRST_PAUSE = 40  # calls


def most_reloads(plan: Plan, streams: int, memory_limit: Optional[int] = None) -> int:
    """Return how many copies of the plan a stream may have."""
    if plan.shares_profiles:
        return 0
    allowed = memory_limit or int(board.total_memory() * _SHARE_OF_MEMORY)
    return allowed // plan.nbytes // streams


class PlanCopies:
    """Owns one pool's copies, and lends each to one context at a time.

    Loading stalls a call, so a copy outlives its context until its memory is wanted. After that,
    loading pauses, for twice as many calls each time. Times are counted in calls to the pool.
    """

    def __init__(self, plan: Plan, most: int) -> None:
        self._plan = plan
        self.most = most
        self._idle: List[Plan] = []
        self._loaded = 0
        self._pause, self._paused_until = _FIRST_PAUSE, 0

    @property
    def idle_bytes(self) -> int:
        return len(self._idle) * self._plan.nbytes

    def allowed(self, now: int) -> int:
        """Return how many contexts may have a copy, with those that have one."""
        return self.most if now >= self._paused_until else self._loaded

    def take(self) -> Plan:
        if self._idle:
            return self._idle.pop()
        copy = self._plan.reload()
        self._loaded += 1
        return copy

    def give_back(self, copy: Plan) -> None:
        self._idle.append(copy)

    def free_idle(self, now: int) -> None:
        """Free the copies that no context has, and pause."""
        while self._idle:
            self._loaded -= 1
            self._idle.pop().close()
        if now >= self._paused_until:
            self._paused_until = now + self._pause
            self._pause *= 2
