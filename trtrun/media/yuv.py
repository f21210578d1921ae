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
_BAND = 128  # rows


class Colorimetry(NamedTuple):
    """What the bytes mean. The default is OpenCV's."""

    matrix: str = "bt601"
    full_range: bool = False  # else luma spans 16 to 235

    @property
    def black(self) -> int:
        """Black's luma. As in OpenCV, any lower counts as that."""
        return 0 if self.full_range else 16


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
        cv2, (height, width) = opencv.load(), self.size
        first, *others = map(np.ascontiguousarray, self.planes)
        if self.colorimetry == Colorimetry() and not (height % 2 or width % 2):
            if not others:
                return cv2.cvtColor(first, cv2.COLOR_YUV2RGB_YUY2)
            pairs = cv2.merge(others) if len(others) == 2 else others[0]
            return cv2.cvtColorTwoPlane(first, pairs, cv2.COLOR_YUV2RGB_NV12)
        # OpenCV has no other matrix. Bands spare the page faults of whole temporary pictures.
        rgb = np.empty((height, width, 3), np.uint8)
        for top in range(0, height, _BAND):
            rows, halves = slice(top, top + _BAND), slice(top // 2, (top + _BAND) // 2)
            luma = np.maximum(first[:height][rows, :width, 0], self.colorimetry.black)
            if others:
                parts = [plane[halves, :, at] for plane in others for at in range(plane.shape[2])]
                parts = [_twice_as_wide(part).repeat(2, axis=0) for part in parts]
            else:
                parts = [_twice_as_wide(first[rows, at::2, 1]) for at in (0, 1)]
            packed = cv2.merge([luma, *(part[: len(luma), :width] for part in parts)])
            rgb[rows] = opencv.transform(packed, to_rgb_matrix(self.colorimetry))
        return rgb


def _twice_as_wide(plane: np.ndarray) -> np.ndarray:
    return (plane.astype(np.uint16, order="C") * np.uint16(257)).view(np.uint8)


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
    zero = (colorimetry.black, 128, 128)
    return np.column_stack([matrix, -matrix.dot(zero)])
