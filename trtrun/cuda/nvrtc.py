"""NVRTC, CUDA's run-time compiler, through ctypes."""

import ctypes
import glob
import logging
import os
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, Iterator, List, Optional, Sequence

from trtrun.errors import DeviceError

logger = logging.getLogger(__name__)

_SONAMES = [f"libnvrtc.so{suffix}" for suffix in ("", ".13", ".12", ".11.2", ".10.2")]


class Compiler:
    """One copy of libnvrtc. `path` is a file, or a name for the system's loader."""

    def __init__(self, path: str) -> None:
        self.path = path
        # NVRTC opens this by name, which fails in a folder that the loader does not search.
        for builtins in _matches(os.path.dirname(path), "libnvrtc-builtins.so.*")[:1]:
            ctypes.CDLL(builtins)
        self._library = ctypes.CDLL(path)
        major, minor = c_int(), c_int()
        self._call("nvrtcVersion", byref(major), byref(minor))
        self.version = (major.value, minor.value)

    def architectures(self) -> Optional[List[int]]:
        """List the architectures that it compiles for, such as 87. Before 11.2, return None."""
        if not hasattr(self._library, "nvrtcGetSupportedArchs"):
            return None
        count = c_int()
        self._call("nvrtcGetNumSupportedArchs", byref(count))
        found = (c_int * count.value)()
        self._call("nvrtcGetSupportedArchs", found)
        return list(found)

    def target_for(self, architecture: int) -> str:
        """Choose a target: machine code if possible, as a driver refuses a newer NVRTC's PTX."""
        known = self.architectures()
        if known is None:
            return f"compute_{architecture}"
        if architecture in known:
            return f"sm_{architecture}"
        older = [candidate for candidate in known if candidate < architecture]
        if not older:
            raise DeviceError(f"it is too new for a GPU of architecture {architecture}")
        return f"compute_{max(older)}"

    def compile(self, source: str, name: str, target: str) -> bytes:
        """Return a cubin for a target such as "sm_87", or PTX for one such as "compute_53"."""
        program = c_void_p()
        self._call(
            "nvrtcCreateProgram", byref(program), source.encode(), name.encode(), 0, None, None
        )
        try:
            self._compile(program, [f"--gpu-architecture={target}", "--std=c++11"])
            return self._read(program, "CUBIN" if target.startswith("sm_") else "PTX")
        finally:
            self._call("nvrtcDestroyProgram", byref(program))

    def _compile(self, program: c_void_p, options: Sequence[str]) -> None:
        array = (c_char_p * len(options))(*(option.encode() for option in options))
        try:
            self._call("nvrtcCompileProgram", program, len(options), array)
        except DeviceError as error:
            log = self._read(program, "ProgramLog").rstrip(b"\0\n").decode("utf-8", "replace")
            raise DeviceError(f"{error}: {log}") from None

    def _read(self, program: c_void_p, part: str) -> bytes:
        size = c_size_t()
        self._call(f"nvrtcGet{part}Size", program, byref(size))
        data = ctypes.create_string_buffer(size.value)
        self._call(f"nvrtcGet{part}", program, data)
        return data.raw

    def _call(self, symbol: str, *arguments: Any) -> None:
        code = getattr(self._library, symbol)(*arguments)
        if code:
            raise DeviceError(f"{symbol} failed with code {code}")


def compilers() -> Iterator[Compiler]:
    """Yield each NVRTC that loads, the toolkit's first: on a Jetson it matches the driver."""
    versions = set()
    for path in library_paths():
        try:
            compiler = Compiler(path)
        except (OSError, DeviceError) as error:
            logger.debug("No NVRTC at %s: %s", path, error)
            continue
        if compiler.version not in versions:
            versions.add(compiler.version)
            yield compiler


def library_paths() -> List[str]:
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    toolkits += sorted(glob.glob("/usr/local/cuda-*"), reverse=True)
    folders = [os.path.join(root, lib) for root in toolkits if root for lib in ("lib64", "lib")]
    for entry in sys.path:  # pip's nvidia/cuda_nvrtc up to CUDA 12, and nvidia/cu13 after it
        folders += _matches(str(entry), "nvidia/cu*/lib")
    folders.append(os.path.join(sys.prefix, "lib"))  # conda's
    files = [path for folder in folders for path in _matches(folder, "libnvrtc.so*")[:1]]
    return files + _SONAMES


def _matches(folder: str, pattern: str) -> List[str]:
    return sorted(glob.glob(os.path.join(glob.escape(folder), pattern))) if folder else []
