"""Turning pictures: by the names of jetson-inference's flips, and by a file's EXIF tag."""

from typing import Any, Callable, Dict

import numpy as np

# In the order of EXIF's orientations 1 to 8: what makes such a picture upright.
FLIPS: Dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda frame: frame,
    "horizontal": lambda frame: frame[:, ::-1],
    "rotate-180": lambda frame: frame[::-1, ::-1],
    "vertical": lambda frame: frame[::-1],
    "upper-left-diagonal": lambda frame: frame.swapaxes(0, 1),
    "clockwise": lambda frame: np.rot90(frame, -1),
    "upper-right-diagonal": lambda frame: frame[::-1, ::-1].swapaxes(0, 1),
    "counterclockwise": np.rot90,
}


def upright(image: np.ndarray, orientation: Any) -> np.ndarray:
    """A view of the image, turned as its EXIF orientation asks. Other values leave it as it is."""
    return dict(enumerate(FLIPS.values(), start=1)).get(orientation, FLIPS["none"])(image)
