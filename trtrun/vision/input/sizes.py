"""The input sizes that a network runs at: opening its Engine, and sorting frames among them."""

import math
import os
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from trtrun.engine import Engine, source_of
from trtrun.errors import BuildError, InputError, ModelError, ShapeError
from trtrun.onnx.model import Model, is_onnx, read_if_onnx, read_model
from trtrun.profiles import Range, Shape, TensorInfo, format_shape, read_shape
from trtrun.support import board
from trtrun.vision.input import conventions
from trtrun.vision.input.preprocessing import ImageInput, Size, find_layout

_USUAL_STRIDE = 32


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

    def never_batch(self) -> None:
        least = {size: self.count_for(size, 1) for size in self.all}
        self._batches = {size: [(count, count)] for size, count in least.items()}

    def count_for(self, size: Size, frames: int) -> int:
        """The least batch that has room for so many frames, else the largest that there is."""
        batches = self._batches[size]
        roomy = [max(low, frames) for low, high in batches if high >= frames]
        return min(roomy) if roomy else max(high for _, high in batches)

    def best_for(self, frame: Shape) -> Size:
        """The closest in aspect; of equals, the closest in area."""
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
        """The runs that serve these frames: each a size, and the frames' indices."""
        by_size: Dict[Size, List[int]] = {}
        for index, frame in enumerate(frames):
            by_size.setdefault(self.best_for(frame), []).append(index)
        runs = []
        for size, indices in by_size.items():
            step = self.count_for(size, len(indices))
            runs += [(size, indices[at : at + step]) for at in range(0, len(indices), step)]
        return runs


def open_engine(
    source: Any, sizes: Any, input_name: Optional[str], options: Dict[str, Any]
) -> Tuple[Engine, Sizes]:
    wanted = _read_sizes(sizes)
    if wanted and options.get("shapes") is not None:
        raise InputError("sizes= and shapes= say the same thing. Pass only one of them.")
    model = _read_if_onnx(source)
    if model is not None:
        options = _options_for_onnx(model, wanted, input_name, options)
    try:
        engine = Engine(model or source, **options)
    except (ModelError, BuildError) as error:
        odd = [size for size in wanted if size[0] % _USUAL_STRIDE or size[1] % _USUAL_STRIDE]
        if model is None or not odd:
            raise
        rounded = tuple(-(-side // _USUAL_STRIDE) * _USUAL_STRIDE for side in odd[0])
        raise type(error)(
            f"{error}\nsizes holds {odd[0]}, and many networks take only multiples of "
            f"{_USUAL_STRIDE}, such as {rounded}."
        ) from error
    try:
        image = find_layout(_image_input(engine.inputs, input_name))
        ranges = [profile.shapes[image.name] for profile in engine.profiles]
        common = [profile.shapes[image.name].opt for profile in source_of(engine).common]
        usual = common or [r.opt for r in ranges]
        chosen = Sizes(image, wanted or [image.size(shape) for shape in usual], ranges)
    except BaseException:
        engine.close()
        raise
    singles = [image.shape(chosen.count_for(size, 1), size) for size in chosen.all]
    if model is None and options.get("shapes") is None and not set(singles) <= set(common):
        # Only now is the plan's layout known, and only declared shapes keep their contexts.
        engine.close()
        engine = Engine(source, **{**options, "shapes": singles})
    return engine, chosen


def _read_if_onnx(source: Any) -> Optional[Model]:
    if isinstance(source, (str, os.PathLike)):
        return read_if_onnx(os.fsdecode(source))
    if isinstance(source, (bytes, bytearray, memoryview)) and is_onnx(bytes(source)):
        return read_model(source)
    return None


def _options_for_onnx(
    model: Model, wanted: List[Size], input_name: Optional[str], options: Dict[str, Any]
) -> Dict[str, Any]:
    options = dict(options)
    if options.get("precision") is None:
        on_jetson_gpu = board.is_jetson() and options.get("backend") != "cpu"
        options.pop("precision", None)
        options.update({"precision": "fp16"} if on_jetson_gpu else {})
    tensor = _image_input(model.inputs, input_name)
    image = find_layout(tensor)
    declared = image.size(tensor.shape)
    has_shapes = any(options.get(name) is not None for name in ("shapes", "profiles"))
    if not wanted and not has_shapes and -1 in declared:
        stated = conventions.size_from_metadata(model.metadata)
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
    if wanted:
        options["shapes"] = [{image.name: image.shape(abs(tensor.shape[0]), s)} for s in wanted]
    return options


def _image_input(inputs: Sequence[TensorInfo], name: Optional[str]) -> TensorInfo:
    names = ", ".join(f"'{tensor.name}'" for tensor in inputs)
    if len(inputs) != 1:
        raise ModelError(
            f"the model has the inputs {names}, but this takes one whose only input is the image. "
            "Run it with trtrun.Engine."
        )
    if name not in (None, inputs[0].name):
        raise InputError(f"input_name is {name!r}, but the model's input is {names}.")
    return inputs[0]


def _read_sizes(sizes: Any) -> List[Size]:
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
