"""Memory for an output whose size TensorRT learns only while it runs."""

from typing import Any, Optional, Tuple

from trtrun.cuda.device import Device, Memory
from trtrun.errors import DeviceError
from trtrun.profiles import Shape


class LateOutput:
    def __init__(self, trt: Any, device: Device) -> None:
        self._device = device
        self._memory: Optional[Memory] = None
        self._shape: Optional[Shape] = None
        self._failure: Optional[BaseException] = None
        methods = {
            "reallocate_output": lambda _, name, memory, size, alignment: self._reserve(size),
            "notify_shape": lambda _, name, dims: setattr(self, "_shape", tuple(dims)),
        }
        self.allocator = type("Allocator", (trt.IOutputAllocator,), methods)()

    @property
    def nbytes(self) -> int:
        return self._memory.nbytes if self._memory else 0

    def reset(self) -> None:
        self._shape = self._failure = None

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def result(self, name: str) -> Tuple[int, Shape]:
        if self._shape is None:
            raise DeviceError(f"TensorRT did not report the shape of output '{name}'.")
        return (self._memory.address if self._memory else 0), self._shape

    def close(self) -> None:
        memory, self._memory = self._memory, None
        if memory:
            memory.release()

    def reserve(self, nbytes: int) -> int:
        if self._memory is None or nbytes > self._memory.nbytes:
            self.close()
            self._memory = self._device.allocate(nbytes)
        return self._memory.address

    def _reserve(self, nbytes: int) -> int:
        try:
            return self.reserve(nbytes)
        except BaseException as error:  # TensorRT would print it and carry on
            self._failure = error
            return 0
