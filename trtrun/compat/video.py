"""`videoSource` and `videoOutput`, over `VideoSource` and `VideoOutput`."""

import argparse
import collections
import functools
import logging
import os
import time
import weakref
from types import SimpleNamespace
from typing import Any, Deque, Dict, List, Optional, Union

import numpy as np

from trtrun.cli.vision_flags import add_video_flags
from trtrun.compat.flags import Flags, checked_argv
from trtrun.compat.formats import RGB8, find_format
from trtrun.compat.image import copy_of, cudaImage, for_viewer
from trtrun.compat.memory import Recycler
from trtrun.compat.missing import refuse
from trtrun.errors import InputError
from trtrun.media.uris import split_scheme, without_password
from trtrun.media.video_recording import CODECS, DEFAULT_CODECS
from trtrun.media.video_source import capture_of
from trtrun.support import board
from trtrun.support.checks import check_number, option_error
from trtrun.vision import VideoError, VideoOutput, VideoSource

logger = logging.getLogger(__name__)

# The keys of `options`, and the flag that sets each.
_SOURCE_OPTIONS = {
    "width": "input_width",
    "height": "input_height",
    "framerate": "input_rate",
    "flipMethod": "input_flip",
    "loop": "input_loop",
    "latency": "input_latency",
    "save": "input_save",
}
_OUTPUT_OPTIONS = {
    "framerate": "output_rate",
    "codec": "output_codec",
    "bitrate": "bitrate",
    "save": "output_save",
}
_WEAK_FLAGS = {"width": int, "height": int, "framerate": float}  # `options` overrides these
_SOURCE_FLAGS = {*_SOURCE_OPTIONS.values(), *_WEAK_FLAGS, "input_timeout", "input_reconnect"}
_OUTPUT_FLAGS = {*_OUTPUT_OPTIONS.values(), "headless"}
_CSI_FLIPS = {"none": "rotate-180", "rotate-180": "none"}  # jetson-utils swaps these two
_RECYCLED_FRAMES = 4

_sources: "weakref.WeakSet[videoSource]" = weakref.WeakSet()  # no output may replace their files


class _Stream:
    _uri: str
    _args: argparse.Namespace
    _size = (0, 0)

    def GetWidth(self) -> int:
        return self._size[0]

    def GetHeight(self) -> int:
        return self._size[1]

    def _read(
        self, uri: Any, argv: Any, position: int, options: Any, keys: Dict[str, str], wanted: Any
    ) -> None:
        """`position` counts the words of `argv` that are no flags, after the program's name."""
        words, options, flags = checked_argv(argv), options or {}, _flags()
        if not isinstance(options, dict):
            raise option_error(options, "options", "a dict")
        places = [word for word in words[1:] if not word.startswith("-")]
        if 0 <= position < len(places):
            uri = places[position]
        elif uri == "":
            uri = options.get("resource", "")
        if not isinstance(uri, (str, os.PathLike)):
            raise option_error(uri, "uri", "a string")
        defaults = {keys[key]: value for key, value in options.items() if key in keys}
        self._uri = os.fspath(uri)
        self._args = flags.read(words, defaults, flags.names - {*wanted, "log_level", "log_file"})

    def _describe(self, options: Dict[str, str], **fields: Any) -> Dict[str, Any]:
        shown = without_password(self._uri)
        scheme, location = split_scheme(shown)
        resource = {"string": shown, "protocol": scheme, "location": location}
        resource["extension"] = os.path.splitext(location)[1][1:] if scheme == "file" else ""
        device = "v4l2" if location.startswith("/dev/v") else scheme
        return {
            "resource": resource,
            "deviceType": device if device in ("file", "v4l2", "csi", "display") else "ip",
            "codec": "unknown",
            "numBuffers": _RECYCLED_FRAMES,
            "zeroCopy": True,
            **{key: getattr(self._args, flag) for key, flag in options.items()},
            "width": self.GetWidth(),
            "height": self.GetHeight(),
            **fields,
        }


class videoSource(_Stream):
    """A camera, a stream or files. Flags in `argv` override `options`."""

    def __init__(
        self, uri: str = "", argv: Any = None, positionArg: int = -1, options: Any = None
    ) -> None:
        self._read(uri, argv, positionArg, options, _SOURCE_OPTIONS, _SOURCE_FLAGS)
        if self._args.input_save:
            refuse("--input-save", "Render the frames to a second videoOutput before drawing.")
        self._recycler, self._count = Recycler(_RECYCLED_FRAMES), 0
        self._is_streaming = False
        self._open()
        _sources.add(self)

    @staticmethod
    def Usage() -> str:
        return _flags().usage_of("videoSource flags", _SOURCE_FLAGS)

    def _open(self) -> None:
        uri, args = self._uri, self._args
        scheme, location = split_scheme(uri)
        if scheme in ("rtp", "webrtc"):
            refuse(f"{scheme}:// input", "Use rtsp://, or a gst://PIPELINE that receives it.")
        is_numbered = not uri or (uri.isdecimal() and not os.path.exists(uri))
        flip = str(args.input_flip).lower().replace("_", "-")
        if scheme == "csi" or (is_numbered and board.is_jetson()):
            flip = _CSI_FLIPS.get(flip, flip)
        is_file = scheme == "file" and not (is_numbered or location.startswith("/dev/v"))
        # VideoSource refuses an option that does not suit the input. jetson-utils passes over it.
        self._source = VideoSource(
            uri,
            width=args.input_width or args.width or None,
            height=args.input_height or args.height or None,
            rate=args.input_rate or args.framerate or None,
            flip=flip,
            loop=args.input_loop if is_file else 0,
            latency=args.input_latency if scheme.startswith("rtsp") else None,
            timeout=args.input_timeout,
            reconnect=args.input_reconnect,
        )
        self._is_closed = False
        # A file's next frame, its error or None for its end, once that has been read.
        self._ahead: List[Union[np.ndarray, Exception, None]] = []

    def Open(self) -> None:
        if self._is_closed:
            self._open()
        self._is_streaming = self._source.is_live or self._peek() is not None

    def Close(self) -> None:
        self._source.close()
        self._is_closed, self._is_streaming = True, False

    def IsStreaming(self) -> bool:
        """True from the first `Capture` or `Open`, until the last frame has been returned."""
        return self._is_streaming

    def Capture(
        self, format: str = "rgb8", timeout: float = 1000, stream: int = 0
    ) -> Optional[cudaImage]:
        """The next frame, or None if a live source has none within `timeout` milliseconds.

        A negative `timeout` waits for ever. Reading past the end raises.
        """
        target = RGB8 if format in ("raw", "unknown") else find_format(format)
        seconds = check_number(timeout, "timeout", -float("inf"), 2**31) / 1000
        self.Open()
        try:
            if not self._source.is_live:
                frame = self._take()
            elif capture_of(self._source).is_ready(seconds if seconds >= 0 else None):
                frame = self._source.capture()
            else:
                return None
            if frame is None:
                raise VideoError(
                    f"{self._source.name} has no more frames. Stop once IsStreaming() is false."
                )
        except Exception:
            self._is_streaming = False
            raise
        self._size, self._count = frame.shape[1::-1], self._count + 1
        nanoseconds = round(1e9 * (self._source.frame_time or 0))
        image = copy_of(frame, RGB8, target, nanoseconds, self._recycler)
        self.Open()  # looks ahead, so that IsStreaming turns false with the last frame
        return image

    def GetWidth(self) -> int:
        self._learn_size()
        return super().GetWidth()

    def GetHeight(self) -> int:
        self._learn_size()
        return super().GetHeight()

    def GetFrameRate(self) -> int:
        """A whole number, as in jetson-utils. `GetOptions` has the exact rate."""
        return int(self._source.rate)

    def GetFrameCount(self) -> int:
        """How many frames have been captured."""
        return self._count

    def GetOptions(self) -> Dict[str, Any]:
        return self._describe(_SOURCE_OPTIONS, framerate=self._source.rate, ioType="input")

    def _peek(self) -> Union[np.ndarray, Exception, None]:
        if not self._ahead:
            try:
                self._ahead.append(self._source.capture())
            except Exception as error:  # it belongs to the Capture that asks for this frame
                self._ahead.append(error)
        return self._ahead[0]

    def _take(self) -> Optional[np.ndarray]:
        frame = self._peek()
        if isinstance(frame, Exception):
            self._ahead[0] = None
            raise frame
        self._ahead.clear()
        return frame

    def _learn_size(self) -> None:
        if self._size == (0, 0) and not self._is_closed:
            frame = self._source.capture() if self._source.is_live else self._peek()
            if isinstance(frame, np.ndarray):
                self._size = frame.shape[1::-1]


class videoOutput(_Stream):
    """A window, files or a stream. Flags in `argv` override `options`."""

    def __init__(
        self, uri: str = "", argv: Any = None, positionArg: int = -1, options: Any = None
    ) -> None:
        self._read(uri, argv, positionArg, options, _OUTPUT_OPTIONS, _OUTPUT_FLAGS)
        self._title = "trtrun"
        self._times: Deque[float] = collections.deque(maxlen=30)  # of the last calls to Render
        self._outputs: List[VideoOutput] = []
        self.Open()

    @staticmethod
    def Usage() -> str:
        return _flags().usage_of("videoOutput flags", _OUTPUT_FLAGS)

    def Open(self) -> None:
        """Opening a file again starts it afresh."""
        if not self._outputs:
            self._inputs = _inputs()
            scheme = split_scheme(self._uri).scheme
            outputs = [self._output(self._uri, self._args.headless and scheme != "display")]
            if self._args.output_save:
                outputs.append(self._output(self._args.output_save, True))
            self._outputs = outputs

    def _output(self, uri: str, headless: bool) -> VideoOutput:
        args, (scheme, location) = self._args, split_scheme(uri)
        if scheme in ("rtmp", "rtpmp2ts", "webrtc"):
            refuse(f"{scheme}:// output", "Use http://HOST:PORT for a browser, rtsp:// or gst://.")
        is_video = os.path.splitext(location)[1].lower() in DEFAULT_CODECS
        encoding = {"codec": args.output_codec, "bitrate": args.bitrate or None}
        if not (is_video or scheme in ("rtsp", "rtp")):
            encoding = {}  # VideoOutput would refuse them
        rate = args.output_rate or None
        opener = functools.partial(VideoOutput, uri, [self._inputs], headless=headless, rate=rate)
        try:
            return opener(**encoding)
        except InputError:
            if not encoding.pop("bitrate", None):
                raise
        output = opener(**encoding)
        logger.warning(
            "The bitrate has no effect on %s: no encoder here takes one.", without_password(uri)
        )
        return output

    def Close(self) -> None:
        while self._outputs:
            self._outputs.pop().close()

    def IsStreaming(self) -> bool:
        """False after `Close`, and once the user has closed the window."""
        return bool(self._outputs) and all(output.is_open for output in self._outputs)

    def Render(self, image: cudaImage, stream: int = 0) -> None:
        picture = for_viewer(image)
        if not self._outputs:
            raise VideoError("This videoOutput is closed. Call Open() to start it afresh.")
        is_file = self._args.output_save or (self._uri and split_scheme(self._uri).scheme == "file")
        if is_file and not self._times and self._inputs != _inputs():
            self.Close()  # nothing is written yet, and a source has been opened since
            self.Open()
        try:
            for output in self._outputs:
                output.render(picture, self._title)
        except VideoError as error:
            if self._times or not (is_file and self._args.output_codec):
                raise
            # Programs ask for h264 as a matter of course, and an OpenCV from pip lacks it.
            logger.warning("%s The default codec is tried.", str(error))
            self._args.output_codec = None
            self.Close()
            self.Open()
            self.Render(image)
            return
        self._size = (image.width, image.height)
        self._times.append(time.perf_counter())

    def SetStatus(self, text: str) -> None:
        """Set the window's title."""
        self._title = str(text)

    def GetFrameRate(self) -> float:
        """How many frames a second have lately been rendered; at first, the rate asked for."""
        if len(self._times) < 2:
            return self._args.output_rate or self._inputs.rate
        return (len(self._times) - 1) / (self._times[-1] - self._times[0])

    def GetOptions(self) -> Dict[str, Any]:
        return self._describe(_OUTPUT_OPTIONS, framerate=self.GetFrameRate(), ioType="output")


def _inputs() -> Any:
    """All the program's sources as one. It is live, so that one image may take every frame."""
    sources = [each._source for each in _sources]
    rates = {each._source.rate for each in _sources if not each._is_closed}
    files = sorted(file for source in sources for file in source.files)
    return SimpleNamespace(files=files, is_live=True, rate=rates.pop() if len(rates) == 1 else 30.0)


def _flags() -> Flags:
    flags = Flags(add_video_flags)
    flags.add_argument("--input-flip-method", dest="input_flip", help=argparse.SUPPRESS)
    flags.add_argument("--codec", dest="output_codec", choices=CODECS, type=str.lower)
    for name, kind in _WEAK_FLAGS.items():
        flags.add_argument(f"--{name}", type=kind, help=argparse.SUPPRESS)
    flags.add_argument("--input-save", help=argparse.SUPPRESS)
    flags.add_argument("--output-rate", type=float, metavar="FPS", help="(the source's)")
    flags.add_argument("--output-save", metavar="FILE", help="write to this video too")
    return flags
