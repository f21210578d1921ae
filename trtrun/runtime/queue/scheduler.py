"""The queue behind `submit`, and the threads that empty it: one per stream."""

import logging
import threading
from collections import deque
from concurrent.futures import Future
from time import perf_counter, sleep
from typing import Any, Callable, Deque, Dict, List, Optional, Sequence, Set

from trtrun.errors import DeviceError
from trtrun.runtime.pool import closed_error
from trtrun.runtime.queue.answering import Answerer, Request
from trtrun.runtime.queue.batching import Batcher, Outputs
from trtrun.runtime.queue.futures import CallFuture, Waiter, may_hold_a_future
from trtrun.runtime.queue.staging import Staged, Staging
from trtrun.runtime.queue.wakeup import Wakeup
from trtrun.runtime.runtime import Runtime
from trtrun.runtime.signature import Array, Key
from trtrun.support import signals

_log = logging.getLogger(__name__)

_BACKLOG = 10  # queues' worth of waiting calls at which the user is told
_LOOK_FOR_ROOM = 0.1  # seconds between looks, in case Ctrl-C interrupted the woken caller


class Scheduler:
    def __init__(self, runtime: Runtime) -> None:
        options = runtime.options
        self.dropped = 0
        self._runtime = runtime
        self._options = options
        self._lock = threading.RLock()
        self._staging = Staging(runtime, self._lock)
        self._batcher = None if options.batch_wait is None else Batcher(runtime, options.queue_size)
        self.answerer = Answerer(runtime, self._staging, self._batcher)
        self._queue: Deque[Request] = deque()
        # A thread that is woken wakes the next, if there is work or room for that one too.
        self._has_work = Wakeup()
        self._has_room = Wakeup()
        self._workers: List[threading.Thread] = []
        self._leaders: Set[int] = set()  # callers that are running a batch
        self._watchers = 0  # waiting workers that will wake in time for any call that comes now
        self._closed = self._has_warned = False

    @signals.defers_close
    def submit(self, key: Key, arrays: Sequence[Array]) -> "Future[Outputs]":
        future = CallFuture()
        self._enqueue(key, arrays, future)
        return future

    @signals.defers_close
    def infer(self, key: Key, arrays: Sequence[Array]) -> Outputs:
        waiter = Waiter()
        batch = self._enqueue(key, arrays, waiter)
        if batch:
            try:
                self.answerer.settle(batch)
            finally:
                self._leaders.remove(threading.get_ident())
        return waiter.result()

    def may_be_blocked(self) -> bool:
        """Whether a worker may need a lock that this thread holds, so that `finish` would hang."""
        return bool(self._workers) and may_hold_a_future()

    def finish(self) -> None:
        """Refuse new calls, and wait for those that were accepted."""
        try:
            with self._lock:
                self._closed = True
        finally:
            signals.release_if_held(self._lock)
        self._has_work.notify()
        self._has_room.notify()
        for worker in self._workers:
            worker.join()
        while self._leaders:
            sleep(0.001)

    def close(self) -> None:
        """Free the staging memory, after `finish`."""
        self._staging.close()

    def _enqueue(self, key: Key, arrays: Sequence[Array], future: Any) -> List[Request]:
        """Queue a call. If it fills a batch that its caller is to run, return that batch."""
        self._runtime.model.dispatcher.rank(key)
        dropped: List[CallFuture] = []
        staged: Optional[Staged] = None
        try:
            staged = self._staging.stage(key, arrays)
            while True:
                with self._lock:
                    if self._admits(future, dropped):
                        request, staged = Request(key, staged, future, perf_counter()), None
                        batch = self._add(request)
                        break
                self._has_room.wait(_LOOK_FOR_ROOM)
            for other in dropped:
                other.drop()
            return batch
        except BaseException:
            signals.release_if_held(self._lock)
            self._has_work.notify()
            self._has_room.notify()
            if staged:
                self._staging.give_back(staged)
            for other in dropped:
                other.drop()
            raise

    def _admits(self, future: Any, dropped: List[CallFuture]) -> bool:
        """Whether there is room for one more call, if need be by moving another to `dropped`."""
        if self._closed:
            raise closed_error()
        if len(self._workers) < len(self._runtime.pools):
            self._start_workers()
        if len(self._queue) < self._options.queue_size:
            return True
        place = self._first_place(lambda queued: queued.is_cancelled)
        may_drop = self._options.when_full == "drop_oldest" and isinstance(future, CallFuture)
        is_a_drop = place is None and may_drop
        if is_a_drop:
            place = self._first_place(lambda queued: isinstance(queued, CallFuture))
        if place is None:
            self._has_work.notify()
            if len(self._queue) >= _BACKLOG * self._options.queue_size:
                self._warn_of_backlog()
            return signals.this_thread.is_worker
        leaving = self._queue[place]
        dropped += (leaving.future,)  # not append(), as Ctrl-C can come after any call
        del self._queue[place]
        self.dropped += is_a_drop
        self._staging.give_back(leaving.staged)
        return True

    def _warn_of_backlog(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "Callbacks submit to %s faster than it runs, so its queue grows past queue_size. "
                "Call infer() in the callback, or open it with when_full='drop_oldest'.",
                self._runtime.model.label,
            )

    def _first_place(self, wanted: Callable[[Any], bool]) -> Optional[int]:
        return next((i for i, request in enumerate(self._queue) if wanted(request.future)), None)

    def _add(self, request: Request) -> List[Request]:
        self._queue.append(request)
        if len(self._queue) < self._options.queue_size:
            self._has_room.notify()
        places_left = self._batch_size(request.key) - len(self._queue)
        if not places_left and self._caller_may_lead(request.key):
            self._leaders.add(threading.get_ident())
            return self._take_ready()
        if places_left <= 0 or not self._watchers:
            self._has_work.notify()
        return []

    def _batch_size(self, key: Key) -> int:
        return self._batcher.sizes(key)[-1] if self._batcher else 1

    def _caller_may_lead(self, key: Key) -> bool:
        """Whether this caller may run the batch itself, which saves waking a worker.

        Ctrl-C on the main thread would strand the other callers, and callbacks belong on a worker.
        """
        return threading.current_thread() is not threading.main_thread() and all(
            request.key == key and isinstance(request.future, Waiter) for request in self._queue
        )

    def _start_workers(self) -> None:
        while len(self._workers) < len(self._runtime.pools):
            worker = threading.Thread(target=self._serve, name="trtrun-submit", daemon=True)
            try:
                worker.start()
            except RuntimeError as error:
                raise DeviceError(f"the thread behind submit() cannot start: {error}.") from None
            self._workers.append(worker)

    def _serve(self) -> None:
        signals.this_thread.is_worker = signals.this_thread.is_busy = True
        while self._serve_one():
            pass
        self._has_work.notify()

    def _serve_one(self) -> bool:
        """Run one batch. Its locals end here, so an idle worker keeps no future or result alive."""
        requests = self._take()
        self.answerer.settle(requests)
        return bool(requests)

    def _take(self) -> List[Request]:
        """Wait for the next calls to run together. Returns none once closed and empty."""
        # A worker stays on watch after a batch, so that the next one's first call need not wake it.
        seconds, is_watching = self._options.batch_wait, False
        while True:
            with self._lock:
                self._watchers -= is_watching
                requests = self._take_ready()
                if requests or self._closed:
                    return requests
                if self._queue:
                    seconds = self._time_left()
                is_watching = seconds is not None
                self._watchers += is_watching
            self._has_work.wait(seconds)
            seconds = None

    def _time_left(self) -> float:
        return self._queue[0].arrived + (self._options.batch_wait or 0) - perf_counter()

    def _take_ready(self) -> List[Request]:
        places = self._ready() if self._queue else []
        requests = [self._queue[index] for index in places]
        for index in reversed(places):
            del self._queue[index]
        if requests:
            self._has_room.notify()
            if self._queue:
                self._has_work.notify()
        return requests

    def _ready(self) -> List[int]:
        """Return the queue positions of the oldest batch if it is due, else of any full one."""
        if self._batcher is None:
            return [0]
        by_key: Dict[Key, List[int]] = {}
        for index, request in enumerate(self._queue):
            by_key.setdefault(request.key, []).append(index)
        is_due = self._closed or len(self._queue) >= self._options.queue_size
        is_due = is_due or self._time_left() <= 0
        for key, places in by_key.items():
            size = self._batch_size(key)
            if is_due or len(places) >= size:
                return places[:size]
        return []
