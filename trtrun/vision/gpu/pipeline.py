"""A network's CUDA kernels and their memory: uploading frames and pre-processing them."""

import contextlib
import functools
import struct
import threading
import weakref
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.cuda import arrays
from trtrun.cuda.copying import Upload, copy_into
from trtrun.cuda.device import Device, Stream
from trtrun.cuda.kernels import Kernel, Module
from trtrun.media.yuv import Colorimetry, to_rgb_matrix
from trtrun.profiles import TensorInfo, volume
from trtrun.vision.gpu.kernel_modules import load_module
from trtrun.vision.gpu.memory import Buffer, BufferPair
from trtrun.vision.input.crops import Crops
from trtrun.vision.input.frames import RGB, DevicePixels, Frame, Order, packed_strides
from trtrun.vision.input.preprocessing import ImageInput, Placement, Preprocessing

# The values of common.cuh's `TensorType` and `Fault`.
TENSOR_TYPES = {
    np.dtype(name): code
    for code, name in enumerate(("float32", "float16", "uint8", "int32", "int64", "int8", "bool"))
}
NOT_FINITE, BAD_CLASS_ID = 1, 2

# {name of a .cu file: {name of a kernel: the `struct` format of its one argument}}
KernelFiles = Mapping[str, Mapping[str, str]]

PIXELS_FORMAT = "P5q2i"  # common.cuh's `Pixels`
_CROP = struct.Struct("2q6i")  # preprocess.cu's `Crop`
_CHROMA_FORMAT = "2P2q12f2i0P"
_TENSOR_FORMAT = "P5i9f0P"
_PREPROCESS = {
    "preprocess": {
        "preprocess": f"{PIXELS_FORMAT}{_CHROMA_FORMAT}5i{_TENSOR_FORMAT}i",
        "convert_yuv": f"{PIXELS_FORMAT}{_CHROMA_FORMAT}P",
        "preprocess_crops": f"{PIXELS_FORMAT}P{_TENSOR_FORMAT}i",
    }
}
_XAVIER = (7, 2)
_SAMPLE_ROWS_BELOW = 0.6  # of the frame's rows; above it, one plain copy is faster


class _Chroma(NamedTuple):
    """Where a YUV frame's chroma lies on the device."""

    u: int
    v: int
    row_stride: int
    column_stride: int
    halved_rows: bool
    colorimetry: Colorimetry


class FrameBank(BufferPair):
    """The memory for one call's frames. `readers` are the results that still refer to it."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.readers: "weakref.WeakSet[Any]" = weakref.WeakSet()
        self.outputs = Buffer(device.allocate)
        self.converted = Buffer(device.allocate)  # YUV frames as RGB

    def free(self) -> None:
        super().free()
        self.outputs.free()
        self.converted.free()


class KernelPath:
    """Owns one network's kernels and their memory. The device must be active to make it."""

    def __init__(self, device: Device, task_files: KernelFiles) -> None:
        self.device = device
        self.closed = False
        self.kernels: Dict[str, Kernel] = {}
        self.most_banks = 2  # a loop still holds its last result while it asks for the next
        # Overlays of earlier results use a stream of their own, so they never wait for inference.
        self.side_lock = threading.RLock()
        self.side_buffers = BufferPair(device)
        self._workspaces: Dict[int, Workspace] = {}
        with contextlib.ExitStack() as stack:
            for file, layouts in {**_PREPROCESS, **task_files}.items():
                module: Module = load_module(file, device.info)
                stack.callback(module.close)
                for name, layout in layouts.items():
                    self.kernels[name] = module.kernel(name, layout)
            self.side_stream = device.create_stream()
            stack.callback(self.side_stream.close)
            stack.callback(self.side_buffers.free)
            self._resources = stack.pop_all()

    def workspace(self, stream_index: int, stream: Stream) -> "Workspace":
        """The memory for one of the Engine's streams. The caller holds that stream's lock."""
        workspace = self._workspaces.get(stream_index)
        if workspace is None:
            workspace = self._workspaces[stream_index] = Workspace(self, stream)
        return workspace

    def vacate(self, bank: FrameBank) -> None:
        """Move the frames that results still need to the host, so that `bank` can be reused."""
        with self.side_lock:
            for reader in list(bank.readers):
                reader.move_to_host()
            bank.readers.clear()

    def close(self) -> None:
        device = self.device
        with self.side_lock, device.capture_lock, device.active(), self._resources as stack:
            stack.callback(setattr, self, "closed", True)  # once the frames have moved out
            while self._workspaces:
                _, workspace = self._workspaces.popitem()
                stack.callback(workspace.results.free)
                stack.callback(workspace.crop_table.free)
                for buffer in workspace.lendable:
                    stack.callback(buffer.free)
                for bank in workspace.banks:
                    stack.callback(bank.free)
                    stack.callback(self.vacate, bank)


class Workspace:
    """The memory for the calls on one stream. Each call ends by waiting for that stream."""

    def __init__(self, path: KernelPath, stream: Stream) -> None:
        self.path = path
        self.stream = stream
        self.results = BufferPair(path.device)
        self.crop_table = BufferPair(path.device)
        self.banks = [FrameBank(path.device)]  # the last used first
        # Pinned memory that a result may keep, in place of a copy. A Nano or TX2 reads it slowly.
        info = path.device.info
        is_cached = not info.integrated or info.compute_capability >= _XAVIER
        self.lendable = [Buffer(path.device.allocate_host) for _ in range(2 * is_cached)]
        self.pixels: List[DevicePixels] = []  # this call's frames, in banks[0]
        self._chromas: List[Optional[_Chroma]] = []  # where `pixels` holds only luma

    def send_frames(
        self, frames: Sequence[Frame], placements: Sequence[Placement], keep: bool
    ) -> List[bool]:
        """Make the frames readable on the device. Returns for each whether rows were left out.

        For a strong reduction only the rows that the resize reads are uploaded. With `keep`, each
        frame is whole, and in memory that the caller cannot change.
        """
        rows = [None if keep else _rows_to_send(*pair) for pair in zip(frames, placements)]
        self._send(frames, rows, keep)
        if keep:
            self._convert_yuv(frames)
        return [wanted is not None for wanted in rows]

    def send_crops(self, crops: Crops, parts: Sequence[Frame], keep: bool) -> None:
        """Make the crops, which are `parts`, readable on the device with one upload.

        It holds the parts one after another, or the rectangle around them if that is smaller.
        """
        frame, regions = crops.trimmed()
        sizes = [volume(part.shape) for part in parts]
        if frame.array is None or sum(sizes) >= volume(frame.shape):
            self._send([frame], [None], keep)
            self._convert_yuv([frame])
            self.pixels = [self.pixels[0].crop(region) for region in regions]
            return
        self._take_bank()
        pinned, address, upload = self._staging(0, sum(sizes))
        offset, self.pixels = 0, []
        for (shape, order, array, _, _), nbytes in zip(parts, sizes):
            assert array is not None
            copy_into(pinned[offset : offset + nbytes].reshape(shape), array)
            self.pixels.append(DevicePixels(address + offset, shape, packed_strides(shape), order))
            offset += nbytes
        if upload:
            self.stream.upload(address, pinned)

    def _take_bank(self) -> None:
        """Make banks[0] one that no result refers to."""
        bank = next((bank for bank in self.banks if not bank.readers), None)
        if bank is None and len(self.banks) < self.path.most_banks:
            bank = FrameBank(self.path.device)
        elif bank is None:
            bank = self.banks[-1]
            self.path.vacate(bank)
        self.banks = [bank, *(other for other in self.banks if other is not bank)]

    def _staging(self, offset: int, total: int) -> Tuple[np.ndarray, int, Optional[Upload]]:
        """The pinned bytes from `offset` to `total`, where kernels read them, and any upload."""
        pinned = self.banks[0].host.reserve(total)
        if self.path.device.info.integrated:
            return pinned.array[offset:total], pinned.address + offset, None
        address = self.banks[0].device.reserve(total).address + offset
        return pinned.array[offset:total], address, Upload(self.stream, address)

    def _send(
        self, frames: Sequence[Frame], rows: Sequence[Optional[np.ndarray]], keep: bool
    ) -> None:
        self._take_bank()
        parts = [_parts_to_send(frame, wanted, keep) for frame, wanted in zip(frames, rows)]
        self.pixels, self._chromas = [], []
        offset, total = 0, sum(_bytes_to_hold(*part) for some in parts for part in some)
        for frame, some in zip(frames, parts):
            sent = []
            for plane, wanted, is_kept in some:
                if plane.array is None:
                    sent.append(self._use_device_frame(plane, offset, total, is_kept))
                else:
                    sent.append(self._upload(plane.array, plane.order, wanted, offset, total))
                offset += _bytes_to_hold(plane, wanted, is_kept)
            self.pixels.append(sent[0])
            self._chromas.append(_find_chroma(sent, frame.yuv.colorimetry) if frame.yuv else None)

    def _convert_yuv(self, frames: Sequence[Frame]) -> None:
        """Make RGB of the YUV frames that were just sent, for kernels that read nothing else."""
        total = sum(3 * volume(x.shape[:2]) for x, yuv in zip(self.pixels, self._chromas) if yuv)
        offset = 0
        for index, (frame, luma, chroma) in enumerate(zip(frames, self.pixels, self._chromas)):
            if frame.yuv:
                shape, (top, left) = (*luma.shape[:2], 3), frame.yuv.origin
                address = self.banks[0].converted.reserve(total).address + offset
                fields = (*pixel_fields(luma, False, shape[:2]), *_chroma_fields(chroma, False))
                self.path.kernels["convert_yuv"].launch(self.stream, *shape[:2], *fields, address)
                rgb = DevicePixels(address, shape, packed_strides(shape), RGB)
                region = (left, top, left + frame.shape[1], top + frame.shape[0])
                self.pixels[index], self._chromas[index] = rgb.crop(region), None
                offset += volume(shape)

    def keep_output(self, address: int, nbytes: int) -> int:
        """Queue a copy of an output that lasts as long as this call's frames. Gives its address."""
        kept = self.banks[0].outputs.reserve(nbytes).address
        self.stream.copy(kept, address, nbytes)
        return kept

    def _upload(
        self, array: np.ndarray, order: Order, rows: Optional[np.ndarray], offset: int, total: int
    ) -> DevicePixels:
        shape = array.shape if rows is None else (len(rows), *array.shape[1:])
        pinned, address, upload = self._staging(offset, total)
        copy_into(pinned[: volume(shape)].reshape(shape), array, upload, rows)
        return DevicePixels(address, shape, packed_strides(shape), order)

    def _use_device_frame(self, frame: Frame, offset: int, total: int, keep: bool) -> DevicePixels:
        assert frame.view is not None
        arrays.wait_for_producer(frame.view, self.stream)
        pixels = frame.on_device()
        if not keep:
            return pixels
        lowest, nbytes = pixels.span()
        address = self.banks[0].device.reserve(total).address + offset
        self.stream.copy(address, lowest, nbytes)
        return pixels._replace(address=address + pixels.address - lowest)

    def write_input(
        self,
        tensor: TensorInfo,
        address: int,
        image: ImageInput,
        steps: Preprocessing,
        placements: Sequence[Placement],
        sampled: Optional[Sequence[bool]],
    ) -> None:
        """Queue the kernel that fills the input. The last frame also pads a short batch.

        `sampled` is the result of `send_frames`, or None after `send_crops`.
        """
        count, (height, width) = tensor.shape[0], image.size(tensor.shape)
        layout = (TENSOR_TYPES[tensor.dtype], image.channels, image.channels_last, height, width)
        target = (address, *layout, *_normalisation(steps))
        swap = steps.channels == "bgr" and image.channels == 3
        indices = [min(position, len(placements) - 1) for position in range(count)]
        if sampled is None:
            frame = pixel_fields(self.pixels[0], swap, placements[0].frame)
            fields = (*frame, self._send_crop_table(placements, indices), *target, count)
            self.path.kernels["preprocess_crops"].launch(
                self.stream, height, count * width, *fields
            )
            return
        for position, index in enumerate(indices):
            placement = placements[index]
            # The frame's own width, as a row of YUY2 holds an even count of pixels.
            frame = pixel_fields(self.pixels[index], swap, placement.frame)
            chroma = _chroma_fields(self._chromas[index], swap)
            fields = (*frame, *chroma, *placement[2:], sampled[index], *target, position)
            self.path.kernels["preprocess"].launch(self.stream, height, width, *fields)

    def _send_crop_table(self, placements: Sequence[Placement], indices: Sequence[int]) -> int:
        """Upload a `Crop` for each index, counted from the first crop. Gives their address."""
        first = self.pixels[0].address
        rows = [
            _CROP.pack(crop.address - first, crop.strides[0], *placement.frame, *placement[2:])
            for crop, placement in zip(self.pixels, placements)
        ]
        table = np.frombuffer(b"".join(rows[index] for index in indices), np.uint8)
        staged = self.crop_table.host.reserve(len(table)).array[: len(table)]
        address = self.crop_table.device.reserve(len(table)).address
        staged[...] = table
        self.stream.upload(address, staged)
        return address


def pixel_fields(pixels: DevicePixels, swap: bool, size: Sequence[int]) -> Tuple[int, ...]:
    """The fields of common.cuh's `Pixels`, with its channels as RGB, or with `swap` as BGR."""
    row, column, channel = pixels.strides
    first, second, third = pixels.order[::-1] if swap else pixels.order
    offsets = (first * channel, second * channel, third * channel)
    return (pixels.address, row, column, *offsets, *size)


def _find_chroma(planes: Sequence[DevicePixels], colorimetry: Colorimetry) -> _Chroma:
    address, _, (row, column, byte), _ = planes[-1]
    if len(planes) == 1:  # YUY2
        return _Chroma(address + byte, address + byte + column, row, 2 * column, False, colorimetry)
    u, v = (address, address + byte) if len(planes) == 2 else (planes[1].address, address)
    return _Chroma(u, v, row, column, True, colorimetry)


@functools.lru_cache(maxsize=32)
def _chroma_fields(chroma: Optional[_Chroma], swap: bool) -> Tuple[Any, ...]:
    """The fields of preprocess.cu's `Chroma`."""
    if chroma is None:
        return (0,) * 18
    matrix = to_rgb_matrix(chroma.colorimetry)[:: -1 if swap else 1]
    return (*chroma[:4], *matrix.ravel().tolist(), chroma.colorimetry.black, chroma.halved_rows)


@functools.lru_cache(maxsize=32)
def _normalisation(steps: Preprocessing) -> Tuple[float, ...]:
    columns = (steps.mean, tuple(1 / std for std in steps.std), steps.pad)
    return tuple(value for column in columns for value in (column * 3)[:3])


def _rows_to_send(frame: Frame, placement: Placement) -> Optional[np.ndarray]:
    first = frame.yuv.planes[0] if frame.yuv else frame
    if first.array is None or 2 * placement.height > _SAMPLE_ROWS_BELOW * frame.shape[0]:
        return None
    return sampled_rows(frame.shape[0], placement.height)


@functools.lru_cache(maxsize=32)
def sampled_rows(source_height: int, height: int) -> np.ndarray:
    """The two rows that a bilinear reduction reads for each row that it writes."""
    first = ((2 * np.arange(height) + 1) * source_height - height) // (2 * height)
    return np.stack([first, first + 1], axis=1).ravel()


def _parts_to_send(
    frame: Frame, rows: Optional[np.ndarray], keep: bool
) -> List[Tuple[Frame, Optional[np.ndarray], bool]]:
    """Each plane, its rows and whether to keep it. Of YUV, only the converted picture is kept."""
    if not frame.yuv:
        return [(frame, rows, keep)]
    luma, *chroma = frame.yuv.planes
    return [(luma, rows, False), *((plane, None, False) for plane in chroma)]


def _bytes_to_hold(frame: Frame, rows: Optional[np.ndarray], keep: bool) -> int:
    height, width, channels = frame.shape
    if frame.array is None:
        nbytes = frame.on_device().span()[1] if keep else 0
    else:
        nbytes = (height if rows is None else len(rows)) * width * channels
    return -(-nbytes // 256) * 256
