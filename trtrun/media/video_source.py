"""Frames from a camera, a stream or files, captured beside the caller's work."""

import collections
import os
import threading
import weakref
from typing import Any, Callable, Deque, Iterator, Optional, Tuple, Union

import numpy as np

from trtrun.errors import InputError
from trtrun.media import opencv
from trtrun.media.orientation import FLIPS
from trtrun.media.video_inputs import Frames, Input, InputOptions, VideoError, open_input
from trtrun.support.checks import check_count, check_number, option_error

_READ_AHEAD = 4  # frames of a file
_DEFAULT_RATE = 30.0
_SECONDS_TO_STOP = 2.0


class VideoSource:
    """A camera, stream, video or set of images. Iterate over it for HxWx3 uint8 RGB frames.

    Each frame is the caller's own. A live source gives its newest frame and drops the rest; files
    lose none.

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
    ) -> None:
        width = None if width is None else check_count(width, "width", 1, 16384)
        height = None if height is None else check_count(height, "height", 1, 16384)
        rate = check_optional(check_number, rate, "rate", 0.01, 1000)
        loop = check_optional(check_count, loop, "loop", -1, 10**9)
        latency = check_optional(check_count, latency, "latency", 0, 60000)
        timeout = check_optional(check_number, timeout, "timeout", 0.001, 10**6)
        turn = FLIPS.get(str(flip).lower().replace("_", "-").replace("-flip", ""))
        if turn is None:
            raise option_error(flip, "flip", f"one of {', '.join(FLIPS)}")
        address = os.fspath(uri) if isinstance(uri, os.PathLike) else str(uri)

        def reopen() -> Input:
            return open_input(address, InputOptions(width, height, rate, latency, timeout))

        def adjust(frame: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(turn(_resized(frame, width, height)))

        opened = reopen()
        if loop and opened.is_live:
            raise InputError(f"Only files can loop, but {opened.name} is live.")
        self.name = opened.name
        self.is_live = opened.is_live
        self.files = tuple(opened.files)
        self.rate = rate or opened.rate or _DEFAULT_RATE
        self.frame_name = opened.name  # for a folder or glob, the file of the latest frame
        self._timeout = timeout
        self._capture = _Capture(_looped(opened, reopen, loop), adjust, opened.is_live)
        # Also at exit: a thread that is still inside OpenCV then can abort the process.
        self._stop = weakref.finalize(self, self._capture.stop)
        self._capture.start()

    @property
    def dropped(self) -> int:
        """How many frames a newer one replaced before they were asked for."""
        return self._capture.dropped

    def capture(self) -> Optional[np.ndarray]:
        """Wait for the next frame. None after a file's last frame, and after `close`."""
        state = self._capture
        with state.changed:
            if not state.changed.wait_for(
                lambda: state.waiting or state.ended or state.stopping,
                self._timeout if self.is_live else None,
            ):
                raise VideoError(f"{self.name} sent no frame for {self._timeout:g} s. Is it on?")
            if state.stopping:
                return None
            if state.waiting:
                frame, self.frame_name = state.waiting.popleft()
                state.changed.notify_all()
                return frame
        if state.failure:
            raise state.failure
        if self.is_live:
            raise VideoError(f"{self.name} stopped sending frames. Check its cable or connection.")
        return None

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


class _Capture(threading.Thread):
    """Reads ahead. It holds no reference to its VideoSource, so a forgotten one is closed."""

    def __init__(
        self, frames: Frames, adjust: Callable[[np.ndarray], np.ndarray], is_live: bool
    ) -> None:
        super().__init__(name="trtrun-capture", daemon=True)
        self._frames, self._adjust, self._is_live = frames, adjust, is_live
        self.changed = threading.Condition()
        self.waiting: Deque[Tuple[np.ndarray, str]] = collections.deque()
        self.dropped = 0
        self.stopping = False
        self.ended = False
        self.failure: Optional[Exception] = None

    def run(self) -> None:
        try:
            for frame, name in self._frames:
                if not self._offer(self._adjust(frame), name):
                    break
        except Exception as error:  # raised in the caller, after the frames before it
            self.failure = error
        finally:
            self._frames.close()
            with self.changed:
                self.ended = True
                self.changed.notify_all()

    def stop(self) -> None:
        with self.changed:
            self.stopping = True
            self.changed.notify_all()
        if self.is_alive() and threading.current_thread() is not self:
            self.join(_SECONDS_TO_STOP)  # a read from a dead camera cannot be interrupted

    def _offer(self, frame: np.ndarray, name: str) -> bool:
        with self.changed:
            if self._is_live:
                self.dropped += len(self.waiting)
                self.waiting.clear()
            self.changed.wait_for(lambda: len(self.waiting) < _READ_AHEAD or self.stopping)
            self.waiting.append((frame, name))
            self.changed.notify_all()
            return not self.stopping


def check_optional(check: Callable[..., Any], value: Any, name: str, *limits: float) -> Any:
    """Apply `check` unless the value is None. True counts as 1, as in `loop=True`."""
    if value is None:
        return None
    return check(int(value) if isinstance(value, bool) else value, name, *limits)


def _looped(first: Input, reopen: Callable[[], Input], loop: int) -> Frames:
    yield from first.frames
    while loop:
        yield from reopen().frames
        loop -= loop > 0


def _resized(frame: np.ndarray, width: Optional[int], height: Optional[int]) -> np.ndarray:
    """Resize a frame. With only one of `width` and `height`, it keeps its aspect."""
    rows, columns = frame.shape[:2]
    size = (
        width or max(1, round(columns * (height or rows) / rows)),
        height or max(1, round(rows * (width or columns) / columns)),
    )
    return frame if size == (columns, rows) else opencv.resize(frame, size)
