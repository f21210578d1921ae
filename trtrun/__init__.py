"""Run ONNX models with dynamic shapes on TensorRT, with an execution context per common shape."""

__version__ = "0.2.0"

from trtrun.building.build import build
from trtrun.engine import Engine
from trtrun.errors import (
    BuildError,
    ClosedError,
    DeviceError,
    Error,
    InputError,
    ModelError,
    PlanError,
    ShapeError,
)
from trtrun.profiles import Profile, TensorInfo
from trtrun.verification.verify import verify

__all__ = [
    "BuildError",
    "ClosedError",
    "DeviceError",
    "Engine",
    "Error",
    "InputError",
    "ModelError",
    "PlanError",
    "Profile",
    "ShapeError",
    "TensorInfo",
    "build",
    "verify",
]
