"""Frames into a video file, through GStreamer's binding where it can, and otherwise OpenCV."""

import os
import resource
from pathlib import Path
from typing import Any, Optional, Tuple

import numpy as np

from trtrun.errors import InputError
from trtrun.media import encoders, gstreamer, opencv
from trtrun.media.containers import is_cut_short
from trtrun.media.reader import VideoError
from trtrun.media.sink import Sink, SinkOptions, even_size, letterboxed
from trtrun.media.video_pipeline import Pipeline

# For each container, a codec that every OpenCV can write: those from pip have no H.264 encoder.
DEFAULT_CODECS = {
    ".avi": "mjpeg",
    ".mkv": "mpeg4",
    ".mov": "mpeg4",
    ".mp4": "mpeg4",
    ".webm": "vp8",
}

CODECS = {
    "h264": "avc1",
    "h265": "hvc1",
    "mjpeg": "MJPG",
    "mpeg4": "mp4v",
    "vp8": "VP80",
    "vp9": "VP90",
}
# Each muxer, and its codecs with the default first. A plain MP4 has its index at the end, and is
# lost without it; one in fragments plays wherever it is cut.
_MUXERS = {
    ".avi": ("avimux", ("mjpeg",)),
    ".mkv": ("matroskamux", ("h264", "h265", "mjpeg", "vp8", "vp9")),
    ".mov": ("qtmux fragment-duration=1000", ("h264", "h265", "mjpeg")),
    ".mp4": ("mp4mux fragment-duration=1000", ("h264", "h265")),
    ".webm": ("webmmux", ("vp8", "vp9")),
}
_GSTREAMER_SIDES = range(16, 4097)  # what all its muxers and encoders take
_INDEX_BYTES_PER_FRAME = 32


class VideoFile(Sink):
    """A video file. It is opened at the first frame, and keeps that frame's size."""

    def __init__(self, path: Path, options: SinkOptions) -> None:
        self._path, self._options = path, options
        self._file_name = opencv.file_name(path)
        self._has_binding = gstreamer.has_binding()
        self._description = self._describe()  # now, so that a mistake shows before a long build
        if options.bitrate and not self._description:
            raise InputError(
                "Only GStreamer's encoders and a Jetson's hardware encoder take a bitrate, and "
                f"neither can write {path} here. Leave it out."
            )
        self._sink: Optional[Sink] = None

    def write(self, image: np.ndarray, title: str) -> None:
        if not self._sink:
            self._sink = self._open(image)
        self._sink.write(image, title)

    def close(self) -> None:
        if self._sink:
            self._sink.close()

    def _describe(self) -> Optional[str]:
        """The pipeline from raw frames to the file, if GStreamer can write it."""
        muxer, codecs = _MUXERS[self._path.suffix.lower()]
        codec, encoder = self._options.codec or codecs[0], None
        if codec in codecs and self._has_binding:
            gst = gstreamer.load()
            if encoders.opens(gst, muxer.split()[0]):
                encoder = encoders.find_encoder(gst, codec)
        elif codec in codecs and opencv.has_gstreamer():
            encoder = encoders.hardware_encoder(codec)
        if not encoder:
            return None
        return (
            f"{encoder.describe(self._options.bitrate)} ! {muxer}"
            f" ! filesink buffer-mode=unbuffered location={gstreamer.quoted(self._file_name)}"
        )

    def _open(self, image: np.ndarray) -> Sink:
        cv2, rate = opencv.load(), self._options.video_rate
        width, height = size = even_size(image)
        if self._has_binding and not gstreamer.has_binding():  # this is a forked child
            self._has_binding, self._description = False, None
        if self._description and all(side in _GSTREAMER_SIDES for side in size):
            if self._has_binding:
                return Pipeline(str(self._path), self._description, rate, is_live=False)
            # GStreamer pads each row to four bytes and OpenCV does not, which gives a black video.
            margin = -width % 4
            pipeline = (
                f"appsrc ! videocrop right={margin} ! videoconvert ! video/x-raw,format=BGRx"
                f" ! {self._description}"
            )
            writer = cv2.VideoWriter(pipeline, cv2.CAP_GSTREAMER, 0, rate, (width + margin, height))
            if writer.isOpened():
                return _OpenCvFile(self._path, writer, size, margin)
            encoders.warn_of_no_hardware()
        codec = self._options.codec or DEFAULT_CODECS[self._path.suffix.lower()]
        fourcc = cv2.VideoWriter_fourcc(*CODECS[codec])
        writer = cv2.VideoWriter(self._file_name, fourcc, rate, size)
        if writer.isOpened():
            return _OpenCvFile(self._path, writer, size)
        if _room_to_grow(self._path.parent, 0) <= 0:
            raise VideoError(f"Cannot write {self._path}: the disk is full.")
        raise VideoError(
            f"This OpenCV cannot write {codec} to {self._path}. Try another codec, or an .avi "
            "file with the default one."
        )


class _OpenCvFile(Sink):
    """OpenCV reports no failed write, and after one it cannot finish the file. So this watches the
    disk, and stops while there is still room for the index.
    """

    def __init__(self, path: Path, writer: Any, size: Tuple[int, int], margin: int = 0) -> None:
        self._path, self._writer, self._size, self._margin = path, writer, size, margin
        self._file = Path(os.path.realpath(path))
        self._count = self._length = self._largest_step = 0
        self._failure = ""

    def write(self, image: np.ndarray, title: str) -> None:
        if self._failure:
            raise VideoError(self._failure)
        cv2 = opencv.load()
        codes = {(): cv2.COLOR_GRAY2BGR, (3,): cv2.COLOR_RGB2BGR, (4,): cv2.COLOR_RGBA2BGR}
        frame = cv2.cvtColor(letterboxed(image, self._size), codes[image.shape[2:]])
        if self._margin:
            frame = cv2.copyMakeBorder(frame, 0, 0, 0, self._margin, cv2.BORDER_REPLICATE)
        self._writer.write(frame)
        self._count += 1
        if self._is_nearly_full():
            self._failure = f"Cannot write {self._path}: the disk is full."
            self._writer.release()
            raise VideoError(self._failure)

    def close(self) -> None:
        if not self._writer.isOpened():
            return
        self._writer.release()
        if self._file.is_fifo():
            return
        # For a quota or FAT's 4 GiB, which do not show as a lack of room.
        cv2 = opencv.load()
        video = cv2.VideoCapture(opencv.file_name(self._file))
        is_finished = video.get(cv2.CAP_PROP_FRAME_COUNT) > 0 and video.grab()
        if not is_finished or is_cut_short(self._file):
            raise VideoError(f"{self._path} was written, but is not whole. Is the disk full?")

    def _is_nearly_full(self) -> bool:
        if not self._file.is_file():
            return False
        length = self._file.stat().st_size
        self._largest_step = max(self._largest_step, length - self._length)
        self._length = length
        # The writer holds back as much as one step, and the next frame may add another.
        needed = 2 * self._largest_step + _INDEX_BYTES_PER_FRAME * self._count
        return _room_to_grow(self._file, length) < needed


def _room_to_grow(path: Path, length: int) -> float:
    """The bytes that can be added to a file of `length` bytes on the disk of `path`."""
    disk = os.statvfs(path)
    blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    free = blocks * disk.f_frsize if disk.f_blocks else float("inf")  # some give no figures
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return free if limit == resource.RLIM_INFINITY else min(free, limit - length)
