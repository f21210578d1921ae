"""OpenCV, imported when first needed."""

import os
import re
from pathlib import Path
from typing import Any, Tuple

import numpy as np

from trtrun.errors import Error, InputError


def load() -> Any:
    """Import `cv2`, or raise an error that says how to install it."""
    try:
        import cv2
    except ImportError as error:
        raise Error(
            f"This needs OpenCV, but `import cv2` failed: {error}. On a Jetson use JetPack's "
            "(sudo apt install nvidia-opencv; a virtual environment sees it only if made with "
            "--system-site-packages). Elsewhere: pip install opencv-python-headless."
        ) from error
    return cv2


def resize(image: np.ndarray, size: Tuple[int, int]) -> np.ndarray:
    """Resize bilinearly to (width, height)."""
    if image.shape[:2] == (1, 1):  # OpenCV 4.5.4 raises for an image of one pixel
        image = image.repeat(2, axis=1)
    return load().resize(image, size)


def convert_color(image: np.ndarray, code: int) -> np.ndarray:
    if image.shape[:2] == (1, 1):  # as in `resize`
        return load().cvtColor(image.repeat(2, axis=1), code)[:, :1]
    return load().cvtColor(image, code)


def transform(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if image.shape[:2] == (1, 1):  # as in `resize`
        return load().transform(image.repeat(2, axis=1), matrix)[:, :1]
    return load().transform(image, matrix)


def has_gstreamer() -> bool:
    """Whether this OpenCV can open GStreamer pipelines. The ones from pip cannot."""
    return bool(re.search(r"GStreamer:\s+(base:\s+)?YES", load().getBuildInformation()))


def file_name(path: Path) -> str:
    """A path as OpenCV must get it: absolute, or `a:b.mp4` is a protocol, and in real UTF-8."""
    try:
        return os.fsencode(os.path.abspath(path)).decode("utf-8")
    except UnicodeDecodeError as error:
        raise InputError(f"OpenCV cannot open {path!a}: the name is not UTF-8.") from error
