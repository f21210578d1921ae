"""Reading, analysing and rewriting ONNX graphs. Only half.py needs the `onnx` package."""
