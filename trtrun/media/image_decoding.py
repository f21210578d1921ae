"""An image file's pixels, as a viewer shows them."""

import io
import struct
from typing import Any, BinaryIO, Callable, Tuple

import numpy as np

from trtrun.errors import Error, InputError
from trtrun.media import netpbm
from trtrun.media.orientation import upright

MAX_PIXELS = 130_000_000  # holds a 108-megapixel photo

_OLDEST_PILLOW = (8, 3)
# Of Pillow's other formats, some decode as they open, and EPS starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF", "SUN", "TGA")
_STRIP_PIXELS = 1 << 17  # converted at a time, so that no step copies the whole image
_BITS_PER_SAMPLE, _PHOTOMETRIC, _ORIENTATION, _PLANAR = 258, 262, 274, 284  # TIFF and EXIF tags
_WHITE_IS_ZERO = 0
MAX_SIDE = 32767  # keeps the vision kernels' coordinate arithmetic within 32 bits
_LIMIT = f"the limit is {MAX_PIXELS:,} pixels, and {MAX_SIDE} a side. Scale it down first."


def decode(file: BinaryIO, name: str) -> np.ndarray:
    """The image as HxWx3 uint8 RGB. Its size is checked from the header, before any decoding."""
    pillow = _import_pillow()
    if not file.seekable():
        file = io.BytesIO(file.read())
    try:
        header = netpbm.read_header(file)
        if header is None:
            return np.ascontiguousarray(upright(*_decode_with_pillow(pillow, file, name)))
        size = _checked_size(header.width, header.height, name)
        samples = netpbm.read_samples(file, header)
        return _by_strips(size, lambda top, end: _to_8_bits(samples[top:end], header.white))
    except pillow.DecompressionBombError as error:
        raise InputError(f"The image {name} is too large: {_LIMIT}") from error
    except pillow.UnidentifiedImageError as error:
        kinds = "an image that this Pillow reads (JPEG, PNG, ...)"
        raise InputError(f"{name} is damaged, or not {kinds}.") from error
    except (Error, MemoryError):
        raise
    except Exception as error:  # Pillow's readers raise many types for a damaged file
        raise InputError(f"{name} is damaged or cut short: {error}") from error


def _import_pillow() -> Any:
    advice = "Run: pip install --upgrade pillow"
    try:
        from PIL import Image, __version__
    except ImportError as error:
        raise Error(f"Reading an image needs Pillow: {error}. {advice}") from error
    if tuple(map(int, __version__.split(".")[:2])) < _OLDEST_PILLOW:
        raise Error(f"Pillow {__version__} is too old to read images correctly. {advice}")
    Image.init()
    return Image


def _checked_size(width: int, height: int, name: str) -> Tuple[int, int]:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise InputError(f"The image {name} is {width} wide and {height} high, but {_LIMIT}")
    if not width * height:
        raise ValueError("it has no pixels")
    return width, height


def _decode_with_pillow(pillow: Any, file: BinaryIO, name: str) -> Tuple[np.ndarray, Any]:
    """The pixels as they are stored, and their EXIF orientation."""
    formats = [known for known in _FORMATS if known in pillow.OPEN]
    image = pillow.open(file, formats=formats)
    _checked_size(image.width, image.height, name)
    if image.format == "PNG":  # only verify() reads the checksums, and it uses the image up
        image.verify()
        image = pillow.open(file, formats=formats)
        _scale_color_key(image)
    _check_samples(image, name)
    image.load()

    def convert(top: int, end: int) -> np.ndarray:
        strip = image.crop((0, top, image.width, end))
        if strip.mode.startswith("I"):
            return _deep_gray(_as_array(strip, "I", np.int32), image)
        if strip.mode.endswith(("A", "a")) or "transparency" in strip.info or strip.mode == "P":
            strip, layer = pillow.new("RGB", strip.size, "white"), strip.convert("RGBA")
            strip.paste(layer, mask=layer)
        return _as_array(strip, "RGB", np.uint8)

    return _by_strips(image.size, convert), _orientation(image)


def _as_array(image: Any, mode: str, dtype: type) -> np.ndarray:
    """The pixels as HxWxC. With Pillow 8, np.asarray leaves a copy to the garbage collector."""
    data = (image if image.mode == mode else image.convert(mode)).tobytes()
    return np.frombuffer(data, dtype).reshape(image.height, image.width, -1)


def _check_samples(image: Any, name: str) -> None:
    """Refuse the kinds of sample that would come out wrong."""
    # Pillow 8.4 opens a 16-bit gray PNG as 32-bit integers.
    if image.mode in ("F", "I") and image.format != "PNG":
        raise InputError(
            f"{name} holds float, signed or 32-bit pixels, whose range is unknown. Save it with "
            "8 or 16 bits."
        )
    if image.format == "TIFF" and image.tag_v2.get(_PLANAR) == 2 and len(image.getbands()) > 1:
        is_deep = image.tag_v2[_BITS_PER_SAMPLE][0] > 8
        if image.mode == "LA" or (is_deep and image.info["compression"] == "raw"):
            raise InputError(
                f"{name} stores its channels as separate planes, of a kind that Pillow misreads. "
                "Save it interleaved, or as PNG."
            )


def _scale_color_key(png: Any) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that stands for transparent."""
    key, stored_mode = png.info.get("transparency"), png.tile[0][3]
    if key and stored_mode == "RGB;16B":
        png.info["transparency"] = tuple(value >> 8 for value in key)
    elif key and stored_mode in ("L;2", "L;4"):
        white = 2 ** int(stored_mode[2]) - 1
        png.info["transparency"] = (key & white) * 255 // white


def _orientation(image: Any) -> Any:
    if image.format == "TIFF":  # Pillow has turned it, but some releases keep the tag
        return None
    try:
        return image.getexif().get(_ORIENTATION)
    except (SyntaxError, ValueError, struct.error):  # viewers pass over damaged EXIF data
        return None


def _deep_gray(samples: np.ndarray, image: Any) -> np.ndarray:
    """Gray of 12 or 16 bits as 8. Pillow's own conversion would clip it at 255."""
    tags = getattr(image, "tag_v2", {})
    gray = _to_8_bits(samples, 2 ** tags.get(_BITS_PER_SAMPLE, (16,))[0] - 1)
    gray[samples == image.info.get("transparency", -1)] = 255
    return 255 - gray if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else gray


def _to_8_bits(samples: np.ndarray, white: int) -> np.ndarray:
    if white == 255:
        return samples
    return np.rint(np.minimum(samples, white) * np.float32(255 / white)).astype(np.uint8)


def _by_strips(size: Tuple[int, int], convert: Callable[[int, int], np.ndarray]) -> np.ndarray:
    width, height = size
    pixels, rows = np.empty((height, width, 3), np.uint8), _STRIP_PIXELS // width
    for top in range(0, height, rows):
        pixels[top : top + rows] = convert(top, min(top + rows, height))
    return pixels
