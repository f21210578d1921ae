"""The `tensorrt` module. Its rules are here; `over_ort` computes."""
