"""How a frame becomes the network's input, and the OpenCV way of doing it."""

from typing import NamedTuple, Tuple

import numpy as np

from trtrun.errors import ModelError
from trtrun.media import opencv
from trtrun.media.image_decoding import MAX_SIDE
from trtrun.profiles import Shape, TensorInfo, format_shape
from trtrun.vision.input.frames import Frame, to_rgb

Size = Tuple[int, int]  # height, width
PerChannel = Tuple[float, ...]  # one value for each of the model's channels

INPUT_TYPES = tuple(map(np.dtype, ("float32", "float16", "uint8", "int32")))


class ImageInput(NamedTuple):
    """The model's input, read as a batch of images."""

    name: str
    channels: int
    channels_last: bool

    def shape(self, batch: int, size: Size) -> Shape:
        if self.channels_last:
            return (batch, *size, self.channels)
        return (batch, self.channels, *size)

    def size(self, shape: Shape) -> Size:
        return (shape[1], shape[2]) if self.channels_last else (shape[2], shape[3])


def find_layout(tensor: TensorInfo) -> ImageInput:
    shape = tensor.shape
    if tensor.dtype not in INPUT_TYPES:
        raise ModelError(
            f"input '{tensor.name}' is {tensor.dtype}, but an image input is float32, float16, "
            "uint8 or int32. Export the model with one of those, or run it with trtrun.Engine."
        )
    if len(shape) == 4:
        for channels in (3, 1):
            if channels in (shape[1], shape[3]):
                return ImageInput(tensor.name, channels, channels_last=shape[1] != channels)
    raise ModelError(
        f"input '{tensor.name}' is {format_shape(shape)}, but an image input is NxCxHxW or "
        "NxHxWxC, with C fixed at 1 or 3. Run other models with trtrun.Engine."
    )


class Placement(NamedTuple):
    """The rectangle that a frame of size `frame` fills in a network input of size `size`.

    After a centre crop it reaches past the input's edges, so `top` and `left` may be negative.
    """

    frame: Size
    size: Size
    top: int
    left: int
    height: int
    width: int


class Preprocessing(NamedTuple):
    """Resize, pad or crop, order the channels, then (pixel - mean) / std."""

    mean: PerChannel
    std: PerChannel
    channels: str
    resize: str
    letterbox: str
    pad: Tuple[int, ...]
    crop: float  # the share that a centre crop keeps of the side that it cuts less

    def place(self, frame: Size, size: Size) -> Placement:
        (rows, columns), (height, width) = frame, size
        if self.resize == "stretch":
            return Placement(frame, size, 0, 0, height, width)
        if self.resize == "crop":
            height, width = round(height / self.crop), round(width / self.crop)
            # The long side is rounded down, as in torchvision.
            height, width = (
                max(height, rows * width // columns),
                max(width, columns * height // rows),
            )
            height, width = min(height, MAX_SIDE), min(width, MAX_SIDE)
            top, left = -((height - size[0]) // 2), -((width - size[1]) // 2)
            return Placement(frame, size, top, left, height, width)
        centred = self.letterbox == "center"
        whole = round if centred else int  # as Ultralytics and YOLOX do, respectively
        if rows * width > columns * height:
            width = max(1, whole(columns * height / rows))
        else:
            height = max(1, whole(rows * width / columns))
        top, left = ((size[0] - height) // 2, (size[1] - width) // 2) if centred else (0, 0)
        return Placement(frame, size, top, left, height, width)

    def __str__(self) -> str:
        resize = self.resize
        if resize == "letterbox":
            resize += f" ({self.letterbox}, pad {_numbers(self.pad)})"
        elif resize == "crop":
            resize = f"centre crop of {self.crop:.1%}"
        channels = self.channels.upper() if len(self.mean) == 3 else "gray"
        return f"{channels}, {resize}, (pixel - {_numbers(self.mean)}) / {_numbers(self.std)}"


def _numbers(values: PerChannel) -> str:
    if len(set(values)) == 1:
        return f"{values[0]:g}"
    return "[" + ", ".join(f"{value:g}" for value in values) + "]"


def write_input(
    target: np.ndarray, frame: Frame, placement: Placement, steps: Preprocessing
) -> None:
    """Fill `target`, a channels x height x width view of one image of the input."""
    cv2 = opencv.load()
    _, _, top, left, height, width = placement
    resized = opencv.resize(frame.on_host(), (width, height)).reshape(height, width, -1)
    if steps.resize == "crop":
        height, width = placement.size
        resized, top, left = resized[-top : height - top, -left : width - left], 0, 0
    if len(target) == 1:
        planes = [cv2.cvtColor(to_rgb(resized, frame.order), cv2.COLOR_RGB2GRAY)]
    else:
        order = frame.order if steps.channels == "rgb" else frame.order[::-1]
        planes = [resized[:, :, channel] for channel in order]
    for plane, pixels, mean, std, pad in zip(target, planes, steps.mean, steps.std, steps.pad):
        offset, scale = np.float32(mean), np.float32(1 / std)
        if (height, width) != placement.size:
            plane[...] = (np.float32(pad) - offset) * scale
        plane[top : top + height, left : left + width] = (pixels.astype("f") - offset) * scale
