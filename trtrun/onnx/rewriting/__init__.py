"""Rewriting a graph into the forms that one release of TensorRT reads correctly."""
