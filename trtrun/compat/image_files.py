"""Loading and saving a `cudaImage`."""

import os
from typing import Optional, Tuple

import numpy as np

from trtrun.compat.formats import FORMATS, RGB8, find_format
from trtrun.compat.image import as_image, copy_of, cudaImage, for_viewer
from trtrun.compat.memory import cudaMemory
from trtrun.compat.search_path import located
from trtrun.media import opencv
from trtrun.media.images import load_image, write_image
from trtrun.support.checks import check_count, check_number


def loadImage(
    filename: str, format: str = "rgb8", timestamp: int = 0, stream: int = 0
) -> cudaImage:
    target, filename = find_format(format), located(filename)
    picture = load_image(filename)
    transparent = _with_alpha(filename) if target.channels == 4 else None
    if transparent is None:
        return copy_of(picture, RGB8, target, timestamp)
    return copy_of(transparent, FORMATS["rgba8"], target, timestamp)


def loadImageRGBA(
    filename: str, format: str = "rgba32f", timestamp: int = 0, stream: int = 0
) -> Tuple[cudaImage, int, int]:
    image = loadImage(filename, format, timestamp)
    return image, image.width, image.height


def saveImage(filename: str, image: cudaImage, quality: int = 95, stream: int = 0) -> None:
    _save(filename, for_viewer(image), quality)


def saveImageRGBA(
    filename: str,
    image: cudaMemory,
    width: int = 0,
    height: int = 0,
    max_pixel: float = 255,
    quality: int = 95,
    stream: int = 0,
) -> None:
    """`max_pixel` is a float image's value for white. The size is for a `cudaMemory`."""
    image = as_image(image, width, height, "rgba32f")
    _save(filename, for_viewer(image, check_number(max_pixel, "max_pixel", 1e-6, 1e12)), quality)


def _with_alpha(filename: str) -> Optional[np.ndarray]:
    """The RGBA pixels of a file that `load_image` has checked, if it has any transparency."""
    from PIL import Image, ImageOps

    with Image.open(os.path.expanduser(filename)) as file:
        if not file.mode.endswith("A") and ("transparency" not in file.info or "I" in file.mode):
            return None
        return np.array(ImageOps.exif_transpose(file).convert("RGBA"))


def _save(filename: str, picture: np.ndarray, quality: int) -> None:
    settings = [opencv.load().IMWRITE_JPEG_QUALITY, check_count(quality, "quality", 1, 100)]
    is_jpeg = str(filename).lower().endswith((".jpg", ".jpeg"))
    write_image(filename, picture, settings if is_jpeg else ())
