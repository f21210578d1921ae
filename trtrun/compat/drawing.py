"""jetson-utils' shapes and text. A colour is (r, g, b) or (r, g, b, a), from 0 to 255."""

import math
from typing import Any, List, Optional, Tuple

import numpy as np

from trtrun.compat.formats import FORMATS, as_type, convert
from trtrun.compat.image import as_image, cudaImage, editing, plain
from trtrun.compat.operations import numbers, overlap, result_image
from trtrun.errors import InputError
from trtrun.media import opencv
from trtrun.support.checks import check_number, option_error
from trtrun.vision.options import finite_numbers

_FAR = 1 << 24  # a point further out is drawn as if it were here, as OpenCV takes C ints
_WIDEST_LINE = 32767  # OpenCV's limit


def cudaDrawCircle(
    input: cudaImage,
    center: Any,
    radius: float,
    color: Any,
    output: Optional[cudaImage] = None,
    stream: int = 0,
) -> None:
    (x, y), radius = _points(center, "center", 2), check_number(radius, "radius", 0, _FAR)
    rgba, image = _rgba(color), result_image(input, output)
    region = _region(image, x - radius, y - radius, x + radius + 1, y + radius + 1)
    rows, columns = np.ogrid[region]
    _paint(image, region, rgba, (columns - x) ** 2 + (rows - y) ** 2 < radius**2)


def cudaDrawLine(
    input: cudaImage,
    a: Any,
    b: Any,
    color: Any,
    line_width: float = 1,
    output: Optional[cudaImage] = None,
    stream: int = 0,
) -> None:
    """As in jetson-utils, the line reaches `line_width` to each side."""
    ends, rgba = _points(a, "a", 2) + _points(b, "b", 2), _rgba(color)
    _stroke(result_image(input, output), ends, rgba, line_width)


def cudaDrawRect(
    input: cudaImage,
    rect: Any,
    color: Any = None,
    line_color: Any = None,
    line_width: float = 1,
    output: Optional[cudaImage] = None,
    stream: int = 0,
) -> None:
    """Fill (left, top, right, bottom) with `color`, and outline it with `line_color`."""
    corners = _points(rect, "rect", 4)
    (left, right), (top, bottom) = sorted(corners[::2]), sorted(corners[1::2])
    inside, outline = (None if each is None else _rgba(each) for each in (color, line_color))
    image = result_image(input, output)
    if inside:
        _paint(image, _region(image, left, top, right, bottom), inside)
    if outline:
        _stroke(image, [left, top, right, top, right, bottom, left, bottom], outline, line_width)


def adaptFontSize(dimension: int) -> float:
    """A font size that suits an image's side."""
    return float(np.interp(dimension, (768, 1536), (28, 32)))


class cudaFont:
    """Writes on images, `size` pixels to a line: in OpenCV's font, or in the TrueType `font`."""

    Black, White, Gray = (0, 0, 0, 255), (255, 255, 255, 255), (128, 128, 128, 255)
    Red, Green, Blue = (255, 0, 0, 255), (0, 200, 128, 255), (0, 0, 255, 255)
    Cyan, Magenta, Yellow = (0, 255, 255, 255), (255, 0, 255, 255), (255, 255, 0, 255)
    Lime, Orange, Purple = (0, 255, 0, 255), (255, 165, 0, 255), (128, 0, 128, 255)
    Brown, Tan = (165, 42, 42, 255), (210, 180, 140, 255)
    Gray10, Gray20, Gray30, Gray40, Gray50, Gray60, Gray70, Gray80, Gray90 = (
        (0, 0, 0, alpha) for alpha in (25, 50, 75, 100, 127.5, 150, 180, 200, 230)
    )

    def __init__(self, font: Optional[str] = None, size: float = 32) -> None:
        self._size = check_number(size, "size", 1, 1024)
        self._face = None if font is None else _load_face(font, self._size)
        self._stroke = max(1, round(self._size / 18))

    def GetSize(self) -> int:
        return int(self._size)

    def TextExtents(self, text: str, x: int = 0, y: int = 0) -> Tuple[int, int, int, int]:
        """The (left, top, right, bottom) of `text`, down to its baseline."""
        width, height = self._measure(self._drawable(text))
        return (x, y, x + width, y + height)

    def OverlayText(
        self,
        image: cudaImage,
        width: int = 0,
        height: int = 0,
        text: Optional[str] = None,
        x: int = 0,
        y: int = 0,
        color: Any = Black,
        background: Any = (0, 0, 0, 0),
        format: str = "rgba32f",
        padding: int = 5,
        stream: int = 0,
    ) -> None:
        """Write one line with its top left corner at (x, y)."""
        image = as_image(image, width, height, format)
        line = self._drawable(text)[: plain(image, "image").width]
        left, top = (max(0, int(value)) for value in _points((x, y), "(x, y)", 2))
        ink, paper = _rgba(color), _rgba(background)
        margin = check_number(padding, "padding", 0, _FAR)
        across, down = self._measure(line)
        if line:
            box = (left - margin, top - margin, left + across + margin, top + down + margin)
            _paint(image, _region(image, *box), paper)
        region = _region(image, left, top, left + across, top + down + self._size / 2)
        coverage = _blank(region)
        if coverage.size:
            _paint(image, region, ink, self._render(line, coverage, down) / np.float32(255))

    def _drawable(self, text: Any) -> str:
        if not isinstance(text, str):
            raise option_error(text, "text", "a string")
        line = "".join(letter for letter in text if letter.isprintable())
        return line if self._face else line.encode("ascii", "replace").decode()

    def _measure(self, line: str) -> Tuple[int, int]:
        """The width, and the height above the baseline."""
        height = math.ceil(0.7 * self._size)
        if self._face:
            return math.ceil(self._face.getlength(line)), height
        return opencv.load().getTextSize(line, *self._font(), self._stroke)[0][0], height

    def _font(self) -> Tuple[int, float]:
        return opencv.load().FONT_HERSHEY_SIMPLEX, self._size / 36

    def _render(self, line: str, coverage: np.ndarray, baseline: int) -> np.ndarray:
        if self._face is None:
            cv2, origin = opencv.load(), (0, baseline - 1)
            return cv2.putText(
                coverage, line, origin, *self._font(), 255, self._stroke, cv2.LINE_AA
            )
        from PIL import Image, ImageDraw

        canvas = Image.new("L", coverage.shape[::-1])
        ImageDraw.Draw(canvas).text((0, baseline), line, 255, self._face, "ls")
        return np.array(canvas)


def _load_face(font: str, size: float) -> Any:
    from PIL import ImageFont

    try:
        # jetson-utils' size is that of a whole line, and Pillow's that of the letters.
        return ImageFont.truetype(font, max(1, round(0.86 * size)))
    except OSError as error:
        raise InputError(f"Cannot read the font {font}: {error}.") from error


def _rgba(color: Any) -> List[float]:
    values = finite_numbers(color)
    if len(values) not in (3, 4):
        raise option_error(color, "color", "(r, g, b) or (r, g, b, a)")
    return [min(max(value, 0), 255) for value in [*values, 255][:4]]


def _points(value: Any, name: str, count: int) -> List[float]:
    return [min(max(each, -_FAR), _FAR) for each in numbers(value, name, count)]


def _region(image: cudaImage, *edges: float) -> Any:
    left, top, right, bottom = map(math.floor, edges)
    return overlap(image, left, top, right - left, bottom - top)[1]


def _blank(region: Any) -> np.ndarray:
    return np.zeros([side.stop - side.start for side in region], np.uint8)


def _stroke(image: cudaImage, corners: List[float], rgba: List[float], reach: float) -> None:
    """Join the points, and the last to the first."""
    reach = check_number(reach, "line_width", 0, _WIDEST_LINE // 2)
    points = np.reshape(corners, (-1, 2))
    region = _region(image, *(points.min(axis=0) - reach - 1), *(points.max(axis=0) + reach + 2))
    inside = _blank(region)
    if inside.size and reach:
        shifted = np.round(points - (region[1].start, region[0].start)).astype(np.int32)
        opencv.load().polylines(inside, [shifted], True, 1, max(1, round(2 * reach)))
        _paint(image, region, rgba, inside.view(bool))


def _paint(
    image: cudaImage, region: Any, rgba: List[float], coverage: Optional[np.ndarray] = None
) -> None:
    """Blend a colour into a region, or into each pixel of it by its `coverage`, from 0 to 1."""
    opaque = np.array([[[*rgba[:3], 255]]], np.float32)
    color = convert(opaque, FORMATS["rgba32f"], FORMATS[image._format.colors + "32f"])[0, 0]
    weight: Any = np.float32(rgba[3] / 255)
    where: Any = ...
    if coverage is not None:
        where = np.nonzero(coverage)
        weight = weight * coverage[where][:, None].astype(np.float32)
    with editing(image) as array:
        part = array[region]
        if coverage is None and part.size:  # by rows, which NumPy does many times faster
            color = np.tile(color, (part.shape[1], 1))
        part[where] = as_type(part[where] * (1 - weight) + color * weight, part.dtype)
