"""From the caller's images to a network's input: frames, sizes and pre-processing."""
