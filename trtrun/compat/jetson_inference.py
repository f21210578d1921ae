"""jetson-inference's networks, on trtrun. `install()` gives this module that library's names."""

from trtrun.compat.depthnet import depthNet
from trtrun.compat.detectnet import detectNet
from trtrun.compat.imagenet import imageNet
from trtrun.compat.missing import Missing
from trtrun.compat.posenet import poseNet
from trtrun.compat.segnet import backgroundNet, segNet
from trtrun.compat.tensornet import tensorNet

VERSION = "1.0.0"

actionNet = Missing("actionNet", "Run its ONNX file with trtrun.Engine, on a stack of 16 frames.")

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
