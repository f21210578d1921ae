"""The caller's images, checked and described, wherever their pixels are."""

import contextlib
import re
from typing import Any, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.cuda import arrays, open_gpu
from trtrun.cuda.device import Stream
from trtrun.errors import InputError
from trtrun.media import opencv
from trtrun.media.image_decoding import MAX_SIDE
from trtrun.media.video_frame import PackedImage, VideoFrame, pixels_of
from trtrun.media.yuv import LAYOUTS, MATRICES, Colorimetry, YuvImage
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
RGB = (0, 1, 2)
_YUV_FORMAT = re.compile(f"({'|'.join(LAYOUTS)})(?:-({'|'.join(MATRICES)}))?(-full)?")
_FORMAT_NAMES = (
    f"one of: {', '.join([*PIXEL_FORMATS, *LAYOUTS])}. The last three may go on with -bt709 or "
    "-bt2020, and with -full"
)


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


class Yuv(NamedTuple):
    """The planes of a YUV frame, as in `YuvImage`, but each a `Frame` on the host or the device."""

    layout: str
    planes: Sequence[Any]
    colorimetry: Colorimetry
    origin: Tuple[int, int] = (0, 0)  # of the frame in the planes: a crop may split a chroma sample

    def crop(self, region: Region) -> "Yuv":
        row, column = self.origin
        left, top, right, bottom = (a + b for a, b in zip(region, (column, row) * 2))
        even = (left - left % 2, top - top % 2, right + right % 2, bottom + bottom % 2)
        planes = []
        for plane, (step, _) in zip(self.planes, LAYOUTS[self.layout]):
            x1, y1, x2, y2 = (edge // step for edge in even)
            planes.append(plane.crop((x1, y1, min(x2, plane.shape[1]), min(y2, plane.shape[0]))))
        return self._replace(planes=planes, origin=(top % 2, left % 2))


class Frame(NamedTuple):
    """One image. Its pixels are in `array`, in `view` when they are on the device, or in `yuv`.

    A YUV frame has the shape and the order of the RGB picture that it stands for.
    """

    shape: Shape  # height, width, channels
    order: Order
    array: Optional[np.ndarray]
    view: Optional[arrays.DeviceView]
    yuv: Optional[Yuv] = None

    def on_device(self) -> DevicePixels:
        assert self.view is not None
        strides = self.view.strides or packed_strides(self.shape)
        return DevicePixels(self.view.address, self.shape, (*strides, 1)[:3], self.order)

    def on_host(self) -> np.ndarray:
        if self.array is not None:
            return self.array
        if self.yuv:
            layout, planes, colorimetry, (top, left) = self.yuv
            size = (top + self.shape[0], left + self.shape[1])
            image = YuvImage(layout, [plane.on_host() for plane in planes], size, colorimetry)
            return image.to_rgb()[top:, left:]
        assert self.view is not None
        device = open_gpu()
        with device.active(), contextlib.closing(device.create_stream()) as stream:
            arrays.wait_for_producer(self.view, stream)
            return self.on_device().download(stream)

    def crop(self, region: Region) -> "Frame":
        """A part of the frame, which shares its pixels."""
        left, top, right, bottom = region
        if self.yuv:
            return self._replace(shape=(bottom - top, right - left, 3), yuv=self.yuv.crop(region))
        if self.array is not None:
            part = self.array[top:bottom, left:right]
            return Frame(part.shape, self.order, part, None)
        assert self.view is not None
        address, shape, strides, _ = self.on_device().crop(region)
        view = self.view._replace(address=address, shape=shape, strides=strides)
        return Frame(shape, self.order, None, view)

    def to_rgb(self) -> np.ndarray:
        if self.yuv:
            return np.ascontiguousarray(self.on_host())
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
    if isinstance(image, VideoFrame):
        if pixel_format is not None:
            raise InputError(f"{name} is a source's frame, which needs no pixel_format.")
        image = pixels_of(image)
    if isinstance(image, PackedImage):
        image, pixel_format = image.array, image.layout
    if isinstance(image, YuvImage):
        planes = [Frame(plane.shape, RGB, plane, None) for plane in image.planes]
        _check_sides(image.size, name)
        return Frame(
            (*image.size, 3), RGB, None, None, Yuv(image.layout, planes, image.colorimetry)
        )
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
    yuv = _YUV_FORMAT.fullmatch(pixel_format) if isinstance(pixel_format, str) else None
    if yuv:
        colorimetry = Colorimetry(yuv.group(2) or "bt601", bool(yuv.group(3)))
        _check_yuv(shape, pixels.dtype, yuv.group(1), name)
        whole = Frame(shape, RGB, None if array is None else array.reshape(shape), view)
        return _split_planes(whole, yuv.group(1), colorimetry)
    order = _check(shape, pixels.dtype, "rgb" if pixel_format is None else pixel_format, name)
    if array is not None:
        if array.ndim == 2:
            array = array[:, :, None]
        elif array.strides[2] < 0 and shape[2] == 3:
            # `bgr[..., ::-1]` copies many times slower than the array that it is a view of.
            array, order = array[:, :, ::-1], (order[2], order[1], order[0])
    return Frame(shape, order, array, view)


def _split_planes(whole: Frame, layout: str, colorimetry: Colorimetry) -> Frame:
    """The YUV frame that an array holds in OpenCV's way: 4:2:0 has its chroma below its luma."""
    rows, width, _ = whole.shape
    height = rows if layout == "yuy2" else rows * 2 // 3
    planes = [whole.crop((0, 0, width, height))]
    if layout == "nv12":
        planes.append(_reshaped(whole.crop((0, height, width, rows)), (height // 2, width // 2, 2)))
    elif layout == "i420":
        both = _reshaped(whole.crop((0, height, width, rows)), (height, width // 2, 1))
        planes += [both.crop((0, y, width // 2, y + height // 2)) for y in (0, height // 2)]
    return Frame((height, width, 3), RGB, None, None, Yuv(layout, planes, colorimetry))


def _reshaped(plane: Frame, shape: Shape) -> Frame:
    """A plane's bytes in another shape. They are copied only if no strides can describe that."""
    if plane.view is not None:
        row, column, _ = plane.on_device().strides
        if shape[0] == plane.shape[0] or row == column * plane.shape[1]:
            strides = (row * plane.shape[0] // shape[0], column * shape[2], column)
            return Frame(shape, RGB, None, plane.view._replace(shape=shape, strides=strides))
    return Frame(shape, RGB, plane.on_host().reshape(shape), None)


def _check_yuv(shape: Shape, dtype: np.dtype, layout: str, name: str) -> None:
    if layout == "yuy2":
        fits, form = len(shape) == 3 and shape[2] == 2, "height x width x 2, with an even width"
    else:
        fits = len(shape) == 3 and shape[2] == 1 and shape[0] % 3 == 0
        form = "(height * 3 / 2) x width, with an even height and width"
    if not fits or shape[1] % 2:
        raise InputError(f"{name} is {format_shape(shape)}, but {layout} pixels are {form}.")
    _check_type(dtype, name)
    _check_sides(shape, name)


def _check(shape: Shape, dtype: np.dtype, pixel_format: str, name: str) -> Order:
    if not isinstance(pixel_format, str) or pixel_format not in PIXEL_FORMATS:
        raise option_error(pixel_format, "pixel_format", _FORMAT_NAMES)
    channels, order = PIXEL_FORMATS[pixel_format]
    if len(shape) != 3 or shape[2] != channels:
        raise InputError(
            f"{name} is {format_shape(shape)}, but {pixel_format} pixels are "
            f"height x width x {channels}.{_shape_hint(shape)}"
        )
    _check_type(dtype, name)
    _check_sides(shape, name)
    return order


def _check_type(dtype: np.dtype, name: str) -> None:
    if dtype != np.uint8:
        raise InputError(
            f"{name} is {dtype}, but it takes uint8 pixels from 0 to 255. Scale it to that range "
            "and convert it with .astype('uint8'); the network does its own normalising."
        )


def _check_sides(shape: Shape, name: str) -> None:
    if not (0 < shape[0] <= MAX_SIDE and 0 < shape[1] <= MAX_SIDE):
        raise InputError(f"{name} is {format_shape(shape)}, but each side takes 1 to {MAX_SIDE}.")


def _shape_hint(shape: Shape) -> str:
    if len(shape) == 4:
        return " For several images, pass a list of them."
    if len(shape) != 3:
        return ""
    fits = [repr(name) for name, (channels, _) in PIXEL_FORMATS.items() if channels == shape[2]]
    fits += ["'yuy2'"] * (shape[2] == 2)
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
