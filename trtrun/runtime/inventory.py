"""The live contexts of one pool: who holds which profile, what it costs, and who goes first."""

import itertools
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence

from trtrun.errors import OutOfMemoryError, OverLimitError
from trtrun.runtime.context import Context, Seat, Setup
from trtrun.runtime.history import History, Record
from trtrun.runtime.lane import Lane
from trtrun.runtime.signature import Key
from trtrun.support.units import format_bytes


class Limits(NamedTuple):
    """One stream's share."""

    contexts: int
    memory: Optional[int]


class Inventory:
    def __init__(
        self,
        setup: Setup,
        lane: Lane,
        copies: Sequence[Sequence[int]],
        declared: Sequence[Key],
        limits: Limits,
        numbers: Iterator[int],
    ) -> None:
        self.bound: Dict[Key, Context] = {}
        self.spares: Dict[int, Context] = {}
        self.away: List[Context] = []  # lent to no_copy()
        self.abandoned: List[Context] = []  # of those, never closed; any thread appends
        self.declared = dict.fromkeys(declared)
        self.history = History()
        self.limits = limits
        self.evictions = 0
        # This plan's need: another Engine on the lane may make the block larger.
        self.scratch_bytes = setup.plan.scratch_bytes() if setup.share_scratch else 0
        self._numbers = numbers
        self._setup = setup
        self._lane = lane
        self._copies = copies

    def __iter__(self) -> Iterator[Context]:
        # Copies, since stats() looks from any thread.
        return itertools.chain(
            self.bound.copy().values(), self.spares.copy().values(), self.away[:]
        )

    def __len__(self) -> int:
        return len(self.bound) + len(self.spares) + len(self.away)

    @property
    def nbytes(self) -> int:
        return sum(context.nbytes for context in self) + self.scratch_bytes

    def earned(self) -> List[Context]:
        """The contexts that may be evicted, longest idle first."""
        contexts = [c for key, c in self.bound.items() if key not in self.declared]
        return sorted(contexts, key=lambda context: context.last_used)

    def lacks(self, key: Key) -> bool:
        """Whether the context for `key` is lent out."""
        lent = self.away[:]
        return bool(lent) and any(c.key == key and c not in self.abandoned for c in lent)

    def spare_seat(self, profile: int) -> Seat:
        return Seat(profile, self._copies[profile][0])

    def seat(self, profile: int, leaving: Sequence[Context]) -> Optional[Seat]:
        """A copy of a profile for a bound context, if one is free once `leaving` have gone."""
        if self._setup.plan.shares_profiles:
            return Seat(profile, self._copies[profile][0])
        taken = {context.seat.copy for context in self if context not in leaving}
        free = [copy for copy in self._bindable(profile) if copy not in taken]
        return Seat(profile, free[0]) if free else None

    def can_bind(self, profile: int) -> bool:
        return self._setup.plan.shares_profiles or bool(self._bindable(profile))

    def places_promised(self) -> int:
        """The declared shapes and the spares that have no context yet."""
        ranges = sum(not profile.is_exact for profile in self._setup.dispatcher.profiles)
        served = {context.key for context in self if context.number is not None}
        unbound = [key for key in self.declared if key not in served]
        return len(unbound) + ranges - len(self.spares)

    def has_room(self, contexts: int, nbytes: int, leaving: Sequence[Context] = ()) -> bool:
        if len(self) - len(leaving) + contexts > self.limits.contexts:
            return False
        if self.limits.memory is None:
            return True
        return self._bytes_without(leaving) + nbytes <= self.limits.memory

    def make_room(self, context: Optional[Context], nbytes: int) -> None:
        """Evict until `context` fits with `nbytes` more. With None, until a new one fits."""
        if self.has_room(context is None, nbytes):
            return
        evictable = self._evictable(keep=context)
        if self.has_room(context is None, nbytes, evictable):
            while not self.has_room(context is None, nbytes):
                self.evict(evictable.pop(0))
        elif self.limits.memory is None or self.has_room(0, nbytes, evictable):
            raise OverLimitError(
                f"all {self.limits.contexts} contexts that max_contexts allows a stream are "
                "declared or held by no_copy(). Raise max_contexts."
            )
        else:
            needed = self._bytes_without(evictable) + nbytes
            raise OverLimitError(
                f"{format_bytes(needed)} are needed, even with everything evicted that can be, "
                f"but memory_limit allows a stream {format_bytes(self.limits.memory)}. "
                "Raise it, or declare fewer or smaller shapes."
            )

    def evict_one(self, keep: Optional[Context] = None) -> bool:
        evictable = self._evictable(keep)
        if evictable:
            self.evict(evictable[0])
        return bool(evictable)

    def stale_spares(self, record: Record) -> List[Context]:
        """Those with buffers for a large shape that `record`'s has outlived."""
        spares = self.spares.values()
        return [s for s in spares if s.is_oversized and record.displaces(s.last_filled)]

    def displace(self, leaving: Sequence[Context]) -> None:
        for context in leaving:
            self._note_eviction(context)
            self.close(context)

    def evict(self, context: Context) -> None:
        self._note_eviction(context)
        self.discard(context)

    def _note_eviction(self, context: Context) -> None:
        record = self.history.get(context.key) if context.number is not None else None
        if record:
            record.back_off()
        self.evictions += 1

    def discard(self, context: Context) -> None:
        self._lane.settle()
        with self._lane.device.quiet:
            self.close(context)
            self._setup.plan.trim()

    def close(self, context: Context) -> None:
        self._lane.settle()
        for table in (self.bound, self.spares):
            for key in [key for key, held in table.items() if held is context]:
                del table[key]  # type: ignore[arg-type]
        if context in self.away:
            self.away.remove(context)
        context.close()

    def create(self, seat: Seat, key: Key, one_shape: bool = True) -> Context:
        """A context that is bound to `key`, has run once, and is within the limits."""
        overheads, first_copy = self._setup.overheads, self._copies[seat.profile][0]
        was_known = overheads.knows(first_copy)
        try:
            return self._create(seat, key, one_shape)
        except OutOfMemoryError:
            if was_known or not overheads.knows(first_copy):
                raise
        return self._create(seat, key, one_shape)  # a lone reading may have counted a neighbour

    def _create(self, seat: Seat, key: Key, one_shape: bool) -> Context:
        device, lane = self._setup.plan.device, self._lane
        self.make_room(None, 0)
        used_before = device.used_memory() if device.is_gpu else 0
        scratch = lane.scratch if self._setup.share_scratch else None
        context = Context(self._setup, seat, lane.stream, scratch, one_shape)
        try:
            context.stream_index = lane.index
            if one_shape:
                self.history.touch(key, self.bound).profile = seat.profile
                self.bound[key] = context
                context.number = next(self._numbers)
            else:
                self.spares[seat.profile] = context
            evictions = self.evictions
            context.bind(key, self.make_room)
            context.prime()
            if device.is_gpu and evictions == self.evictions:
                taken = device.used_memory() - used_before - context.bytes_on_device
                self._setup.overheads.note(self._copies[seat.profile][0], taken)
            context.overhead = self.overhead(seat.profile)
            self.make_room(context, 0)
        except BaseException:
            self.discard(context)
            raise
        return context

    def overhead(self, profile: int) -> int:
        return self._setup.overheads.of(self._copies[profile][0])

    def _bytes_without(self, leaving: Sequence[Context]) -> int:
        return self.nbytes - sum(context.nbytes for context in leaving)

    def _evictable(self, keep: Optional[Context]) -> List[Context]:
        spares = sorted(self.spares.values(), key=lambda context: context.last_used)
        return [context for context in self.earned() + spares if context is not keep]

    def _bindable(self, profile: int) -> Sequence[int]:
        """Where profiles cannot be shared, a range's first copy is kept for its spare."""
        is_exact = self._setup.dispatcher.profiles[profile].is_exact
        return self._copies[profile][0 if is_exact else 1 :]
