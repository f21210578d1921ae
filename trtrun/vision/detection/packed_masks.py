"""Instance masks as bits within their boxes, until a caller asks for one at the frame's size."""

import contextlib
import mmap
from typing import Any, Iterator, Optional, Tuple

import numpy as np

from trtrun.support.units import MIB

_BLOCK_BYTES = 64 * MIB


class Blanks:
    """Frames of False for one image's `count` masks, cut from blocks that are mapped on first use.

    Page faults are most of what a large, nearly empty array costs. A block can have huge pages,
    which an array of a single frame is too small for.
    """

    def __init__(self, shape: Tuple[int, int], count: int) -> None:
        self.shape = shape
        self._count = max(1, min(count, _BLOCK_BYTES // (shape[0] * shape[1])))
        self._unused: Iterator[np.ndarray] = iter(())

    def take(self) -> np.ndarray:
        blank = next(self._unused, None)
        if blank is None:
            memory = mmap.mmap(-1, self._count * self.shape[0] * self.shape[1], mmap.MAP_PRIVATE)
            with contextlib.suppress(AttributeError, OSError):  # an old Python, or no huge pages
                memory.madvise(mmap.MADV_HUGEPAGE)
            block = np.frombuffer(memory, bool).reshape(self._count, *self.shape)
            blank, self._unused = block[0], iter(block[1:])
        return blank

    def __reduce__(self) -> Tuple[Any, ...]:
        return Blanks, (self.shape, 1)


class PackedMask:
    """The rows of a mask's box, `width` bits each, from the pixel (`top`, `left`) on."""

    def __init__(self, blanks: Blanks, top: int, left: int, width: int, bits: np.ndarray) -> None:
        self.shape = blanks.shape
        self.box = np.s_[top : top + len(bits), left : left + width]
        self.whole: Optional[np.ndarray] = None  # once it has been asked for
        self._blanks, self._width, self._bits = blanks, width, bits

    def in_box(self) -> np.ndarray:
        rows = np.unpackbits(self._bits.ravel()).reshape(len(self._bits), 8 * self._bits.shape[1])
        return rows[:, : self._width].view(bool)

    def moved(self, blanks: Blanks, down: int, across: int) -> "PackedMask":
        """The same bits, at another place in a frame of `blanks`."""
        top, left = self.box[0].start + down, self.box[1].start + across
        return PackedMask(blanks, top, left, self._width, self._bits)

    def expand(self) -> np.ndarray:
        if self.whole is None:
            whole = self._blanks.take()
            whole[self.box] = self.in_box()
            self.whole = whole
        return self.whole
