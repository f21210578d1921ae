"""Copying, converting, resizing and combining images. The CPU does it, in place."""

from typing import Any, List, Optional, Tuple

import numpy as np

from trtrun.compat.formats import as_type
from trtrun.compat.image import (
    check_alike,
    checked,
    cudaAllocMapped,
    cudaImage,
    editing,
    fill,
    pixels,
    plain,
)
from trtrun.compat.memory import cudaMemory
from trtrun.errors import InputError
from trtrun.media import opencv
from trtrun.support.checks import check_choice, option_error
from trtrun.vision.options import finite_numbers

FILTERS = ("point", "linear")


def cudaMemcpy(
    dst: Optional[cudaMemory] = None,
    src: Optional[cudaMemory] = None,
    mapped: bool = True,
    stream: int = 0,
) -> Optional[cudaMemory]:
    """Copy `src` into `dst`. Given only one of them, return a copy of it."""
    if src is None:
        dst, src = None, dst
    source = _memory(src, "src")
    if dst is None:
        copy = cudaAllocMapped(like=source)
        cudaMemcpy(copy, source)
        return copy
    if _memory(dst, "dst").size != source.size:
        raise InputError(f"src has {source.size} bytes, but dst has {dst.size}.")
    dst._read()[...] = source._read()
    dst._flush()
    if isinstance(dst, cudaImage) and isinstance(source, cudaImage):
        dst.timestamp = source.timestamp
    return None


def cudaConvertColor(input: cudaImage, output: cudaImage, stream: int = 0) -> None:
    check_alike(checked(input, "input"), checked(output, "output"), "width", "height")
    fill(output, pixels(input), input._format)
    output.timestamp = input.timestamp


def cudaResize(input: cudaImage, output: cudaImage, filter: str = "point", stream: int = 0) -> None:
    check_alike(plain(input, "input"), checked(output, "output"), "format")
    fill(output, resized(pixels(input), output, filter), output._format)
    output.timestamp = input.timestamp


def cudaCrop(input: cudaImage, output: cudaImage, roi: Any, stream: int = 0) -> None:
    """`roi` is (left, top, right, bottom)."""
    check_alike(plain(input, "input"), checked(output, "output"), "format")
    left, top, right, bottom = map(int, numbers(roi, "roi", 4))
    if not (0 <= left < right <= input.width and 0 <= top < bottom <= input.height):
        raise option_error(roi, "roi", f"a rectangle within {input.width}x{input.height}")
    # Programs round the rectangle and the output's size apart, so the two may differ by one.
    if max(abs(right - left - output.width), abs(bottom - top - output.height)) > 1:
        raise option_error(roi, "roi", f"the output's size, {output.width}x{output.height}")
    part = pixels(input)[top : top + output.height, left : left + output.width]
    if part.shape != output.shape:
        lacking = [(0, wanted - there) for wanted, there in zip(output.shape, part.shape)]
        part = np.pad(part, lacking, "edge")
    fill(output, part, output._format)
    output.timestamp = input.timestamp


def cudaNormalize(
    input: cudaImage, inputRange: Any, output: cudaImage, outputRange: Any, stream: int = 0
) -> None:
    """Map each channel's values from one (low, high) range to the other."""
    check_alike(plain(input, "input"), checked(output, "output"), "width", "height", "format")
    low, high = numbers(inputRange, "inputRange", 2)
    first, last = numbers(outputRange, "outputRange", 2)
    if low == high:
        raise option_error(inputRange, "inputRange", "two different numbers")
    values = (pixels(input) - np.float32(low)) * np.float32((last - first) / (high - low)) + first
    fill(output, as_type(values, output._format.dtype), output._format)
    output.timestamp = input.timestamp


def cudaOverlay(
    input: cudaImage, output: cudaImage, x: float = 0, y: float = 0, stream: int = 0
) -> None:
    """Put `input` on `output` with its top left corner at (x, y), blended if it has alpha."""
    check_alike(plain(input, "input"), checked(output, "output"), "format")
    left, top = map(int, numbers((x, y), "(x, y)", 2))
    inner, outer = overlap(output, left, top, input.width, input.height)
    above = pixels(input)[inner]
    with editing(output) as array:
        if input.channels == 4 and above.size:
            alpha = above[:, :, 3]
            above = opencv.load().add(weighted(above, alpha), weighted(array[outer], 255 - alpha))
            above[:, :, 3] = 255
        array[outer] = above


def weighted(values: np.ndarray, opacities: np.ndarray) -> np.ndarray:
    """A new array of each pixel times its opacity, which runs from 0 to 255."""
    cv2, (height, width, channels) = opencv.load(), values.shape
    factors = cv2.merge([np.ascontiguousarray(as_type(opacities, values.dtype))] * channels)
    rows = (each.reshape(height, width * channels) for each in (values, factors))
    return cv2.multiply(*rows, scale=1 / 255).reshape(values.shape)


def overlap(image: cudaImage, left: int, top: int, width: int, height: int) -> Tuple[Any, Any]:
    """The part of a rectangle that lies on the image, as an index into each of the two."""
    inner, outer = [], []
    for start, length, limit in (top, height, image.height), (left, width, image.width):
        first = max(start, 0)
        count = max(0, min(start + length, limit) - first)
        inner.append(slice(first - start, first - start + count))
        outer.append(slice(first, first + count))
    return tuple(inner), tuple(outer)


def resized(values: np.ndarray, like: cudaImage, filter: str) -> np.ndarray:
    """`values` at the size of the image `like`."""
    is_linear = check_choice(filter, "filter", FILTERS) == "linear"
    if values.shape[:2] == like.shape[:2]:
        return values
    if is_linear:
        return opencv.resize(values, (like.width, like.height))
    rows, columns = (
        np.arange(wanted) * there // wanted for wanted, there in zip(like.shape[:2], values.shape)
    )
    return values.take(rows, axis=0).take(columns, axis=1)


def result_image(input: cudaImage, output: Optional[cudaImage]) -> cudaImage:
    """The image that a call changes: `input` itself, or else `output` as a copy of it."""
    plain(input, "input")
    if output is None or output is input:
        return input
    check_alike(input, checked(output, "output"), "width", "height", "format")
    cudaMemcpy(output, input)
    return output


def numbers(value: Any, name: str, count: int) -> List[float]:
    values = finite_numbers(value)
    if len(values) != count:
        raise option_error(value, name, f"{count} numbers" if count > 1 else "a number")
    return values


def _memory(value: Any, name: str) -> cudaMemory:
    return value if isinstance(value, cudaMemory) else checked(value, name)
