"""YUV pictures as decoders and cameras give them, and their conversion to RGB on the host."""

import functools
from typing import NamedTuple, Sequence, Tuple

import numpy as np

from trtrun.media import opencv

# The planes of each layout: (pixels down and across that share an element, its bytes).
LAYOUTS = {
    "nv12": ((1, 1), (2, 2)),
    "i420": ((1, 1), (2, 1), (2, 1)),
    "yuy2": ((1, 2),),
}
# The shares of red and blue in luma.
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


class Colorimetry(NamedTuple):
    """What the bytes mean. The default is OpenCV's."""

    matrix: str = "bt601"
    full_range: bool = False  # else luma spans 16 to 235


class YuvImage:
    """Planes of rows x columns x bytes, with any strides. Chroma covers an odd last pixel too."""

    def __init__(
        self,
        layout: str,
        planes: Sequence[np.ndarray],
        size: Tuple[int, int],  # height, width
        colorimetry: Colorimetry,
    ) -> None:
        self.layout, self.planes, self.size, self.colorimetry = layout, planes, size, colorimetry

    def to_rgb(self) -> np.ndarray:
        """A new HxWx3 array. As in OpenCV, each pixel takes the nearest chroma sample."""
        cv2, (height, width), first = opencv.load(), self.size, self.planes[0]
        if self.layout == "yuy2":
            chroma = [first[:, :, 1].reshape(len(first), -1, 2)]
        else:
            chroma = list(self.planes[1:])
        size = (2 * chroma[0].shape[1], len(chroma[0]) * (1 if self.layout == "yuy2" else 2))
        parts = [opencv.resize(plane, size, nearest=True)[:height, :width] for plane in chroma]
        packed = np.empty((height, width, 3), np.uint8)
        sources = (0, first.shape[2], first.shape[2] + 1)
        pairs = [index for pair in zip(sources, range(3)) for index in pair]
        cv2.mixChannels([first[:height, :width], *parts], [packed], pairs)
        return opencv.transform(packed, to_rgb_matrix(self.colorimetry))


@functools.lru_cache(maxsize=None)
def to_rgb_matrix(colorimetry: Colorimetry) -> np.ndarray:
    """The 3x4 matrix that takes (Y, U, V, 1) to (R, G, B)."""
    red, blue = MATRICES[colorimetry.matrix]
    from_u, from_v, green = 2 * (1 - blue), 2 * (1 - red), 1 - red - blue
    matrix = np.array(
        [[1, 0, from_v], [1, -from_u * blue / green, -from_v * red / green], [1, from_u, 0]]
    )
    if not colorimetry.full_range:
        matrix *= (255 / 219, 255 / 224, 255 / 224)
    zero = (0 if colorimetry.full_range else 16, 128, 128)
    return np.column_stack([matrix, -matrix.dot(zero)])
