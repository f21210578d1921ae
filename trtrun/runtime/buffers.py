"""`Buffers`: the memory for all of a context's inputs, or all of its outputs, in one block."""

from typing import Dict, List, Optional, Sequence

import numpy as np

from trtrun.cuda.device import ALIGNMENT, Device, Memory, Stream
from trtrun.profiles import TensorInfo, volume


class Layout:
    """Where each tensor lies in a block."""

    def __init__(self, tensors: Sequence[TensorInfo]) -> None:
        self.tensors = tensors
        self.sizes = [volume(shape) * dtype.itemsize for _, dtype, shape in tensors]
        self.offsets: List[int] = []
        self.nbytes = 0
        for size in self.sizes:
            self.offsets.append(-(-self.nbytes // ALIGNMENT) * ALIGNMENT)
            self.nbytes = self.offsets[-1] + max(size, 1)  # an empty tensor needs an address too

    def views(self, block: np.ndarray) -> List[np.ndarray]:
        return [
            block[offset : offset + size].view(dtype).reshape(shape)
            for (_, dtype, shape), offset, size in zip(self.tensors, self.offsets, self.sizes)
        ]


class Buffers:
    """Owns a pinned block and a device block. When `mapped`, the pinned one serves as both."""

    def __init__(self, device: Device, mapped: bool) -> None:
        self.mapped = mapped
        self.layout = Layout([])
        self.arrays: List[np.ndarray] = []
        self.addresses: Dict[str, int] = {}
        self._device = device
        self._blocks: List[Memory] = []
        self._used: Optional[np.ndarray] = None

    @property
    def on_host(self) -> Memory:
        return self._blocks[0]

    @property
    def on_device(self) -> Memory:
        return self._blocks[-1]

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self._blocks)

    @property
    def is_shared(self) -> bool:
        """Whether a user still has a view of it."""
        return any(block.is_shared for block in self._blocks)

    def cost(self, layout: Layout) -> int:
        return layout.nbytes * (1 if self.mapped else 2)

    def lay_out(self, layout: Layout) -> None:
        """Place the tensors. The blocks never shrink, so a spare context soon stops allocating."""
        if not self._blocks or self.cost(layout) > self.nbytes:
            self.close()
            try:
                self._blocks.append(self._device.allocate_host(layout.nbytes))
                if not self.mapped:
                    self._blocks.append(self._device.allocate(layout.nbytes))
            except BaseException:
                self.close()
                raise
        block, base = self.on_host.array, self.on_device.address
        self.layout = layout
        self.arrays = layout.views(block)
        self.addresses = {t.name: base + at for t, at in zip(layout.tensors, layout.offsets)}
        self._used = block[: layout.nbytes] if layout.nbytes and not self.mapped else None

    def upload(self, stream: Stream) -> None:
        if self._used is not None:
            stream.upload(self._blocks[-1].address, self._used)

    def download(self, stream: Stream) -> None:
        if self._used is not None:
            stream.download(self._used, self._blocks[-1].address)

    def close(self) -> None:
        self.arrays, self._used = [], None
        while self._blocks:
            self._blocks.pop().release()
