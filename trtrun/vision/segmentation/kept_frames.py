"""The copies that a `Segmentation` keeps: of its frame, and of the network's output for it.

With the CUDA kernels both stay on the GPU. They are downloaded only when asked for, or if the
result is still alive when the memory is needed for another frame.
"""

import contextlib
import itertools
import threading
import weakref
from typing import Any, Iterator, Optional, Tuple

import numpy as np

from trtrun.cuda.copying import copy_into
from trtrun.cuda.device import Stream
from trtrun.errors import DeviceError, InputError
from trtrun.media import opencv
from trtrun.support.signals import defers_close
from trtrun.support.units import MIB
from trtrun.vision import drawing
from trtrun.vision.gpu.pipeline import KernelPath, Workspace, pixel_fields
from trtrun.vision.input.frames import Order, to_rgb
from trtrun.vision.segmentation.class_maps import ScoreMap

# A network's newest living results keep their outputs: this many, or more if they fit in the bytes.
_LEAST_OUTPUTS, _OUTPUT_BYTES = 8, 256 * MIB


class KeptFrame:
    """A frame and its output, in host memory."""

    def __init__(
        self, array: Optional[np.ndarray], order: Order, output: Optional[np.ndarray] = None
    ) -> None:
        self._array = array
        self._order = order
        self._output = output

    def output(self) -> np.ndarray:
        output = self._output
        if output is None:
            raise InputError(
                "this result no longer has the model's output. Only a network's newest results "
                f"keep theirs: {_LEAST_OUTPUTS}, or as many as fit in {_OUTPUT_BYTES // MIB} MiB. "
                "Call probability() as each result comes, and keep that."
            )
        return output

    def drop_output(self) -> None:
        self._output = None

    def blend(self, classes: np.ndarray, palette: np.ndarray) -> np.ndarray:
        """A new RGB picture: each pixel mixed with its class's row of the RGBA `palette`."""
        assert self._array is not None
        cv2, picture = opencv.load(), to_rgb(self._array, self._order)
        colors, opacities = drawing.colorize(classes, palette), palette[:, 3] / np.float32(255)
        if opacities.min() == opacities.max():
            opacity = float(opacities[0])
            return cv2.addWeighted(colors, opacity, picture, 1 - opacity, 0, dst=picture)
        weights = palette[:, 3].astype(np.uint16).take(classes)[:, :, None]
        return ((colors * weights + picture * (255 - weights) + 127) // 255).astype(np.uint8)


class KeptOutputs:
    """Bounds what a program pays that collects results: an output can be tens of MiB."""

    def __init__(self) -> None:
        self._frames: "weakref.WeakKeyDictionary[KeptFrame, None]" = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def add(self, frame: KeptFrame, nbytes: int) -> None:
        with self._lock:
            self._frames[frame] = None
            excess = len(self._frames) - max(_LEAST_OUTPUTS, _OUTPUT_BYTES // nbytes)
            oldest = list(itertools.islice(self._frames, max(excess, 0)))
            for each in oldest:
                del self._frames[each]
        for each in oldest:
            each.drop_output()


class FrameOnGpu(KeptFrame):
    """A frame and its output in a workspace's `FrameBank`, until `move_to_host` is called."""

    def __init__(
        self, workspace: Workspace, index: int, address: int, scores: ScoreMap, engine: object
    ) -> None:
        """`address` is that of the batch's outputs, from `Workspace.keep_output`."""
        self._pixels = workspace.pixels[index]
        self._address, self._scores = address + index * scores.nbytes, scores
        super().__init__(None, self._pixels.order)
        self._has_output_on_gpu = not scores.holds_ids
        self._path: KernelPath = workspace.path
        self._engine = weakref.ref(engine)
        workspace.banks[0].readers.add(self)

    @defers_close
    def output(self) -> np.ndarray:
        _engine = self._engine()  # held, or its finalizer could free the output in mid-download
        with self._path.side_lock:
            self._download_output()
            return super().output()

    @defers_close
    def drop_output(self) -> None:
        with self._path.side_lock:
            self._output, self._has_output_on_gpu = None, False

    def _download_output(self) -> None:
        if self._has_output_on_gpu:
            output = np.empty(self._scores.nbytes, np.uint8)
            with self._side_stream() as stream:
                stream.download(output, self._address)
                stream.synchronize()
            self._output, self._has_output_on_gpu = output.view(self._scores.dtype), False

    @defers_close
    def move_to_host(self) -> None:
        with self._path.side_lock:
            self._download_output()
            if self._array is None:
                with self._side_stream() as stream:
                    self._array = self._pixels.download(stream)

    @contextlib.contextmanager
    def _side_stream(self) -> Iterator[Stream]:
        """The stream for downloads. The caller holds `side_lock`."""
        if self._path.closed:
            raise DeviceError("the GPU failed as the network closed, and lost this frame.")
        with self._path.device.active():
            yield self._path.side_stream

    @defers_close
    def blend(self, classes: np.ndarray, palette: np.ndarray) -> np.ndarray:
        engine = self._engine()  # held, or its finalizer could free the frame in mid-blend
        with self._path.side_lock:
            if self._array is None and engine is not None and not self._path.closed:
                with self._path.device.active():
                    return self._blend_on_gpu(classes, palette)
        self.move_to_host()
        return super().blend(classes, palette)

    def _blend_on_gpu(self, classes: np.ndarray, palette: np.ndarray) -> np.ndarray:
        path, stream = self._path, self._path.side_stream
        height, width = classes.shape
        picture_at = palette.nbytes + classes.nbytes
        nbytes = picture_at + 3 * classes.size
        pinned = path.side_buffers.host.reserve(nbytes).array
        address = path.side_buffers.device.reserve(nbytes).address
        pinned[: palette.nbytes] = palette.ravel()
        staged = pinned[palette.nbytes : picture_at].view(classes.dtype)
        copy_into(staged.reshape(classes.shape), classes)
        addresses = (address + palette.nbytes, address, address + picture_at)
        try:
            stream.upload(address, pinned[:picture_at])
            frame = pixel_fields(self._pixels, False, (height, width))
            path.kernels["overlay"].launch(stream, height, width, *frame, *addresses, len(palette))
            stream.download(pinned[picture_at:nbytes], address + picture_at)
        finally:
            stream.synchronize()
        picture = np.empty((height, width, 3), np.uint8)
        copy_into(picture, pinned[picture_at:nbytes].reshape(picture.shape))
        return picture

    def __reduce__(self) -> Tuple[Any, ...]:
        self.move_to_host()
        return KeptFrame, (self._array, self._order, self._output)
