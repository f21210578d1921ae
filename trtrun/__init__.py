"""Run ONNX models with dynamic shapes on TensorRT, with an execution context per common shape."""

__version__ = "0.1.0"
