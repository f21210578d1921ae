"""Image files to and from HxWx3 uint8 RGB arrays."""

import os
from pathlib import Path
from typing import Any, Sequence, Union

import numpy as np

from trtrun.errors import InputError
from trtrun.media import image_decoding, opencv
from trtrun.support.files import write_atomically

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
IMAGE_SUFFIXES = (*_JPEG_SUFFIXES, ".png", ".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp")


def load_image(path: Union[str, "os.PathLike[str]"]) -> np.ndarray:
    """Read the image file at `path` as an HxWx3 uint8 RGB array.

    It comes out as a viewer shows it: upright, 8 bits, and on white where it is transparent.
    """
    try:
        with open(_as_path(path), "rb") as file:
            return image_decoding.decode(file, str(path))
    except OSError as error:
        raise InputError(f"Cannot read the image {path}: {error.strerror}.") from error


def save_image(path: Union[str, "os.PathLike[str]"], image: np.ndarray) -> None:
    """Write `image`, a uint8 RGB, RGBA or gray array, in the format that `path`'s suffix names."""
    write_image(path, image, ())


def write_image(path: Any, image: np.ndarray, settings: Sequence[int]) -> None:
    """`save_image`, with `settings` for OpenCV's encoder."""
    target = _as_path(path)
    suffix = target.suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        raise InputError(f"Cannot save {path}: an image ends in {', '.join(IMAGE_SUFFIXES)}.")
    cv2, kind = opencv.load(), ".jpg" if suffix in _JPEG_SUFFIXES else suffix
    try:
        encoded, data = cv2.imencode(kind, to_opencv_order(image), list(settings))
    except cv2.error:
        encoded = False
    if not encoded:
        raise InputError(f"OpenCV cannot save this image as {target.suffix}. Try .png.")
    write_atomically(target, data.tobytes())


def check_picture(image: Any) -> np.ndarray:
    """`image` as an HxW, HxWx3 or HxWx4 uint8 array."""
    image = np.asarray(image)
    channels = image.shape[2:]
    is_picture = image.ndim >= 2 and image.size and channels in ((), (1,), (3,), (4,))
    if image.dtype != np.uint8 or not is_picture:
        raise InputError(
            f"The picture is {image.dtype} with shape {image.shape}, but it takes uint8 with shape "
            "(height, width, 3), (height, width, 4) or (height, width)."
        )
    return image[..., 0] if channels == (1,) else image


def to_opencv_order(image: Any) -> np.ndarray:
    """Check a picture, and convert RGB or RGBA to BGR or BGRA. Gray stays as it is."""
    image = check_picture(image)
    if image.ndim == 2:
        return image
    cv2 = opencv.load()
    code = cv2.COLOR_RGB2BGR if image.shape[2] == 3 else cv2.COLOR_RGBA2BGRA
    return opencv.convert_color(image, code)


def _as_path(path: Any) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise InputError(f"path is of type {type(path).__name__}, but it takes a file's name.")
    return Path(os.path.expanduser(path))
