"""Reading a pipeline through GStreamer's own binding, which tells strides, times and errors."""

import math
import re
import time
from typing import Any, Generator, Optional

import numpy as np

from trtrun.media import gstreamer
from trtrun.media.reader import CannotOpen, Captured, InputOptions, Opened, VideoError, usable_rate
from trtrun.media.uris import without_secrets_of
from trtrun.media.video_frame import PackedImage, Pixels, adjusted
from trtrun.media.yuv import LAYOUTS, MATRICES, Colorimetry, YuvImage

# GStreamer's name: (ours, bytes a pixel)
_PACKED = {
    "RGB": ("rgb", 3),
    "BGR": ("bgr", 3),
    "RGBx": ("rgba", 4),
    "RGBA": ("rgba", 4),
    "BGRx": ("bgra", 4),
    "BGRA": ("bgra", 4),
    "GRAY8": ("gray", 1),
}
_FORMATS = ", ".join([*map(str.upper, LAYOUTS), *_PACKED])
_CAPS = f"video/x-raw,format={{{_FORMATS}}}"
_ORIENTATIONS = {
    "rotate-90": "clockwise",
    "rotate-180": "rotate-180",
    "rotate-270": "counterclockwise",
    "flip-rotate-0": "horizontal",
    "flip-rotate-90": "upper-left-diagonal",
    "flip-rotate-180": "vertical",
    "flip-rotate-270": "upper-right-diagonal",
}
# VP8 is BT.601 by definition, and so is OpenCV's MPEG-4. In HD, GStreamer takes both for BT.709.
_BT601_CODECS = re.compile(r"VP8|MPEG-4(?!.*AVC)")
_POLL_SECONDS = 0.05
_OLDEST_STAMP = 90.0  # seconds: above the longest latency. An older one is on another clock.


def open_pipeline(head: str, name: str, live: bool, options: InputOptions) -> Opened:
    """Start a pipeline, with an `appsink` added if it has none, and wait for its first frame."""
    frames = _Pipeline(head, name, live, options).read()
    return frames, next(frames)


class _Pipeline:
    def __init__(self, head: str, name: str, live: bool, options: InputOptions) -> None:
        self._gst = gst = gstreamer.load()
        self._head, self._name, self._live, self._options = head, name, live, options
        self._flip, self._is_bt601 = "none", False
        self._error: Any = None
        # videoconvert passes these formats through untouched.
        tail = "" if gstreamer.has_appsink(head) else " ! videoconvert ! appsink sync=false"
        try:
            # Older releases otherwise go on without an element that they lack.
            self._pipeline = gst.parse_launch_full(head + tail, None, gst.ParseFlags.FATAL_ERRORS)
        except gstreamer.load("GLib").Error as error:
            raise CannotOpen(self._reason(error), may_come=False) from None
        elements = self._pipeline.children if isinstance(self._pipeline, gst.Bin) else ()
        sinks = [each for each in elements if each.get_factory().get_name() == "appsink"]
        if len(sinks) != 1:
            raise CannotOpen("it must end in one appsink, or in no sink", may_come=False)
        self._sink = sinks[0]
        if not self._sink.props.caps:
            self._sink.props.caps = gst.Caps.from_string(_CAPS)
        self._sink.props.max_buffers = 1
        self._sink.props.drop = live or self._sink.props.drop
        if not self._pipeline.get_bus():  # a description in brackets gives a plain bin
            self._pipeline.set_bus(gst.Bus())
        self._bus = self._pipeline.get_bus()

    def read(self) -> Generator[Any, None, None]:
        """Yield the rate, and then the frames. Once that has begun, closing it always cleans up."""
        gst, options = self._gst, self._options
        try:
            self._pipeline.set_state(gst.State.PLAYING)
            sample = self._pull(options.timeout)
            if sample is None:
                raise self._why_not_open()
            _, above, below = sample.get_caps().get_structure(0).get_fraction("framerate")
            yield usable_rate(above / below if below else 0)
            is_first = True
            while sample is not None:
                pixels = adjusted(self._pixels(sample), None, None, self._flip)
                is_gap = bool(sample.get_buffer().get_flags() & gst.BufferFlags.DISCONT)
                captured = Captured(pixels, self._name, self._time(sample), is_gap and not is_first)
                sample, is_first = None, False  # the decoder gets its buffer back
                yield captured
                sample = self._pull(options.timeout if self._live and options.reconnect else None)
            if self._error:
                raise VideoError(
                    f"{self._name} stopped sending frames: {self._reason(self._error)}."
                )
        finally:
            self._pipeline.set_state(gst.State.NULL)

    def _pull(self, seconds: Optional[float]) -> Any:
        """The next sample. None at the end, after an error, after `seconds` and after `close`."""
        deadline = time.monotonic() + (seconds or math.inf)
        while not self._options.stopping.is_set():
            sample = self._sink.emit("try-pull-sample", int(_POLL_SECONDS * self._gst.SECOND))
            had_failed = self._error is not None  # then that try got any frame from before it
            self._read_bus()
            if sample is not None or had_failed or self._sink.props.eos:
                return sample
            if time.monotonic() > deadline:
                break
        return None

    def _read_bus(self) -> None:
        """Note the first error and the tags. The other messages go too, or they would pile up."""
        kinds = self._gst.MessageType
        for message in iter(lambda: self._bus.pop_filtered(kinds.ERROR | kinds.TAG), None):
            if message.type == kinds.ERROR:
                self._error = self._error or message.parse_error()[0]
                continue
            tags = message.parse_tag()
            found, codec = tags.get_string("video-codec")
            if found and self._head.rstrip().endswith("decodebin"):  # so nothing has converted it
                self._is_bt601 = bool(_BT601_CODECS.search(codec))
            found, orientation = tags.get_string("image-orientation")
            if found and not gstreamer.turns_pictures(self._head):
                self._flip = _ORIENTATIONS.get(orientation, "none")

    def _why_not_open(self) -> CannotOpen:
        error, gst = self._error, self._gst
        if error is None:
            late = "" if self._sink.props.eos else f" within {self._options.timeout or 0:g} s"
            return CannotOpen(f"it gave no frame{late}", may_come=True)
        lacks_plugin = error.matches(
            gst.CoreError.quark(), gst.CoreError.MISSING_PLUGIN
        ) or error.matches(gst.StreamError.quark(), gst.StreamError.CODEC_NOT_FOUND)
        is_absent = error.domain == "gst-resource-error-quark"
        return CannotOpen(self._reason(error), False if lacks_plugin else is_absent or None)

    def _reason(self, error: Any) -> str:
        return without_secrets_of(self._head, error.message).rstrip(".")

    def _time(self, sample: Any) -> Optional[float]:
        gst, segment, stamp = self._gst, sample.get_segment(), sample.get_buffer().pts
        if stamp == gst.CLOCK_TIME_NONE or segment.format != gst.Format.TIME:
            return None
        if not self._live:
            position = segment.to_stream_time(gst.Format.TIME, stamp)
            return None if position == gst.CLOCK_TIME_NONE else position / gst.SECOND
        clock = self._pipeline.get_clock()
        if clock is None:
            return None
        # The stamp is from the camera or the first packet, before any buffering and decoding.
        now = clock.get_time() - self._pipeline.get_base_time()
        age = (now - segment.to_running_time(gst.Format.TIME, stamp)) / gst.SECOND
        return time.time() - age if 0 <= age < _OLDEST_STAMP else None

    def _pixels(self, sample: Any) -> Pixels:
        video, buffer, caps = gstreamer.load("GstVideo"), sample.get_buffer(), sample.get_caps()
        fields = caps.get_structure(0)
        name = fields.get_string("format") or ""
        is_in_memory = caps.get_features(0).contains("memory:SystemMemory")
        if not (is_in_memory and (name in _PACKED or name.lower() in LAYOUTS)):
            raise VideoError(
                f"{self._name} gives {name or fields.get_name()} frames, but its appsink takes "
                f"video/x-raw in system memory, as {_FORMATS}."
            )
        height, width = fields.get_int("height")[1], fields.get_int("width")[1]
        info = video.VideoInfo()  # with GStreamer's usual padding, and its colorimetry for the size
        info.set_format(video.VideoFormat.from_string(name), width, height)
        layout = video.buffer_get_video_meta(buffer) or info
        data = self._bytes(buffer)

        def plane(index: int, rows: int, columns: int, depth: int) -> np.ndarray:
            offset, strides = layout.offset[index], (layout.stride[index], depth, 1)
            try:
                return np.ndarray((rows, columns, depth), np.uint8, data, offset, strides)
            except (TypeError, ValueError):
                raise VideoError(
                    f"{self._name} gave {len(data)} bytes, too few for {width}x{height} {name}."
                ) from None

        if name in _PACKED:
            return PackedImage(plane(0, height, width, _PACKED[name][1]), _PACKED[name][0])
        columns = width + width % 2 if name == "YUY2" else width
        planes = [
            plane(index, -(-height // step), -(-columns // step), depth)
            for index, (step, depth) in enumerate(LAYOUTS[name.lower()])
        ]
        colorimetry = _colorimetry(fields.get_string("colorimetry"), info.colorimetry)
        if self._is_bt601:
            colorimetry = colorimetry._replace(matrix="bt601")
        return YuvImage(name.lower(), planes, (height, width), colorimetry)

    def _bytes(self, buffer: Any) -> bytes:
        """One copy, which the binding makes itself unless gst-python is installed."""
        is_mapped, memory = buffer.map(self._gst.MapFlags.READ)
        if not is_mapped:
            raise VideoError(f"{self._name} gave a frame that the CPU cannot read.")
        try:
            return bytes(memory.data)
        finally:
            buffer.unmap(memory)


def _colorimetry(stated: Optional[str], usual: Any) -> Colorimetry:
    video = gstreamer.load("GstVideo")
    given = video.VideoColorimetry()
    if stated:
        given.from_string(stated)
    # SMPTE 240M is within a level or two of BT.709, and FCC's of BT.601.
    nicks = [each.matrix.value_nick.replace("smpte240m", "bt709") for each in (given, usual)]
    nicks = [nick.replace("fcc", "bt601") for nick in nicks]
    matrix = nicks[0] if nicks[0] in MATRICES else nicks[1]
    return Colorimetry(matrix, given.range.value_nick == "0-255")
