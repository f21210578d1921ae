"""`Pool`: one Engine's contexts on one lane. It alone creates, lends and closes them.

A hit finds its shape's own context. A miss binds a context to the shape if it is declared or the
policy promotes it, and otherwise rebinds the spare context of the profile that suits it best.
Each range profile has one spare. Up to TensorRT 8.6, a shape's context that finds no free profile
runs on a copy of the plan.
"""

import functools
import itertools
import logging
from collections import deque
from time import perf_counter
from typing import Any, Callable, Deque, Dict, List, Optional, Sequence, Tuple, TypeVar

from trtrun.errors import ClosedError, DeviceError, InputError, OutOfMemoryError, OverLimitError
from trtrun.profiles import Shape
from trtrun.runtime.context import Context
from trtrun.runtime.lane import Lane
from trtrun.runtime.model import LoadedModel
from trtrun.runtime.options import RunOptions
from trtrun.runtime.plan_copies import PlanCopies
from trtrun.runtime.policy import Account, Placement, Policy, ProfileSlot, ShapeRecord
from trtrun.shapes.traffic import Key, Traffic

_log = logging.getLogger(__name__)

Result = TypeVar("Result")
# The key, the context's slot and number, whether it was a hit, and the times at which the call
# began, had the lane, had its context, and ended.
Call = Tuple[Key, ProfileSlot, Optional[int], bool, float, float, float, float]

_READINGS_KEPT = 7


class Shared:
    """What the pools of one Engine have in common."""

    def __init__(self) -> None:
        self.numbers = itertools.count()
        # Measured bytes per context, by its profile and whether it reloaded the plan.
        self.overheads: Dict[Tuple[int, bool], Deque[int]] = {}
        self.has_warned = False


class Pool:
    """Every method but `nbytes`, `has_lent` and `lent_count` must run inside `lane.call`."""

    def __init__(
        self,
        model: LoadedModel,
        options: RunOptions,
        lane: Lane,
        policy: Policy,
        copies: PlanCopies,
        shared: Shared,
    ) -> None:
        self.lane = lane
        self.policy = policy
        self.accounts: List[Account] = []  # one for each context; other threads read a copy
        self.traffic = Traffic(model.signature.names, model.signature.shape_inputs)
        self.traffic.shared_bytes = policy.scratch_bytes
        self.hits = self.misses = self.evictions = 0
        self.last_call: Optional[Call] = None
        self.slowest_call: Optional[Call] = None
        self.closed = False
        self._model = model
        self._options = options
        self._copies = copies
        self._shared = shared
        self._bound: Dict[Key, Account] = {}  # the contexts that have one shape and are not lent
        self._spares: Dict[int, Account] = {}  # by profile
        self._clock = 0
        self._slowest = 0.0

    @property
    def nbytes(self) -> int:
        return self.policy.nbytes(self.accounts[:]) + self._copies.idle_bytes

    def run(
        self, key: Key, work: Callable[[Context, Any], Result], argument: Any, began: float
    ) -> Result:
        """Call `work(context, argument)` with a context that is bound to `key`, and count it."""
        admitted = perf_counter()
        account = self._bound.get(key)
        hit = account is not None
        if account is None:
            account = self._evicting(self._miss, key)
        ready = perf_counter()
        try:
            result = work(account.context, argument)
        except DeviceError as error:
            if isinstance(error, OutOfMemoryError) and self.evict_one(keep=account):
                return self.run(key, work, argument, began)
            self._destroy(account)  # a context is not trusted after a failed run
            raise
        ended = perf_counter()

        account.last_used = self._clock = self._clock + 1
        record = self.policy.records[key] if hit else self._count_miss(key, account)
        self._count(record, (key, account.slot, account.number, hit, began, admitted, ready, ended))
        return result

    def run_uncounted(self, key: Key, work: Callable[[Context], Result]) -> Result:
        """Like `run`, but for trial runs, which the statistics and the policy must not count."""
        return work((self._bound.get(key) or self._evicting(self._miss, key)).context)

    def warm_up(self) -> None:
        """Bind the declared shapes, the spares, and the shapes that are due for promotion."""
        self._begin(insist=True)
        for key in self.policy.declared:
            if key not in self._bound and not self.has_lent(key):
                self._evicting(self._bind_declared, key)
        for index, profile in enumerate(self._model.dispatcher.profiles):
            wanted = not profile.is_exact and index not in self._spares
            if (
                wanted
                and self._model.plan.needs_warm_up
                and self.policy.has_room(self.accounts, 1, 0)
            ):
                try:
                    self._create(
                        self._spare_slot(index), self._model.signature.key_of(profile), True
                    )
                except OutOfMemoryError as error:  # smaller shapes than opt may still fit
                    _log.info("The spare context of profile %d is left for later: %s", index, error)
        for key, record in list(self.policy.records.items()):
            if key not in self._bound and record.is_due(0):
                self._promote(key, record)

    def output_shapes(self, key: Key) -> Dict[str, Shape]:
        self._begin()
        account = self._at_shape(key)
        if account is None and key in self.policy.declared:
            account = self._evicting(self._bind_declared, key)
        if account is None:
            spare = self._spares.get(self._best_range(key))
            if spare:  # no buffers are needed for this
                return spare.context.reshape(key)
            account = self._evicting(self._bind_spare, key)
        return {name: info.shape for name, info in account.context.outputs.items()}

    def lend(self, key: Key) -> Account:
        """Take a shape's context out of service, for `no_copy`, until `take_back`."""
        self._begin(insist=True)
        account = self._bound.get(key)
        if account and account.slot.reload and self.policy.memory_limit is not None:
            # A lent copy could not be evicted for another call, so move to the plan itself.
            has_place = self.policy.place(self.accounts, self._model.dispatcher.rank(key))
            if has_place:
                self._close(account)
        account = self._bound.get(key) or self._evicting(self._bind, key)
        if account is None:
            raise InputError(
                f"no profile is free to give {self._model.dispatcher.describe(key)} a context of "
                "its own, as this TensorRT cannot share one, and there is no room to load the plan "
                "again. Close any other no_copy() handle, allow more with memory_limit= or "
                "max_contexts=, or build with the shape in shapes=, and without quick=True."
            )
        account.is_lent = True
        return self._bound.pop(key)

    def has_lent(self, key: Key) -> bool:
        """Whether the only context for `key` is with a live `no_copy` handle."""
        return key not in self._bound and any(
            a.is_lent and a.key == key and not a.is_abandoned for a in self.accounts[:]
        )

    def lent_count(self) -> int:
        return sum(a.is_lent and not a.is_abandoned for a in self.accounts[:])

    def count_lent(self, key: Key, account: Account, began: float, admitted: float) -> None:
        call = (key, account.slot, account.number, True, began, admitted, admitted, perf_counter())
        self._count(self.policy.record(key, self._bound), call)

    def take_back(self, key: Key, account: Account) -> None:
        """Return a lent context to service, or close it if it cannot safely serve again."""
        if account not in self.accounts:
            return
        # Later calls would change a view that the user has kept, or be changed through it.
        context = account.context
        if (
            context.input_buffers.is_shared
            or context.output_buffers.is_shared
            or key in self._bound
        ):
            self._close(account)
            return
        self.policy.record(key, self._bound)
        self._bound[key] = account
        account.is_lent, account.last_used = False, self._clock
        try:
            self._make_room(account, 0)
        except OverLimitError:
            self._evict(account, self._destroy)

    def evict_one(self, keep: Optional[Account] = None) -> bool:
        """Free idle copies of the plan, or else the least needed context. False if neither."""
        if not self._copies.idle_bytes:
            order = self.policy.eviction_order(self.accounts, keep)
            if not order:
                return False
            self._evict(order[0], self._destroy)
        if self._copies.idle_bytes:
            self._copies.free_idle(self._clock)
        return True

    def follow_scratch(self) -> None:
        """Move every context to the lane's new scratch block."""
        for account in self.accounts[:] if self._options.share_scratch else ():
            if not account.context.attach_scratch(self.lane.scratch):
                self._destroy(account)

    def close(self) -> None:
        self.closed = True
        for account in self.accounts[:]:
            self._destroy(account)
        self._copies.free_idle(self._clock)
        self.lane.leave(self)

    # A miss.

    def _miss(self, key: Key) -> Account:
        self._begin()
        self._model.dispatcher.rank(key)  # raises if no profile holds the shape
        account = self._bind_declared(key) if key in self.policy.declared else None
        record = self.policy.records.get(key)
        if account is None and record and record.is_due(1):
            account = self._promote(key, record)
        return account or self._bind_spare(key)

    def _bind_declared(self, key: Key) -> Optional[Account]:
        account = self._bind(key)
        if account is None and not any(other.is_lent for other in self.accounts):
            self._warn_of_too_few_profiles()
        return account

    def _bind(self, key: Key) -> Optional[Account]:
        """Give a shape a context now, unless no copy of a profile can be had for it."""
        profiles = self._model.dispatcher.rank(key)
        placement = self.policy.place(self.accounts, profiles)
        if placement:
            self._make_way(placement)
            account: Optional[Account] = self._create(placement.slot, key, is_spare=False)
        else:
            account = self._bind_on_copy(key, profiles)
        if account:
            self._note_cost(key, account)
        return account

    def _bind_on_copy(self, key: Key, profiles: Sequence[int]) -> Optional[Account]:
        """Give a shape a context on a copy of the plan, if there is room for that."""
        nbytes = self._overhead(self.policy.reloaded_slot(profiles))
        placement = self.policy.place_reload(self.accounts, profiles, nbytes)
        if placement and self.policy.memory_limit is not None:
            try:  # only a context that has the shape knows what its buffers take
                nbytes += (self._at_shape(key) or self._bind_spare(key)).context.bytes_for_shape
            except OutOfMemoryError:
                return None
            placement = self.policy.place_reload(self.accounts, profiles, nbytes)
        return self._try_to_create(placement, key) if placement else None

    def _promote(self, key: Key, record: ShapeRecord) -> Optional[Account]:
        """Give a recurring shape a context, if the policy finds room for one."""
        profiles = self._model.dispatcher.rank(key)
        placement = self.policy.promote(self.accounts, profiles, record, self._overhead)
        if placement is None:
            if not (self.policy.reloads or any(self.policy.slots(profiles))):
                self._warn_of_too_few_profiles()
            return None
        record.misses.clear()
        account = self._try_to_create(placement, key)
        if account is None:
            record.back_off()
        return account

    def _try_to_create(self, placement: Placement, key: Key) -> Optional[Account]:
        """Create a context that is only a gain in speed, so that lack of memory fails no call."""
        self._make_way(placement)
        try:
            return self._create(placement.slot, key, is_spare=False)
        except OutOfMemoryError as error:
            _log.info("%s gets no context: %s", self._model.dispatcher.describe(key), error)
            if placement.slot.reload:
                self._copies.free_idle(self._clock)
                self.policy.reloads = self._copies.allowed(self._clock)
            return None

    def _bind_spare(self, key: Key) -> Account:
        profile = self._best_range(key)
        spare = self._spares.get(profile)
        if spare is None:
            return self._create(self._spare_slot(profile), key, is_spare=True)
        if spare.context.key != key:
            make_room = functools.partial(self._make_room, spare)
            try:
                spare.context.bind(key, make_room)
            except OverLimitError:  # buffers that earlier shapes enlarged may be the excess
                spare.context.drop_buffers()
                spare.context.bind(key, make_room)
        return spare

    def _at_shape(self, key: Key) -> Optional[Account]:
        """Return any context that has this shape just now, even a spare or a lent one."""
        return next((a for a in self.accounts if a.context.key == key), None)

    def _best_range(self, key: Key) -> int:
        for profile in self._model.dispatcher.rank(key):
            if self.policy.is_range[profile]:
                return profile
        raise InputError(
            f"the one context for {self._model.dispatcher.describe(key)} is held by no_copy(). "
            "Call run() on that handle, or close it first."
        )

    def _spare_slot(self, profile: int) -> ProfileSlot:
        return ProfileSlot(profile, self.policy.copies[profile][0])

    def _evicting(self, step: Callable[[Key], Result], key: Key) -> Result:
        """Run `step`, and evict a context each time that the device runs out of memory."""
        while True:
            try:
                return step(key)
            except OutOfMemoryError as error:
                if isinstance(error, OverLimitError) or not self.evict_one():
                    shapes = self._model.dispatcher.describe(key)
                    raise OutOfMemoryError(f"{shapes} cannot be served: {error}") from None

    def _begin(self, insist: bool = False) -> None:
        """Refuse to go on once closed, and close the contexts of abandoned handles.

        With `insist`, copies of the plan may be loaded even during a pause.
        """
        if self.closed:
            raise closed_error()
        self.policy.reloads = self._copies.most if insist else self._copies.allowed(self._clock)
        for account in [account for account in self.accounts if account.is_abandoned]:
            self._close(account)

    # Creating and closing contexts.

    def _create(self, slot: ProfileSlot, key: Key, is_spare: bool) -> Account:
        """Create a context that is bound to `key`, has run once, and is within the limits."""
        readings = self._readings(slot)
        was_measured = bool(readings)
        try:
            return self._create_once(slot, key, is_spare, readings)
        except OutOfMemoryError:
            if was_measured or not readings:
                raise
        # The one reading so far may have counted another program's memory.
        return self._create_once(slot, key, is_spare, readings)

    def _create_once(
        self, slot: ProfileSlot, key: Key, is_spare: bool, readings: Deque[int]
    ) -> Account:
        device = self.lane.device
        self._make_room(None, 0)
        used_before, idle_before = device.used_memory(), self._copies.idle_bytes
        plan = self._copies.take() if slot.reload else self._model.plan
        try:
            context = Context(self._model, self._options, self.lane, plan, slot.copy, is_spare)
        except BaseException:
            if slot.reload:
                self._copies.give_back(plan)
            raise
        account = Account(context, slot, None if is_spare else key)
        try:
            self.accounts.append(account)
            if is_spare:
                self._spares[slot.profile] = account
            else:
                self.policy.record(key, self._bound).profile = slot.profile
                self._bound[key] = account
                account.number = next(self._shared.numbers)
            evictions = self.evictions
            context.bind(key, functools.partial(self._make_room, account))
            context.prime()
            if evictions == self.evictions and idle_before == self._copies.idle_bytes:
                readings.append(
                    max(device.used_memory() - used_before - context.bytes_on_device, 0)
                )
            account.overhead = self._overhead(slot)
            self._make_room(account, 0)
        except BaseException:
            self._destroy(account)
            raise
        return account

    def _overhead(self, slot: ProfileSlot) -> int:
        """Estimate what TensorRT and CUDA take for a context beyond its buffers.

        A reading on a Jetson also counts what other programs did meanwhile, hence the median.
        """
        plan, readings = self._model.plan, sorted(self._readings(slot) or [0])
        least = plan.least_context_bytes(self.policy.copies[slot.profile][0])
        return max(readings[(len(readings) - 1) // 2], least + (plan.nbytes if slot.reload else 0))

    def _readings(self, slot: ProfileSlot) -> Deque[int]:
        kind = slot.profile, slot.reload
        return self._shared.overheads.setdefault(kind, deque(maxlen=_READINGS_KEPT))

    def _make_way(self, placement: Placement) -> None:
        if placement.shrink:
            self.lane.settle()
        for spare in placement.shrink:
            spare.context.drop_buffers()
        for account in placement.evict:
            self._evict(account, self._close)

    def _make_room(self, growing: Optional[Account], nbytes: int) -> None:
        for account in self.policy.make_room(self.accounts, growing, nbytes):
            self._evict(account, self._destroy)
        idle_bytes = self._copies.idle_bytes
        if idle_bytes and not self.policy.has_room(self.accounts, 0, nbytes + idle_bytes):
            self._copies.free_idle(self._clock)

    def _evict(self, account: Account, close: Callable[[Account], None]) -> None:
        if account.key is not None and account.key in self.policy.records:
            self.policy.records[account.key].back_off()
        self.evictions += 1
        close(account)

    def _close(self, account: Account) -> None:
        """Close a sound context. The plan may keep parts of it for the next."""
        self._remove(account)
        account.context.close()

    def _destroy(self, account: Account) -> None:
        """Close a context that has failed or whose memory is wanted, and keep nothing of it."""
        self._remove(account)
        with self.lane.device.capture_lock:  # so that no other pool reuses it in between
            try:
                account.context.close()
            finally:
                self._model.plan.trim()

    def _remove(self, account: Account) -> None:
        self.lane.settle()
        if account.key is None:
            self._spares.pop(account.slot.profile, None)
        elif self._bound.get(account.key) is account:
            del self._bound[account.key]
        if account in self.accounts:
            self.accounts.remove(account)
            if account.slot.reload:
                self._copies.give_back(account.context.plan)

    # Counting.

    def _count_miss(self, key: Key, account: Account) -> ShapeRecord:
        self.misses += 1
        record = self.policy.record(key, self._bound)
        record.profile = account.slot.profile
        self._note_cost(key, account)
        if account.is_spare:
            record.misses.append(self._clock)
            record.buffer_bytes = account.context.bytes_for_shape
            if not account.context.is_oversized:
                account.last_filled = self._clock
        return record

    def _note_cost(self, key: Key, account: Account) -> None:
        """Record for `tune` what the shape would cost on its own profile, which needs no copy."""
        overhead = account.overhead - (self._model.plan.nbytes if account.slot.reload else 0)
        self.traffic.context_bytes[key] = account.context.bytes_for_shape + overhead

    def _count(self, record: ShapeRecord, call: Call) -> None:
        key, _, _, hit, began, _, _, ended = self.last_call = call
        record.calls += 1
        record.latencies.append(ended - began)
        self.hits += hit
        self.traffic.count(key)
        if ended - began > self._slowest:
            self._slowest, self.slowest_call = ended - began, call

    def _warn_of_too_few_profiles(self) -> None:
        if not self._shared.has_warned:
            self._shared.has_warned = True
            _log.warning(
                "%s has too few profiles to give common shapes their own contexts on this "
                "TensorRT, and too little memory to be loaded again for each. So a change of shape "
                "rebinds, which is slow. Allow more with memory_limit=, or rebuild it: %s",
                *(self._model.label, self._model.build_command()),
            )


def closed_error() -> ClosedError:
    return ClosedError("this Engine is closed. Open a new one.")
