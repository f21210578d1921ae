"""jetson-utils' pixel formats, and converting between them."""

import re
from typing import Any, NamedTuple, Tuple

import numpy as np

from trtrun.errors import InputError
from trtrun.media import opencv
from trtrun.support.checks import check_choice

_CHANNELS = {"rgb": 3, "rgba": 4, "bgr": 3, "bgra": 4, "gray": 1}


class Format(NamedTuple):
    name: str
    colors: str  # a key of `_CHANNELS`; or for a camera's format, OpenCV's conversion to RGB
    channels: int
    dtype: type = np.uint8

    @property
    def is_plain(self) -> bool:
        """Whether each pixel has all its channels, unlike in YUV or Bayer."""
        return self.colors in _CHANNELS

    def array_shape(self, height: int, width: int) -> Tuple[int, int, int]:
        if self.is_plain:
            return (height, width, self.channels)
        is_planar = self.name in ("nv12", "i420", "yv12")
        if self.channels == 3 and (width % 2 or (is_planar and height % 2)):
            raise InputError(f"the image is {width}x{height}, but {self.name} takes even sides.")
        if is_planar:
            return (height * 3 // 2, width, 1)
        return (height, width, 2 if self.channels == 3 else 1)


# OpenCV names a Bayer pattern by the second row's second and third pixels.
_BAYER = {"bggr": "RG", "gbrg": "GR", "grbg": "GB", "rggb": "BG"}
_YUV = ("nv12", "i420", "yv12", "yuyv", "yuy2", "yvyu", "uyvy")
FORMATS = {
    each.name: each
    for each in (
        *(Format(name + "8", name, count) for name, count in _CHANNELS.items()),
        *(Format(name + "32f", name, count, np.float32) for name, count in _CHANNELS.items()),
        *(Format(name, f"YUV2RGB_{name.upper()}", 3) for name in _YUV),
        *(Format(f"bayer-{name}", f"BAYER_{code}2RGB", 1) for name, code in _BAYER.items()),
    )
}
RGB8 = FORMATS["rgb8"]


def find_format(name: str) -> Format:
    plain = re.sub("32$", "32f", str(name).lower().replace("grey", "gray"))
    return FORMATS[check_choice(plain, "format", list(FORMATS))]


def convert(pixels: np.ndarray, source: Format, target: Format) -> np.ndarray:
    """`pixels` in the `target` format, or themselves if that is theirs. Floats run to 255 too."""
    if source == target:
        return pixels
    if not source.is_plain:
        return convert(_recolored(pixels, source.colors), RGB8, target)
    if not target.is_plain:
        if target.name not in ("i420", "yv12"):
            raise InputError(
                f"nothing converts to {target.name}. Use i420, yv12, or an RGB, BGR or gray format."
            )
        return _recolored(convert(pixels, source, RGB8), f"RGB2YUV_{target.name.upper()}")
    if source.colors != target.colors:
        gains_alpha = target.channels == 4 and source.channels < 4
        pixels = _recolored(pixels, f"{source.colors}2{target.colors}".upper())
        if gains_alpha and source.dtype is np.float32:
            pixels[:, :, 3] = 255  # OpenCV's opaque float is 1
    return as_type(pixels, target.dtype)


def as_type(values: np.ndarray, dtype: Any) -> np.ndarray:
    """To float32, or rounded and clamped to uint8."""
    if values.dtype == dtype or dtype != np.uint8:
        return values.astype(dtype, copy=False)
    if not values.size:
        return values.astype(np.uint8)
    rows = np.maximum(values, 0).reshape(len(values), -1)
    return opencv.load().convertScaleAbs(rows).reshape(values.shape)


def _recolored(pixels: np.ndarray, conversion: str) -> np.ndarray:
    code = getattr(opencv.load(), "COLOR_" + conversion)
    return np.atleast_3d(opencv.convert_color(pixels, code))
