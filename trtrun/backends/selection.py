"""Whether a model runs on TensorRT or on the CPU."""

import logging
from typing import Optional, Set

from trtrun import cuda
from trtrun.backends.tensorrt import library
from trtrun.cuda.device import Device
from trtrun.errors import DeviceError, InputError
from trtrun.support import board

_log = logging.getLogger(__name__)

BACKENDS = ("auto", "tensorrt", "cpu")

_reasons_given: Set[str] = set()


def choose_device(backend: str) -> Optional[Device]:
    """The GPU that TensorRT will use, or None for the CPU."""
    if backend not in BACKENDS:
        raise InputError(f"backend is {backend!r}, but it takes 'auto', 'tensorrt' or 'cpu'.")
    if backend == "cpu":
        return None
    try:
        library.load()
        return cuda.open_gpu()
    except DeviceError as error:
        reason = str(error)
    if backend == "tensorrt" or board.is_jetson():
        raise DeviceError(f"TensorRT cannot run here: {reason} `trtrun doctor` checks the set-up.")
    if reason not in _reasons_given:
        _reasons_given.add(reason)
        _log.warning("Running on the CPU, with ONNX Runtime: %s", reason)
    return None
