"""Image files to and from HxWx3 uint8 RGB arrays."""

import os
from pathlib import Path
from typing import Any, Union

import numpy as np

from trtrun.errors import InputError
from trtrun.files import write_atomically
from trtrun.vision import opencv
from trtrun.vision.orientation import upright

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def load_image(path: Union[str, "os.PathLike[str]"]) -> np.ndarray:
    """Read a photo as a viewer shows it: upright, 8 bits, and on white where it is transparent."""
    cv2 = opencv.load()
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the image {path}: {error.strerror}.") from error
    is_jpeg = data.startswith(b"\xff\xd8")
    if is_jpeg and _is_cut_short(data):
        raise InputError(f"The image {path} is cut short: its JPEG data has no end.")
    # Only IMREAD_UNCHANGED keeps alpha, and only the other modes turn a JPEG upright.
    image = _decode(data, cv2.IMREAD_COLOR if is_jpeg else cv2.IMREAD_UNCHANGED, path)
    image = _to_8_bits(upright(image, data), path)
    if image.shape[2:] == (4,):
        opacity = image[..., 3:] / np.float32(255)
        image = np.rint(image[..., :3] * opacity + 255 * (1 - opacity)).astype(np.uint8)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB)


def save_image(path: Union[str, "os.PathLike[str]"], image: np.ndarray) -> None:
    """Write an RGB, RGBA or gray uint8 array, in the format that the file's suffix names."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"Cannot save {path}: an image ends in {', '.join(IMAGE_SUFFIXES)}.")
    cv2 = opencv.load()
    try:
        encoded, data = cv2.imencode(target.suffix.lower(), to_opencv_order(image))
    except cv2.error:
        encoded = False
    if not encoded:
        raise InputError(f"OpenCV cannot save this image as {target.suffix}. Try .png.")
    write_atomically(target, data.tobytes())


def to_opencv_order(image: Any) -> np.ndarray:
    """RGB or RGBA as BGR or BGRA; gray stays."""
    image = np.asarray(image)
    channels = image.shape[2:]
    is_picture = image.ndim >= 2 and image.size and channels in ((), (1,), (3,), (4,))
    if image.dtype != np.uint8 or not is_picture:
        raise InputError(
            f"The picture is {image.dtype} with shape {image.shape}, but it takes uint8 with shape "
            "(height, width, 3), (height, width, 4) or (height, width)."
        )
    if channels in ((), (1,)):
        return image.reshape(image.shape[:2])
    cv2 = opencv.load()
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR if channels == (3,) else cv2.COLOR_RGBA2BGRA)


def _is_cut_short(jpeg: bytes) -> bool:
    """Some OpenCV versions paint the missing part of a JPEG gray and report success."""
    position = 2
    while jpeg[position : position + 1] == b"\xff":  # skip the headers and their thumbnails
        marker = jpeg[position + 1 : position + 2]
        if marker == b"\xda":
            return jpeg.find(b"\xff\xd9", position) < 0
        length = int.from_bytes(jpeg[position + 2 : position + 4], "big")
        position += 1 if marker == b"\xff" else 2 + length
    return False  # the decoder will judge


def _decode(data: bytes, mode: int, path: object) -> np.ndarray:
    cv2 = opencv.load()
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), mode)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{path} is damaged, or not an image that OpenCV reads (JPEG, PNG, ...).")
    return image


def _to_8_bits(image: np.ndarray, path: object) -> np.ndarray:
    if image.dtype == np.uint16:
        return np.rint(image / np.float32(257)).astype(np.uint8)
    if image.dtype != np.uint8:
        raise InputError(
            f"{path} holds {image.dtype} pixels, whose range is unknown. Save it with 8 or 16 bits."
        )
    return image
