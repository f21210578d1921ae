"""Capturing a network as a CUDA graph, and proving the graph before it is trusted."""

from typing import Callable, List, Optional, Tuple

import numpy as np

from trtrun.building.overflow import peak
from trtrun.cuda.device import Device, Stream
from trtrun.cuda.libcuda import Graph
from trtrun.errors import Error
from trtrun.runtime.buffers import Buffers

_POISON = 0xFF  # NaN in every float type, so that an output which is not written shows
_ROUNDING = 1e-3  # kernels that add with atomics differ a little from run to run


def proven_graph(
    device: Device, stream: Stream, enqueue: Callable[[Stream], None], outputs: Buffers
) -> Tuple[Optional[Graph], str]:
    """A graph of `enqueue`, or the reason why there is none. Either way the network has run."""
    enqueue(stream)
    expected = _read(outputs, stream)
    graph = None
    try:
        graph = device.capture(stream, enqueue)
        if outputs.layout.nbytes:
            stream.fill(outputs.on_device.address, _POISON, outputs.layout.nbytes)
        graph.launch()
        if all(map(_agree, _read(outputs, stream), expected)):
            proven, graph = graph, None
            return proven, ""
        reason = "its replay differed from a plain run"
    except Error as error:
        reason = f"capture failed: {error}"
    finally:
        if graph is not None:
            try:
                stream.synchronize()
            finally:
                graph.close()
    enqueue(stream)
    return None, reason


def _read(outputs: Buffers, stream: Stream) -> List[np.ndarray]:
    outputs.download(stream)
    stream.synchronize()
    return [array.copy() for array in outputs.arrays]


def _agree(replayed: np.ndarray, expected: np.ndarray) -> bool:
    if replayed.tobytes() == expected.tobytes():
        return True
    if expected.dtype.kind != "f":
        return False
    return bool(np.allclose(replayed, expected, 0, _ROUNDING * peak(expected), equal_nan=True))
