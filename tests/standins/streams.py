"""Streams, events and graphs. Work runs only when something waits for it."""

import collections
import threading
import time

from tests.standins.status import CudaError

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
GLOBAL_CAPTURE, RELAXED_CAPTURE = 0, 2


class Work:
    """One queued operation; `run(replay)` is told whether a graph is replaying it.

    `uses` must stay alive until it has run. `claims` are (label, start, end) ranges that no other
    stream may be using. `stale()` says why a graph may no longer replay it. `after` is a
    (stream, position) to wait for. `edge` is the one between a network's kernels.
    """

    def __init__(self, label, run=None, uses=(), claims=(), stale=None, after=None, edge=None):
        self.label, self.run, self.uses, self.claims = label, run, uses, claims
        self.stale, self.after, self.edge = stale, after, edge


class Capture:
    def __init__(self, mode):
        self.mode, self.thread = mode, threading.get_ident()
        self.work = []
        self.invalid = False


class Stream:
    def __init__(self, lock, context, blocking):
        self.context, self.blocking = context, blocking
        self.queue = collections.deque()  # (position, work, replay)
        self.position = 0
        self.waited_for = {}  # other stream: its last position that precedes what comes next here
        self.capture = None
        self._lock, self._running = lock, threading.RLock()

    def append(self, work, replay=False):
        with self._lock:
            for resource in work.uses:
                resource.queued += 1
            self.position += 1
            self.queue.append((self.position, work, replay))

    def wait_for(self, other, position, inherited):
        with self._lock:
            for stream, reached in [*inherited.items(), (other, position)]:
                self.waited_for[stream] = max(self.waited_for.get(stream, 0), reached)
            self.append(Work("a wait", after=(other, position)))

    def reached(self, position):
        with self._lock:
            return not self.queue or self.queue[0][0] > position

    def drain(self, position=None):
        position = self.position if position is None else position
        while True:
            with self._running:
                if self.reached(position):
                    return
                entry = self.queue[0]
                after = entry[1].after
                if after is None or after[0].reached(after[1]):
                    self._run(entry)
                    continue
            after[0].drain(after[1])  # outside the lock: that stream may be waiting for this one

    def _run(self, entry):
        _, work, replay = entry
        try:
            if work.run:
                work.run(replay)
        finally:
            with self._lock:
                # A finalizer that synchronizes may have run the entry meanwhile.
                if self.queue and self.queue[0] is entry:
                    self.queue.popleft()
                    for resource in work.uses:
                        resource.queued -= 1


class Event:
    def __init__(self, timed):
        self.timed = timed
        self.stream = self.time = None
        self.position, self.inherited = 0, {}

    def stamp(self, replay):
        self.time = time.perf_counter()


class Streams:
    def __init__(self, gpu):
        self._gpu, self._standin = gpu, gpu.standin
        self._legacy = Stream(gpu.lock, None, False)
        self._streams = {
            LEGACY_STREAM: self._legacy,
            PER_THREAD_STREAM: Stream(gpu.lock, None, True),
        }
        self._owned = set()
        self._tables = {"event": {}, "graph": {}, "executable graph": {}}

    def create(self, flags, foreign=False):
        context = self._gpu.primary if foreign else self._gpu.require_context("stream creation")
        handle = self._gpu.new_handle()
        with self._gpu.lock:
            self._streams[handle] = Stream(self._gpu.lock, context, not flags & 1)
            if not foreign:
                self._owned.add(handle)
        return handle

    def destroy(self, handle):
        stream = self._streams.get(handle)
        if stream is None or stream.context is None or stream.capture:
            self._standin.violate(f"stream {handle:#x} cannot be destroyed: unknown or capturing")
        stream.drain()
        with self._gpu.lock:
            del self._streams[handle]
            self._owned.discard(handle)

    def lookup(self, handle, call):
        stream = self._streams.get(handle or LEGACY_STREAM)
        if stream is None:
            self._standin.violate(f"{call} on stream {handle:#x}, which does not exist")
        return stream

    def get(self, handle, call):
        stream = self.lookup(handle, call)
        self._gpu.require_context(call, stream.context)
        if stream.capture and stream.capture.thread != threading.get_ident():
            self._standin.violate(f"{call} on a stream that another thread is capturing")
        return stream

    def _all(self):
        with self._gpu.lock:
            return list(self._streams.copy().values())

    def submit(self, handle, work):
        stream = self.get(handle, work.label)
        if stream.capture is None:
            self.append(stream, work)
        elif stream.capture.invalid:
            raise CudaError(901)
        else:
            stream.capture.work.append(work)

    def append(self, stream, work, replay=False):
        with self._gpu.lock:
            self._join_default_stream(stream)
            for other in self._all() if work.claims else ():
                if other is not stream:
                    self._check_claims(work, other, stream.waited_for.get(other, 0))
            stream.append(work, replay)

    def _join_default_stream(self, stream):
        if stream is self._legacy:
            others = [other for other in self._all() if other.blocking]
        else:
            others = [self._legacy] if stream.blocking else []
        for other in others:
            if other.capture:
                self._standin.violate("the default stream was used during a blocking one's capture")
            if other.queue:
                stream.wait_for(other, other.position, other.waited_for)

    def _check_claims(self, work, other, ordered_up_to):
        for position, queued, _ in list(other.queue):
            for label, start, end in queued.claims if position > ordered_up_to else ():
                if any(start < claim[2] and claim[1] < end for claim in work.claims):
                    self._standin.violate(f"two streams overlap on {label}")

    def forbid_during_capture(self, call):
        for capture in [stream.capture for stream in self._all()]:
            if capture is None or capture.mode == RELAXED_CAPTURE:
                continue
            if capture.thread == threading.get_ident() or capture.mode == GLOBAL_CAPTURE:
                capture.invalid = True
                self._standin.violate(f"{call} during stream capture")

    def synchronize(self, handle):
        stream = self.get(handle, "a synchronize")
        if stream.capture:
            self._standin.violate("a synchronize during stream capture")
        self.forbid_during_capture("a synchronize")
        failing = self._standin.trip("synchronize")
        self._join_default_stream(stream)
        stream.drain()
        if failing:
            raise CudaError(719)

    def synchronize_all(self):
        self._gpu.require_context("a context synchronize")
        if any(stream.capture for stream in self._all()):
            self._standin.violate("a context synchronize during stream capture")
        self._gpu.trip("synchronize", 719)
        for stream in self._all():
            stream.drain()

    def _add(self, kind, value):
        self._gpu.require_context(f"{kind} creation")
        handle = self._gpu.new_handle()
        self._tables[kind][handle] = value
        return handle

    def _find(self, kind, handle):
        self._gpu.require_context(f"use of a CUDA {kind}")
        if handle not in self._tables[kind]:
            self._standin.violate(f"use of {kind} {handle:#x}, which does not exist")
        return self._tables[kind][handle]

    def remove(self, kind, handle):
        self._find(kind, handle)
        self.forget(kind, handle)

    def forget(self, kind, handle):
        del self._tables[kind][handle]

    def create_event(self, flags):
        return self._add("event", Event(timed=not flags & 2))

    def record(self, handle, stream_handle):
        event, stream = self._find("event", handle), self.get(stream_handle, "an event record")
        if stream.capture:
            event.stream = None
            return
        with self._gpu.lock:
            self.append(stream, Work("an event", event.stamp))
            event.stream, event.position = stream, stream.position
            event.inherited = dict(stream.waited_for)

    def wait_event(self, stream_handle, handle):
        event, stream = self._find("event", handle), self.get(stream_handle, "an event wait")
        if event.stream and stream.capture:
            stream.capture.invalid = True
            raise CudaError(905)
        if event.stream:
            stream.wait_for(event.stream, event.position, event.inherited)

    def synchronize_event(self, handle):
        event = self._find("event", handle)
        self.forbid_during_capture("an event synchronize")
        failing = self._standin.trip("synchronize")
        if event.stream:
            event.stream.drain(event.position)
        if failing:
            raise CudaError(719)

    def milliseconds(self, start, end):
        events = [self._find("event", handle) for handle in (start, end)]
        if not all(event.stream and event.timed for event in events):
            raise CudaError(400)
        if not all(event.stream.reached(event.position) for event in events):
            raise CudaError(600)
        return (events[1].time - events[0].time) * 1000

    def begin_capture(self, handle, mode):
        stream = self.get(handle, "cuStreamBeginCapture")
        self._gpu.trip("begin_capture", 900)
        if stream is self._legacy or stream.capture:
            raise CudaError(401 if stream.capture else 900)
        if mode not in (0, 1, 2):
            raise CudaError(1)
        stream.capture = Capture(mode)

    def end_capture(self, handle):
        stream = self.get(handle, "cuStreamEndCapture")
        capture, stream.capture = stream.capture, None
        if capture is None:
            raise CudaError(401)
        if self._standin.trip("end_capture") or capture.invalid:
            raise CudaError(901)
        return self._add("graph", capture.work)

    def edges(self, graph):
        return [work.edge for work in self._find("graph", graph) if work.edge]

    def instantiate(self, graph):
        work = self._find("graph", graph)
        self._gpu.trip("instantiate", 2)
        return self._add("executable graph", work)

    def launch(self, executable, handle):
        graph, stream = self._find("executable graph", executable), self.get(handle, "a launch")
        self._gpu.trip("graph_launch", 719)
        if stream.capture:
            stream.capture.invalid = True
            raise CudaError(900)
        for work in graph:
            for resource in work.uses:
                if resource.freed:
                    self._standin.violate(f"a graph was launched after {resource.label} was freed")
            reason = work.stale and work.stale()
            if reason:
                self._standin.violate(f"a graph was launched after {reason}")
        for work in graph:
            self.append(stream, work, replay=True)

    def live(self):
        return {
            "streams": len(self._owned),
            "events": len(self._tables["event"]),
            "graphs": len(self._tables["graph"]) + len(self._tables["executable graph"]),
        }
