"""Turning pictures: by the names of jetson-inference's flips, and by a file's EXIF tag."""

import struct
from typing import Callable, Dict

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

_ORIENTATION_TAG = 0x0112


def upright(image: np.ndarray, file: bytes) -> np.ndarray:
    """Follow the EXIF data of a PNG or WebP, which OpenCV does only in some versions and modes."""
    try:
        orientation = _orientation(_exif(file))
    except struct.error:  # there is none, or it is damaged
        return image
    return dict(enumerate(FLIPS.values(), start=1)).get(orientation, FLIPS["none"])(image)


def _exif(file: bytes) -> bytes:
    is_png = file.startswith(b"\x89PNG")
    if not (is_png or file[8:12] == b"WEBP"):
        return b""
    position = 8 if is_png else 12
    while position < len(file):
        if is_png:
            size, kind = struct.unpack_from(">I4s", file, position)
        else:
            kind, size = struct.unpack_from("<4sI", file, position)
        if kind in (b"eXIf", b"EXIF"):
            exif = file[position + 8 : position + 8 + size]
            return exif[6:] if exif.startswith(b"Exif\0\0") else exif
        position += 8 + size + (4 if is_png else size % 2)  # a checksum, or padding
    return b""


def _orientation(exif: bytes) -> int:
    order = "<" if exif.startswith(b"II") else ">"
    (table,) = struct.unpack_from(order + "I", exif, 4)
    (count,) = struct.unpack_from(order + "H", exif, table)
    for entry in range(count):
        tag, _, _, value = struct.unpack_from(order + "HHIH", exif, table + 2 + 12 * entry)
        if tag == _ORIENTATION_TAG:
            return value
    return 1
