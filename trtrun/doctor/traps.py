"""The known ways for a set-up to be wrong, each with its fix."""

import os
import re
import shlex
from typing import Iterator, List, NamedTuple, Tuple

from trtrun.backends import cpu
from trtrun.doctor.isolation import Outcome
from trtrun.doctor.machine import Machine
from trtrun.doctor.probes import NO_STATIC_TLS
from trtrun.support import board
from trtrun.support.units import GIB, format_bytes

_JETPACK_PYTHONS = {32: (3, 6), 35: (3, 8), 36: (3, 10), 38: (3, 12), 39: (3, 12)}  # by L4T
# 11.8.2 is the last 11 for Python 3.8, and JetPack 5's pip does not look past the newest.
_CUDA_PYTHONS = {35: "11.8.2", 36: "12.*", 38: "13.*", 39: "13.*"}


class Trap(NamedTuple):
    fatal: bool  # no model runs until it is fixed
    finding: str
    fix: str


def find(machine: Machine) -> List[Trap]:
    """The fatal ones first."""
    rules = (_jetson, _jetson_camera, _small_board) if machine.jetson else (_other_machine,)
    traps = [trap for rule in (*rules, _static_tls, _any_machine) for trap in rule(machine)]
    return sorted(traps, key=lambda trap: not trap.fatal)


def _l4t(machine: Machine) -> Tuple[int, ...]:
    known = machine.jetson and machine.jetson.l4t
    return tuple(map(int, known.split("."))) if known else ()


def _jetson(machine: Machine) -> Iterator[Trap]:
    l4t = _l4t(machine)
    if l4t and l4t < (32, 6):
        yield Trap(
            True, "This JetPack's TensorRT is older than 8.0.", "Flash JetPack 4.6 or newer."
        )
    elif not (machine.has("TensorRT") or _lacks_tls(machine, "TensorRT")):
        yield _missing_tensorrt(machine)
    if machine.libraries["GPU"] == Outcome():
        yield Trap(True, "No CUDA driver binding is installed.", _install_a_binding(l4t))
    elif not machine.drivers:
        yield Trap(
            True,
            "No driver binding can open the GPU; the reason is above.",
            "Join the video group (sudo usermod -aG video $USER) and log in again. Start a "
            "container with --runtime nvidia. After changing NumPy, compile pycuda again.",
        )
    if machine.numpy == "1.19.5":
        yield Trap(
            False,
            "NumPy 1.19.5 dies of an illegal instruction here unless OPENBLAS_CORETYPE is set.",
            "pip install numpy==1.19.4",
        )
    found, failure, _ = machine.libraries["ONNX Runtime"]
    if "SIGABRT" in failure or (found and found["text"].startswith(cpu.ABORTING_RELEASES)):
        yield Trap(
            False,
            "ONNX Runtime 1.19 to 1.26 abort in a power mode that has cores off, and take "
            "`verify` and the CPU back end with them.",
            cpu.install_on_arm(machine.python),
        )
    if machine.faster_power_mode:
        number, name = machine.faster_power_mode
        yield Trap(
            False,
            f"The power mode holds the GPU back. If the supply allows it, {name} is faster.",
            f"sudo nvpmodel -m {number} && sudo jetson_clocks",
        )


def _install_a_binding(l4t: Tuple[int, ...]) -> str:
    if l4t and l4t[0] in _CUDA_PYTHONS:
        return f"pip install 'cuda-python=={_CUDA_PYTHONS[l4t[0]]}'"
    if not l4t or l4t[0] > 32:
        return "Install pycuda, or cuda-python at the major version of /usr/local/cuda."
    return (
        "sudo apt-get install build-essential python3-dev && "
        "PATH=/usr/local/cuda/bin:$PATH pip install --no-build-isolation 'pycuda<2022.2'"
    )


def _missing_tensorrt(machine: Machine) -> Trap:
    l4t = _l4t(machine)
    wanted = _JETPACK_PYTHONS.get(l4t[0]) if l4t else None
    venv = "/usr/bin/python3 -m venv --system-site-packages"
    if wanted and wanted != machine.python:
        finding = "JetPack's tensorrt is for Python {}.{}, and this is {}.{}."
        return Trap(
            True, finding.format(*wanted, *machine.python), f"Use /usr/bin/python3, or {venv}"
        )
    if machine.hides_system_packages:
        return Trap(True, "This environment hides JetPack's tensorrt.", f"Make it anew with {venv}")
    return Trap(True, "TensorRT is missing or broken.", "sudo apt-get install nvidia-jetpack")


def _jetson_camera(machine: Machine) -> Iterator[Trap]:
    opencv = machine.libraries["OpenCV"]
    if _lacks_tls(machine, "OpenCV"):
        pass  # installing it again would not help
    elif opencv.failure and not machine.numpy.startswith("1."):
        finding = f"OpenCV does not import; JetPack's is compiled for NumPy 1, not {machine.numpy}."
        yield Trap(False, finding, "pip install 'numpy<2'")
    elif not machine.has("OpenCV"):
        yield Trap(
            False,
            "There is no OpenCV, which pictures and video need.",
            "sudo apt-get install nvidia-opencv. Do not use pip's: it has no GStreamer.",
        )
    elif not (opencv.value["gstreamer"] or machine.has("GStreamer")):
        yield Trap(
            False,
            "This OpenCV has no GStreamer, so CSI cameras will not open. pip's hides JetPack's.",
            "pip uninstall opencv-python opencv-python-headless opencv-contrib-python",
        )
    if not (machine.has("GStreamer") or _lacks_tls(machine, "GStreamer")):
        yield Trap(
            False,
            "There is no GStreamer binding, so the CPU converts each frame's colours, and there "
            "are no rtsp://, rtp:// and gst:// outputs.",
            "sudo apt-get install python3-gi gir1.2-gst-rtsp-server-1.0",
        )
    if machine.backend and not machine.has("NVRTC"):
        yield Trap(
            False,
            "There is no NVRTC, so vision's kernels run only if they were built ahead of time.",
            "sudo apt-get install nvidia-cuda, or build the kernels with cmake/.",
        )


def _small_board(machine: Machine) -> Iterator[Trap]:
    if machine.total_memory <= 4 * GIB and machine.disk_swap < GIB:
        yield Trap(
            False,
            f"With {format_bytes(machine.total_memory)} of RAM and "
            f"{format_bytes(machine.disk_swap)} of swap on disk, a build may be killed.",
            board.ADD_SWAP,
        )
    if machine.available_memory < GIB:
        yield Trap(
            False,
            f"Only {format_bytes(machine.available_memory)} is available, to CPU and GPU together.",
            "Close other programs, or stop the desktop until the next boot: sudo init 3",
        )


def _other_machine(machine: Machine) -> Iterator[Trap]:
    if machine.drivers and not machine.has("TensorRT"):
        fix = "In trtrun's checkout: pip install '.[rtx]'"
        yield Trap(False, "There is a GPU, but no TensorRT to use it.", fix)
    if machine.has("TensorRT") and not machine.drivers:
        yield Trap(
            False,
            "There is TensorRT, but no driver binding opens a GPU.",
            "Check that nvidia-smi lists one, then pip install cuda-python, at the CUDA major "
            "version that it shows.",
        )
    if not machine.backend:
        yield Trap(True, "Neither TensorRT nor ONNX Runtime can run.", "pip install onnxruntime")


def _lacks_tls(machine: Machine, library: str) -> bool:
    return NO_STATIC_TLS in machine.libraries[library].failure


def _static_tls(machine: Machine) -> Iterator[Trap]:
    failures = " ".join(outcome.failure for outcome in machine.libraries.values())
    files = sorted(set(re.findall(rf"([^\s:]+): {NO_STATIC_TLS}", failures)))
    if files:
        preloaded = [*os.environ.get("LD_PRELOAD", "").replace(":", " ").split(), *files]
        value = shlex.quote(":".join(preloaded))
        yield Trap(
            bool(machine.jetson) and _lacks_tls(machine, "TensorRT"),
            f"The static TLS block has no room left for {' and '.join(files)}. A library that is "
            "loaded at the start always gets room.",
            f"export LD_PRELOAD={value} && rm -rf ~/.cache/gstreamer-1.0",  # it notes bad plugins
        )


def _any_machine(machine: Machine) -> Iterator[Trap]:
    if machine.drivers and not machine.driver:
        yield Trap(
            bool(machine.jetson),
            f"{machine.drivers[0]} opens the GPU, but trtrun would take another binding.",
            f"export TRTRUN_DRIVER={machine.drivers[0]}",
        )
    nearest = next(
        p for p in (machine.cache, *machine.cache.absolute().parents) if os.path.exists(p)
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        yield Trap(
            False,
            f"The cache, {machine.cache}, cannot be written, so every start builds its plan again.",
            "Set TRTRUN_CACHE to a folder that you can write to.",
        )
