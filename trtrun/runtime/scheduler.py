"""The queue behind `submit`, and the threads that empty it: one per stream."""

import threading
from collections import deque
from concurrent.futures import Future
from time import monotonic
from typing import Any, Deque, List, Optional, Sequence, Set

from trtrun.errors import DeviceError
from trtrun.runtime.answering import Answerer, Request, Waiter
from trtrun.runtime.batching import Batcher, Outputs
from trtrun.runtime.core import Core
from trtrun.runtime.options import RunOptions
from trtrun.runtime.pool import closed_error
from trtrun.runtime.signature import Array, Key
from trtrun.runtime.staging import Staging


class Scheduler:
    def __init__(self, core: Core, options: RunOptions) -> None:
        self.dropped = 0
        self._core = core
        self._options = options
        self._staging = Staging(core.setup)
        self._batcher = None if options.batch_wait is None else Batcher(core, options.queue_size)
        self.answerer = Answerer(core, self._staging, self._batcher)
        self._queue: Deque[Request] = deque()
        self._lock = threading.RLock()
        self._has_work = threading.Condition(self._lock)
        self._has_room = threading.Condition(self._lock)
        self._workers: List[threading.Thread] = []
        self._leaders: Set[threading.Thread] = set()  # callers that are running a batch
        self._watchers = 0  # waiting workers that will wake in time for any call that comes now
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
        waiter = Waiter()
        batch = self._enqueue(key, arrays, waiter)
        if batch:
            self._lead(batch)
        return waiter.result()

    def _enqueue(self, key: Key, arrays: Sequence[Array], future: Any) -> List[Request]:
        """Returns the batch that this call fills, where the caller is to run it."""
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
                request = Request(key, staged, future, monotonic())
                self._queue.append(request)
                places_left = self._batch_size(key) - len(self._queue)
                if not places_left and self._caller_may_lead(key):
                    self._leaders.add(threading.current_thread())
                    return self._take_ready()
                if places_left <= 0 or not self._watchers:
                    self._has_work.notify()
        finally:
            if request is None:
                staged.memory.release()
        if dropped:
            self._staging.give_back(dropped.staged)
            try:
                dropped.future.cancel()
            finally:
                dropped.future.set_running_or_notify_cancel()  # or wait() would never see it
        return []

    def _batch_size(self, key: Key) -> int:
        return self._batcher.sizes(key)[-1] if self._batcher else 1

    def _caller_may_lead(self, key: Key) -> bool:
        """Not where Ctrl-C could strand the others, or a future's callback would run."""
        return threading.current_thread() is not threading.main_thread() and all(
            request.key == key and isinstance(request.future, Waiter) for request in self._queue
        )

    def _lead(self, batch: Sequence[Request]) -> None:
        """This spares the wait for a worker to wake."""
        try:
            self.answerer.settle(batch)
        finally:
            with self._lock:
                self._leaders.remove(threading.current_thread())
                self._has_room.notify_all()

    def _make_room(self, may_drop: bool) -> Optional[Request]:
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
        self.answerer.settle(requests)
        return bool(requests)

    def _take(self) -> List[Request]:
        """The next calls to run together; none once the queue is closed and empty."""
        # A worker stays on watch after a batch, so that the next one's first call need not wake it.
        watch = self._options.batch_wait
        with self._lock:
            while self._queue or not self._closed:
                requests = self._take_ready()
                if requests:
                    return requests
                self._wait(self._time_left() if self._queue else watch)
                watch = None
        return []

    def _wait(self, seconds: Optional[float]) -> None:
        is_watching = seconds is not None
        self._watchers += is_watching
        self._has_work.wait(seconds)
        self._watchers -= is_watching

    def _time_left(self) -> float:
        return self._queue[0].arrived + (self._options.batch_wait or 0) - monotonic()

    def _take_ready(self) -> List[Request]:
        requests = self._ready() if self._queue else []
        if requests:
            self._has_room.notify(len(requests))
            if self._queue:
                self._has_work.notify()
        return requests

    def _ready(self) -> List[Request]:
        if self._batcher is None:
            return [self._queue.popleft()]
        key = self._queue[0].key
        most = self._batch_size(key)
        alike = [index for index, request in enumerate(self._queue) if request.key == key][:most]
        can_grow = len(alike) < most and len(self._queue) < self._options.queue_size
        if can_grow and not self._closed and self._time_left() > 0:
            return []
        requests = [self._queue[index] for index in alike]
        for index in reversed(alike):
            del self._queue[index]
        return requests

    def _finish(self) -> None:
        with self._lock:
            self._closed = True
            self._has_work.notify_all()
            self._has_room.notify_all()
            self._has_room.wait_for(lambda: self._leaders <= {threading.current_thread()})
        if self.on_worker:
            self._serve()
        else:
            for worker in self._workers:
                worker.join()
