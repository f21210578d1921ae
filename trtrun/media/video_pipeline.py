"""Frames into a GStreamer pipeline: the gst:// and rtp:// outputs, and what others build on."""

import ipaddress
import logging
import re
import time
from fractions import Fraction
from pathlib import Path
from typing import Any, Callable, Optional, Tuple

import numpy as np

from trtrun.errors import InputError
from trtrun.media import gstreamer, opencv
from trtrun.media.addresses import parse_address
from trtrun.media.encoders import ENCODERS, find_encoder
from trtrun.media.reader import VideoError
from trtrun.media.sink import Sink, SinkOptions, even_size, letterboxed
from trtrun.media.termination import FinishedOnSignal
from trtrun.media.uris import split_scheme, without_password, without_secrets_of
from trtrun.media.video_files import refuse_to_overwrite
from trtrun.support.checks import check_choice

logger = logging.getLogger("trtrun.vision")

_APPSRC = "trtrun_frames"
_PAYLOADER = "pay0"  # the name that the RTSP server looks for
_MOST_WAITING = 3  # frames
_SECONDS_BETWEEN_KEY_FRAMES = 2.0
_SECONDS_TO_STALL = 30.0
_SECONDS_TO_END_LIVE = 2.0
_SECONDS_TO_POLL = 0.002
_PAYLOADERS = {
    "h264": "rtph264pay config-interval=-1",
    "h265": "rtph265pay config-interval=-1",
    "mjpeg": "rtpjpegpay",
    "vp8": "rtpvp8pay",
    "vp9": "rtpvp9pay",
}
_FILE_SINK = re.compile(r"(^|!)\s*(filesink|multifilesink|splitmuxsink)\b")
_LOCATION = re.compile(r'\blocation\s*=\s*(?:"([^"]*)"|([^\s!]+))')


def need_binding(name: str, *modules: str) -> None:
    """Raise unless this Python can load GStreamer, and `modules` of it, for the output `name`."""
    try:
        for module in ("Gst", *modules):
            gstreamer.load(module)
    except (ImportError, ValueError) as error:
        raise VideoError(
            f"{name} needs GStreamer's Python binding ({error}): sudo apt install python3-gi "
            "gir1.2-gst-rtsp-server-1.0. A virtual environment sees it only if made with "
            "--system-site-packages. An http:// output needs no GStreamer."
        ) from None


def appsrc(is_live: bool) -> str:
    timing = " is-live=true do-timestamp=true min-latency=0" if is_live else ""
    return f"appsrc name={_APPSRC} format=time max-bytes=0{timing}"


class Feeder:
    """Pushes frames into the `appsrc` of a pipeline, all at the first one's size."""

    def __init__(self, pipeline: Any, rate: float) -> None:
        self._gst = gstreamer.load()
        self.element = pipeline.get_by_name(_APPSRC)
        self._payloader = pipeline.get_by_name(_PAYLOADER)
        self._next_key_frame = 0.0
        self._rate = Fraction(rate).limit_denominator(1001)
        self._size: Optional[Tuple[int, int]] = None
        self._count = 0

    @property
    def is_full(self) -> bool:
        waiting = self.element.get_property("current-level-bytes")
        return bool(self._size and waiting >= _MOST_WAITING * 4 * self._size[0] * self._size[1])

    def push(self, image: np.ndarray) -> None:
        gst, cv2, rate = self._gst, opencv.load(), self._rate
        if not self._size:
            self._size = width, height = even_size(image)
            # GStreamer pads each row to four bytes. Rows of BGRx need none, at any width.
            caps = (
                f"video/x-raw,format=BGRx,width={width},height={height},pixel-aspect-ratio=1/1,"
                f"framerate={rate.numerator}/{rate.denominator}"
            )
            self.element.set_property("caps", gst.Caps.from_string(caps))
        codes = {(): cv2.COLOR_GRAY2BGRA, (3,): cv2.COLOR_RGB2BGRA, (4,): cv2.COLOR_RGBA2BGRA}
        frame = cv2.cvtColor(letterboxed(image, self._size), codes[image.shape[2:]])
        buffer = gst.Buffer.new_wrapped(frame.tobytes())
        if not self.element.get_property("is-live"):
            start, end = (round(n * gst.SECOND / rate) for n in (self._count, self._count + 1))
            buffer.pts, buffer.duration = start, end - start
        self._count += 1
        # Encoders count frames, so at a low rate a viewer would wait long for its first picture.
        if self._payloader and time.monotonic() > self._next_key_frame:
            self._next_key_frame = time.monotonic() + _SECONDS_BETWEEN_KEY_FRAMES
            request = gst.Structure.new_from_string("GstForceKeyUnit,all-headers=true")
            event = gst.Event.new_custom(gst.EventType.CUSTOM_UPSTREAM, request)
            self._payloader.get_static_pad("sink").push_event(event)
        self.element.emit("push-buffer", buffer)


class Pipeline(Sink):
    """A pipeline that starts at the first frame.

    A live one stamps frames by the clock, and drops them while it is behind. Any other stamps them
    by `rate`, and loses none.
    """

    def __init__(self, name: str, description: str, rate: float, is_live: bool) -> None:
        self._gst = gstreamer.load()
        self._name, self._description, self._is_live = name, description, is_live
        try:
            self._pipeline = self._gst.parse_launch(f"{appsrc(is_live)} ! {description}")
        except gstreamer.load("GLib").Error as error:
            reason = without_secrets_of(description, error.message)
            raise VideoError(f"Cannot open {name}: {reason}.") from None
        self._feeder = Feeder(self._pipeline, rate)
        self._is_playing = False
        self._failure = ""

    def write(self, image: np.ndarray, title: str) -> None:
        if not (self._is_playing or self._failure):
            self._is_playing = True
            self._pipeline.set_state(self._gst.State.PLAYING)
        self._poll(0)
        if not self._is_live:  # appsrc's own `block` would wait for ever after an error
            self._wait_while(lambda: self._feeder.is_full, "it took no frame for")
        if self.is_open and not self._feeder.is_full:
            self._feeder.push(image)

    def close(self) -> None:
        if not self._is_playing:
            return
        try:
            self._feeder.element.emit("end-of-stream")
            if self._is_live:
                self._poll(_SECONDS_TO_END_LIVE)
            else:
                self._wait_while(lambda: True, "it did not finish in")
        finally:
            self._stop()

    def _wait_while(self, is_busy: Callable[[], bool], failure: str) -> None:
        # The polls are counted, since the clock goes on while the program is stopped by Ctrl-Z.
        for _ in range(round(_SECONDS_TO_STALL / _SECONDS_TO_POLL)):
            if not (self.is_open and is_busy()):
                return
            self._poll(_SECONDS_TO_POLL)
        self._fail(f"{failure} {_SECONDS_TO_STALL:g} s")

    def _poll(self, seconds: float) -> None:
        """Wait at most `seconds` for the pipeline to end. Raise if it has failed."""
        if self._failure:
            raise VideoError(self._failure)
        if self.is_open:
            kinds = self._gst.MessageType
            bus = self._pipeline.get_bus()
            message = bus.timed_pop_filtered(int(seconds * 1e9), kinds.ERROR | kinds.EOS)
            if message and message.type == kinds.ERROR:
                self._fail(without_secrets_of(self._description, describe_error(message)))
            self.is_open = not message

    def _fail(self, reason: str) -> None:
        self._failure = f"Cannot write {self._name}: {reason}."
        self._stop()
        raise VideoError(self._failure)

    def _stop(self) -> None:
        self._is_playing = False
        self._pipeline.set_state(self._gst.State.NULL)


def describe_error(message: Any) -> str:
    error, debug = message.parse_error()
    detail = (debug or "").partition("\n")[2]  # its first line is a place in GStreamer's source
    gst = gstreamer.load()
    if error.matches(gst.ResourceError.quark(), gst.ResourceError.NO_SPACE_LEFT):
        return "the disk is full"
    return str(error.message).rstrip(".") + (f" ({detail.strip()})" if detail else "")


def describe_rtp(name: str, options: SinkOptions) -> str:
    """The part of a pipeline that takes raw frames to RTP packets."""
    codec = check_choice(options.codec or "h264", "codec", list(_PAYLOADERS))
    need_binding(name)
    encoder = find_encoder(gstreamer.load(), codec)
    if not encoder:
        elements = " or ".join(each.element for each in ENCODERS[codec] if not each.is_hardware)
        raise VideoError(
            f"Cannot open {name}: GStreamer has no {codec} encoder, such as {elements}. Install "
            "gstreamer1.0-plugins-good, -bad and -ugly."
        )
    return f"{encoder.describe(options.bitrate)} ! {_PAYLOADERS[codec]} name={_PAYLOADER}"


def open_rtp(uri: str, options: SinkOptions) -> Sink:
    address = parse_address(uri)
    if ipaddress.ip_address(address.ip).is_multicast:
        logger.warning("%s is a multicast group, so anyone on the network can watch.", address.name)
    sender = f'udpsink host="{address.ip}" port={address.port} sync=false async=false'
    if address.is_loopback:
        sender += f' bind-address="{address.ip}"'
    description = f"{describe_rtp(address.name, options)} ! {sender}"
    return Pipeline(address.name, description, options.video_rate, is_live=True)


def open_gst(uri: str, options: SinkOptions) -> Sink:
    if options.codec or options.bitrate:
        raise InputError("A gst:// output names its own encoder. Put the codec and bitrate there.")
    # A pipeline that was written for OpenCV starts with an appsrc.
    tail = re.sub(r"^\s*appsrc\b[^!]*!", "", split_scheme(uri).rest)
    name, description = without_password(uri), f"videoconvert ! {tail}"
    need_binding(name)
    if _FILE_SINK.search(tail):
        files = [Path(quoted or plain) for quoted, plain in _LOCATION.findall(tail)]
        refuse_to_overwrite(files, options.input_files)
        return FinishedOnSignal(Pipeline(name, description, options.video_rate, is_live=False))
    return Pipeline(name, description, options.video_rate, is_live=True)
