"""The interface of a place that `VideoOutput` sends frames to."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.errors import InputError
from trtrun.media import opencv
from trtrun.media.video_source import VideoSource


class Sink(ABC):
    is_open = True  # False once a viewer has asked the program to stop

    @abstractmethod
    def write(self, image: np.ndarray, title: str) -> None:
        """Take one checked RGB, RGBA or gray frame. `title` is for those who watch."""

    @abstractmethod
    def close(self) -> None:
        """Finish the output, and release what it holds."""


class SinkOptions(NamedTuple):
    """The arguments of `VideoOutput` that matter when a sink is opened."""

    sources: Sequence[VideoSource]
    headless: bool
    rate: Optional[float]
    codec: Optional[str]
    bitrate: Optional[int]

    @property
    def input_files(self) -> List[Path]:
        return [file for source in self.sources for file in source.files]

    @property
    def video_rate(self) -> float:
        return self.rate or (self.sources[0].rate if self.sources else 30)

    def refuse_encoding(self) -> None:
        """Raise if a codec or a bitrate was given. Sinks that encode no video call this."""
        if self.codec or self.bitrate:
            raise InputError(
                "A codec or a bitrate is for a video file, rtsp:// or rtp://, but the output is "
                "none of those."
            )


def even_size(image: np.ndarray) -> Tuple[int, int]:
    """The (width, height) of a video that starts with `image`. Encoders take even sizes."""
    rows, columns = image.shape[:2]
    return columns + columns % 2, rows + rows % 2


def letterboxed(image: np.ndarray, size: Tuple[int, int]) -> np.ndarray:
    """Fit `image` to a video's (width, height), with black bars."""
    cv2, (width, height), (rows, columns) = opencv.load(), size, image.shape[:2]
    if (columns, rows) == size:
        return image
    if even_size(image) != size:
        scale = min(width / columns, height / rows)
        columns, rows = max(1, round(columns * scale)), max(1, round(rows * scale))
        image = opencv.resize(image, (columns, rows))
    top, left = (height - rows) // 2, (width - columns) // 2
    borders = (top, height - rows - top, left, width - columns - left)
    return cv2.copyMakeBorder(image, *borders, cv2.BORDER_CONSTANT)
