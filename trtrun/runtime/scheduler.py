"""The queue behind `submit`, and the threads that empty it: one per stream."""

import logging
import threading
from collections import deque
from concurrent.futures import Future
from time import monotonic
from typing import Any, Callable, Deque, List, NamedTuple, Optional, Sequence

from trtrun.errors import DeviceError
from trtrun.runtime.batching import Batcher, Outputs
from trtrun.runtime.context import Context
from trtrun.runtime.core import Core
from trtrun.runtime.options import RunOptions
from trtrun.runtime.pool import closed_error
from trtrun.runtime.signature import Array, Key
from trtrun.runtime.staging import Staged, Staging
from trtrun.traffic import Traffic

_log = logging.getLogger(__name__)


class _Waiter:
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


class _Request(NamedTuple):
    key: Key
    staged: Staged
    future: Any  # or a _Waiter, which is never dropped
    arrived: float


class Scheduler:
    def __init__(self, core: Core, options: RunOptions) -> None:
        self.dropped = 0
        signature = core.setup.signature
        # The callers' own shapes: the pools see only the batches, but `tune` must serve both.
        self.batched_traffic = Traffic(signature.names, signature.shape_inputs)
        self._core = core
        self._options = options
        self._staging = Staging(core.setup, may_use_device=options.memory_limit is None)
        self._batcher = None if options.batch_wait is None else Batcher(core, options.queue_size)
        self._queue: Deque[_Request] = deque()
        self._lock = threading.RLock()
        self._has_work = threading.Condition(self._lock)
        self._has_room = threading.Condition(self._lock)
        self._workers: List[threading.Thread] = []
        self._closed = False
        core.before_close.append(self._finish)
        core.on_close.append(self._staging.close)

    @property
    def on_worker(self) -> bool:
        """Whether this is a future's callback, which must not wait for the queue."""
        return threading.current_thread() in self._workers

    def submit(self, key: Key, arrays: Sequence[Array]) -> "Future[Outputs]":
        future: Future = Future()
        self._enqueue(key, arrays, future)
        return future

    def infer(self, key: Key, arrays: Sequence[Array]) -> Outputs:
        waiter = _Waiter()
        self._enqueue(key, arrays, waiter)
        return waiter.result()

    def _enqueue(self, key: Key, arrays: Sequence[Array], future: Any) -> None:
        self._core.check_open()
        self._core.setup.dispatcher.rank(key)
        staged = self._staging.stage(key, arrays)
        request = dropped = None
        try:
            with self._lock:
                if len(self._queue) >= self._options.queue_size:
                    dropped = self._make_room(may_drop=isinstance(future, Future))
                if self._closed:
                    raise closed_error()
                if len(self._workers) < len(self._core.pools):
                    self._start_workers()
                request = _Request(key, staged, future, monotonic())
                self._queue.append(request)
                if len(self._queue) <= len(self._workers) or self._is_worth_waking(key):
                    self._has_work.notify()
        finally:
            if request is None:
                staged.release()
        if dropped:
            self._staging.give_back(dropped.staged)
            try:
                dropped.future.cancel()
            finally:
                dropped.future.set_running_or_notify_cancel()  # or wait() would never see it

    def _is_worth_waking(self, key: Key) -> bool:
        batcher = self._batcher
        return batcher is None or len(self._queue) >= batcher.sizes(key)[-1]

    def _make_room(self, may_drop: bool) -> Optional[_Request]:
        while len(self._queue) >= self._options.queue_size and not self._closed:
            if may_drop and self._options.when_full == "drop_oldest":
                for index, request in enumerate(self._queue):
                    if isinstance(request.future, Future):
                        del self._queue[index]
                        self.dropped += 1
                        return request
            if self.on_worker:
                break
            self._has_work.notify()
            self._has_room.wait()
        return None

    def _start_workers(self) -> None:
        while len(self._workers) < len(self._core.pools):
            worker = threading.Thread(target=self._serve, name="trtrun-submit", daemon=True)
            try:
                worker.start()
            except RuntimeError as error:
                raise DeviceError(f"the thread behind submit() cannot start: {error}.") from None
            self._workers.append(worker)

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        """A function of its own, so that an idle worker keeps no future or result alive."""
        requests = self._take()
        try:
            self._answer([r for r in requests if r.future.set_running_or_notify_cancel()])
        finally:
            for request in requests:
                self._staging.give_back(request.staged)
        return bool(requests)

    def _take(self) -> List[_Request]:
        """The next calls to run together; none once the queue is closed and empty."""
        with self._lock:
            while self._queue or not self._closed:
                requests = self._ready() if self._queue else []
                if requests:
                    self._has_room.notify(len(requests))
                    if self._queue:
                        self._has_work.notify()
                    return requests
                self._has_work.wait(self._time_left() if self._queue else None)
        return []

    def _time_left(self) -> float:
        return self._queue[0].arrived + (self._options.batch_wait or 0) - monotonic()

    def _ready(self) -> List[_Request]:
        if self._batcher is None:
            return [self._queue.popleft()]
        key = self._queue[0].key
        most = self._batcher.sizes(key)[-1]
        alike = [index for index, request in enumerate(self._queue) if request.key == key][:most]
        can_grow = len(alike) < most and len(self._queue) < self._options.queue_size
        if can_grow and not self._closed and self._time_left() > 0:
            return []
        requests = [self._queue[index] for index in alike]
        for index in reversed(alike):
            del self._queue[index]
        return requests

    def _answer(self, requests: Sequence[_Request]) -> None:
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

    def _run(self, requests: Sequence[_Request]) -> List[Outputs]:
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

    def _finish(self) -> None:
        with self._lock:
            self._closed = True
            self._has_work.notify_all()
            self._has_room.notify_all()
        if self.on_worker:
            self._serve()
        else:
            for worker in self._workers:
                worker.join()


def _tell(settle: Callable[[Any], None], outcome: Any) -> None:
    try:
        settle(outcome)
    except BaseException:  # a Future lets sys.exit() through, which would end the worker
        _log.exception("A future's callback raised")


def _run_staged(context: Context, requests: Sequence[_Request]) -> Outputs:
    for position, request in enumerate(requests):
        request.staged.send(context, position)
    context.launch()
    context.download()
    return context.collect()
