"""GStreamer's Python binding, and the inputs' pipelines. On a Jetson they use its decoder."""

import functools
import importlib
import os
import re
from fractions import Fraction
from typing import Any, Tuple

# NVIDIA's cameras and decoders emit NVMM memory, which only nvvidconv reads. Its NV12 surfaces are
# BT.601 at any size, but it does not say so, and HD frames would pass for BT.709.
_FROM_NVMM = "nvvidconv ! video/x-raw,format=NV12,colorimetry=bt601"


def load(name: str = "Gst") -> Any:
    """A module of the binding, ready for use. If it is missing: ImportError or ValueError."""
    module, process = _load(name)
    if process != os.getpid():  # it would wait for ever for the threads of its pool
        raise ImportError("it cannot run after a fork; start the process with 'spawn'")
    return module


@functools.lru_cache(maxsize=None)
def _load(name: str) -> Tuple[Any, int]:
    importlib.import_module("gi").require_version(name, "2.0" if name == "GLib" else "1.0")
    module: Any = importlib.import_module(f"gi.repository.{name}")
    if name == "Gst":
        module.init(None)
    return module, os.getpid()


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
    # rtspsrc ends a password at its first @, and drops one with a bare %. FFmpeg takes both.
    login = re.match(r"\w+://[^/?]*(?=@)", uri)
    if login:
        escaped = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", login.group()).replace("@", "%40")
        uri = escaped + uri[login.end() :]
    head = f"rtspsrc location={quoted(uri)} latency={latency_ms} ! application/x-rtp,media=video"
    return _decoded(head, on_jetson)


def file_reader(path: str, on_jetson: bool) -> str:
    return _decoded(f"filesrc location={quoted(path)}", on_jetson)


def has_appsink(pipeline: str) -> bool:
    return bool(re.search(r"!\s*appsink\b", pipeline))


def turns_pictures(pipeline: str) -> bool:
    """Whether a user's pipeline sees to the orientation itself."""
    return bool(re.search(r"! *videoflip\b|flip-method *=", pipeline))


def _decoded(head: str, on_jetson: bool) -> str:
    # decodebin finds the codec, and ranks nvv4l2decoder first where it exists.
    return f"{head} ! decodebin" + (f" ! {_FROM_NVMM}" if on_jetson else "")


def quoted(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
