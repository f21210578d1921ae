"""The interface of a place that `VideoOutput` sends frames to."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import List, NamedTuple, Optional, Sequence

import numpy as np

from trtrun.errors import InputError
from trtrun.media.video_source import VideoSource


class Sink(ABC):
    is_open = True  # False once a viewer has asked the program to stop

    @abstractmethod
    def write(self, image: np.ndarray, title: str) -> None:
        """Take one RGB, RGBA or gray frame. `title` is for a sink that somebody watches."""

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

    def refuse_encoding(self) -> None:
        """Raise if a codec or a bitrate was given. Sinks that encode no video call this."""
        if self.codec or self.bitrate:
            raise InputError("A codec or a bitrate is for a video file, but the output is not one.")
