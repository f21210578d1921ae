"""The demo's photo, through Pillow, so that the demo needs no OpenCV."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from trtrun.errors import Error, InputError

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


def read(path: Path) -> Any:
    """An RGB Pillow image as a viewer shows it: upright, and on white where it is transparent."""
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise Error(f"the demo needs Pillow to read its photo. {_INSTALL}") from error
    try:
        with Image.open(path) as file:
            image: Any = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, too large, or no JPEG or PNG"
        raise InputError(f"cannot read the photo {path}: {reason}.") from error
    if image.mode == "F":
        raise InputError(f"{path} holds floats, whose range is unknown. Save it as JPEG or PNG.")
    if image.mode.startswith("I"):  # 16-bit gray, which Pillow would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def to_tensor(image: Any, height: int, width: int) -> np.ndarray:
    """The largest centre crop of that aspect, resized and normalised: 1x3xHxW."""
    from PIL import ImageOps

    pixels = np.asarray(ImageOps.fit(image, (width, height)), np.float32)
    return np.ascontiguousarray(((pixels - _MEAN) / _STD).transpose(2, 0, 1)[None])
