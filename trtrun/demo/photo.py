"""The demo's photo, and the network's input made from it without OpenCV."""

import importlib.util
from pathlib import Path

import numpy as np

from trtrun.errors import Error

_MEAN = np.array([123.675, 116.28, 103.53], np.float32)
_STD = np.array([58.395, 57.12, 57.375], np.float32)

_SAMPLES = {"imageio": "resources/images/chelsea.png", "skimage": "data/chelsea.png"}  # a cat
_INSTALL = "Run samples/demo.sh in trtrun's checkout, or there: pip install '.[demo]'"


def find_sample() -> Path:
    for package, name in _SAMPLES.items():
        spec = importlib.util.find_spec(package)
        if spec and spec.origin and (Path(spec.origin).parent / name).is_file():
            return Path(spec.origin).parent / name
    raise Error(f"no sample photo is installed. Name one: trtrun demo photo.jpg\n{_INSTALL}")


def to_tensor(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """The largest centre crop of that aspect, resized and normalised: 1x3xHxW."""
    from PIL import Image, ImageOps

    pixels = np.asarray(ImageOps.fit(Image.fromarray(image), (width, height)), np.float32)
    return np.ascontiguousarray(((pixels - _MEAN) / _STD).transpose(2, 0, 1)[None])
