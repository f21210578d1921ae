"""Compiled CUDA code, loaded and launched through ctypes: one way under either driver binding."""

import struct
from ctypes import POINTER, byref, c_char_p, c_uint, c_void_p
from typing import Any

from trtrun.cuda import libcuda
from trtrun.cuda.device import Stream

_BLOCK = 128
_Arguments = c_char_p * 1


class Kernel:
    """A kernel whose one argument is a struct. `layout` is that struct in `struct`'s notation."""

    def __init__(self, handle: c_void_p, layout: str) -> None:
        self._handle = handle
        self._pack = struct.Struct(f"@{layout}0P").pack  # 0P: padded at the end, as in C
        self._launch = libcuda.function(
            "cuLaunchKernel", c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p
        )

    def launch(self, stream: Stream, rows: int, columns: int, *fields: Any) -> None:
        """Queue a thread for each column of each row, and up to a block more columns."""
        arguments = _Arguments(self._pack(*fields))
        blocks = -(-columns // _BLOCK)
        self._launch(self._handle, blocks, rows, 1, _BLOCK, 1, 1, 0, stream.handle, arguments, None)


class Module:
    """A cubin, a fatbin or PTX, loaded on the active device."""

    def __init__(self, image: bytes) -> None:
        self._handle = c_void_p()
        load = libcuda.function("cuModuleLoadData", POINTER(c_void_p), c_char_p)
        load(byref(self._handle), image)

    def kernel(self, name: str, layout: str) -> Kernel:
        handle = c_void_p()
        find = libcuda.function("cuModuleGetFunction", POINTER(c_void_p), c_void_p, c_char_p)
        find(byref(handle), self._handle, name.encode())
        return Kernel(handle, layout)

    def close(self) -> None:
        libcuda.function("cuModuleUnload", c_void_p)(self._handle)
