"""Frames to a window, to files, or to both."""

import logging
import os
import weakref
from pathlib import Path
from typing import Any, Iterable, List, Optional, Sequence, Union

import numpy as np

from trtrun.errors import InputError
from trtrun.media.images import IMAGE_SUFFIXES, to_opencv_order
from trtrun.media.video_files import DEFAULT_CODECS, ImageFiles, VideoFile, refuse_to_overwrite
from trtrun.media.video_inputs import VideoError, without_password
from trtrun.media.video_source import VideoSource, check_range
from trtrun.media.video_window import Window, why_no_window

logger = logging.getLogger("trtrun.vision")

_FORMS = (
    "display://0, an image (out.jpg), numbered images (out_%i.jpg), a folder (out/) or a video "
    f"file ({', '.join(DEFAULT_CODECS)})"
)


class VideoOutput:
    """Takes RGB frames. A window opens beside any file, unless `headless` or there is no display.

    Pass the `source` (or sources) of the frames: a video then plays at the first one's rate, and
    an output that would overwrite an input is refused. Use it from one thread.
    """

    def __init__(
        self,
        uri: Union[str, "os.PathLike[str]"] = "",
        source: Union[VideoSource, Sequence[VideoSource]] = (),
        *,
        headless: bool = False,
        rate: Optional[float] = None,
        codec: Optional[str] = None,
        bitrate: Optional[int] = None,
    ) -> None:
        rate = check_range("rate", rate, 0.01, 1000)
        bitrate = check_range("bitrate", bitrate, 1000, 10**9, whole=True)
        if not isinstance(uri, (str, os.PathLike)):
            raise InputError(f"The output is {uri!r:.100}, but it takes {_FORMS}.")
        is_one = isinstance(source, VideoSource) or not isinstance(source, Iterable)
        sources: List[Any] = [source] if is_one else list(source)
        if not all(hasattr(each, "files") for each in sources):
            raise InputError(
                f"source is of type {type(source).__name__}, but it takes a VideoSource or a list "
                "of them."
            )
        inputs = [file for each in sources for file in each.files]
        address = os.fspath(uri)
        only_window = address.lower().startswith("display://")
        path = None if only_window or not address else _path_of(address)
        self._files: Union[ImageFiles, VideoFile, None] = None
        if path and path.suffix.lower() in DEFAULT_CODECS:
            refuse_to_overwrite([path], inputs)
            rate = rate or (sources[0].rate if sources else 30)
            self._files = VideoFile(path, rate, codec, bitrate)
        elif codec or bitrate:
            raise InputError("A codec or a bitrate is for a video file, but the output is not one.")
        elif path:
            self._files = ImageFiles(path, inputs)
            if not self._files.is_numbered:
                _refuse_several_frames(path, sources)
        if path:
            _make_folder(path)

        obstacle = "headless was asked for" if headless else why_no_window()
        if obstacle and only_window:
            raise VideoError(f"Cannot open {address}: {obstacle}. Name a file as the output.")
        if obstacle and not headless and not path:
            logger.warning("No window opens, because %s. Name an output to get pictures.", obstacle)
        self._window = None if obstacle else Window()
        self._quit = False
        # Also at exit, so that a video plays even if nobody calls close().
        self._close = weakref.finalize(self, _close, self._files, self._window)

    @property
    def is_open(self) -> bool:
        """False after `close`, and once the user has closed the window or pressed Esc or q."""
        return self._close.alive and not self._quit

    @property
    def wants_frames(self) -> bool:
        """False if there is neither a window nor a file, so that drawing can be skipped."""
        return bool(self._files or self._window)

    def render(self, image: np.ndarray, title: str = "trtrun") -> None:
        if not self._close.alive:
            raise VideoError("This VideoOutput is closed.")
        if self._files:
            self._files.write(image)
        if self._window and not self._quit:
            self._quit = not self._window.show(to_opencv_order(image), title)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> "VideoOutput":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


def _close(files: Union[ImageFiles, VideoFile, None], window: Optional[Window]) -> None:
    if window:
        window.close()
    if files:
        files.close()


def _path_of(uri: str) -> Path:
    text = uri[len("file://") :] if uri.lower().startswith("file://") else uri
    path = Path(os.path.expanduser(text))
    if "://" not in text:
        if text.endswith("/") or os.path.isdir(path) or not path.suffix:
            return path / "%i.jpg"
        if path.suffix.lower() in (*IMAGE_SUFFIXES, *DEFAULT_CODECS):
            return path
    raise InputError(f"The output is {without_password(uri)}, but it takes {_FORMS}.")


def _refuse_several_frames(path: Path, sources: Sequence[VideoSource]) -> None:
    """A camera may keep one image up to date, but the results for files must not get lost."""
    for source in sources:
        is_one_image = len(source.files) == 1 and source.files[0].suffix.lower() in IMAGE_SUFFIXES
        if not (source.is_live or is_one_image):
            raise InputError(
                f"{source.name} has several frames, but {path} would keep only the last. "
                f"Number them: {path.with_name(path.stem + '_%i' + path.suffix)}"
            )


def _make_folder(path: Path) -> None:
    """Fail now, not after the minutes that building a plan can take."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path.parent}: {error.strerror}.") from error
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only.")
