"""One stream's pool of contexts: which one serves a call, and which shapes get their own."""

import logging
from time import perf_counter
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple, TypeVar

from trtrun.errors import ClosedError, DeviceError, InputError, OutOfMemoryError, OverLimitError
from trtrun.profiles import Shape
from trtrun.runtime.context import Context, Seat, Setup
from trtrun.runtime.history import Record
from trtrun.runtime.inventory import Inventory
from trtrun.runtime.lane import Lane
from trtrun.runtime.signature import Key
from trtrun.shapes.traffic import Traffic

_log = logging.getLogger(__name__)

Result = TypeVar("Result")
# The key, the context's seat and number, whether it was a hit, and the times at which the call
# began, had the stream, had its context, and ended.
Call = Tuple[Key, Seat, Optional[int], bool, float, float, float, float]
Place = Tuple[Seat, List[Context]]  # for a new context, and those that must leave for it


class Pool:
    """Every method runs inside `lane.call`."""

    def __init__(
        self, setup: Setup, lane: Lane, inventory: Inventory, too_few_profiles: Callable[[], None]
    ) -> None:
        self.lane = lane
        self.inventory = inventory
        self.traffic = Traffic(setup.signature.names, setup.signature.shape_inputs)
        self.hits = self.misses = 0
        self.last_call: Optional[Call] = None
        self.slowest_call: Optional[Call] = None
        self.closed = False
        self._setup = setup
        self._too_few_profiles = too_few_profiles
        self._bound = inventory.bound
        self._records = inventory.history.records
        self._clock = 0
        self._slowest = 0.0

    def open(self) -> None:
        self.traffic.shared_bytes = nbytes = self.inventory.scratch_bytes
        self.lane.join(self, nbytes if self._setup.share_scratch else None)

    def run(
        self, key: Key, work: Callable[[Context, Any], Result], argument: Any, began: float
    ) -> Result:
        admitted = perf_counter()
        context = self._bound.get(key)
        hit = context is not None
        if context is None:
            context = self._retrying(self._miss, key)
        ready = perf_counter()
        try:
            result = work(context, argument)
        except DeviceError as error:
            if not self._recover(context, error):
                raise
            return self.run(key, work, argument, began)
        ended = perf_counter()

        context.last_used = self._clock = self._clock + 1
        record = self._records[key] if hit else self._note_miss(key, context)
        self._count(record, (key, context.seat, context.number, hit, began, admitted, ready, ended))
        return result

    def try_out(self, key: Key, work: Callable[[Context], Result]) -> Result:
        """Like `run`, but it counts as no call."""
        return work(self._bound.get(key) or self._retrying(self._miss, key))

    def warm_up(self) -> None:
        self._get_ready()
        for key in self.inventory.declared:
            if key not in self._bound and not self.inventory.lacks(key):
                self._retrying(self._bind_declared, key)
        for index, profile in enumerate(self._setup.dispatcher.profiles):
            wanted = not profile.is_exact and index not in self.inventory.spares
            if wanted and self._setup.plan.device.is_gpu and self.inventory.has_room(1, 0):
                self._warm_spare(index, self._setup.signature.key_of(profile))
        for key, record in list(self._records.items()):
            if key not in self._bound and record.has_earned(0):
                self._promote(key, record)

    def output_shapes(self, key: Key) -> Dict[str, Shape]:
        self._get_ready()
        context = next((c for c in self.inventory if c.key == key), None)
        if context is None and key in self.inventory.declared:
            context = self._retrying(self._bind_declared, key)
        if context is None:
            spare = self.inventory.spares.get(self._spare_seat(key).profile)
            if spare:
                return spare.reshape(key)
            context = self._retrying(self._spare, key)
        return {name: info.shape for name, info in context.outputs.items()}

    def lend(self, key: Key) -> Context:
        """Take the shape's context out of the pool, until `take_back`."""
        self._get_ready()
        context = self._bound.get(key) or self._retrying(self._bind_now, key)
        if context is None:
            raise InputError(
                f"no profile is free to give {self._setup.dispatcher.describe(key)} a context of "
                "its own, as this TensorRT cannot share one. Close the other no_copy() handle, "
                "or declare the shape in shapes=."
            )
        self.inventory.away.append(self._bound.pop(key))
        return context

    def count_lent(self, context: Context, began: float, admitted: float) -> None:
        key = context.key
        assert key is not None
        call = (key, context.seat, context.number, True, began, admitted, admitted, perf_counter())
        self._count(self.inventory.history.touch(key, self._bound), call)

    def take_back(self, context: Context) -> None:
        if context not in self.inventory.away:
            return
        # Later calls would change a view that the user has kept, or be changed through it.
        is_seen = context.input_buffers.is_shared or context.output_buffers.is_shared
        if is_seen or context.key is None or context.key in self._bound:
            self.inventory.close(context)
        else:
            self.inventory.away.remove(context)
            self._admit(context)

    def follow_scratch(self) -> None:
        if self._setup.share_scratch:
            for context in self.inventory:
                if not context.move(self.lane.stream, self.lane.scratch):
                    self.inventory.discard(context)

    def close(self) -> None:
        self.closed = True
        for context in self.inventory:
            self.inventory.discard(context)
        self.lane.leave(self)

    def _count(self, record: Record, call: Call) -> None:
        key, _, _, hit, began, _, _, ended = self.last_call = call
        record.calls += 1
        record.latencies.append(ended - began)
        self.hits += hit
        self.traffic.count(key)
        if ended - began > self._slowest:
            self._slowest, self.slowest_call = ended - began, call

    def _miss(self, key: Key) -> Context:
        self._get_ready()
        self._setup.dispatcher.rank(key)
        context = self._bound.get(key)
        if context is None and key in self.inventory.declared:
            context = self._bind_declared(key)
        record = self._records.get(key)
        if context is None and record and record.has_earned(1):
            context = self._promote(key, record)
        return context or self._spare(key)

    def _note_miss(self, key: Key, context: Context) -> Record:
        self.misses += 1
        record = self.inventory.history.touch(key, self._bound)
        record.profile = context.seat.profile
        self.traffic.context_bytes[key] = context.bytes_for_shape + context.overhead
        if context.number is None:
            record.misses.append(self._clock)
            record.buffer_bytes = context.bytes_for_shape
            if not context.is_oversized:
                context.last_filled = self._clock
        return record

    def _bind_declared(self, key: Key) -> Optional[Context]:
        context = self._bind_now(key)
        if context is None and not self.inventory.away:
            self._too_few_profiles()
        return context

    def _bind_now(self, key: Key) -> Optional[Context]:
        inventory = self.inventory
        for leaving in _choices(inventory.earned()):
            seat = self._free_seat(key, leaving)
            if seat:
                inventory.displace(leaving)
                context = inventory.create(seat, key)
                self.traffic.context_bytes[key] = context.nbytes
                return context
        return None

    def _promote(self, key: Key, record: Record) -> Optional[Context]:
        """Give a recurring shape a context, if there is room or it has outlived others."""
        nbytes = record.buffer_bytes
        place = self._find_place(key, record, nbytes) or self._shrink_for(key, record, nbytes)
        if place is None:
            return None
        seat, leaving = place
        self.inventory.displace(leaving)
        record.misses.clear()
        try:
            return self.inventory.create(seat, key)
        except OutOfMemoryError as error:  # the spare has served it so far, and still can
            _log.info("%s gets no context: %s", self._setup.dispatcher.describe(key), error)
            record.back_off()
            return None

    def _shrink_for(self, key: Key, record: Record, nbytes: int) -> Optional[Place]:
        """Take back the spares' excess, if that is all that stands in the way."""
        spares = self.inventory.stale_spares(record) if self.inventory.limits.memory else []
        if not spares:
            return None
        place = self._find_place(key, record, nbytes - sum(spare.excess_bytes for spare in spares))
        if place:
            self.lane.settle()
            for spare in spares:
                spare.drop_buffers()
        return place

    def _find_place(self, key: Key, record: Record, nbytes: int) -> Optional[Place]:
        inventory = self.inventory
        earned = inventory.earned()
        idle = [context for context in earned if record.displaces(context.last_used)]
        for leaving in _choices(idle):
            seat = self._free_seat(key, leaving)
            if seat is None:
                continue
            cost = nbytes + inventory.overhead(seat.profile)
            if inventory.has_room(1 + inventory.places_promised(), cost, leaving):
                return seat, leaving
        if not any(map(inventory.can_bind, self._setup.dispatcher.rank(key))):
            self._too_few_profiles()
        return None

    def _free_seat(self, key: Key, leaving: List[Context]) -> Optional[Seat]:
        seats = (self.inventory.seat(p, leaving=leaving) for p in self._setup.dispatcher.rank(key))
        return next(filter(None, seats), None)

    def _admit(self, context: Context) -> None:
        assert context.key is not None
        self.inventory.history.touch(context.key, self._bound)
        self._bound[context.key] = context
        context.last_used = self._clock
        try:
            self.inventory.make_room(context, 0)
        except OutOfMemoryError:
            self.inventory.evict(context)

    def _spare(self, key: Key) -> Context:
        seat = self._spare_seat(key)
        spare = self.inventory.spares.get(seat.profile)
        if spare is None:
            return self.inventory.create(seat, key, one_shape=False)
        if spare.key != key:
            try:
                spare.bind(key, self.inventory.make_room)
            except OverLimitError:  # what earlier shapes left it may be the excess
                spare.drop_buffers()
                spare.bind(key, self.inventory.make_room)
        return spare

    def _spare_seat(self, key: Key) -> Seat:
        dispatcher = self._setup.dispatcher
        for profile in dispatcher.rank(key):
            if not dispatcher.profiles[profile].is_exact:
                return self.inventory.spare_seat(profile)
        raise InputError(
            f"the one context for {dispatcher.describe(key)} is held by no_copy(). "
            "Call run() on that handle, or close it first."
        )

    def _warm_spare(self, profile: int, key: Key) -> None:
        try:
            self.inventory.create(self.inventory.spare_seat(profile), key, one_shape=False)
        except OutOfMemoryError as error:  # smaller shapes than opt may still fit
            _log.info("The spare context of profile %d is left for later: %s", profile, error)

    def _retrying(self, step: Callable[[Key], Result], key: Key) -> Result:
        while True:
            try:
                return step(key)
            except OutOfMemoryError as error:
                if isinstance(error, OverLimitError) or not self.inventory.evict_one():
                    shapes = self._setup.dispatcher.describe(key)
                    raise OutOfMemoryError(f"{shapes} cannot be served: {error}") from None

    def _recover(self, context: Context, error: DeviceError) -> bool:
        """After a failed run the context is not to be trusted. Whether to try again."""
        retry = isinstance(error, OutOfMemoryError) and self.inventory.evict_one(keep=context)
        if not retry:
            self.inventory.discard(context)
        return retry

    def _get_ready(self) -> None:
        if self.closed:
            raise closed_error()
        while self.inventory.abandoned:
            self.inventory.close(self.inventory.abandoned.pop())


def _choices(idle: List[Context]) -> Iterator[List[Context]]:
    """Whom to evict, fewest first."""
    yield []
    for context in idle:
        yield [context]
    for count in range(2, len(idle) + 1):
        yield idle[:count]


def closed_error() -> ClosedError:
    return ClosedError("this Engine is closed. Open a new one.")
