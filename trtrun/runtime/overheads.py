"""What TensorRT and CUDA take for a context beyond its buffers. Only measuring tells."""

import statistics
from collections import deque
from typing import Deque, Dict

from trtrun.backends.interface import Plan

_READINGS_KEPT = 7


class Overheads:
    """A reading on a Jetson also counts what other programs did meanwhile, hence the median."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._readings: Dict[int, Deque[int]] = {}

    def note(self, profile: int, nbytes: int) -> None:
        self._readings.setdefault(profile, deque(maxlen=_READINGS_KEPT)).append(max(nbytes, 0))

    def knows(self, profile: int) -> bool:
        return profile in self._readings

    def of(self, profile: int) -> int:
        typical = statistics.median_low(list(self._readings.get(profile, ())) or [0])
        return max(typical, self._plan.least_context_bytes(profile))
