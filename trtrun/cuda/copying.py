"""Host copies into pinned memory."""

import numpy as np


def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    target[...] = source
