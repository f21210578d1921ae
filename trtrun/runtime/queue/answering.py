"""Running queued calls, alone or as a batch, and giving each caller its answer or its error."""

import logging
import threading
from typing import Any, Callable, List, NamedTuple, Optional, Sequence

from trtrun.runtime.context import Context
from trtrun.runtime.queue.batching import Batcher, Outputs
from trtrun.runtime.queue.staging import Staged, Staging
from trtrun.runtime.runtime import Runtime
from trtrun.runtime.signature import Key
from trtrun.shapes.traffic import Traffic

_log = logging.getLogger(__name__)


class Request(NamedTuple):
    key: Key
    staged: Staged
    future: Any  # or a Waiter, which is never dropped
    arrived: float  # by perf_counter


class Answerer:
    def __init__(self, runtime: Runtime, staging: Staging, batcher: Optional[Batcher]) -> None:
        signature = runtime.model.signature
        # The callers' own shapes: the pools see only the batches, but `tune` must serve both.
        self.batched_traffic = Traffic(signature.names, signature.shape_inputs)
        self._runtime = runtime
        self._staging = staging
        self._batcher = batcher
        self._lock = threading.RLock()
        self._has_warned = False

    def settle(self, requests: Sequence[Request]) -> None:
        try:
            self._answer([request for request in requests if _start(request.future)])
        finally:
            for request in requests:
                self._staging.give_back(request.staged)

    def _answer(self, requests: Sequence[Request]) -> bool:
        """Run the calls and set their futures. Returns whether every call got its outputs."""
        if not requests:
            return True
        try:
            results = self._run(requests)
        except BaseException as error:
            if len(requests) == 1:
                _tell(requests[0].future.set_exception, error)
                return False
            # One caller's data may be the cause, and must fail that caller alone.
            failures = sum(not self._answer([request]) for request in requests)
            if not failures and not self._has_warned:
                self._has_warned = True
                _log.warning("A batch failed, so its calls ran one by one: %s", error)
            return not failures
        for request, outputs in zip(requests, results):
            _tell(request.future.set_result, outputs)
        return True

    def _run(self, requests: Sequence[Request]) -> List[Outputs]:
        key, _, _, arrived = requests[0]
        if len(requests) == 1 or self._batcher is None:
            return [self._runtime.run(key, _run_staged, requests, arrived)]
        batch = self._batcher.key_for(key, len(requests))
        # Padding rows are filled too, since what an earlier batch left there could fail this one.
        padding = [requests[0]] * (batch[0][0] // key[0][0] - len(requests))
        outputs = self._runtime.run(batch, _run_staged, [*requests, *padding], arrived)
        with self._lock:
            self.batched_traffic.count(key)
        return self._batcher.split(outputs, key, batch, len(requests))


def _start(future: Any) -> bool:
    try:
        return future.set_running_or_notify_cancel()
    except RuntimeError:  # the caller has settled it itself
        return False


def _tell(settle: Callable[[Any], None], outcome: Any) -> None:
    try:
        settle(outcome)
    except BaseException:  # a Future lets sys.exit() through, which would end the worker
        _log.exception("A future's callback raised")


def _run_staged(context: Context, requests: Sequence[Request]) -> Outputs:
    for position, request in enumerate(requests):
        request.staged.send(context, position)
    context.launch()
    context.download()
    return context.collect()
