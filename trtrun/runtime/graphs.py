"""Capturing a network as a CUDA graph, and proving the graph before it is trusted."""

from typing import Callable, List, Optional, Tuple

import numpy as np

from trtrun.backends.interface import Plan
from trtrun.cuda.device import Stream
from trtrun.cuda.libcuda import Graph
from trtrun.errors import Error
from trtrun.runtime.buffers import Buffers
from trtrun.verification.overflow import peak

_POISON = 0xFF  # NaN in every float type, so that an output which is not written shows
_ROUNDING = 1e-3  # kernels that add with atomics differ a little from run to run


def proven_graph(
    plan: Plan, stream: Stream, enqueue: Callable[[bool], None], outputs: Buffers
) -> Tuple[Optional[Graph], str]:
    """A graph of the network, or the reason why there is none. Either way the network has run.

    `enqueue` takes `for_graph`.
    """

    def run_plainly(for_graph: bool) -> List[np.ndarray]:
        enqueue(for_graph)
        return _read(outputs, stream)

    expected = run_plainly(for_graph=True)
    graph = None
    try:
        graph = plan.device.capture(stream, lambda: enqueue(True), in_order=plan.has_racy_kernels)
        if outputs.layout.nbytes:
            stream.fill(outputs.on_device.address, _POISON, outputs.layout.nbytes)
        graph.launch()
        replayed = _read(outputs, stream)
        agrees = all(map(agree, replayed, expected))
        if plan.has_racy_kernels and not agrees:  # the first run may be the wrong one
            agrees = all(map(agree, replayed, run_plainly(for_graph=False)))
        if agrees:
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
    enqueue(False)
    return None, reason


def _read(outputs: Buffers, stream: Stream) -> List[np.ndarray]:
    outputs.download(stream)
    stream.synchronize()
    return [array.copy() for array in outputs.arrays]


def agree(replayed: np.ndarray, expected: np.ndarray) -> bool:
    if replayed.tobytes() == expected.tobytes():
        return True
    if expected.dtype.kind != "f":
        return False
    return bool(np.allclose(replayed, expected, 0, _ROUNDING * peak(expected), equal_nan=True))
