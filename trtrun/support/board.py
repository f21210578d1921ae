"""What kind of machine this is, and how much memory it has. Reads only; never touches the GPU."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple, Optional, Tuple

from trtrun.support.units import GIB

ROOT = Path("/")  # every system file is looked for under this
# Not /swapfile, which may be in use already.
ADD_SWAP = (
    "sudo fallocate -l 4G /swap4g && sudo chmod 600 /swap4g && sudo mkswap /swap4g && "
    "sudo swapon /swap4g"
)

_ASSUMED_MEMORY = 8 * GIB  # where the system will not say: a PC, since every Jetson does
_POWER_MODES = "etc/nvpmodel.conf"
_ORIN_NANOS = ("0003", "0004", "0005")  # 8 GB, 4 GB, and the developer kit's
_JETPACKS = {
    "32.1": "4.2",
    "32.2": "4.2",
    "32.3": "4.3",
    "32.4": "4.4",
    "32.5": "4.5",
    "32.6": "4.6",
    "32.7": "4.6",
    "34.1": "5.0",
    "35.1": "5.0",
    "35.2": "5.1",
    "35.3": "5.1",
    "35.4": "5.1",
    "35.5": "5.1",
    "35.6": "5.1",
    "36.2": "6.0",
    "36.3": "6.0",
    "36.4.0": "6.1",
    "36.4": "6.2",
    "38.2": "7.0",
    "38.4": "7.1",
    "39.2": "7.2",
}
_JETPACK_SERIES = {"28": "3", "31": "4", "32": "4", "35": "5", "36": "6", "38": "7", "39": "7"}


class Board(NamedTuple):
    """A Jetson. A field is None where the system does not say, as inside some containers."""

    model: Optional[str]
    l4t: Optional[str]  # "32.7.1"
    jetpack: Optional[str]  # "4.6", or "6.x" for a release newer than the table
    power_mode: Optional[str]  # "MAXN"

    def __str__(self) -> str:
        parts = [self.model or "NVIDIA Jetson"]
        for label, value in zip(("L4T", "JetPack", "power mode"), self[1:]):
            if value:
                parts.append(f"{label} {value}")
        return ", ".join(parts)


def is_jetson() -> bool:
    return (ROOT / "etc/nv_tegra_release").exists() or "nvidia,tegra" in _read(
        "proc/device-tree/compatible"
    )


def describe() -> Optional[Board]:
    """This Jetson, or None on any other machine."""
    if not is_jetson():
        return None
    l4t = _l4t()
    model = _read("proc/device-tree/model").strip("\0\n ")
    return Board(model or None, l4t, _jetpack(l4t) if l4t else None, _power_mode())


def has_video_encoder() -> bool:
    """Whether this is a Jetson with a hardware video encoder: any but an Orin Nano."""
    # The Orin NX is the same module, P3767, and the model's name may be that of the carrier board.
    variant = re.search(r"nvidia,p3767-(\d{4})", _read("proc/device-tree/compatible"))
    if variant:
        return variant.group(1) not in _ORIN_NANOS
    return is_jetson() and "orin nano" not in _read("proc/device-tree/model").lower()


def faster_power_mode(current: str) -> Optional[Tuple[int, str]]:
    """The number and name of the mode that allows the most power, if that is more than now."""
    modes = re.findall(r"(?m)^\s*< *POWER_MODEL +ID=(\d+) +NAME=([^\s>]+)", _read(_POWER_MODES))
    # Of equals, the last: a Xavier NX lists them by their number of cores.
    for number, name in sorted(modes, key=lambda mode: _watts(mode[1]))[-1:]:
        if _watts(name) > _watts(current):
            return int(number), name
    return None


def total_memory() -> int:
    """Bytes of RAM. On a Jetson the GPU's memory comes out of it too."""
    return _meminfo("MemTotal") or _pages("SC_PHYS_PAGES") or _ASSUMED_MEMORY


def available_memory() -> int:
    """Bytes of RAM that can be had without swapping."""
    available = _meminfo("MemAvailable")
    if available is None:
        return _pages("SC_AVPHYS_PAGES") or total_memory() // 2
    return available


def total_swap() -> int:
    return _meminfo("SwapTotal") or 0


def disk_swap() -> int:
    """Bytes of swap outside zram. JetPack's default swap is all zram, which itself lives in RAM."""
    rows = [line.split() for line in _read("proc/swaps").splitlines()[1:]]
    return sum(int(row[2]) * 1024 for row in rows if not row[0].startswith("/dev/zram"))


def _read(path: str) -> str:
    try:
        return (ROOT / path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _meminfo(field: str) -> Optional[int]:
    match = re.search(rf"^{field}:\s*(\d+) kB", _read("proc/meminfo"), re.MULTILINE)
    return int(match.group(1)) * 1024 if match else None


def _pages(name: str) -> int:
    try:
        return max(os.sysconf(name), 0) * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):  # Windows has no sysconf; macOS lacks some names
        return 0


def _l4t() -> Optional[str]:
    match = re.search(
        r"R(\d+) \(release\), REVISION: (\d+(?:\.\d+)*)", _read("etc/nv_tegra_release")
    )
    return ".".join(match.groups()) if match else None


def _jetpack(l4t: str) -> Optional[str]:
    major, minor = l4t.split(".")[:2]
    series = f"{_JETPACK_SERIES[major]}.x" if major in _JETPACK_SERIES else None
    return _JETPACKS.get(l4t) or _JETPACKS.get(f"{major}.{minor}") or series


def _watts(mode: str) -> float:
    match = re.search(r"(\d+)W", mode)
    return float("inf") if "MAXN" in mode else int(match.group(1)) if match else 0


def _power_mode() -> Optional[str]:
    tool = shutil.which("nvpmodel") or str(ROOT / "usr/sbin/nvpmodel")
    try:
        answer = subprocess.run(
            [tool, "-q"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=5,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(r"NV Power Mode: *(\S+)", answer.stdout.decode("ascii", "ignore"))
    return match.group(1) if match else None
