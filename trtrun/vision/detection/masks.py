"""Instance masks from coarse planes of logits, in NumPy and with the kernels of masks.cu.

An object's logits are a weighted sum of planes that span the network's input. They are upsampled
bilinearly to the frame inside its box, and the mask is where they are above 0. A row of `mixes`
holds the object's first plane, then its weights.

As in Ultralytics, the planes are first upsampled to a finer grid on which a letterbox's border is
whole steps, and what is left of that is resized. Both at once read three cells along each axis.
"""

from typing import Any, List, NamedTuple, Sequence, Tuple

import numpy as np

from trtrun.profiles import TensorInfo, volume
from trtrun.vision.detection.packed_masks import PackedMask
from trtrun.vision.gpu.pipeline import TENSOR_TYPES
from trtrun.vision.input.preprocessing import Placement
from trtrun.vision.outputs import NotFinite, check_finite
from trtrun.vision.runner import GpuRun

KERNEL_FILES = {"masks": dict.fromkeys(("mix_planes", "pack_masks"), "6P4i" + "4i2f" * 2)}

_AT_ONCE = 64  # masks, which bounds the memory; each further lot costs another wait
_FLAG_BYTES = 4

Edges = Sequence[Sequence[float]]  # each object's left, top, right and bottom in the frame


class _Axis(NamedTuple):
    """From a frame's pixels to the planes' cells, as in masks.cu."""

    cells: int
    steps: int  # of the finer grid, in each cell
    first: int  # and `last`: the steps that the frame lies in
    last: int
    scale: float  # and `offset`: from a pixel's centre to its place on the finer grid
    offset: float


def masks_on_host(
    planes: Any, placement: Placement, mixes: np.ndarray, edges: Edges
) -> List[PackedMask]:
    """The masks of objects with these `edges`, from an array of `planes`."""
    masks = []
    rows, columns = _axes(planes.shape, placement)
    for mix, (top, left, height, width) in zip(mixes, _pixels(edges).tolist()):
        logits = np.zeros((height, width), np.float32)
        if logits.size:
            across, down = _spans(columns, left, width), _spans(rows, top, height)
            chosen = planes[int(mix[0]) :][: len(mix) - 1, down[0], across[0]]
            with np.errstate(invalid="ignore", over="ignore"):
                coarse = np.tensordot(mix[1:], chosen.astype(np.float32), 1)
            check_finite(np.abs(coarse))
            logits = _upsample(_upsample(coarse.T, *across[1:]).T.copy(), *down[1:])
        bits = np.packbits(logits > 0, axis=1)
        masks.append(PackedMask(placement.frame, top, left, width, bits))
    return masks


def masks_on_gpu(
    planes: Any, run: GpuRun, image: int, mixes: np.ndarray, edges: Edges
) -> List[PackedMask]:
    """The masks of the run's `image`th frame, from its output `planes`. It waits for them."""
    masks = []
    for first in range(0, len(mixes), _AT_ONCE):
        lot = slice(first, first + _AT_ONCE)
        masks += _run_kernels(run, image, planes, mixes[lot], _pixels(edges[lot]))
    return masks


def _run_kernels(
    run: GpuRun, image: int, planes: TensorInfo, mixes: np.ndarray, boxes: np.ndarray
) -> List[PackedMask]:
    workspace, placement = run.workspace, run.batch.placements[image]
    stream, kernels = workspace.stream, workspace.path.kernels
    count, cells = len(boxes), volume(planes.shape[-2:])
    row_bytes = (boxes[:, 3] + 7) // 8
    stops = np.cumsum(boxes[:, 2] * row_bytes)
    starts, total = stops - boxes[:, 2] * row_bytes, int(stops[-1])
    instances = np.column_stack([boxes, starts, mixes[:, 0]]).astype(np.int32)

    # The block holds the instances, their weights, the fault flags, the bits and the logits, so
    # that one copy takes the first three up, and one brings the flags and the bits down.
    sent = instances.tobytes() + mixes[:, 1:].astype(np.float32).tobytes() + bytes(_FLAG_BYTES)
    flags_at, bits_at = len(sent) - _FLAG_BYTES, len(sent)
    logits_at = -(-(bits_at + total) // 256) * 256
    # In powers of two, as the boxes differ in every frame, and growing waits for the whole GPU.
    pinned = workspace.results.host.reserve(1 << logits_at.bit_length()).array
    block = workspace.results.device.reserve(1 << (logits_at + 4 * count * cells).bit_length())
    pinned[:bits_at] = np.frombuffer(sent, np.uint8)
    stream.upload(block.address, pinned[:bits_at])

    source = run.address_of(planes.name) + image * volume(planes.shape) * planes.dtype.itemsize
    parts = (block.address + at for at in (0, instances.nbytes, logits_at, flags_at, bits_at))
    rows, columns = _axes(planes.shape, placement)
    sizes = (TENSOR_TYPES[planes.dtype], count, mixes.shape[1] - 1, total)
    fields = (source, *parts, *sizes, *rows, *columns)
    kernels["mix_planes"].launch(stream, count, cells, *fields)
    kernels["pack_masks"].launch(stream, 1, max(total, 1), *fields)
    stream.download(pinned[flags_at : bits_at + total], block.address + flags_at)
    stream.synchronize()

    if pinned[flags_at:bits_at].any():
        raise NotFinite
    bits = pinned[bits_at : bits_at + total].copy()
    return [
        PackedMask(placement.frame, top, left, width, bits[start:stop].reshape(height, length))
        for (top, left, height, width), start, stop, length in zip(
            boxes.tolist(), starts.tolist(), stops.tolist(), row_bytes.tolist()
        )
    ]


def _pixels(edges: Edges) -> np.ndarray:
    """Each box's top, left, height and width. A pixel is in if its index is, as in Ultralytics."""
    left, top, right, bottom = np.ceil(np.reshape(edges, (-1, 4))).astype(np.int64).T
    return np.column_stack([top, left, bottom - top, right - left])


def _axes(shape: Sequence[int], placement: Placement) -> List[_Axis]:
    frame, size, top, left, height, width = placement
    both = list(zip(shape[-2:], size, frame, (top, left), (height, width)))
    borders = [
        (edge * cells, side)
        for cells, side, _, start, length in both
        for edge in (start, start + length)
        if 0 < edge < side
    ]
    steps = next((n for n in (1, 2) if not any(n * at % side for at, side in borders)), 4)
    axes = []
    for cells, side, pixels, start, length in both:
        fine = cells * steps
        first = max(start * fine // side, 0)
        last = min(-(-(start + length) * fine // side), fine) - 1
        scale, offset = fine / side * length / pixels, fine / side * start - 0.5
        axes.append(_Axis(cells, steps, first, last, scale, offset))
    return axes


def _spans(axis: _Axis, start: int, count: int) -> Tuple[slice, np.ndarray, np.ndarray]:
    """The cells that some pixels read; among those, each pixel's three; and their weights."""
    centres = np.arange(start, start + count, dtype=np.float32) + np.float32(0.5)
    position = np.clip(
        centres * np.float32(axis.scale) + np.float32(axis.offset), axis.first, axis.last
    )
    step = np.floor(position)
    near, far = (np.clip((step + x) / axis.steps - 0.5, 0, axis.cells - 1) for x in (0.5, 1.5))
    first, share = np.floor(near), position - step
    before = (1 - share) * (1 - (near - first)) + share * np.maximum(1 - (far - first), 0)
    after = share * np.maximum(far - first - 1, 0)
    taps = 2 if axis.steps == 1 else 3  # then the third weight is always 0
    cells = np.minimum(first.astype(np.intp) + np.arange(taps)[:, None], axis.cells - 1)
    weights = np.array([before, 1 - before - after, after], np.float32)[:taps, :, None]
    return slice(cells[0, 0], cells[-1, -1] + 1), cells - cells[0, 0], weights


def _upsample(rows: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = rows[cells[0]] * weights[0]
    for cell, weight in zip(cells[1:], weights[1:]):
        total += rows[cell] * weight
    return total
