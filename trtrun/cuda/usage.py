"""The device memory of this process alone, where the driver tells it."""

import functools
import os
from typing import Any, Optional


@functools.lru_cache(maxsize=None)
def _nvml() -> Any:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def own_device_bytes() -> Optional[int]:
    """Return this process's GPU memory from NVML, or None without it, as on a Nano or Xavier."""
    nvml = _nvml()
    if nvml is None:
        return None
    try:
        cards = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
        users = [p for card in cards for p in nvml.nvmlDeviceGetComputeRunningProcesses(card)]
    except nvml.NVMLError:
        return None
    return sum(user.usedGpuMemory or 0 for user in users if user.pid == os.getpid()) or None
