"""A source's frame, whose pixels stay as the decoder gave them until somebody asks for RGB."""

from typing import Any, Optional, Tuple, Union

import numpy as np

from trtrun.media import opencv
from trtrun.media.orientation import FLIPS
from trtrun.media.yuv import LAYOUTS, YuvImage


class PackedImage:
    """Rows x columns x channels, as "rgb", "bgr", "rgba", "bgra" or "gray"."""

    def __init__(self, array: np.ndarray, layout: str) -> None:
        self.array, self.layout = array, layout
        self.size = (array.shape[0], array.shape[1])

    def to_rgb(self) -> np.ndarray:
        if self.layout == "rgb":
            return np.require(self.array, requirements=["C", "W"])
        code = getattr(opencv.load(), f"COLOR_{self.layout.upper()}2RGB")
        return opencv.convert_color(self.array, code)


Pixels = Union[PackedImage, YuvImage]


class VideoFrame:
    """One frame of a `VideoSource`. A network takes it in an image's place, and converts nothing.

    Attributes:
        time: Seconds: since the epoch for a live source, and into the file for a file.
        index: The count of the source's frames before this one, dropped ones included.
        source: The `VideoSource`.
        name: The source's name, or for a folder or glob this frame's file.
    """

    def __init__(self, pixels: Pixels, time: float, index: int, name: str) -> None:
        self._pixels = pixels
        self._image: Optional[np.ndarray] = None
        self.time, self.index, self.name = time, index, name
        self.source: Any = None

    @property
    def image(self) -> np.ndarray:
        """The picture as HxWx3 uint8 RGB. It is made on first use, and is the caller's own.

        From then on it stands for the frame, so networks and overlays see what is drawn on it.
        """
        if self._image is None:
            self._image = self._pixels.to_rgb()
            self._pixels = PackedImage(self._image, "rgb")
        return self._image

    def __array__(self, dtype: Any = None, copy: Optional[bool] = None) -> np.ndarray:
        return self.image.astype(dtype or np.uint8, copy=bool(copy))

    def __repr__(self) -> str:
        (height, width), layout = self._pixels.size, self._pixels.layout
        return (
            f"<Frame {self.index} of {self.name}: {width}x{height} {layout} at {self.time:.3f} s>"
        )


def pixels_of(frame: VideoFrame) -> Pixels:
    return frame._pixels


def adjusted(pixels: Pixels, width: Optional[int], height: Optional[int], flip: str) -> Pixels:
    """Resize, and then turn. With only one of `width` and `height`, the aspect is kept."""
    rows, columns = pixels.size
    size = (
        height or max(1, round(rows * (width or columns) / columns)),
        width or max(1, round(columns * (height or rows) / rows)),
    )
    if size == pixels.size and flip == "none":
        return pixels
    if isinstance(pixels, PackedImage):
        return PackedImage(_adjusted_plane(pixels.array, size, flip), pixels.layout)
    if pixels.layout == "yuy2" or any(side % 2 for side in size + pixels.size):
        return PackedImage(_adjusted_plane(pixels.to_rgb(), size, flip), "rgb")
    planes = [
        _adjusted_plane(plane, (size[0] // step, size[1] // step), flip)
        for plane, (step, _) in zip(pixels.planes, LAYOUTS[pixels.layout])
    ]
    return YuvImage(pixels.layout, planes, planes[0].shape[:2], pixels.colorimetry)


def _adjusted_plane(plane: np.ndarray, size: Tuple[int, int], flip: str) -> np.ndarray:
    if size != plane.shape[:2]:
        plane = opencv.resize(plane, (size[1], size[0])).reshape(*size, -1)
    if plane.shape[2] in (2, 4):  # NumPy moves a pixel many times faster as one number
        plane = np.ascontiguousarray(plane).view(f"u{plane.shape[2]}")
    return np.ascontiguousarray(FLIPS[flip](plane)).view(np.uint8)
