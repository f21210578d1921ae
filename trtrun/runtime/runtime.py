"""`Runtime`: all that an Engine owns. That is a model, a pool for each stream, and the queue."""

import itertools
import logging
import os
import threading
from time import perf_counter
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Sequence, TypeVar

from trtrun.backends.output_dims import over_profiles, unknown
from trtrun.errors import DeviceError, Error, InputError
from trtrun.profiles import Profile, Shape, TensorInfo
from trtrun.runtime.context import Context
from trtrun.runtime.lane import Lane
from trtrun.runtime.model import LoadedModel
from trtrun.runtime.options import RunOptions
from trtrun.runtime.plan_copies import PlanCopies, most_reloads
from trtrun.runtime.policy import Policy
from trtrun.runtime.pool import Pool, Shared, closed_error
from trtrun.shapes.traffic import Key
from trtrun.support.signals import defers_close, this_thread

if TYPE_CHECKING:
    from trtrun.runtime.queue.scheduler import Scheduler

_log = logging.getLogger(__name__)

Result = TypeVar("Result")

_PROMOTED_CONTEXTS = 3  # how many the default max_contexts leaves room for


class Runtime:
    """Owns `model` from the start, and closes it even if construction fails.

    Worker threads hold this and never the Engine, so that a forgotten Engine is still collected.
    """

    def __init__(
        self, model: LoadedModel, options: RunOptions, share_with: Optional["Runtime"]
    ) -> None:
        self.model = model
        self.options = options
        self.pools: List[Pool] = []
        self.on_close: List[Callable[[], None]] = []
        self._queues: List[Scheduler] = []  # racing threads may each add one, and all use the first
        self._is_closing = self._is_freed = False
        self._pid = os.getpid()
        self._close_lock = threading.RLock()
        self._turns = itertools.count()
        self._outputs: Optional[Sequence[TensorInfo]] = None
        try:
            self._create_pools(share_with)
            if options.memory_limit is not None:  # only binding the shapes shows whether they fit
                self.warm_up()
            if options.batch_wait is not None:  # the queue refuses a model that cannot be batched
                self.queue()
        except BaseException:
            self.close()
            raise

    def run(
        self, key: Key, work: Callable[[Context, Any], Result], argument: Any, began: float = 0
    ) -> Result:
        """Call `work(context, argument)` on a free lane, with a context that is bound to `key`.

        `began` is when the call came, by `perf_counter`, if it has waited since.
        """
        if self._pid != os.getpid():  # tested here too, to spare a hit the call
            self.check_process()
        pool = self.pools[0] if len(self.pools) == 1 else self._choose_pool(key)
        return pool.lane.call(pool.run, key, work, argument, began or perf_counter())

    def queue(self) -> "Scheduler":
        """Return the queue behind `submit` and batching, which is made on first use."""
        if not self._queues:
            self.check_open()
            from trtrun.runtime.queue.scheduler import Scheduler

            self._queues.append(Scheduler(self))
        self.check_open()  # a close() that began meanwhile may not have seen the queue
        return self._queues[0]

    @property
    def queue_if_used(self) -> Optional["Scheduler"]:
        return self._queues[0] if self._queues else None

    def least_lent_pool(self) -> Pool:
        self.check_process()
        return min(self.pools, key=lambda pool: pool.lent_count())

    def output_shapes(self, key: Key) -> Dict[str, Shape]:
        self.check_process()
        pool = self._choose_pool(key)
        return pool.lane.call(pool.output_shapes, key)

    def outputs(self) -> Sequence[TensorInfo]:
        """Describe the outputs, with -1 in each dim that varies. That may bind contexts."""

        def dims_at(profile: Profile, corner: str) -> Dict[str, Shape]:
            return self.output_shapes(self.model.signature.key_of(profile, corner))

        if self._outputs is None:
            try:
                self._outputs = over_profiles(self.model.plan, self.model.outputs, dims_at)
            except Error:  # it is closed, or no context can be had just now
                return unknown(self.model.outputs)
        return self._outputs

    def warm_up(self) -> None:
        self.check_process()
        for pool in self.pools:
            pool.lane.call(pool.warm_up)
        first = self.pools[0]  # the plan is open for as long as this pool is
        first.lane.call(lambda: None if first.closed else self.model.plan.flush())

    def check_process(self) -> None:
        if self._pid != os.getpid():
            raise DeviceError(
                "this Engine was opened before a fork, and belongs to the parent process. Open one "
                "in each worker, and start workers with multiprocessing.get_context('spawn')."
            )

    def check_open(self) -> None:
        self.check_process()
        if self._is_closing:
            raise closed_error()

    def check_can_share(self, streams: int) -> None:
        """Refuse a `share_with=` that cannot work, before the other Engine's model is built."""
        self.check_open()
        if streams > len(self.pools):
            raise InputError(
                f"streams is {streams}, but the Engine in share_with= has only {len(self.pools)}."
            )

    def close(self) -> None:
        """Wait for accepted calls and free everything. In a forked child it does nothing."""
        if self._pid != os.getpid():
            return
        queue = self.queue_if_used
        if this_thread.is_busy or (queue and queue.may_be_blocked()):
            # A signal handler, a callback or the collector has interrupted work that we wait for.
            threading.Thread(target=self._close, name="trtrun-close", daemon=False).start()
        else:
            self._close()

    @defers_close
    def _close(self) -> None:
        self._is_closing = True
        queue = self.queue_if_used
        if queue:
            queue.finish()
        with self._close_lock:
            if self._is_freed:
                return
            for pool in self.pools:
                pool.lane.call(pool.close)
            with self.model.plan.device.active():
                try:
                    while self.on_close:
                        self.on_close.pop()()
                    if queue:
                        queue.close()
                    self.model.plan.flush()
                finally:
                    self.model.plan.close()
                    self._is_freed = True  # until here, an interrupted close can be repeated

    def _choose_pool(self, key: Key) -> Pool:
        """Return the first pool whose lane is free. If all are busy, the pools take turns."""
        pools = [pool for pool in self.pools if not pool.has_lent(key)] or self.pools
        for pool in pools:
            if pool.lane.holder is None:
                return pool
        return pools[next(self._turns) % len(pools)]

    def _create_pools(self, share_with: Optional["Runtime"]) -> None:
        model, plan, options = self.model, self.model.plan, self.options
        if share_with and share_with.model.plan.backend != plan.backend:
            raise InputError(
                f"this Engine's back end is {plan.backend}, but the one in share_with= has "
                f"{share_with.model.plan.backend}. Give both the same backend=."
            )
        profiles, copies = model.dispatcher.profiles, model.dispatcher.copies
        is_range = [not profile.is_exact for profile in profiles]
        exact = [*model.common, *(profile for profile in profiles if profile.is_exact)]
        declared = list(dict.fromkeys(map(model.signature.key_of, exact)))
        streams, shared = self._usable_streams(), Shared()
        max_contexts = self._contexts_per_stream(len(declared), sum(is_range), streams)
        for index in range(streams):
            with plan.device.active():
                lane = share_with.pools[index].lane if share_with else Lane(plan.device, index)
                # This plan's own need: another Engine on the lane may make the block larger.
                scratch_bytes = plan.scratch_bytes() if options.share_scratch else 0
            policy = Policy(
                declared,
                copies if plan.shares_profiles else [each[index::streams] for each in copies],
                is_range,
                plan.shares_profiles,
                max_contexts,
                options.memory_limit and options.memory_limit // streams,
                scratch_bytes,
            )
            reloads = PlanCopies(plan, most_reloads(plan, streams, options.memory_limit))
            self.pools.append(Pool(model, options, lane, policy, reloads, shared))
            lane.call(lane.join, self.pools[-1], scratch_bytes if options.share_scratch else None)

    def _usable_streams(self) -> int:
        model, wanted = self.model, self.options.streams
        if model.plan.shares_profiles:
            return wanted
        usable = min(wanted, *map(len, model.dispatcher.copies))
        if usable < wanted:
            _log.warning(
                "%s has profiles for %d of the %d streams, as this TensorRT cannot share a profile "
                "between contexts. To use them all, rebuild it: %s --streams %d",
                *(model.label, usable, wanted, model.build_command(), wanted),
            )
        return usable

    def _contexts_per_stream(self, declared: int, ranges: int, streams: int) -> int:
        most, needed = self.options.max_contexts, (declared + bool(ranges)) * streams
        if most is None:
            return declared + ranges + _PROMOTED_CONTEXTS
        if most < needed:
            raise InputError(
                f"max_contexts is {most}, but {declared} declared shapes"
                f"{' and a spare context' if ranges else ''} on {streams} stream(s) need {needed}. "
                "Raise it, or declare fewer shapes."
            )
        return most // streams
