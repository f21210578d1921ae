"""Checking an engine's outputs against ONNX Runtime's."""
