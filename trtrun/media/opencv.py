"""OpenCV, imported when first needed."""

import os
import re
from pathlib import Path
from typing import Any

from trtrun.errors import Error, InputError


def load() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise Error(
            f"This needs OpenCV, but `import cv2` failed: {error}. On a Jetson use JetPack's "
            "(sudo apt install nvidia-opencv; a virtual environment sees it only if made with "
            "--system-site-packages). Elsewhere: pip install opencv-python-headless."
        ) from error
    return cv2


def has_gstreamer() -> bool:
    """Whether this OpenCV can open GStreamer pipelines. The ones from pip cannot."""
    return bool(re.search(r"GStreamer:\s+(base:\s+)?YES", load().getBuildInformation()))


def file_name(path: Path) -> str:
    """A path as OpenCV must get it: absolute, or `a:b.mp4` is a protocol, and in real UTF-8."""
    try:
        return os.fsencode(os.path.abspath(path)).decode("utf-8")
    except UnicodeDecodeError as error:
        raise InputError(f"OpenCV cannot open {path!a}: the name is not UTF-8.") from error
