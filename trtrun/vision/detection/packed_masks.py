"""Instance masks as bits within their boxes, until a caller asks for one at the frame's size."""

import weakref
from typing import List, Optional, Tuple

import numpy as np

from trtrun.support.units import MIB

# The memory of masks that nothing refers to any more. Clearing it costs far less than the page
# faults of a new array, which are most of what a large, nearly empty mask costs.
_unused: List[np.ndarray] = []
_MOST_UNUSED, _MOST_UNUSED_BYTES = 100, 64 * MIB


class PackedMask:
    """The rows of a mask's box, `width` bits each, from (`top`, `left`) in a frame of `shape`."""

    def __init__(
        self, shape: Tuple[int, int], top: int, left: int, width: int, bits: np.ndarray
    ) -> None:
        self.shape = shape
        self.box = np.s_[top : top + len(bits), left : left + width]
        self.whole: Optional[np.ndarray] = None  # once it has been asked for
        self._width, self._bits = width, bits

    def in_box(self) -> np.ndarray:
        rows = np.unpackbits(self._bits.ravel()).reshape(len(self._bits), 8 * self._bits.shape[1])
        return rows[:, : self._width].view(bool)

    def moved(self, shape: Tuple[int, int], down: int, across: int) -> "PackedMask":
        """The same bits, at another place in a frame of `shape`."""
        top, left = self.box[0].start + down, self.box[1].start + across
        return PackedMask(shape, top, left, self._width, self._bits)

    def expand(self) -> np.ndarray:
        if self.whole is None:
            whole = _blank(self.shape[0] * self.shape[1]).reshape(self.shape)
            whole[self.box] = self.in_box()
            self.whole = whole
        return self.whole


def _blank(size: int) -> np.ndarray:
    try:
        memory = _unused.pop()
    except IndexError:
        memory = None
    if memory is None or memory.size != size:
        memory = np.zeros(size, bool)
    else:
        memory.fill(False)
    blank = np.frombuffer(memory.data, bool)  # the base of every view of the mask
    weakref.finalize(blank, _keep, memory)
    return blank


def _keep(memory: np.ndarray) -> None:
    is_few = len(_unused) < _MOST_UNUSED
    if is_few and memory.size + sum(each.size for each in _unused) <= _MOST_UNUSED_BYTES:
        _unused.append(memory)
