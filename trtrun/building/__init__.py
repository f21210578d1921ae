"""Building a TensorRT plan from an ONNX model, and caching it."""
