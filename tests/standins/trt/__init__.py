"""The `tensorrt` module. Its rules are here; `over_ort` or `over_rtx` computes."""
