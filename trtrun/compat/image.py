"""`cudaImage`: making one, and getting pixels into it and out of it."""

import contextlib
import numbers
from types import SimpleNamespace
from typing import Any, Dict, Iterator, Optional, Tuple

import numpy as np

from trtrun.compat.formats import FORMATS, RGB8, Format, convert, find_format
from trtrun.compat.memory import MOST_BYTES, Recycler, cudaMemory, describe
from trtrun.errors import InputError
from trtrun.media import opencv
from trtrun.media.image_decoding import MAX_SIDE
from trtrun.profiles import volume
from trtrun.support.checks import check_count, check_number, option_error
from trtrun.support.units import format_bytes


class cudaImage(cudaMemory):
    """An image in memory that the CPU and the GPU both reach. A new one is black.

    `like` gives the size and format of another image. `ptr` wraps another library's GPU memory.
    """

    def __init__(
        self,
        width: float = 0,
        height: float = 0,
        format: Optional[str] = None,
        timestamp: int = 0,
        mapped: Any = None,
        freeOnDelete: Any = True,
        ptr: int = 0,
        like: Optional["cudaImage"] = None,
    ) -> None:
        if like is not None:
            like = checked(like, "like")
            width, height = width or like.width, height or like.height
            format = format or like.format
        size = self._lay_out(width, height, find_format(format or "rgb8"), timestamp)
        if ptr:
            self._borrow(ptr, size, mapped)
        else:
            super().__init__(size, mapped is None or mapped, freeOnDelete)

    def _lay_out(self, width: float, height: float, format: Format, timestamp: int) -> int:
        """Set the attributes, and return the size in bytes."""
        self.width = int(check_number(width, "width", 1, MAX_SIDE))
        self.height = int(check_number(height, "height", 1, MAX_SIDE))
        self.format, self.channels, self.timestamp = format.name, format.channels, timestamp
        self.shape = (self.height, self.width, self.channels)
        self._format, self._array_shape = format, format.array_shape(self.height, self.width)
        size = volume(self._array_shape) * np.dtype(format.dtype).itemsize
        if size > MOST_BYTES:
            raise InputError(
                f"a {self.width}x{self.height} {self.format} image is {format_bytes(size)}, but "
                "the limit is 2 GiB."
            )
        return size

    def _shaped(self, data: np.ndarray) -> np.ndarray:
        return data.view(self._format.dtype).reshape(self._array_shape)

    def _interface(self, address: int) -> Dict[str, Any]:
        typestr = np.dtype(self._format.dtype).str
        data = (address, False)
        return {"version": 3, "shape": self._array_shape, "typestr": typestr, "data": data}

    @property
    def __array_interface__(self) -> Dict[str, Any]:
        return self._interface(self._view().ctypes.data)

    @property
    def __cuda_array_interface__(self) -> Dict[str, Any]:
        if not self._device.has_device_arrays:
            raise AttributeError("there is no GPU, so a cudaImage has no __cuda_array_interface__.")
        return self._interface(self.ptr)

    def __len__(self) -> int:
        return self.width * self.height

    def __getitem__(self, key: Any) -> Any:
        """A channel's value or a pixel's tuple, at [y, x, channel], [y, x] or [y * width + x]."""
        index = self._index(key)
        values = pixels(self)[index].ravel().tolist()
        return values[0] if len(values) == 1 else tuple(values)

    def __setitem__(self, key: Any, value: Any) -> None:
        index, values = self._index(key), np.array(value, np.float32, ndmin=1)
        with editing(self) as array:
            if values.shape not in ((1,), array[index].shape):
                raise option_error(value, "the value", "one number, or one for each channel")
            array[index] = values if array.dtype.kind == "f" else np.clip(values, 0, 255)

    def _index(self, key: Any) -> Tuple[Any, ...]:
        parts = key if isinstance(key, tuple) else (key,)
        if not 1 <= len(parts) <= 3 or not all(isinstance(x, numbers.Integral) for x in parts):
            raise TypeError(
                f"a cudaImage's index is [y, x] or [y, x, channel], not {key!r:.100}. For slices, "
                "use cudaToNumpy(image)."
            )
        plain(self, "an indexed image")
        if len(parts) == 1:
            return divmod(range(len(self))[parts[0]], self.width)
        if len(parts) == 2:
            return parts
        channel = range(self.channels)[parts[2]]
        return (*parts[:2], slice(channel, channel + 1))

    def __repr__(self) -> str:
        names = ("size", "width", "height", "channels", "format", "mapped", "freeOnDelete")
        fields = {name: getattr(self, name) for name in names}
        seconds = f"{self.timestamp / 1e9:f}"
        return describe("cudaImage", ptr=hex(self._address), **fields, timestamp=seconds)


def checked(image: Any, name: str) -> cudaImage:
    if not isinstance(image, cudaImage):
        hint = ""
        if isinstance(image, np.ndarray):
            hint = " Convert it with cudaFromNumpy."
        elif image is None:
            hint = " Capture gives None after a time-out."
        raise InputError(
            f"{name} is of type {type(image).__name__}, but it takes a cudaImage.{hint}"
        )
    return image


def as_image(image: Any, width: int, height: int, format: str) -> cudaImage:
    """Older programs pass a bare `cudaMemory`, and its size and format beside it."""
    if isinstance(image, cudaImage) or not isinstance(image, cudaMemory):
        return checked(image, "image")
    view = cudaImage.__new__(cudaImage)
    size = view._lay_out(width, height, find_format(format), 0)
    if size > image.size:
        raise InputError(f"{width}x{height} {format} pixels do not fit in {image.size} bytes.")
    view._adopt((image._device, image._address, image._read()[:size]))
    return view


def plain(image: Any, name: str) -> cudaImage:
    if not checked(image, name)._format.is_plain:
        raise InputError(
            f"{name} is {image.format}, but it takes an RGB, BGR or gray format. Convert it with "
            "cudaConvertColor."
        )
    return image


def check_alike(first: cudaImage, second: cudaImage, *attributes: str) -> None:
    for name in attributes:
        ours, theirs = getattr(first, name), getattr(second, name)
        if ours != theirs:
            raise InputError(f"the input's {name} is {ours}, but the output's is {theirs}.")


def pixels(image: cudaImage, format: Optional[Format] = None) -> np.ndarray:
    """The image's array, for reading; or a copy, if another `format` is asked for."""
    return convert(image._shaped(image._read()), image._format, format or image._format)


@contextlib.contextmanager
def editing(image: cudaImage) -> Iterator[np.ndarray]:
    yield pixels(image)
    image._flush()


@contextlib.contextmanager
def editing_as_rgb(image: cudaImage) -> Iterator[np.ndarray]:
    """An RGB picture to draw on. The pixels that are left alone keep their alpha and fractions."""
    with editing(image) as array:
        if image._format == RGB8:
            yield array
            return
        before = convert(array, image._format, RGB8)
        after = before.copy()
        yield after
        differs = (before ^ after).transpose(2, 0, 1)
        cv2, changed = opencv.load(), differs[0] | differs[1] | differs[2]
        left, top, width, height = cv2.boundingRect(changed)
        if width:
            box = np.s_[top : top + height, left : left + width]
            drawn = convert(after[box], RGB8, image._format)
            array[box] = np.atleast_3d(cv2.copyTo(drawn, changed[box], array[box].copy()))


def fill(image: cudaImage, values: np.ndarray, format: Format = RGB8) -> None:
    """Replace the image's pixels with `values`, which are in `format`."""
    with editing(image) as array:
        array[...] = convert(np.atleast_3d(values), format, image._format)


def copy_of(
    values: np.ndarray,
    source: Format,
    target: Format,
    timestamp: int = 0,
    recycler: Optional[Recycler] = None,
) -> cudaImage:
    """A new image in the `target` format."""
    image = cudaImage.__new__(cudaImage)
    size = image._lay_out(values.shape[1], values.shape[0], target, timestamp)
    image._adopt((recycler or Recycler()).take(size))
    fill(image, values, source)
    return image


def for_network(image: Any) -> Dict[str, Any]:
    """The `image` and `pixel_format` to give a network. On a Jetson it reads them in place."""
    format = checked(image, "image")._format
    if not format.is_plain or format.dtype is not np.uint8:
        format = FORMATS[format.colors + "8"] if format.is_plain else RGB8
        return {"image": pixels(image, format), "pixel_format": format.colors}
    frame: Any = pixels(image)
    # A GPU with memory of its own would read mapped memory over PCIe.
    if image._device.has_device_arrays and image._device.info.integrated:
        frame = SimpleNamespace(
            __array_interface__=frame.__array_interface__,
            __cuda_array_interface__=image._interface(image._address),
            owner=frame,
        )
    return {"image": frame, "pixel_format": format.colors}


def for_viewer(image: cudaImage, brightest: float = 255) -> np.ndarray:
    """A uint8 RGB, RGBA or gray array. `brightest` is a float image's value for white."""
    format = checked(image, "image")._format
    target = FORMATS[{1: "gray8", 4: "rgba8"}.get(image.channels * format.is_plain, "rgb8")]
    if format.dtype is np.uint8 or brightest == 255:
        return pixels(image, target)
    return convert(pixels(image) * np.float32(255 / brightest), format, target)


def cudaAllocMapped(
    size: int = 0,
    width: float = 0,
    height: float = 0,
    format: Optional[str] = None,
    timestamp: int = 0,
    like: Optional[cudaMemory] = None,
    clear: bool = True,
) -> cudaMemory:
    """A black `cudaImage`, or with only `size` a `cudaMemory`."""
    if isinstance(like, cudaMemory) and not isinstance(like, cudaImage):
        return cudaMemory(like.size)
    if like is not None:
        timestamp = checked(like, "like").timestamp
    elif size and not (width or height):
        return cudaMemory(size)
    return cudaImage(width, height, format, timestamp, like=like)


def cudaMalloc(*arguments: Any, **options: Any) -> cudaMemory:
    """As `cudaAllocMapped`: although it says that it is not mapped, the CPU reaches it too."""
    memory = cudaAllocMapped(*arguments, **options)
    memory.mapped = False
    return memory


def cudaToNumpy(array: cudaMemory, width: int = 0, height: int = 1, depth: int = 1) -> np.ndarray:
    """A view of the memory. The sizes are for a `cudaMemory`, which is taken to hold floats."""
    if isinstance(array, cudaImage) or not isinstance(array, cudaMemory):
        image = checked(array, "array")
        is_yuv = image.channels == 3 and not image._format.is_plain
        return image._view().reshape(1, 1, -1) if is_yuv else image._shaped(image._view())
    shape = (
        check_count(height, "height"),
        check_count(width, "width"),
        check_count(depth, "depth"),
    )
    if 4 * volume(shape) > array.size:
        raise InputError(f"{shape} floats do not fit in this cudaMemory's {array.size} bytes.")
    return array._view()[: 4 * volume(shape)].view(np.float32).reshape(shape)


def cudaFromNumpy(array: Any, isBGR: Any = False, timestamp: int = 0) -> cudaImage:
    """A copy of an array: in an 8-bit format for uint8, and otherwise in a float one."""
    values = np.asarray(array)
    if values.ndim < 3:
        values = np.atleast_2d(values)[:, :, None]
    if values.ndim != 3 or values.shape[2] not in (1, 3, 4) or values.dtype.kind not in "buif":
        raise InputError(
            f"the array is {values.dtype} with shape {values.shape}, but it takes numbers with "
            "shape (height, width), or (height, width, channels) with 1, 3 or 4 channels."
        )
    order = "bgr" if isBGR else "rgb"
    colors = {1: "gray", 3: order, 4: order + "a"}[values.shape[2]]
    format = FORMATS[colors + ("8" if values.dtype == np.uint8 else "32f")]
    return copy_of(values, format, format, timestamp)
