"""How much memory this process holds, as the system and the driver count it."""

import os
from pathlib import Path
from typing import Optional

from trtrun.cuda.device import Device


def host_bytes() -> Optional[int]:
    """The resident set, where Linux tells it."""
    try:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
    except OSError:
        return None
    return pages * os.sysconf("SC_PAGE_SIZE")


def own_device_bytes() -> Optional[int]:
    """From NVML, where the nvidia-ml-py package and the driver have it. No Nano or Xavier does."""
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        try:
            cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            users = [p for card in cards for p in pynvml.nvmlDeviceGetComputeRunningProcesses(card)]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None
    return sum(user.usedGpuMemory or 0 for user in users if user.pid == os.getpid()) or None


def used_device_bytes(device: Device) -> int:
    """What every process together uses of the device."""
    with device.active():
        return device.info.total_memory - device.free_memory()
