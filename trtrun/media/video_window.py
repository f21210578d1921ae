"""A window for frames, where one can be had."""

import contextlib
import os
import subprocess
import sys
from typing import Optional

import numpy as np

from trtrun.media import opencv
from trtrun.media.images import to_opencv_order
from trtrun.media.sink import Sink

_QUIT_KEYS = (27, ord("q"))  # 27 is Esc


def why_no_window() -> Optional[str]:
    """The reason why no window can open here, or None if one can."""
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "there is no display"
    # OpenCV's Qt aborts the whole process if the display does not answer, so a child tries first.
    trial = [sys.executable, "-c", "import cv2; cv2.namedWindow('trtrun')"]
    try:
        child = subprocess.run(trial, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return "the display does not answer"
    if b"not implemented" in child.stdout:
        return "this OpenCV is a headless build"
    return "the display does not answer" if child.returncode else None


class Window(Sink):
    """A window that opens at the first frame. Esc, q or its close button end `is_open`."""

    def __init__(self) -> None:
        self._cv2 = opencv.load()
        self._name = f"trtrun {id(self):x}"
        self._is_shown = False

    def write(self, image: np.ndarray, title: str) -> None:
        if self.is_open:
            self.is_open = self._show(to_opencv_order(image), title)

    def _show(self, frame: np.ndarray, title: str) -> bool:
        """Show a BGR frame, and return whether the user wants more."""
        cv2 = self._cv2
        if not self._is_shown:
            cv2.namedWindow(self._name, cv2.WINDOW_NORMAL)
            cv2.resizeWindow(self._name, frame.shape[1], frame.shape[0])
            self._is_shown = True
        elif self._was_closed():  # ask first, because imshow would open it again
            return False
        cv2.imshow(self._name, frame)
        cv2.setWindowTitle(self._name, title)
        return cv2.waitKey(1) & 0xFF not in _QUIT_KEYS

    def close(self) -> None:
        if self._is_shown:
            with contextlib.suppress(self._cv2.error):  # the user may have closed it
                self._cv2.destroyWindow(self._name)
                self._cv2.waitKey(1)

    def _was_closed(self) -> bool:
        cv2 = self._cv2
        try:
            # Qt answers the first question, and GTK only the second.
            return (
                cv2.getWindowProperty(self._name, cv2.WND_PROP_VISIBLE) == 0
                or cv2.getWindowProperty(self._name, cv2.WND_PROP_AUTOSIZE) < 0
            )
        except cv2.error:
            return True
