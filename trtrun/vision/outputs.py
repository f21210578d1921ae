"""What every task needs to read a network's outputs."""

from typing import Dict, Mapping

import numpy as np

from trtrun.profiles import TensorInfo, format_shape
from trtrun.vision.input.preprocessing import Size

Outputs = Dict[str, np.ndarray]  # one image's, by name, each with a batch axis of 1
OutputInfos = Mapping[Size, Mapping[str, TensorInfo]]  # their shapes and types at each input size


class NotFinite(Exception):
    """An output holds NaN or infinity. `Network` turns this into an error for the user."""


def check_finite(array: np.ndarray) -> None:
    """Raise `NotFinite` for NaN or plus infinity. Minus infinity is a valid logit."""
    if array.size and not array.max() < np.inf:
        raise NotFinite


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)  # this form cannot overflow


def describe(outputs: Mapping[str, TensorInfo]) -> str:
    return ", ".join(f"'{x.name}' {format_shape(x.shape)} {x.dtype}" for x in outputs.values())
