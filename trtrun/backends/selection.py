"""The table of back ends, and the choice between them."""

import logging
from typing import Callable, NamedTuple, Optional, Set, Union

from trtrun import cuda
from trtrun.backends.cpu import CpuPlan
from trtrun.backends.interface import Plan
from trtrun.backends.tensorrt import library
from trtrun.cuda.device import Device
from trtrun.cuda.host import HostDevice
from trtrun.errors import DeviceError, InputError
from trtrun.support import board

_log = logging.getLogger(__name__)


class Backend(NamedTuple):
    name: str  # as in `backend=` and `Plan.backend`
    title: str  # as in messages
    open_device: Callable[[], Device]
    # Opens an ONNX model without building it, given `CpuPlan`'s arguments. TensorRT has None.
    open_onnx: Optional[Callable[..., Plan]] = None
    is_reference: bool = False  # whether it is what `verify` compares a plan with

    @property
    def builds_plans(self) -> bool:
        """Whether it has a build, and so a cache, precisions, ready plans and layer times."""
        return self.open_onnx is None


def _open_gpu() -> Device:
    library.load()
    return cuda.open_gpu()


TENSORRT = Backend("tensorrt", "TensorRT", _open_gpu)
CPU = Backend("cpu", "CPU", HostDevice, CpuPlan, is_reference=True)
BY_NAME = {backend.name: backend for backend in (TENSORRT, CPU)}
BACKENDS = ("auto", *BY_NAME)

_reasons_given: Set[str] = set()


def may_build_plans(name: object) -> bool:
    """Whether `backend=name` may come to TensorRT. It opens no device."""
    return all(backend.builds_plans for backend in BY_NAME.values() if backend.name == name)


def choose_backend(name: Union[str, Backend]) -> Backend:
    """Return the named back end if it can run. Off a Jetson, "auto" may fall back to the CPU."""
    if isinstance(name, Backend):
        return name
    if name not in BACKENDS:
        *others, last = map(repr, BACKENDS)
        raise InputError(f"backend is {name!r}, but it takes {', '.join(others)} or {last}.")
    backend = BY_NAME.get(name, TENSORRT)
    try:
        backend.open_device()
        return backend
    except DeviceError as error:
        reason = str(error)
    if name != "auto" or board.is_jetson():
        raise DeviceError(
            f"{backend.title} cannot run here: {reason} `trtrun doctor` checks the set-up."
        )
    if reason not in _reasons_given:
        _reasons_given.add(reason)
        _log.warning("Running on the CPU, with ONNX Runtime: %s", reason)
    return CPU


def choose_device(name: str) -> Device:
    """Return the device of the back end that `choose_backend` gives."""
    return choose_backend(name).open_device()
