"""Frames into numbered images, or into a video file."""

import logging
import re
from pathlib import Path
from typing import Any, Optional, Sequence, Tuple

import numpy as np

from trtrun.errors import InputError
from trtrun.media import gstreamer, opencv
from trtrun.media.images import save_image, to_opencv_order
from trtrun.media.sink import Sink
from trtrun.media.video_inputs import VideoError
from trtrun.support import board
from trtrun.support.checks import check_choice

logger = logging.getLogger("trtrun.vision")

CODECS = {
    "h264": "avc1",
    "h265": "hvc1",
    "mjpeg": "MJPG",
    "mpeg4": "mp4v",
    "vp8": "VP80",
    "vp9": "VP90",
}
# For each container, a codec that every OpenCV can write: those from pip have no H.264 encoder.
DEFAULT_CODECS = {
    ".avi": "mjpeg",
    ".mkv": "mpeg4",
    ".mov": "mpeg4",
    ".mp4": "mpeg4",
    ".webm": "vp8",
}

_DEFAULT_BITRATE = 4000000
_COUNTER = re.compile(r"%(0\d)?[id]|\*")


def refuse_to_overwrite(targets: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Raise if a target is one of the inputs, also by a link or another spelling of its path."""
    taken = {_identity(file) for file in inputs} - {None}
    for target in targets:
        if _identity(target) in taken:
            raise InputError(f"The output {target} is also an input. Choose another name for it.")


class ImageFiles(Sink):
    """Writes `out_%i.jpg`, `out_%04d.jpg` or `out_*.jpg` from 0 up, or one name again and again."""

    def __init__(self, pattern: Path, inputs: Sequence[Path]) -> None:
        self._pattern = pattern
        self._count = 0
        counter = _COUNTER.search(pattern.name)
        self.is_numbered = counter is not None
        targets = [pattern]
        if counter:
            before, after = pattern.name[: counter.start()], pattern.name[counter.end() :]
            name = re.compile(re.escape(before) + r"\d+" + re.escape(after))
            targets = [file for file in pattern.parent.glob("*") if name.fullmatch(file.name)]
        refuse_to_overwrite(targets, inputs)

    def write(self, image: np.ndarray, title: str) -> None:
        name = _COUNTER.sub(
            lambda counter: format(self._count, counter.group(1) or ""), self._pattern.name, count=1
        )
        save_image(self._pattern.with_name(name), image)
        self._count += 1

    def close(self) -> None:
        """Each image is complete once it is written."""


class VideoFile(Sink):
    """A video file. It is opened at the first frame, and keeps that frame's size."""

    def __init__(
        self, path: Path, rate: float, codec: Optional[str], bitrate: Optional[int]
    ) -> None:
        codec = None if codec is None else check_choice(codec, "codec", list(CODECS))
        self._path, self._rate, self._codec = path, rate, codec
        self._file_name = opencv.file_name(path)
        self._pipeline = None
        if board.is_jetson() and opencv.has_gstreamer():
            self._pipeline = gstreamer.jetson_file_writer(
                self._file_name, path.suffix.lower(), codec or "h264", bitrate or _DEFAULT_BITRATE
            )
        if bitrate and not self._pipeline:
            raise InputError(
                "Only a Jetson's hardware encoder (h264 or h265, into .mp4, .mov or .mkv) takes a "
                "bitrate. Leave it out."
            )
        self._writer: Any = None
        self._size = (0, 0)

    def write(self, image: np.ndarray, title: str) -> None:
        cv2 = opencv.load()
        frame = to_opencv_order(image)
        frame = cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR) if frame.ndim == 2 else frame[..., :3]
        if self._writer is None:
            rows, columns = frame.shape[:2]
            self._size = (columns + columns % 2, rows + rows % 2)  # encoders take even sizes
            self._writer = self._open()
        self._writer.write(_fitted(frame, *self._size))

    def close(self) -> None:
        if self._writer is None:
            return
        self._writer.release()
        self._writer = None
        # OpenCV reports no failed write, so see whether the file plays.
        if not opencv.load().VideoCapture(self._file_name).grab():
            raise VideoError(f"{self._path} was written, but does not play. Is the disk full?")

    def _open(self) -> Any:
        cv2 = opencv.load()
        if self._pipeline:
            writer = cv2.VideoWriter(self._pipeline, cv2.CAP_GSTREAMER, 0, self._rate, self._size)
            if writer.isOpened():
                return writer
            logger.warning(
                "The hardware encoder did not open (an Orin Nano has none), so the CPU encodes "
                "%s, at a bitrate of its own choice.",
                self._path,
            )
        codec = self._codec or DEFAULT_CODECS[self._path.suffix.lower()]
        fourcc = cv2.VideoWriter_fourcc(*CODECS[codec])
        writer = cv2.VideoWriter(self._file_name, fourcc, self._rate, self._size)
        if not writer.isOpened():
            raise VideoError(
                f"This OpenCV cannot write {codec} to {self._path}. Try another codec, or an .avi "
                "file with the default one."
            )
        return writer


def _identity(path: Path) -> Optional[Tuple[int, int]]:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _fitted(frame: np.ndarray, width: int, height: int) -> np.ndarray:
    """Letterbox a frame to the video's size, since OpenCV silently skips any other size."""
    cv2 = opencv.load()
    rows, columns = frame.shape[:2]
    if not (0 <= width - columns <= 1 and 0 <= height - rows <= 1):
        scale = min(width / columns, height / rows)
        columns, rows = max(1, round(columns * scale)), max(1, round(rows * scale))
        frame = opencv.resize(frame, (columns, rows))
    top, left = (height - rows) // 2, (width - columns) // 2
    borders = (top, height - rows - top, left, width - columns - left)
    return cv2.copyMakeBorder(frame, *borders, cv2.BORDER_CONSTANT)
