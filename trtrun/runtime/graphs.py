"""Checking that a CUDA graph gives the same outputs as a plain run, before it is trusted."""

from typing import List

import numpy as np

from trtrun.backends.interface import GraphCheck
from trtrun.cuda.device import Stream
from trtrun.cuda.libcuda import Graph
from trtrun.runtime.buffers import Buffers
from trtrun.verification.overflow import peak

_POISON = 0xFF  # NaN in every float type, so that an output which is not written shows
_ROUNDING = 1e-3  # kernels that add with atomics differ a little from run to run


class OutputCheck(GraphCheck):
    def __init__(self, outputs: Buffers, stream: Stream) -> None:
        self._outputs = outputs
        self._stream = stream

    def read(self) -> List[np.ndarray]:
        self._outputs.download(self._stream)
        self._stream.synchronize()
        return [array.copy() for array in self._outputs.arrays]

    def replay(self, graph: Graph) -> List[np.ndarray]:
        if self._outputs.layout.nbytes:
            self._stream.fill(self._outputs.on_device.address, _POISON, self._outputs.layout.nbytes)
        graph.launch()
        return self.read()

    def agree(self, replayed: List[np.ndarray], expected: List[np.ndarray]) -> bool:
        return all(map(agree, replayed, expected))


def agree(replayed: np.ndarray, expected: np.ndarray) -> bool:
    if replayed.tobytes() == expected.tobytes():
        return True
    if expected.dtype.kind != "f":
        return False
    return bool(np.allclose(replayed, expected, 0, _ROUNDING * peak(expected), equal_nan=True))
