"""CUDA behind one small interface, over pycuda or cuda-python."""

import importlib
import os
import threading
from typing import Optional

from trtrun.cuda.gpu import Gpu
from trtrun.errors import DeviceError

_DRIVERS = {"pycuda": "trtrun.cuda.over_pycuda", "cuda-python": "trtrun.cuda.over_cuda_python"}

_lock = threading.Lock()
_gpu: Optional[Gpu] = None


def open_gpu() -> Gpu:
    """Return the first visible GPU. There is one such object in a process."""
    global _gpu
    with _lock:
        if _gpu is None:
            _gpu = _open()
    if _gpu.pid != os.getpid():
        raise DeviceError(
            "this process was forked after its parent had used CUDA, which CUDA cannot survive. "
            "Start workers with multiprocessing.get_context('spawn'), or fork before any Engine."
        )
    return _gpu


def _open() -> Gpu:
    wanted = os.environ.get("TRTRUN_DRIVER")
    if wanted and wanted not in _DRIVERS:
        raise DeviceError(f"TRTRUN_DRIVER is '{wanted}', but it takes pycuda or cuda-python.")
    reasons = []
    for name in [wanted] if wanted else _DRIVERS:
        try:
            module = importlib.import_module(_DRIVERS[name])
        except (ImportError, OSError) as error:
            reasons.append(f"{name}: {error}")
        else:
            return module.open_gpu()
    raise DeviceError(
        f"no CUDA driver binding can be imported ({'; '.join(reasons)}). Install pycuda, "
        "or from JetPack 5 on cuda-python, which needs no compiler."
    )
