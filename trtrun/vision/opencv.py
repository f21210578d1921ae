"""OpenCV, imported when first needed."""

import re
from typing import Any

from trtrun.errors import Error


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
