"""Frames to a window, to files, or to viewers on the network."""

import contextlib
import logging
import os
import threading
import weakref
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, List, Optional, Sequence, Union

import numpy as np

from trtrun.errors import InputError
from trtrun.media.images import IMAGE_SUFFIXES, check_picture
from trtrun.media.reader import VideoError
from trtrun.media.sink import Sink, SinkOptions
from trtrun.media.termination import FinishedOnSignal
from trtrun.media.uris import split_scheme, without_password
from trtrun.media.video_files import ImageFiles, refuse_to_overwrite, unescaped
from trtrun.media.video_pipeline import open_gst, open_rtp
from trtrun.media.video_recording import CODECS, DEFAULT_CODECS, VideoFile
from trtrun.media.video_rtsp import RtspStream
from trtrun.media.video_source import VideoSource, check_optional
from trtrun.media.video_window import Window, why_no_window
from trtrun.support.checks import check_choice, check_count, check_number

logger = logging.getLogger("trtrun.vision")

_FORMS = (
    "display://0, an image (out.jpg), numbered images (out_%i.jpg), a folder (out/), a video "
    f"file ({', '.join(DEFAULT_CODECS)}), http://HOST:PORT, rtsp://HOST:PORT/NAME, rtp://HOST:PORT "
    "or gst://PIPELINE"
)


class VideoOutput:
    """Records RGB frames, streams them, or shows them in a window. Use it from one thread.

    Args:
        uri: An image (out.jpg), numbered images (out_%i.jpg), a folder (out/), a video file
            (out.mp4), a page to serve (http://HOST:PORT), a stream to serve (rtsp://HOST:PORT/NAME)
            or to send (rtp://HOST:PORT), gst://PIPELINE, or display://0. A window opens beside any
            other, if there is a display.
        source: The `VideoSource` of the frames, or a list of them. An output that would overwrite
            one of their files is refused.
        headless: Open no window.
        rate: A video's frames per second. Default: the first source's rate, else 30.
        codec: A video's codec: "h264", "h265", "mpeg4", "mjpeg", "vp8" or "vp9".
        bitrate: Bits per second, for GStreamer's encoders, a Jetson's too. Default: 4 million.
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
        rate = check_optional(check_number, rate, "rate", 0.01, 1000)
        bitrate = check_optional(check_count, bitrate, "bitrate", 1000, 10**9)
        codec = None if codec is None else check_choice(codec, "codec", list(CODECS))
        if not isinstance(uri, (str, os.PathLike)):
            raise InputError(f"The output is {uri!r:.100}, but it takes {_FORMS}.")
        is_one = isinstance(source, VideoSource) or not isinstance(source, Iterable)
        sources: List[Any] = [source] if is_one else list(source)
        if not all(hasattr(each, "files") for each in sources):
            raise InputError(
                f"source is of type {type(source).__name__}, but it takes a VideoSource or a list "
                "of them."
            )
        options = SinkOptions(sources, headless, rate, codec, bitrate)
        self._sinks = _open_sinks(os.fspath(uri), options)
        closing = contextlib.ExitStack()
        for sink in self._sinks:
            closing.callback(sink.close)
        # Also at exit, so that a video plays even if nobody calls close().
        self._close = weakref.finalize(self, _close_forgotten, closing, threading.get_ident())
        self._closing = closing

    @property
    def is_open(self) -> bool:
        """False after `close`, and once the user has closed the window or pressed Esc or q."""
        return self._close.alive and all(sink.is_open for sink in self._sinks)

    @property
    def wants_frames(self) -> bool:
        """False if there is neither a window nor another output, so that drawing can be skipped."""
        return bool(self._sinks)

    def render(self, image: np.ndarray, title: str = "trtrun") -> None:
        """Write or show `image`, a uint8 RGB, RGBA or gray array. `title` is shown above it."""
        if not self._close.alive:
            raise VideoError("This VideoOutput is closed.")
        for sink in self._sinks:
            sink.write(check_picture(image), title)

    def close(self) -> None:
        """Finish the video, drop the viewers, and close the window."""
        if self._close.detach():
            self._closing.close()

    def __enter__(self) -> "VideoOutput":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


def _close_forgotten(closing: contextlib.ExitStack, opener: int) -> None:
    if threading.get_ident() in (opener, threading.main_thread().ident):
        closing.close()
    else:  # the collector may run in a server's thread, which closing waits for
        threading.Thread(target=closing.close, name="trtrun-close", daemon=False).start()


def _open_sinks(uri: str, options: SinkOptions) -> List[Sink]:
    """Open the sink that `uri` names, if any, and a window beside it where one can open."""
    scheme = split_scheme(uri).scheme
    if scheme not in SINKS:
        raise _unknown_form(uri)
    if not uri:
        options.refuse_encoding()
    sinks = [SINKS[scheme](uri, options)] if uri else []
    if scheme != "display" and not options.headless:
        obstacle = why_no_window()
        if not obstacle:
            sinks.append(Window())
        elif not sinks:
            logger.warning("No window opens, because %s. Name an output to get pictures.", obstacle)
    return sinks


def _open_window(uri: str, options: SinkOptions) -> Sink:
    options.refuse_encoding()
    obstacle = "headless was asked for" if options.headless else why_no_window()
    if obstacle:
        raise VideoError(f"Cannot open {uri}: {obstacle}. Name a file as the output.")
    return Window()


def _open_page(uri: str, options: SinkOptions) -> Sink:
    from trtrun.media.video_http import WebPage  # http.server is slow to import

    return WebPage(uri, options)


def _open_files(uri: str, options: SinkOptions) -> Sink:
    path = _path_of(uri)
    if path.suffix.lower() in DEFAULT_CODECS:
        path = path.with_name(unescaped(path.name))
        refuse_to_overwrite([path], options.input_files)
        video = VideoFile(path, options)
        _make_folder(path)
        return FinishedOnSignal(video)
    options.refuse_encoding()
    images = ImageFiles(path, options.input_files)
    if not images.is_numbered:
        _refuse_several_frames(path, options.sources)
    _make_folder(path)
    return images


SINKS: Dict[str, Callable[[str, SinkOptions], Sink]] = {
    "file": _open_files,
    "display": _open_window,
    "http": _open_page,
    "rtsp": RtspStream,
    "rtp": open_rtp,
    "gst": open_gst,
}


def _unknown_form(uri: str) -> InputError:
    return InputError(f"The output is {without_password(uri)}, but it takes {_FORMS}.")


def _path_of(uri: str) -> Path:
    text = split_scheme(uri).rest
    path = Path(os.path.expanduser(text))
    if "://" not in text:
        if text.endswith("/") or os.path.isdir(path) or not path.suffix:
            return path / "%i.jpg"
        if path.suffix.lower() in (*IMAGE_SUFFIXES, *DEFAULT_CODECS):
            return path
    raise _unknown_form(uri)


def _refuse_several_frames(path: Path, sources: Sequence[VideoSource]) -> None:
    """Refuse to write several files' frames to one image. A camera may keep replacing one."""
    for source in sources:
        is_one_image = len(source.files) == 1 and source.files[0].suffix.lower() in IMAGE_SUFFIXES
        if not (source.is_live or is_one_image):
            raise InputError(
                f"{source.name} has several frames, but {path} would keep only the last. "
                f"Number them: {path.with_name(path.stem + '_%i' + path.suffix)}"
            )


def _make_folder(path: Path) -> None:
    """Make the output's folder now, so that it cannot fail after a plan's long build."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path.parent}: {error.strerror}.") from error
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only.")
