"""Asks each native library about itself. A broken one may crash, so each has its own process."""

import ctypes
import importlib
import importlib.util
from typing import Any, Dict, List, Optional

from trtrun import cuda
from trtrun.backends.tensorrt import library
from trtrun.cuda import nvrtc
from trtrun.doctor import isolation
from trtrun.doctor.isolation import Outcome
from trtrun.errors import Error
from trtrun.media import encoders, gstreamer, opencv
from trtrun.support import board
from trtrun.support.units import format_bytes

Answer = Dict[str, Any]  # "text" is the line to print

DRIVERS = {"pycuda": ["pycuda"], "cuda-python": ["cuda.bindings", "cuda.cuda"]}  # their modules

NO_STATIC_TLS = "cannot allocate memory in static TLS block"  # glibc's words

_TIMEOUT_SECONDS = 120
_NVIDIA_PLUGINS = ("nvarguscamerasrc", "nvvidconv", "nvvideo4linux2")


def run_all() -> Dict[str, Outcome]:
    """By library. One that is not installed has neither a value nor a failure."""
    probes: Dict[str, Any] = {
        "TensorRT": (("tensorrt", "tensorrt_rtx"), _tensorrt),
        "GPU": ([module for modules in DRIVERS.values() for module in modules], _gpu),
        **{name: (modules, _binding) for name, modules in DRIVERS.items()},
        "NVRTC": (("trtrun",), _nvrtc),
        "OpenCV": (("cv2",), _opencv),
        "GStreamer": (("gi",), _gstreamer),
        "onnx": (("onnx",), _onnx),
        "ONNX Runtime": (("onnxruntime",), _onnxruntime),
    }

    def run(name: str) -> Outcome:
        modules, probe = probes[name]
        if not any(map(_is_installed, modules)):
            return Outcome()
        environment = {"TRTRUN_DRIVER": name} if name in DRIVERS else {}
        return isolation.call(probe, environment=environment, timeout=_TIMEOUT_SECONDS)

    outcomes = dict(zip(probes, isolation.side_by_side(run, probes)))
    if board.is_jetson():
        outcomes["All together"] = load_together()
    return outcomes


def load_together() -> Outcome:
    """Load a vision program's libraries into one process, where static TLS may run out."""
    plugins = [
        str(path)
        for name in _NVIDIA_PLUGINS
        for path in board.ROOT.glob(f"usr/lib/*/gstreamer-1.0/libgst{name}.so")
    ]
    return isolation.call(_together, plugins, timeout=_TIMEOUT_SECONDS)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False
    except ValueError:  # imported already, with no spec
        return True


def _tensorrt() -> Answer:
    found = library.load()
    api = "name" if found.has_name_api else "binding"
    return {"text": f"{found.name} {found.version}, {api} API"}


def _gpu() -> Answer:
    gpu = cuda.open_gpu()
    with gpu.active():
        free = gpu.free_memory()
    name, (major, minor), _, total, version = gpu.info
    memory = f"{format_bytes(free)} free of {format_bytes(total)}"
    text = f"{name} (SM {major}.{minor}), CUDA {version[0]}.{version[1]}, {memory}"
    return {"text": text, "driver": gpu.driver}


def _binding() -> Answer:
    cuda.open_gpu()
    return {"text": "opens the GPU"}


def _nvrtc() -> Optional[Answer]:
    for compiler in nvrtc.compilers():
        return {"text": f"{'.'.join(map(str, compiler.version))} ({compiler.path})"}
    return None


def _opencv() -> Answer:
    cv2, has_gstreamer = opencv.load(), opencv.has_gstreamer()
    text = f"{cv2.__version__} {'with' if has_gstreamer else 'without'} GStreamer ({cv2.__file__})"
    return {"text": text, "gstreamer": has_gstreamer}


def _gstreamer() -> Optional[Answer]:
    if not gstreamer.has_binding():
        return None
    gst = gstreamer.load()
    version = ".".join(map(str, gst.version()[:3]))
    encoder = encoders.find_encoder(gst, "h264")
    return {"text": f"{version}, H.264 encoder: {encoder.element if encoder else 'none'}"}


def _together(plugins: List[str]) -> Answer:
    failures = []
    for name in ("cv2", "tensorrt", *plugins):
        try:
            ctypes.CDLL(name) if name in plugins else importlib.import_module(name)
        except Exception as error:  # other faults than this one show in the library's own probe
            failures += [line for line in str(error).splitlines() if NO_STATIC_TLS in line]
    if failures:
        raise Error("; ".join(sorted(set(failures))))
    return {"text": "there is static TLS for OpenCV, TensorRT and NVIDIA's GStreamer plugins"}


def _onnx() -> Answer:
    return {"text": importlib.import_module("onnx").__version__}


def _onnxruntime() -> Answer:
    return {"text": importlib.import_module("onnxruntime").__version__}
