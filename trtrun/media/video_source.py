"""Frames from a camera, a stream or files, captured beside the caller's work."""

import collections
import contextlib
import copy
import logging
import math
import os
import threading
import time
import weakref
from typing import Any, Callable, Deque, Iterator, Optional, Union

import numpy as np

from trtrun.errors import InputError
from trtrun.media.orientation import FLIPS
from trtrun.media.reader import CannotOpen, Captured, Frames, Input, InputOptions, VideoError
from trtrun.media.video_frame import PackedImage, Pixels, VideoFrame, adjusted
from trtrun.media.video_inputs import open_input
from trtrun.support.checks import check_choice, check_count, check_number, option_error

logger = logging.getLogger("trtrun.vision")

_READ_AHEAD = 4  # frames of a file
_DEFAULT_RATE = 30.0
_SECONDS_TO_STOP = 2.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0  # seconds between tries to reconnect


class VideoSource:
    """A camera, stream, video or set of images. Iterate over it for HxWx3 uint8 RGB frames.

    Each frame is the caller's own. A live source gives its newest frame and drops the rest; files
    lose none. `frames` gives each with its time, and spares the conversion to RGB.

    Args:
        uri: An image, a folder, a glob, a video file, /dev/videoN, csi://N, rtsp://... or
            gst://PIPELINE. A number, or nothing, is a camera: CSI on a Jetson, USB elsewhere.
        width: The frames' width before `flip`. A camera is asked for it; other frames are resized.
        height: The same for the height. With only one of the two, frames keep their aspect.
        rate: Frames per second: asked of a camera, and the rate at which an output video plays.
        flip: "clockwise", "counterclockwise", "rotate-180", "horizontal", "vertical",
            "upper-left-diagonal" or "upper-right-diagonal".
        loop: How many more times to play files, or -1 for ever.
        latency: RTSP's buffer under GStreamer, in milliseconds. Default: 200.
        timeout: Seconds to wait for the input to open, and for each live frame.
        reconnect: Reopen a live source that stops, is silent for `timeout` seconds or is not there
            yet, for as long as it takes. Files end as usual.
    """

    def __init__(
        self,
        uri: Union[str, int, "os.PathLike[str]"] = "",
        *,
        width: Optional[int] = None,
        height: Optional[int] = None,
        rate: Optional[float] = None,
        flip: str = "none",
        loop: int = 0,
        latency: Optional[int] = None,
        timeout: float = 10.0,
        reconnect: bool = False,
    ) -> None:
        width = None if width is None else check_count(width, "width", 1, 16384)
        height = None if height is None else check_count(height, "height", 1, 16384)
        rate = check_optional(check_number, rate, "rate", 0.01, 1000)
        loop = check_optional(check_count, loop, "loop", -1, 10**9)
        latency = check_optional(check_count, latency, "latency", 0, 60000)
        timeout = check_optional(check_number, timeout, "timeout", 0.001, 10**6)
        reconnect = bool(check_choice(reconnect, "reconnect", (True, False, None)))
        turn = str(flip).lower().replace("_", "-").replace("-flip", "")
        if turn not in FLIPS:
            raise option_error(flip, "flip", f"one of {', '.join(FLIPS)}")
        address = os.fspath(uri) if isinstance(uri, os.PathLike) else str(uri)
        options = InputOptions(width, height, rate, latency, timeout, reconnect, threading.Event())

        def reopen() -> Input:
            return open_input(address, options)

        def adjust(pixels: Pixels) -> Pixels:
            return adjusted(pixels, width, height, turn)

        try:
            opened = reopen()
        except CannotOpen as error:
            if not (reconnect and error.may_come):
                raise
            opened = Input(error.name, _failing(str(error)), is_live=True)
        if loop and opened.is_live:
            opened.frames.close()
            raise InputError(f"Only files can loop, but {opened.name} is live.")
        self.name = opened.name
        self.is_live = opened.is_live
        self.files = tuple(opened.files)
        self.rate = rate or opened.rate or _DEFAULT_RATE
        self.frame_name = opened.name  # for a folder or glob, the file of the latest frame
        self.frame_time: Optional[float] = None  # the latest frame's
        if not opened.is_live:
            frames = _looped(opened, reopen, loop, opened.rate or self.rate)
        else:
            frames = _reconnected(opened, reopen, options.stopping) if reconnect else opened.frames
        self._capture = Capture(opened._replace(frames=frames), adjust, options)
        # Also at exit: a thread that is still inside OpenCV then can abort the process.
        self._stop = weakref.finalize(self, self._capture.stop)
        self._capture.start()

    @property
    def dropped(self) -> int:
        """How many frames a newer one replaced before they were asked for."""
        return self._capture.dropped

    def capture(self) -> Optional[np.ndarray]:
        """Wait for the next frame. None after a file's last frame, and after `close`."""
        frame = self._next(wants_rgb=True)
        return None if frame is None else frame.image

    def frames(self) -> Iterator[VideoFrame]:
        """Yield frames that have an `image`, a `time`, an `index`, a `source` and a `name`.

        A network takes such a frame in an image's place, as the decoder gave it: RGB is made only
        if `image` is read.
        """
        return iter(lambda: self._next(wants_rgb=False), None)

    def close(self) -> None:
        """Stop capturing, and release the camera or file."""
        self._stop()

    def __iter__(self) -> Iterator[np.ndarray]:
        while True:
            frame = self.capture()
            if frame is None:
                return
            yield frame

    def __enter__(self) -> "VideoSource":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _next(self, wants_rgb: bool) -> Optional[VideoFrame]:
        self._capture.wants_rgb = wants_rgb
        while self._capture.wait():
            frame = self._capture.take(self)
            if frame is not None:  # else another thread was faster
                self.frame_name, self.frame_time = frame.name, frame.time
                return frame
        return None


class Capture(threading.Thread):
    """Reads ahead. It holds no reference to its VideoSource, so a forgotten one is closed."""

    def __init__(
        self, opened: Input, adjust: Callable[[Pixels], Pixels], options: InputOptions
    ) -> None:
        super().__init__(name="trtrun-capture", daemon=True)
        self.wants_rgb = False  # then this thread makes it, beside the caller's work
        self.dropped = 0
        self._input, self._adjust, self._stopping = opened, adjust, options.stopping
        self._timeout = options.timeout if opened.is_live and not options.reconnect else None
        self._changed = threading.Condition()
        self._waiting: Deque[VideoFrame] = collections.deque()
        self._ended = False
        self._failure: Optional[Exception] = None

    def run(self) -> None:
        try:
            for index, captured in enumerate(self._input.frames):
                pixels, name, seconds, _ = Captured(*captured)
                seconds = time.time() if seconds is None else seconds
                pixels = PackedImage(pixels, "rgb") if isinstance(pixels, np.ndarray) else pixels
                frame = VideoFrame(self._adjust(pixels), seconds, index, name)
                if self.wants_rgb:
                    np.asarray(frame)
                if not self._offer(frame):
                    break
        except Exception as error:  # raised in the caller, after the frames before it
            self._failure = error
        finally:
            self._input.frames.close()
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def wait(self, cancel: Optional[threading.Event] = None) -> bool:
        """Wait for a frame. False after the last, after `stop`, or after `cancel` and `wake`."""
        name = self._input.name

        def is_over() -> bool:
            return self._stopping.is_set() or (cancel is not None and cancel.is_set())

        with self._changed:
            if not self._changed.wait_for(
                lambda: self._waiting or self._ended or is_over(), self._timeout
            ):
                raise VideoError(f"{name} sent no frame for {self._timeout:g} s. Is it on?")
            if is_over() or self._waiting:
                return not is_over()
        if self._failure:
            raise self._failure
        if self._input.is_live:
            raise VideoError(f"{name} stopped sending frames. Check its cable or connection.")
        return False

    def is_ready(self, seconds: Optional[float]) -> bool:
        """Whether a frame or the end comes within `seconds`, so that `wait` returns at once."""
        with self._changed:
            return self._changed.wait_for(
                lambda: bool(self._waiting) or self._ended or self._stopping.is_set(), seconds
            )

    def take(self, source: VideoSource) -> Optional[VideoFrame]:
        with self._changed:
            if not self._waiting:
                return None
            # A copy, as this thread may still hold the frame, and must never hold the source.
            frame = copy.copy(self._waiting.popleft())
            self._changed.notify_all()
        frame.source = source
        return frame

    def put_back(self, frame: VideoFrame) -> None:
        frame.source = None
        with self._changed:
            self._waiting.appendleft(frame)
            self._changed.notify_all()

    def count_dropped(self) -> None:
        with self._changed:
            self.dropped += 1

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def stop(self) -> None:
        self._stopping.set()
        self.wake()
        if self.is_alive() and threading.current_thread() is not self:
            self.join(_SECONDS_TO_STOP)  # OpenCV's read from a dead camera cannot be interrupted

    def _offer(self, frame: VideoFrame) -> bool:
        with self._changed:
            if self._input.is_live:
                self.dropped += len(self._waiting)
                self._waiting.clear()
            self._changed.wait_for(
                lambda: len(self._waiting) < _READ_AHEAD or self._stopping.is_set()
            )
            self._waiting.append(frame)
            self._changed.notify_all()
            return not self._stopping.is_set()


def capture_of(source: VideoSource) -> Capture:
    return source._capture


def check_optional(check: Callable[..., Any], value: Any, name: str, *limits: float) -> Any:
    """Apply `check` unless the value is None. True counts as 1, as in `loop=True`."""
    if value is None:
        return None
    return check(int(value) if isinstance(value, bool) else value, name, *limits)


def _looped(opened: Input, reopen: Callable[[], Input], loop: int, rate: float) -> Frames:
    """Play files. A frame whose time is unknown, or not after the last one's, follows at `rate`."""
    while True:
        known, since, latest = 0.0, -1, -math.inf  # `since` counts the frames after `known`
        start = None  # MPEG-TS has a clock of its own, and OpenCV 4.1 is a frame ahead
        with contextlib.closing(opened.frames):
            for captured in (Captured(*each) for each in opened.frames):
                since += 1
                if captured.time is not None:
                    start = captured.time - since / rate if start is None else start
                    if captured.time - start > latest:
                        known, since = captured.time - start, 0
                latest = known + since / rate
                yield captured._replace(time=latest)
        if not loop:
            return
        loop -= loop > 0
        opened = reopen()


def _reconnected(first: Input, reopen: Callable[[], Input], stopping: threading.Event) -> Frames:
    """A live input's frames across its outages, each of which is told once."""
    frames: Optional[Frames] = first.frames
    lost_at, pause = None, _FIRST_PAUSE
    while True:
        try:
            with contextlib.closing(frames or reopen().frames) as frames:
                for captured in frames:
                    if lost_at is not None:
                        seconds = time.monotonic() - lost_at
                        logger.info("%s is back after %.1f s.", first.name, seconds)
                        lost_at, pause = None, _FIRST_PAUSE
                    yield captured
            reason = f"{first.name} stopped sending frames."
        except VideoError as error:
            reason = str(error)
        if lost_at is None and not stopping.is_set():
            logger.warning("%s Reconnecting until it is back.", reason)
            lost_at = time.monotonic()
        if stopping.wait(pause):
            return
        frames, pause = None, min(2 * pause, _LONGEST_PAUSE)


def _failing(reason: str) -> Frames:
    yield from ()
    raise VideoError(reason)
