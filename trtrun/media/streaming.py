"""A function over the frames of several sources, run beside the capture and the caller's work."""

import collections
import contextlib
import threading
from typing import Any, Callable, Deque, Dict, Generator, Iterator, List, Optional, Sequence, Tuple

from trtrun.media.video_frame import VideoFrame
from trtrun.media.video_source import VideoSource, capture_of

# A frame and its result; or no frame, and the exception that ended a source, or None.
_Item = Tuple[Optional[VideoFrame], Any]


def stream(
    sources: Sequence[VideoSource], function: Callable[[VideoFrame], Any], most_at_once: int
) -> Generator[Tuple[VideoFrame, Any], None, None]:
    """Yield each frame with its result. The threads start at the first, and end with the loop."""
    flow = _Flow(function, most_at_once)
    threads = [
        threading.Thread(target=flow.serve, args=(source,), name="trtrun-stream", daemon=True)
        for source in sources
    ]
    try:
        for thread in threads:
            thread.start()
        running = len(threads)
        while running:
            frame, result = flow.take()
            if frame is not None:
                frame.source.frame_name, frame.source.frame_time = frame.name, frame.time
                yield frame, result
            elif result is not None:
                raise result
            else:
                running -= 1
    finally:
        flow.stop(sources)
        if threading.current_thread() not in threads:  # the collector may run on any thread
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
            flow.put_back()


class _Flow:
    """Each source has a thread, so none waits for another's camera, and one finished result."""

    def __init__(self, function: Callable[[VideoFrame], Any], most_at_once: int) -> None:
        self._function, self._most_at_once = function, most_at_once
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._turns: List[VideoSource] = []  # cameras that have a frame, by when they got it
        self._ready: Deque[VideoSource] = collections.deque()
        self._items: Dict[VideoSource, _Item] = {}

    def serve(self, source: VideoSource) -> None:
        capture = capture_of(source)
        capture.wants_rgb = False
        end: Optional[BaseException] = None
        try:
            while self._wait_for_room(source, source.is_live) and capture.wait(self._stopping):
                self._run_one(source)
        except BaseException as error:  # raised in the caller, after the results before it
            end = error
        if self._wait_for_room(source, False):
            self._offer(source, (None, end))

    def take(self) -> _Item:
        with self._changed:
            self._changed.wait_for(lambda: self._ready)
            self._changed.notify_all()
            return self._items.pop(self._ready.popleft())

    def stop(self, sources: Sequence[VideoSource]) -> None:
        with self._changed:
            self._stopping.set()
            self._changed.notify_all()
        for source in sources:
            capture_of(source).wake()

    def put_back(self) -> None:
        """Return the files' frames that were never yielded, so that a later loop gets them."""
        for source, (frame, _) in self._items.items():
            if frame is not None and not source.is_live:
                capture_of(source).put_back(frame)

    def _wait_for_room(self, source: VideoSource, replaces: bool) -> bool:
        with self._changed:
            self._changed.wait_for(
                lambda: replaces or source not in self._items or self._stopping.is_set()
            )
            return not self._stopping.is_set()

    def _run_one(self, source: VideoSource) -> None:
        with self._turn(source) if source.is_live else contextlib.ExitStack():
            frame = None if self._stopping.is_set() else capture_of(source).take(source)
            if frame is not None:
                self._offer(source, (frame, self._function(frame)))

    @contextlib.contextmanager
    def _turn(self, source: VideoSource) -> Iterator[None]:
        """Cameras queue before they take a frame, so that it does not age in the queue."""
        with self._changed:
            self._turns.append(source)
            self._changed.wait_for(lambda: source in self._turns[: self._most_at_once])
        try:
            yield
        finally:
            with self._changed:
                self._turns.remove(source)
                self._changed.notify_all()

    def _offer(self, source: VideoSource, item: _Item) -> None:
        with self._changed:
            is_replaced = source in self._items  # it keeps its place in the queue
            self._items[source] = item
            if not is_replaced:
                self._ready.append(source)
            self._changed.notify_all()
        if is_replaced:
            capture_of(source).count_dropped()
