"""Which shapes get a context of their own, and which contexts are evicted to make room.

The policy only decides. It calls neither CUDA nor TensorRT: the Pool carries its decisions out.
"""

from collections import deque
from typing import (
    TYPE_CHECKING,
    Callable,
    Container,
    Deque,
    Dict,
    Iterator,
    List,
    NamedTuple,
    Optional,
    Sequence,
)

from trtrun.errors import OverLimitError
from trtrun.shapes.traffic import Key
from trtrun.support.units import format_bytes

if TYPE_CHECKING:
    from trtrun.runtime.context import Context

_CALLS_TO_PROMOTE = 3
_CALLS_TO_DISPLACE = 5
_MOST_CALLS_TO_DISPLACE = 40
_SHAPES_REMEMBERED = 256
_LATENCIES_KEPT = 512


class ProfileSlot(NamedTuple):
    """The profile that a context runs on. Up to TensorRT 8.6 each context needs its own copy."""

    profile: int  # an index into Engine.profiles
    copy: int  # an index into the plan's profiles, which has the repeats
    reload: bool = False  # whether the plan is loaded again, for this context alone


class Account:
    """A pool's bookkeeping for one context. Times are counted in calls to the pool."""

    def __init__(self, context: "Context", slot: ProfileSlot, key: Optional[Key]) -> None:
        self.context = context
        self.slot = slot
        self.key = key  # the one shape that it serves
        self.is_spare = key is None  # a spare is rebound to each shape that has no context
        self.number: Optional[int] = None  # its name in stats(); a spare has none
        self.overhead = 0  # the bytes that TensorRT and CUDA took for it
        self.last_used = 0
        self.last_filled = 0  # when a call last needed nearly all of a spare's buffers
        self.is_lent = False  # to a no_copy() handle
        self.is_abandoned = False  # that handle was dropped without close(); any thread sets this

    @property
    def nbytes(self) -> int:
        return self.context.nbytes + self.overhead


class ShapeRecord:
    """A pool's history of one shape."""

    def __init__(self) -> None:
        self.calls = 0
        self.touched = 0  # orders the records, so that the oldest can be forgotten
        self.latencies: Deque[float] = deque(maxlen=_LATENCIES_KEPT)
        self.profile = 0
        self.buffer_bytes = 0
        self.misses: Deque[int] = deque(maxlen=_MOST_CALLS_TO_DISPLACE)  # when a spare served it
        self._calls_to_promote = _CALLS_TO_PROMOTE
        self._calls_to_displace = _CALLS_TO_DISPLACE

    def is_due(self, calls_under_way: int) -> bool:
        """Whether the shape has come often enough to be promoted, if there is room."""
        return len(self.misses) + calls_under_way >= self._calls_to_promote

    def displaces(self, last_used: int) -> bool:
        """Whether the shape has come often enough since `last_used` to evict an idle context.

        Shapes that take turns never displace each other, however many there are.
        """
        needed = self._calls_to_displace
        return len(self.misses) >= needed and self.misses[-needed] > last_used

    def back_off(self) -> None:
        """Demand more calls before the next promotion, or bursts would rebind for ever."""
        self.misses.clear()
        self._calls_to_promote = self._calls_to_displace
        self._calls_to_displace = min(2 * self._calls_to_displace, _MOST_CALLS_TO_DISPLACE)


class Placement(NamedTuple):
    """Where a new context goes, and what must make way for it."""

    slot: ProfileSlot
    evict: Sequence[Account]
    shrink: Sequence[Account] = ()  # spares that must drop their oversized buffers


class Policy:
    """Decides for one pool, whose contexts are the `accounts` that its methods take.

    `copies[i]` lists this pool's copies of profile i in the plan, and `is_range[i]` says whether
    that profile needs a spare. Once those copies are taken, up to `reloads` contexts may each load
    the plan again. The limits are one stream's share. A method's `profiles` are those that hold
    the shape, best first.
    """

    def __init__(
        self,
        declared: Sequence[Key],
        copies: Sequence[Sequence[int]],
        is_range: Sequence[bool],
        shares_profiles: bool,
        max_contexts: int,
        memory_limit: Optional[int],
        scratch_bytes: int,
    ) -> None:
        self.declared = dict.fromkeys(declared)  # no other shape displaces these
        self.reloads = 0  # the pool sets this, and lowers it while loading pauses
        self.copies = copies
        self.is_range = is_range
        self.memory_limit = memory_limit
        self.scratch_bytes = scratch_bytes
        self.records: Dict[Key, ShapeRecord] = {}
        self._shares_profiles = shares_profiles
        self._max_contexts = max_contexts
        self._touches = 0

    def record(self, key: Key, bound: Container[Key]) -> ShapeRecord:
        """Find or start a shape's record. Shapes outside `bound` are forgotten, oldest first."""
        record = self.records.get(key)
        if record is None:
            unbound = [old for old in self.records if old not in bound]
            if len(unbound) >= _SHAPES_REMEMBERED:
                unbound.sort(key=lambda old: self.records[old].touched)
                for old in unbound[: _SHAPES_REMEMBERED // 8]:
                    del self.records[old]
            record = self.records[key] = ShapeRecord()
        record.touched = self._touches = self._touches + 1
        return record

    def place(self, accounts: Sequence[Account], profiles: Sequence[int]) -> Optional[Placement]:
        """Find a slot in the plan itself for a declared shape, or for `no_copy`."""
        found = self._placements(accounts, profiles, self._promoted(accounts))
        return next((placement for placement in found if not placement.slot.reload), None)

    def place_reload(
        self, accounts: Sequence[Account], profiles: Sequence[int], nbytes: int
    ) -> Optional[Placement]:
        """Find room for a context of `nbytes`, with its copy of the plan, where `place` cannot."""
        found = self._placements(accounts, profiles, self._promoted(accounts))
        return next(
            (p for p in found if self.has_room(_without(accounts, p.evict), 1, nbytes)), None
        )

    def promote(
        self,
        accounts: Sequence[Account],
        profiles: Sequence[int],
        record: ShapeRecord,
        overhead: Callable[[ProfileSlot], int],
    ) -> Optional[Placement]:
        """Find room for a recurring shape, if need be where others have stood idle."""
        idle = [a for a in self._promoted(accounts) if record.displaces(a.last_used)]
        spares = [a for a in accounts if a.is_spare]
        # Declared shapes and spares that have no context yet keep their places.
        promised = len(self.declared.keys() - {a.key for a in accounts})
        promised += sum(self.is_range) - len(spares)

        def find(shrink: List[Account]) -> Optional[Placement]:
            nbytes = record.buffer_bytes - sum(spare.context.excess_bytes for spare in shrink)
            for slot, evict, _ in self._placements(accounts, profiles, idle):
                if self.has_room(_without(accounts, evict), 1 + promised, nbytes + overhead(slot)):
                    return Placement(slot, evict, shrink)
            return None

        placement = find([])
        if placement or self.memory_limit is None:
            return placement
        stale = [a for a in spares if a.context.is_oversized and record.displaces(a.last_filled)]
        return find(stale) if stale else None

    def make_room(
        self, accounts: Sequence[Account], growing: Optional[Account], nbytes: int
    ) -> List[Account]:
        """Choose evictions so that `growing`, or a new context if None, can take `nbytes` more."""
        new = int(growing is None)
        if self.has_room(accounts, new, nbytes):
            return []
        order = self.eviction_order(accounts, keep=growing)
        for count in range(1, len(order) + 1):
            if self.has_room(_without(accounts, order[:count]), new, nbytes):
                return order[:count]
        needed = self.nbytes(_without(accounts, order)) + nbytes
        if self.memory_limit is not None and needed > self.memory_limit:
            raise OverLimitError(
                f"{format_bytes(needed)} are needed, even with everything evicted that can be, "
                f"but memory_limit allows a stream {format_bytes(self.memory_limit)}. "
                "Raise it, or declare fewer or smaller shapes."
            )
        raise OverLimitError(
            f"all {self._max_contexts} contexts that max_contexts allows a stream are "
            "declared or held by no_copy(). Raise max_contexts."
        )

    def eviction_order(self, accounts: Sequence[Account], keep: Optional[Account]) -> List[Account]:
        """List the promoted contexts, the declared ones that reloaded the plan, and the spares.

        Within each kind the longest idle comes first.
        """
        idle = sorted((a for a in accounts if not a.is_lent), key=lambda a: a.last_used)
        reloaded = [a for a in idle if a.slot.reload and a.key in self.declared]
        spares = [a for a in idle if a.is_spare]
        return [a for a in self._promoted(accounts) + reloaded + spares if a is not keep]

    def has_room(self, accounts: Sequence[Account], contexts: int, nbytes: int) -> bool:
        """Whether the limits allow that many more contexts and bytes."""
        if len(accounts) + contexts > self._max_contexts:
            return False
        return self.memory_limit is None or self.nbytes(accounts) + nbytes <= self.memory_limit

    def nbytes(self, accounts: Sequence[Account]) -> int:
        return sum(account.nbytes for account in accounts) + self.scratch_bytes

    def slots(self, profiles: Sequence[int]) -> Iterator[ProfileSlot]:
        """Yield the slots for a shape's own context. A spare has its range's first copy."""
        for profile in profiles:
            first = self.is_range[profile] and not self._shares_profiles
            yield from (ProfileSlot(profile, copy) for copy in self.copies[profile][first:])

    def reloaded_slot(self, profiles: Sequence[int]) -> ProfileSlot:
        return ProfileSlot(profiles[0], self.copies[profiles[0]][0], reload=True)

    def _promoted(self, accounts: Sequence[Account]) -> List[Account]:
        found = [a for a in accounts if not (a.is_spare or a.is_lent or a.key in self.declared)]
        return sorted(found, key=lambda account: account.last_used)

    def _placements(
        self, accounts: Sequence[Account], profiles: Sequence[int], idle: List[Account]
    ) -> Iterator[Placement]:
        """Yield the best free slot after evicting none of `idle`, then one, then more and more."""
        several = [idle[:count] for count in range(2, len(idle) + 1)]
        for evict in [[], *([account] for account in idle), *several]:
            staying = () if self._shares_profiles else _without(accounts, evict)
            taken = {account.slot for account in staying}
            slot = next((slot for slot in self.slots(profiles) if slot not in taken), None)
            if slot:
                yield Placement(slot, evict)
            elif sum(account.slot.reload for account in staying) < self.reloads:
                yield Placement(self.reloaded_slot(profiles), evict)


def _without(accounts: Sequence[Account], leaving: Sequence[Account]) -> Sequence[Account]:
    return [account for account in accounts if account not in leaving] if leaving else accounts
