"""trtrun against Polygraphy and hand-written TensorRT code: `python -m trtrun.bench.peers`."""
