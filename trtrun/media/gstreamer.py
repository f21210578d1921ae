"""GStreamer pipelines for OpenCV. On a Jetson they use the hardware codecs."""

from fractions import Fraction
from typing import Any, Optional

# NVIDIA's cameras and decoders emit NVMM memory, which only nvvidconv reads; it has no plain BGR.
_FROM_NVMM = "nvvidconv ! video/x-raw,format=BGRx"
_ENCODERS = {"h264": "nvv4l2h264enc {} ! h264parse", "h265": "nvv4l2h265enc {} ! h265parse"}
_MUXERS = {".mp4": "qtmux", ".mov": "qtmux", ".mkv": "matroskamux"}


def to_application(head: str, live: bool) -> str:
    """End a pipeline in BGR frames for OpenCV. Only a live one may drop any."""
    drop = "true" if live else "false"
    return (
        f"{head} ! videoconvert ! video/x-raw,format=BGR"
        f" ! appsink sync=false max-buffers=1 drop={drop}"
    )


def csi_camera(sensor: int, width: int, height: int, rate: float) -> str:
    fraction = Fraction(rate).limit_denominator(1001)
    return to_application(
        f"nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),format=NV12,"
        f"width={width},height={height},framerate={fraction.numerator}/{fraction.denominator}"
        f" ! {_FROM_NVMM}",
        live=True,
    )


def rtsp_stream(uri: str, latency_ms: int, on_jetson: bool) -> str:
    # decodebin finds the codec, and ranks nvv4l2decoder first where it exists.
    head = (
        f"rtspsrc location={_quoted(uri)} latency={latency_ms}"
        " ! application/x-rtp,media=video ! decodebin"
    )
    return to_application(f"{head} ! {_FROM_NVMM}" if on_jetson else head, live=True)


def jetson_file_reader(path: str) -> str:
    return to_application(
        f"filesrc location={_quoted(path)} ! decodebin ! {_FROM_NVMM}", live=False
    )


def jetson_file_writer(path: str, suffix: str, codec: str, bitrate: int) -> Optional[str]:
    """A pipeline for the hardware encoder, or None if it lacks this codec or container."""
    if codec not in _ENCODERS or suffix not in _MUXERS:
        return None
    encoder = _ENCODERS[codec].format(f"bitrate={bitrate}")
    return (
        "appsrc ! videoconvert ! video/x-raw,format=BGRx"
        f" ! nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! {encoder}"
        f" ! {_MUXERS[suffix]} ! filesink location={_quoted(path)}"
    )


def _quoted(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


quoted = _quoted


def load(name: str = "Gst") -> Any:
    import importlib

    import gi

    gi.require_version(name, "2.0" if name == "GLib" else "1.0")
    module: Any = importlib.import_module(f"gi.repository.{name}")
    if name == "Gst":
        module.init(None)
    return module


def has_binding() -> bool:
    try:
        load()
    except (ImportError, ValueError):
        return False
    return True
