"""jetson-inference's networks, on trtrun. `install()` gives this module that library's names."""

from typing import Any

from trtrun.compat.depthnet import depthNet
from trtrun.compat.detectnet import detectNet
from trtrun.compat.imagenet import imageNet
from trtrun.compat.missing import refuse
from trtrun.compat.posenet import poseNet
from trtrun.compat.segnet import backgroundNet, segNet
from trtrun.compat.tensornet import tensorNet

VERSION = "1.0.0"


class actionNet:
    """Left out. A program that merely offers it still starts, and prints its help."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        refuse("actionNet", "Run its ONNX file with trtrun.Engine, on a stack of 16 frames.")

    @staticmethod
    def Usage() -> str:
        return "actionNet: trtrun.compat does not have it.\n\n"


__all__ = [
    "VERSION",
    "actionNet",
    "backgroundNet",
    "depthNet",
    "detectNet",
    "imageNet",
    "poseNet",
    "segNet",
    "tensorNet",
]
