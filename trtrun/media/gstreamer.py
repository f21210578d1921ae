"""GStreamer's Python binding, and the pipelines' text. On a Jetson they use the hardware codecs."""

import functools
import importlib
from fractions import Fraction
from typing import Any, Optional

# NVIDIA's cameras and decoders emit NVMM memory, which only nvvidconv reads. Its NV12 surfaces are
# BT.601 at any size, but it does not say so, and HD frames would pass for BT.709.
_FROM_NVMM = "nvvidconv ! video/x-raw,format=NV12,colorimetry=bt601"
_ENCODERS = {"h264": "nvv4l2h264enc {} ! h264parse", "h265": "nvv4l2h265enc {} ! h265parse"}
_MUXERS = {".mp4": "qtmux", ".mov": "qtmux", ".mkv": "matroskamux"}


@functools.lru_cache(maxsize=None)
def load(name: str = "Gst") -> Any:
    """A module of the binding, ready for use. If it is missing: ImportError or ValueError."""
    importlib.import_module("gi").require_version(name, "2.0" if name == "GLib" else "1.0")
    module: Any = importlib.import_module(f"gi.repository.{name}")
    if name == "Gst":
        module.init(None)
    return module


def has_binding() -> bool:
    try:
        load()
        load("GstVideo")
    except (ImportError, ValueError):
        return False
    return True


def csi_camera(sensor: int, width: int, height: int, rate: float) -> str:
    fraction = Fraction(rate).limit_denominator(1001)
    return (
        f"nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),format=NV12,"
        f"width={width},height={height},framerate={fraction.numerator}/{fraction.denominator}"
        f" ! {_FROM_NVMM}"
    )


def rtsp_stream(uri: str, latency_ms: int, on_jetson: bool) -> str:
    head = f"rtspsrc location={quoted(uri)} latency={latency_ms} ! application/x-rtp,media=video"
    return _decoded(head, on_jetson)


def file_reader(path: str, on_jetson: bool) -> str:
    return _decoded(f"filesrc location={quoted(path)}", on_jetson)


def _decoded(head: str, on_jetson: bool) -> str:
    # decodebin finds the codec, and ranks nvv4l2decoder first where it exists.
    return f"{head} ! decodebin" + (f" ! {_FROM_NVMM}" if on_jetson else "")


def jetson_file_writer(path: str, suffix: str, codec: str, bitrate: int) -> Optional[str]:
    """A pipeline for the hardware encoder, or None if it lacks this codec or container."""
    if codec not in _ENCODERS or suffix not in _MUXERS:
        return None
    encoder = _ENCODERS[codec].format(f"bitrate={bitrate}")
    return (
        "appsrc ! videoconvert ! video/x-raw,format=BGRx"
        f" ! nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! {encoder}"
        f" ! {_MUXERS[suffix]} ! filesink location={quoted(path)}"
    )


def quoted(value: str) -> str:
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
