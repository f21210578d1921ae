"""An Engine's pools, one per stream: making them, choosing among them, and closing them."""

import itertools
import logging
import os
import shlex
import threading
from time import perf_counter
from typing import Any, Callable, Dict, List, Optional, Sequence, TypeVar

from trtrun.backends.output_dims import over_profiles, unknown
from trtrun.building.source import Source
from trtrun.errors import DeviceError, Error, InputError
from trtrun.profiles import Profile, Shape, TensorInfo
from trtrun.runtime.context import Context, Setup
from trtrun.runtime.dispatch import Dispatcher
from trtrun.runtime.inventory import Inventory, Limits
from trtrun.runtime.lane import Lane
from trtrun.runtime.options import RunOptions
from trtrun.runtime.overheads import Overheads
from trtrun.runtime.pool import Pool, closed_error
from trtrun.runtime.signature import Key, Signature
from trtrun.shapes.grammar import format_spec
from trtrun.support.signals import defers_close, this_thread

_log = logging.getLogger(__name__)

Result = TypeVar("Result")

_CONTEXTS_TO_EARN = 3


class Core:
    """Owns the plan from the moment that it is made. Worker threads hold this, not the Engine."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.pools: List[Pool] = []
        self.scheduler: Any = None  # once there is one
        self.on_close: List[Callable[[], None]] = []
        self.closed = False
        self._is_freed = False
        self._pid = os.getpid()
        self._closing = threading.RLock()
        self._turns = itertools.count()
        self._has_warned = False
        self._outputs: Optional[Sequence[TensorInfo]] = None

    def open(self, options: RunOptions, shared: Sequence[Lane]) -> None:
        source, plan = self.source, self.source.plan
        signature = Signature(source)
        dispatcher = Dispatcher(
            signature, plan.profiles, source.model.inputs if source.model else ()
        )
        # A GPU with memory of its own would read mapped memory over PCIe.
        mapped = options.memory == "mapped" or not plan.device.is_gpu
        mapped = mapped or (options.memory == "auto" and plan.device.info.integrated)
        share_scratch = options.share_scratch and plan.device.is_gpu
        self.setup = Setup(
            plan, signature, dispatcher, Overheads(plan), options.graphs, share_scratch, mapped
        )
        if shared and shared[0].device.is_gpu != plan.device.is_gpu:
            raise InputError(
                f"this Engine's back end is {plan.backend}, but the one in share_with= has the "
                "other. Give both the same backend=."
            )

        exact = [profile for profile in dispatcher.profiles if profile.is_exact]
        keys = [signature.key_of(profile) for profile in (*source.common, *exact)]
        declared = list(dict.fromkeys(keys))
        streams = self._usable_streams(options.streams)
        limits = self._limits(options, len(declared), streams)
        numbers = itertools.count()
        for index in range(streams):
            with plan.device.active():
                lane = shared[index] if shared else Lane(plan.device, index)
            copies = [c if plan.shares_profiles else c[index::streams] for c in dispatcher.copies]
            inventory = Inventory(self.setup, lane, copies, declared, limits, numbers)
            pool = Pool(self.setup, lane, inventory, self._warn_of_too_few_profiles)
            self.pools.append(pool)
            lane.call(pool.open)
        if options.memory_limit is not None:  # only binding them shows whether they fit
            self.warm_up()

    def run(
        self, key: Key, work: Callable[[Context, Any], Result], argument: Any, began: float = 0
    ) -> Result:
        """`began` is when the call came, by `perf_counter`, if it has waited since."""
        pool = self.idle_pool(key)
        return pool.lane.call(pool.run, key, work, argument, began or perf_counter())

    def evict_for(self, input_bytes: int) -> bool:
        """Evict one context, unless inputs of that size could never run."""
        limit = self.pools[0].inventory.limits.memory
        if limit is not None and input_bytes > limit:
            return False
        return any(pool.lane.call(pool.inventory.evict_one) for pool in self.pools)

    def idle_pool(self, key: Key) -> Pool:
        self.check_process()
        if len(self.pools) == 1:
            return self.pools[0]
        pools = [pool for pool in self.pools if not pool.inventory.lacks(key)] or self.pools
        for pool in pools:
            if pool.lane.holder is None:
                return pool
        return pools[next(self._turns) % len(pools)]

    def least_lent_pool(self) -> Pool:
        self.check_process()
        return min(self.pools, key=lambda p: len(p.inventory.away) - len(p.inventory.abandoned))

    def output_shapes(self, key: Key) -> Dict[str, Shape]:
        pool = self.idle_pool(key)
        return pool.lane.call(pool.output_shapes, key)

    def outputs(self) -> Sequence[TensorInfo]:
        """With -1 in each dim that varies. Finding that out may bind contexts, so it is lazy."""

        def dims_at(profile: Profile, corner: str) -> Dict[str, Shape]:
            return self.output_shapes(self.setup.signature.key_of(profile, corner))

        if self._outputs is None:
            try:
                self._outputs = over_profiles(self.source.plan, self.source.outputs, dims_at)
            except Error:  # closed, or no context can be had just now
                return unknown(self.source.outputs)
        return self._outputs

    def check_process(self) -> None:
        if self._pid != os.getpid():
            raise DeviceError(
                "this Engine was opened before a fork, and belongs to the parent process. Open one "
                "in each worker, and start workers with multiprocessing.get_context('spawn')."
            )

    def check_open(self) -> None:
        self.check_process()
        if self.closed:
            raise closed_error()

    def warm_up(self) -> None:
        self.check_open()
        for pool in self.pools:
            pool.lane.call(pool.warm_up)
        self.pools[0].lane.call(self._flush)

    def close(self) -> None:
        if self._pid != os.getpid():
            return
        if this_thread.is_busy or (self.scheduler and self.scheduler.may_be_blocked()):
            # A signal handler, a callback or the collector, on top of work that close waits for.
            threading.Thread(target=self.close, name="trtrun-close", daemon=False).start()
        else:
            self._close()

    @defers_close
    def _close(self) -> None:
        if self.scheduler:
            self.scheduler.finish()
        with self._closing:
            if self._is_freed:
                return
            self.closed = True
            for pool in self.pools:
                pool.lane.call(pool.close)
            with self.source.plan.device.active():
                try:
                    while self.on_close:
                        self.on_close.pop()()
                    self.source.plan.flush()
                finally:
                    self.source.plan.close()
                    self._is_freed = True  # until here, an interrupted close can be repeated

    def _flush(self) -> None:
        if not self.closed:
            self.source.plan.flush()

    def _usable_streams(self, wanted: int) -> int:
        if self.source.plan.shares_profiles:
            return wanted
        usable = min(wanted, *map(len, self.setup.dispatcher.copies))
        if usable < wanted:
            _log.warning(
                "%s has profiles for %d of the %d streams, as this TensorRT cannot share a profile "
                "between contexts. To use them all, rebuild it: %s --streams %d",
                *(self.source.label, usable, wanted, self._build_command(), wanted),
            )
        return usable

    def _limits(self, options: RunOptions, declared: int, streams: int) -> Limits:
        ranges = sum(not profile.is_exact for profile in self.setup.dispatcher.profiles)
        memory = options.memory_limit and options.memory_limit // streams
        if options.max_contexts is None:
            return Limits(declared + ranges + _CONTEXTS_TO_EARN, memory)
        needed = (declared + bool(ranges)) * streams
        if options.max_contexts < needed:
            raise InputError(
                f"max_contexts is {options.max_contexts}, but {declared} declared shapes"
                f"{' and a spare context' if ranges else ''} on {streams} stream(s) need {needed}. "
                "Raise it, or declare fewer shapes."
            )
        return Limits(options.max_contexts // streams, memory)

    def _warn_of_too_few_profiles(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "%s has too few profiles to give common shapes their own contexts on this "
                "TensorRT, so each change of shape rebinds, which is slow. Rebuild it: %s",
                *(self.source.label, self._build_command()),
            )

    def _build_command(self) -> str:
        specs = (format_spec({**p.shapes, **p.values}) for p in self.setup.dispatcher.profiles)
        flags = [f"--shape {shlex.quote(spec)}" for spec in specs]
        return " ".join(["trtrun build MODEL.onnx -o MODEL.engine", *flags])


def lanes_of(other: Optional[Core], streams: int) -> List[Lane]:
    if other is None:
        return []
    other.check_open()
    if streams > len(other.pools):
        raise InputError(
            f"streams is {streams}, but the Engine in share_with= has only {len(other.pools)}."
        )
    return [pool.lane for pool in other.pools]
