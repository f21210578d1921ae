"""Running queued calls, alone or as a batch, and giving each caller its answer or its error."""

import logging
import threading
from typing import Any, Callable, List, NamedTuple, Optional, Sequence

from trtrun.runtime.batching import Batcher, Outputs
from trtrun.runtime.context import Context
from trtrun.runtime.core import Core
from trtrun.runtime.signature import Key
from trtrun.runtime.staging import Staged, Staging
from trtrun.traffic import Traffic

_log = logging.getLogger(__name__)


class Waiter:
    """What `infer` needs of a Future, at a fraction of the cost."""

    def __init__(self) -> None:
        self._outcome: Any = None
        self._done = threading.Lock()
        self._done.acquire()

    def set_running_or_notify_cancel(self) -> bool:
        return True

    def set_result(self, outcome: Any) -> None:
        self._outcome = outcome
        self._done.release()

    set_exception = set_result

    def result(self) -> Outputs:
        self._done.acquire()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome


class Request(NamedTuple):
    key: Key
    staged: Staged
    future: Any  # or a Waiter, which is never dropped
    arrived: float


class Answerer:
    def __init__(self, core: Core, staging: Staging, batcher: Optional[Batcher]) -> None:
        signature = core.setup.signature
        # The callers' own shapes: the pools see only the batches, but `tune` must serve both.
        self.batched_traffic = Traffic(signature.names, signature.shape_inputs)
        self._core = core
        self._staging = staging
        self._batcher = batcher
        self._lock = threading.RLock()

    def settle(self, requests: Sequence[Request]) -> None:
        try:
            self._answer([r for r in requests if r.future.set_running_or_notify_cancel()])
        finally:
            for request in requests:
                self._staging.give_back(request.staged)

    def cancel(self, request: Request) -> None:
        self._staging.give_back(request.staged)
        try:
            request.future.cancel()
        finally:
            request.future.set_running_or_notify_cancel()  # or wait() would never see it

    def _answer(self, requests: Sequence[Request]) -> None:
        if not requests:
            return
        try:
            results = self._run(requests)
        except BaseException as error:
            if len(requests) == 1:
                _tell(requests[0].future.set_exception, error)
            else:  # one caller's data may be the cause, and must fail that caller alone
                for request in requests:
                    self._answer([request])
        else:
            for request, outputs in zip(requests, results):
                _tell(request.future.set_result, outputs)

    def _run(self, requests: Sequence[Request]) -> List[Outputs]:
        key = requests[0].key
        if len(requests) == 1 or self._batcher is None:
            return [self._core.run(key, _run_staged, requests)]
        batch = self._batcher.key_for(key, len(requests))
        # Spare rows are filled too, since what an earlier batch left there may be what failed it.
        padding = [requests[0]] * (batch[0][0] // key[0][0] - len(requests))
        outputs = self._core.run(batch, _run_staged, [*requests, *padding])
        with self._lock:
            self.batched_traffic.count(key)
        return self._batcher.split(outputs, key, batch, len(requests))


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
