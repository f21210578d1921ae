"""The input sizes that a network runs at, and which of them each frame gets."""

import math
from typing import Any, Collection, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.errors import InputError, ModelError, ShapeError
from trtrun.onnx.model import Model
from trtrun.profiles import Range, Shape, TensorInfo, format_shape, read_shape
from trtrun.vision.input.preprocessing import ImageInput, Size, find_layout


class Inputs(NamedTuple):
    """A model's inputs: the image, and the extra ones that its task feeds."""

    image: ImageInput
    tensor: TensorInfo  # the image's
    extras: List[TensorInfo]

    def shapes(self, batch: int, size: Size) -> Dict[str, Shape]:
        extras = {extra.name: (batch, *extra.shape[1:]) for extra in self.extras}
        return {self.image.name: self.image.shape(batch, size), **extras}


class Sizes:
    """The sizes in use, and the batches that the profiles hold at each."""

    def __init__(self, image: ImageInput, sizes: Sequence[Size], ranges: Sequence[Range]) -> None:
        self.image = image
        self.all = list(dict.fromkeys(sizes))
        self._batches: Dict[Size, List[Tuple[int, int]]] = {}
        for size in self.all:
            holding = [r for r in ranges if r.holds(image.shape(r.max[0], size))]
            if not holding:
                raise ShapeError(
                    f"sizes holds {size}, but the profiles take {', '.join(map(str, ranges))}. "
                    "Choose a (height, width) among those, or build from the ONNX model."
                )
            self._batches[size] = [(max(r.min[0], 1), r.max[0]) for r in holding]

    def batch_steps(self, size: Size) -> List[int]:
        """The batch sizes 1, 2, 3, 4, 6, 8, 12, ... as far as the profiles hold them, and the last.

        A batch that is filled up to the next of these is less than a third padding.
        """
        largest = max(high for _, high in self._batches[size])
        steps = [base << shift for base in (1, 3) for shift in range(largest.bit_length())]
        return sorted({self.batch_size_for(size, step) for step in steps})

    def batch_only_at(self, size: Size, counts: Sequence[int]) -> None:
        self._batches[size] = [(count, count) for count in counts]

    def never_batch(self) -> None:
        for size in self.all:
            self.batch_only_at(size, [self.batch_size_for(size, 1)])

    def batch_size_for(self, size: Size, frames: int) -> int:
        """The smallest batch size with room for so many frames, else the largest there is."""
        batches = self._batches[size]
        roomy = [max(low, frames) for low, high in batches if high >= frames]
        return min(roomy) if roomy else max(high for _, high in batches)

    def best_for(self, frame: Shape) -> Size:
        """The input size closest to the frame in aspect, and then in area."""
        if len(self.all) == 1:
            return self.all[0]
        height, width = frame[:2]
        return min(
            self.all,
            key=lambda size: (
                round(abs(math.log(size[0] * width / (size[1] * height))), 6),
                abs(math.log(size[0] * size[1] / (height * width))),
            ),
        )

    def group(self, frames: Sequence[Shape]) -> List[Tuple[Size, List[int]]]:
        """Split frames into batches, each given as its input size and its frames' indices."""
        by_size: Dict[Size, List[int]] = {}
        for index, frame in enumerate(frames):
            by_size.setdefault(self.best_for(frame), []).append(index)
        runs = []
        for size, indices in by_size.items():
            step = self.batch_size_for(size, len(indices))
            runs += [(size, indices[at : at + step]) for at in range(0, len(indices), step)]
        return runs


def with_channels(model: Model, stated: Optional[int]) -> List[TensorInfo]:
    """The model's inputs, where a dynamic axis that is named for channels has `stated`, or 3."""
    inputs = []
    for tensor in model.inputs:
        named = zip(tensor.shape, model.dim_names[tensor.name])
        shape = tuple(stated or 3 if "channel" in name.lower() else dim for dim, name in named)
        inputs.append(tensor._replace(shape=shape) if len(shape) == 4 else tensor)
    return inputs


def shapes_for_onnx(
    model: Model, inputs: Inputs, wanted: List[Size], stated: Optional[Size]
) -> List[Dict[str, Shape]]:
    """The Engine's `shapes=` for the wanted sizes, else the model's own, else the `stated` one."""
    image, tensor = inputs.image, inputs.tensor
    declared = image.size(tensor.shape)
    if not wanted and -1 not in declared:
        wanted = [declared]
    elif not wanted:
        if stated is None:
            example = tuple(side if side > 0 else 512 for side in declared)
            raise ShapeError(
                f"{model.label} takes images of any height or width: input '{tensor.name}' is "
                f"{format_shape(['?' if dim < 0 else dim for dim in tensor.shape])}. Say which to "
                f"run it at, as (height, width): sizes=[{example}], or on the command line "
                f"--size {format_shape(example)}."
            )
        wanted = [stated]
    for size in wanted:
        if any(fixed not in (-1, side) for fixed, side in zip(declared, size)):
            raise ShapeError(
                f"sizes holds {size}, but {model.label} fixes its (height, width) at {declared}. "
                "Leave sizes out: images are resized to fit."
            )
    return [inputs.shapes(abs(tensor.shape[0]), size) for size in wanted]


def read_inputs(
    inputs: Sequence[TensorInfo], name: Optional[str], extra_names: Collection[str]
) -> Inputs:
    """Sort a model's inputs. The one that is no extra is the image, and must have any `name`."""
    images = [tensor for tensor in inputs if tensor.name not in extra_names]
    if len(images) != 1:
        names = ", ".join(f"'{tensor.name}'" for tensor in inputs)
        beside = "".join(f", or also '{extra}'" for extra in extra_names)
        raise ModelError(
            f"the model has the inputs {names}, but this takes one whose only input is the "
            f"image{beside}. Run it with trtrun.Engine."
        )
    if name not in (None, images[0].name):
        raise InputError(f"input_name is {name!r}, but the model's input is '{images[0].name}'.")
    extras = [tensor for tensor in inputs if tensor.name in extra_names]
    return Inputs(find_layout(images[0]), images[0], extras)


def read_sizes(sizes: Any) -> List[Size]:
    if sizes is None:
        return []
    entries = list(sizes) if isinstance(sizes, (list, tuple, np.ndarray)) else [sizes]
    if len(entries) == 2 and all(map(np.isscalar, entries)):
        entries = [entries]
    try:
        shapes = [read_shape(entry, "sizes") for entry in entries]
    except ShapeError:
        shapes = []
    if not shapes or any(len(shape) != 2 or min(shape) < 1 for shape in shapes):
        raise ShapeError(
            f"sizes is {sizes!r:.200}, but it takes (height, width) pairs, such as [(256, 512)]."
        )
    return [(shape[0], shape[1]) for shape in shapes]
