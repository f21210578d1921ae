"""What a reader of frames is given, and what it gives."""

import threading
from pathlib import Path
from typing import Any, Generator, NamedTuple, Optional, Sequence, Tuple

from trtrun.errors import Error


class VideoError(Error):
    """A camera, stream or video file that cannot be opened, or that stopped."""


class CannotOpen(VideoError):
    """An input that did not open. `may_come` says whether waiting could help, if that is known."""

    def __init__(self, message: str = "", may_come: Optional[bool] = None, name: str = "") -> None:
        super().__init__(message)
        self.may_come, self.name = may_come, name


class Captured(NamedTuple):
    """One frame from a reader."""

    pixels: Any  # an RGB array, a `PackedImage` or a `YuvImage`
    name: str  # where it came from
    time: Optional[float] = None  # as in `VideoFrame`, if the reader knows it
    follows_gap: bool = False  # frames before it could not be decoded


Frames = Generator[Captured, None, None]  # closing it releases the device
Opened = Tuple[Frames, float]  # and their rate, or 0


class Input(NamedTuple):
    """An open source of frames."""

    name: str  # safe to print: it holds no password
    frames: Frames
    is_live: bool = False
    rate: float = 0.0  # 0 if unknown
    files: Sequence[Path] = ()


class InputOptions(NamedTuple):
    """The arguments of `VideoSource` that matter when an input is opened."""

    width: Optional[int]
    height: Optional[int]
    rate: Optional[float]
    latency: Optional[int]
    timeout: Optional[float]
    reconnect: bool  # then a live reader gives up after `timeout` seconds of silence
    stopping: threading.Event  # set by `close`


def usable_rate(rate: float) -> float:
    return rate if 0 < rate <= 1000 else 0.0  # a stream may give its 90 kHz clock here
