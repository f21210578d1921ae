"""The TensorRT module that is installed, and what it can do."""

import ctypes
import importlib
import logging
import os
import threading
import warnings
from typing import Any, List, Optional, Sequence, Set

import numpy as np

from trtrun.errors import DeviceError, PlanError
from trtrun.support import board

_log = logging.getLogger("trtrun.tensorrt")

# trt.nptype fails for every type on NumPy 1.24 up to TensorRT 8.5.
_NUMPY_TYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "BOOL": "bool",
}
_ERRORS_KEPT = 8
_WARNINGS_KEPT = 1000
# Warnings that leave the user nothing to do.
_EXPECTED = (
    "Could not set default profile 0",  # of every context but the first, before 10.0
    "has been generated with INT64 weights",  # of nearly every model; clamping has its own
    "has Int64 binding",
    "kFASTER_DYNAMIC_SHAPES_0805",  # a preview feature that the builder recommends
    "CUDA lazy loading is not enabled",
    "Myelin graph with multiple dynamic values",
    "Tensor DataType is determined at build time",
    "Cache result detected as invalid",  # the layer is timed again
    "getProfileDimensions: bindingIndex",  # 8.5's own set_input_shape causes it
    # 8.5 says these of every timing cache that it loads, and then uses it.
    "myelinCache.h::deserializeFromBuffer",
    "The timing cache will not be used",
)

_OUR_MODULES = r"trtrun\.(backends\.tensorrt|bench\.peers)\."

_loading = threading.Lock()
_library: Optional["Library"] = None


class Library:
    def __init__(self, trt: Any) -> None:
        self.trt = trt
        self.version: str = trt.__version__
        if not hasattr(trt.Builder, "build_serialized_network"):
            raise DeviceError(
                f"TensorRT {self.version} is too old: trtrun needs 8.0 or newer. "
                "On a Jetson, install JetPack 4.6 or newer."
            )
        self.is_rtx = hasattr(trt, "DynamicShapesKernelSpecializationStrategy")
        self.compiles_kernels = self.is_rtx  # at run time, so that it builds without a GPU
        self.name = "TensorRT-RTX" if self.is_rtx else "TensorRT"
        self.has_name_api = hasattr(trt.IExecutionContext, "execute_async_v3")
        self.has_binding_api = hasattr(trt.IExecutionContext, "execute_async_v2")
        self.has_late_outputs = hasattr(trt, "IOutputAllocator")  # data-dependent output shapes
        self.shares_profiles = not self.has_binding_api  # the two changed together, in 10.0
        self.max_name_length = 128 if self.version.startswith("8.0.") else 4095  # a network's
        self._thread = threading.local()
        self.logger = self._make_logger()

    def take_errors(self) -> str:
        """Return and clear the errors that TensorRT has logged on this thread."""
        errors = self._errors()
        text = "; ".join(errors)
        errors.clear()
        return text

    def numpy_dtype(self, dtype: Any, tensor: str) -> np.dtype:
        if dtype.name not in _NUMPY_TYPES:
            raise PlanError(
                f"tensor '{tensor}' has type {dtype.name}, which NumPy lacks. "
                "Export the model with float32 or float16 inputs and outputs."
            )
        return np.dtype(_NUMPY_TYPES[dtype.name])

    def load_plugins(self, paths: Sequence[Any] = ()) -> None:
        """Register the standard plugins, and those in the libraries at `paths`."""
        for path in paths:
            name = os.path.abspath(path) if os.path.exists(path) else os.fspath(path)
            try:
                ctypes.CDLL(name, mode=ctypes.RTLD_GLOBAL)
            except OSError as error:
                raise PlanError(f"the plugin library '{path}' cannot be loaded: {error}") from None
        register = getattr(self.trt, "init_libnvinfer_plugins", None)
        if register and not register(self.logger, ""):
            _log.warning("the standard plugins were not registered: %s", self.take_errors())

    def _errors(self) -> List[str]:
        return self._thread.__dict__.setdefault("errors", [])

    def _make_logger(self) -> Any:
        severities = self.trt.Logger.Severity  # in 8.0, ILogger lacks them
        errors_of_thread = self._errors
        # Errors are INFO because each comes back in the exception that it leads to.
        levels = {
            severities.INTERNAL_ERROR: logging.ERROR,
            severities.ERROR: logging.INFO,
            severities.WARNING: logging.WARNING,
        }

        warned: Set[str] = set()
        thread = self._thread

        def log(_: Any, severity: Any, message: str) -> None:
            if severity in (severities.INTERNAL_ERROR, severities.ERROR):
                errors = errors_of_thread()
                errors.append(message.strip())
                del errors[:-_ERRORS_KEPT]
            level = levels.get(severity, logging.DEBUG)
            if level == logging.WARNING and message.startswith(" "):  # an item of the last warning
                level = getattr(thread, "warning_level", level)
            if message in warned or any(words in message for words in _EXPECTED):
                level = logging.DEBUG
            elif level == logging.WARNING and len(warned) < _WARNINGS_KEPT:
                warned.add(message)  # TensorRT repeats some for every layer
            if severity == severities.WARNING:
                thread.warning_level = level
            _log.log(level, message)

        return type("Logger", (self.trt.ILogger,), {"log": log})()


def ignore_deprecations() -> None:
    """Silence the deprecated calls that trtrun makes on purpose, such as 8.5's binding API.

    The filter stays, as catch_warnings is not thread-safe. A program's later filter may hide it.
    """
    first = warnings.filters[0] if warnings.filters else None
    if first is None or getattr(first[3], "pattern", None) != _OUR_MODULES:
        warnings.filterwarnings("ignore", category=DeprecationWarning, module=_OUR_MODULES)


def load() -> Library:
    """Return the process's one Library. TensorRT keeps the first logger that it is given."""
    global _library
    with _loading:
        _library = _library or _load()
        return _library


def _load() -> Library:
    for name in ("tensorrt", "tensorrt_rtx"):
        try:
            return Library(importlib.import_module(name))
        except (ImportError, OSError) as error:
            if getattr(error, "name", None) != name:
                raise DeviceError(f"{name} is installed, but cannot be imported: {error}") from None
    if board.is_jetson():
        raise DeviceError(
            "this Python cannot import tensorrt. It comes with JetPack (sudo apt install "
            "nvidia-jetpack), for the system's python3; a virtual environment sees it only if "
            "it was made with --system-site-packages."
        )
    raise DeviceError("neither tensorrt nor tensorrt_rtx is installed.")
