"""The caller's images, checked and described, wherever their pixels are."""

import contextlib
from typing import Any, List, NamedTuple, Optional, Tuple

import numpy as np

from trtrun.cuda import arrays, open_gpu
from trtrun.cuda.device import Stream
from trtrun.errors import InputError
from trtrun.media import opencv
from trtrun.media.image_decoding import MAX_SIDE
from trtrun.profiles import Shape, format_shape
from trtrun.support.checks import option_error

Order = Tuple[int, int, int]  # the channels that hold red, green and blue
Region = Tuple[int, int, int, int]  # whole pixels: left, top, right, bottom

# name: (channels, order)
PIXEL_FORMATS = {
    "rgb": (3, (0, 1, 2)),
    "bgr": (3, (2, 1, 0)),
    "rgba": (4, (0, 1, 2)),
    "bgra": (4, (2, 1, 0)),
    "gray": (1, (0, 0, 0)),
}
_JETSON_UTILS_FORMATS = {name + "8": name for name in PIXEL_FORMATS}


class DevicePixels(NamedTuple):
    """A uint8 image in device memory."""

    address: int
    shape: Shape  # height, width, channels
    strides: Shape
    order: Order

    def span(self) -> Tuple[int, int]:
        """The lowest address of any pixel, and the bytes from there to the highest."""
        reaches = [(dim - 1) * stride for dim, stride in zip(self.shape, self.strides)]
        lowest = self.address + sum(reach for reach in reaches if reach < 0)
        return lowest, sum(map(abs, reaches)) + 1

    def crop(self, region: Region) -> "DevicePixels":
        left, top, right, bottom = region
        address = self.address + top * self.strides[0] + left * self.strides[1]
        shape = (bottom - top, right - left, self.shape[2])
        return DevicePixels(address, shape, self.strides, self.order)

    def download(self, stream: Stream) -> np.ndarray:
        lowest, nbytes = self.span()
        data = np.empty(nbytes, np.uint8)
        stream.download(data, lowest)
        stream.synchronize()
        return np.ndarray(self.shape, np.uint8, data.data, self.address - lowest, self.strides)


class Frame(NamedTuple):
    """One image. Its pixels are in `array`, or in `view` when they are on the device."""

    shape: Shape  # height, width, channels
    order: Order
    array: Optional[np.ndarray]
    view: Optional[arrays.DeviceView]

    def on_device(self) -> DevicePixels:
        assert self.view is not None
        strides = self.view.strides or packed_strides(self.shape)
        return DevicePixels(self.view.address, self.shape, (*strides, 1)[:3], self.order)

    def on_host(self) -> np.ndarray:
        if self.array is not None:
            return self.array
        assert self.view is not None
        device = open_gpu()
        with device.active(), contextlib.closing(device.create_stream()) as stream:
            arrays.wait_for_producer(self.view, stream)
            return self.on_device().download(stream)

    def crop(self, region: Region) -> "Frame":
        """A part of the frame, which shares its pixels."""
        if self.array is not None:
            left, top, right, bottom = region
            part = self.array[top:bottom, left:right]
            return Frame(part.shape, self.order, part, None)
        assert self.view is not None
        address, shape, strides, _ = self.on_device().crop(region)
        view = self.view._replace(address=address, shape=shape, strides=strides)
        return Frame(shape, self.order, None, view)

    def to_rgb(self) -> np.ndarray:
        return to_rgb(self.on_host(), self.order)


def packed_strides(shape: Shape) -> Shape:
    return (shape[1] * shape[2], shape[2], 1)


def to_rgb(pixels: np.ndarray, order: Order) -> np.ndarray:
    """A new HxWx3 RGB array."""
    channels, is_reversed = pixels.shape[2], order[0] == 2
    if channels == 3 and not is_reversed:
        return pixels.copy()
    cv2 = opencv.load()
    if channels == 1:
        return opencv.convert_color(pixels, cv2.COLOR_GRAY2RGB)
    if channels == 3:
        return opencv.convert_color(pixels, cv2.COLOR_BGR2RGB)
    return opencv.convert_color(pixels, cv2.COLOR_BGRA2RGB if is_reversed else cv2.COLOR_RGBA2RGB)


def read_frames(
    images: Any, pixel_format: Optional[str], prefer_device: bool
) -> Tuple[List[Frame], bool]:
    """The frames of one image or of a list, and whether it was a list."""
    if isinstance(images, (list, tuple)):
        return [
            read_frame(image, pixel_format, prefer_device, f"image {index} of the list")
            for index, image in enumerate(images)
        ], True
    return [read_frame(images, pixel_format, prefer_device)], False


def read_frame(
    image: Any, pixel_format: Optional[str], prefer_device: bool = False, name: str = "the image"
) -> Frame:
    """Check and describe an image. `prefer_device` decides if both CPU and GPU can read it."""
    array = view = None
    if isinstance(image, np.ndarray):
        array = image
    else:
        if pixel_format is None:
            pixel_format = _JETSON_UTILS_FORMATS.get(str(getattr(image, "format", None)))
        on_host = hasattr(image, "__array_interface__")
        if (prefer_device or not on_host) and hasattr(image, "__cuda_array_interface__"):
            view = arrays.read_interface(image, name)
        elif on_host or hasattr(image, "__array__"):
            array = np.asarray(image)
        else:
            raise _not_an_image(image, name)
    pixels: Any = array if view is None else view
    shape = pixels.shape if len(pixels.shape) != 2 else (*pixels.shape, 1)
    order = _check(shape, pixels.dtype, "rgb" if pixel_format is None else pixel_format, name)
    if array is not None:
        if array.ndim == 2:
            array = array[:, :, None]
        elif array.strides[2] < 0 and shape[2] == 3:
            # `bgr[..., ::-1]` copies many times slower than the array that it is a view of.
            array, order = array[:, :, ::-1], (order[2], order[1], order[0])
    return Frame(shape, order, array, view)


def _check(shape: Shape, dtype: np.dtype, pixel_format: str, name: str) -> Order:
    if not isinstance(pixel_format, str) or pixel_format not in PIXEL_FORMATS:
        raise option_error(pixel_format, "pixel_format", f"one of: {', '.join(PIXEL_FORMATS)}")
    channels, order = PIXEL_FORMATS[pixel_format]
    if len(shape) != 3 or shape[2] != channels:
        raise InputError(
            f"{name} is {format_shape(shape)}, but {pixel_format} pixels are "
            f"height x width x {channels}.{_shape_hint(shape)}"
        )
    if dtype != np.uint8:
        raise InputError(
            f"{name} is {dtype}, but it takes uint8 pixels from 0 to 255. Scale it to that range "
            "and convert it with .astype('uint8'); the network does its own normalising."
        )
    if not (0 < shape[0] <= MAX_SIDE and 0 < shape[1] <= MAX_SIDE):
        raise InputError(f"{name} is {format_shape(shape)}, but each side takes 1 to {MAX_SIDE}.")
    return order


def _shape_hint(shape: Shape) -> str:
    if len(shape) == 4:
        return " For several images, pass a list of them."
    if len(shape) != 3:
        return ""
    fits = [repr(name) for name, (channels, _) in PIXEL_FORMATS.items() if channels == shape[2]]
    if fits:
        return f" Pass pixel_format={' or '.join(fits)}."
    return " It looks channels-first: pass image.transpose(1, 2, 0)." if shape[0] <= 4 else ""


def _not_an_image(image: Any, name: str) -> InputError:
    hint = ""
    if image is None:
        hint = " cv2.imread gives None for a file that it cannot read."
    elif isinstance(image, str) or hasattr(image, "__fspath__"):
        hint = " Read a file with trtrun.vision.load_image(path)."
    return InputError(
        f"{name} is of type {type(image).__name__}, but it takes a uint8 NumPy array or an array "
        f"with __cuda_array_interface__.{hint}"
    )
