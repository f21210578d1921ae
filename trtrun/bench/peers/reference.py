"""Inputs that tell a fresh answer from a stale one, and ONNX Runtime's answers to them."""

from pathlib import Path
from typing import Dict, Mapping, Tuple

import numpy as np

from trtrun.backends.cpu import open_session
from trtrun.profiles import Shape

Tensors = Mapping[str, np.ndarray]

WRONG = 1e9  # the error of an answer that cannot be compared; JSON has no infinity
_FLOOR = 1e-3  # an output that is nearly zero is judged as if each element were this large


def blotches(
    random: np.random.RandomState, shape: Shape, low: float = -1.0, high: float = 1.0
) -> np.ndarray:
    """Patches of colour with some grain. To a network, all plain noise looks much the same."""
    height, width = shape[-2:]
    patches = random.uniform(size=(*shape[:-2], 4, 4)).astype(np.float32)
    picture = patches[..., np.arange(height) * 4 // height, :][..., np.arange(width) * 4 // width]
    grain = random.uniform(size=shape).astype(np.float32)
    return np.ascontiguousarray(low + (high - low) * (0.8 * picture + 0.2 * grain))


def worst_error(outputs: Tensors, expected: Tensors) -> float:
    """The greatest relative norm of an output's difference from the expected one."""
    if set(outputs) != set(expected):
        return WRONG
    worst = 0.0
    for name, right in expected.items():
        if outputs[name].shape != right.shape:
            return WRONG
        size = max(_norm(right), _FLOOR * right.size**0.5)
        error = _norm(outputs[name] - right) / size
        if not np.isfinite(error):
            return WRONG
        worst = max(worst, error)
    return worst


def _norm(array: np.ndarray) -> float:
    return float(np.square(array).sum()) ** 0.5  # np.linalg.norm would wake BLAS's threads


class Reference:
    """ONNX Runtime's answers for a model with one input. Each array's is computed once."""

    def __init__(self, model: Path) -> None:
        self._session = open_session(str(model))
        self._answers: Dict[int, Tuple[np.ndarray, Tensors]] = {}

    def answer(self, x: np.ndarray) -> Tensors:
        if id(x) not in self._answers:
            names = [output.name for output in self._session.get_outputs()]
            arrays = self._session.run(names, {self._session.get_inputs()[0].name: x})
            self._answers[id(x)] = (x, dict(zip(names, arrays)))  # holding x keeps its id unique
        return self._answers[id(x)][1]

    def error(self, outputs: Tensors, x: np.ndarray) -> float:
        return worst_error(outputs, self.answer(x))
