"""Everything that the doctor finds out about this machine."""

import platform
import sys
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from trtrun import __version__
from trtrun.backends.selection import CPU, TENSORRT
from trtrun.cuda import copying
from trtrun.doctor import probes
from trtrun.doctor.isolation import Outcome
from trtrun.support import board, files
from trtrun.support.units import format_bytes


class Machine(NamedTuple):
    jetson: Optional[board.Board]
    faster_power_mode: Optional[Tuple[int, str]]
    python: Tuple[int, int]
    numpy: str
    hides_system_packages: bool
    total_memory: int
    available_memory: int
    total_swap: int
    disk_swap: int
    cache: Path
    libraries: Dict[str, Outcome]

    def has(self, library: str) -> bool:
        outcome = self.libraries[library]
        return bool(outcome.value) and not outcome.failure

    @property
    def drivers(self) -> List[str]:
        """The bindings that opened the GPU."""
        return [driver for driver in probes.DRIVERS if self.has(driver)]

    @property
    def driver(self) -> Optional[str]:
        """The binding that an Engine will take, if it opened the GPU."""
        return self.libraries["GPU"].value["driver"] if self.has("GPU") else None

    @property
    def backend(self) -> Optional[str]:
        """What backend="auto" comes to."""
        if self.has("TensorRT") and self.driver:
            return TENSORRT.name
        return CPU.name if self.has("ONNX Runtime") and not self.jetson else None

    def facts(self) -> Dict[str, str]:
        zram = self.total_swap - self.disk_swap
        facts = {
            "trtrun": __version__,
            "System": platform.platform(),
            "Board": str(self.jetson or "not a Jetson"),
            "Python": f"{platform.python_version()} ({sys.executable})",
            "NumPy": self.numpy,
            "Host copies": copying.describe(),
            "Memory": f"{format_bytes(self.available_memory)} available of "
            f"{format_bytes(self.total_memory)}",
            "Swap": f"{format_bytes(self.disk_swap)} on disk, {format_bytes(zram)} in zram",
            "Cache": str(self.cache),
        }
        for name, (value, failure, _) in self.libraries.items():
            absent = "no driver binding to ask" if name == "GPU" else "not installed"
            found = value["text"] if value else absent
            facts[name] = f"unusable: {failure}" if failure else found
        facts["Back end"] = {
            TENSORRT.name: f"TensorRT, over {self.driver}",
            CPU.name: "the CPU, through ONNX Runtime: TensorRT has no GPU to run on here",
            None: "none can run",
        }[self.backend]
        return facts


def examine() -> Machine:
    jetson = board.describe()
    return Machine(
        jetson,
        board.faster_power_mode(jetson.power_mode) if jetson and jetson.power_mode else None,
        (sys.version_info.major, sys.version_info.minor),
        np.__version__,
        _hides_system_packages(),
        board.total_memory(),
        board.available_memory(),
        board.total_swap(),
        board.disk_swap(),
        files.cache_root(),
        probes.run_all(),
    )


def _hides_system_packages() -> bool:
    """JetPack's modules are in the system's dist-packages, which a plain venv or conda omits."""
    return not any(
        folder.startswith("/usr/lib") and "dist-packages" in folder for folder in sys.path
    )
