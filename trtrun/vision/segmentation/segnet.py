"""Semantic segmentation."""

import functools
import logging
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple, Union

from trtrun.errors import InputError, ModelError
from trtrun.profiles import Shape, TensorInfo, format_shape
from trtrun.support.checks import check_choice
from trtrun.vision import classes
from trtrun.vision.gpu.pipeline import TENSOR_TYPES
from trtrun.vision.input import conventions
from trtrun.vision.input.frames import Frame
from trtrun.vision.input.preprocessing import Placement, Size
from trtrun.vision.network import Deferred, Network
from trtrun.vision.outputs import OutputInfos, Outputs, describe
from trtrun.vision.runner import GpuRun
from trtrun.vision.segmentation.class_maps import (
    KERNEL_FILES,
    ClassMaps,
    ScoreMap,
    classify_on_gpu,
    classify_on_host,
)
from trtrun.vision.segmentation.kept_frames import FrameOnGpu, KeptFrame, KeptOutputs
from trtrun.vision.segmentation.result import Segmentation

logger = logging.getLogger(__name__)

_OUTPUT_KINDS = ("logits", "probabilities", "ids")
_UNLABELLED_IDS = 256  # an output of ids does not say how many classes there are
_MAX_CLASSES = 1 << 16
_MAX_STRIDE = 64


class _Decoded(NamedTuple):
    maps: ClassMaps
    placement: Placement
    kept: Any  # a FrameOnGpu, or else the output, which `_finish` joins with a copy of the frame


class SegNet(Network):
    """Segments images with an ONNX model or a plan.

    Args:
        colors: A file or a list, with one (r, g, b) or (r, g, b, a) for each class. Default:
            Pascal VOC's palette.
        ignore_class: A label or a class id. Where it would win, the runner-up does.
        output_kind: What the output holds, where the graph does not show it: "logits",
            "probabilities" or "ids".

    The other arguments are the same for every network, and are described under `__init__`.
    """

    _kernel_files = KERNEL_FILES
    _keeps_frames = True
    _answers_every_pixel = True
    _varies_batch = False
    _checks_outputs = True

    def __init__(
        self,
        model: Any,
        labels: Any = None,
        colors: Any = None,
        *,
        mean: Any = None,
        std: Any = None,
        channels: Optional[str] = None,
        resize: Optional[str] = None,
        letterbox: Optional[str] = None,
        pad: Any = None,
        sizes: Any = None,
        ignore_class: Union[str, int, None] = None,
        output_kind: Optional[str] = None,
        input_name: Optional[str] = None,
        output_names: Optional[Sequence[str]] = None,
        **engine_options: Any,
    ) -> None:
        self._palette, self._palette_source = classes.given_colors(colors)
        if output_kind is not None:
            output_kind = check_choice(output_kind, "output_kind", _OUTPUT_KINDS)
        self._output_kind, self._ignore_class = output_kind, ignore_class
        self._kept_outputs = KeptOutputs()
        super().__init__(
            model,
            labels,
            mean=mean,
            std=std,
            channels=channels,
            resize=resize,
            letterbox=letterbox,
            pad=pad,
            sizes=sizes,
            input_name=input_name,
            output_names=output_names,
            **engine_options,
        )

    def segment(self, image: Any, *, pixel_format: Optional[str] = None) -> Any:
        """Return the image's `Segmentation`.

        `image` is an HxWxC uint8 array of any size, in NumPy or on the GPU, or a source's frame. A
        list of those gives a list of results. `Network.run` lists the values of `pixel_format`.
        """
        return self._run(image, pixel_format, self._finish)

    def configure(self, outputs: OutputInfos) -> None:
        """Find the output with the class scores or ids, and work out its layout."""
        name = _find_map(outputs[self.sizes[0]])
        maps = self._read_output(name, {size: infos[name] for size, infos in outputs.items()})
        scores = maps[self.sizes[0]]
        count = scores.class_count
        if scores.holds_ids and self._palette and self._given_labels is None:
            count = len(self._palette)
        self.labels = self._fit_labels(scores, count)
        self.colors = classes.fit_colors(self._palette, self._palette_source, count, first=0)
        ignored = self._find_class(self._ignore_class, scores)
        self._maps = {
            size: found._replace(class_count=count, ignored=ignored) for size, found in maps.items()
        }
        holds = "class ids" if scores.holds_ids else f"scores for {count} classes"
        logger.info("Output '%s' holds %s in %s cells.", name, holds, format_shape(scores.grid))

    def decode(self, outputs: Outputs, placement: Placement) -> _Decoded:
        """Turn one image's output into a class id for each of its pixels."""
        scores = self._maps[placement.size]
        output = outputs[scores.name]
        maps = classify_on_host(output, scores, placement)
        return _Decoded(maps, placement, None if scores.holds_ids else output)

    def _decode_on_gpu(self, run: GpuRun) -> List[Deferred]:
        """Pick the classes on the GPU, so that only their ids are downloaded."""
        if type(self).decode is not SegNet.decode:  # a subclass's must run
            return super()._decode_on_gpu(run)
        workspace, placements = run.workspace, run.batch.placements
        scores = self._maps[run.batch.size]
        address = run.address_of(scores.name)
        if not scores.holds_ids:  # for `probability`
            address = workspace.keep_output(address, len(placements) * scores.nbytes)
        maps = classify_on_gpu(workspace, address, scores, placements)
        kept = [FrameOnGpu(workspace, i, address, scores, self.engine) for i in range(len(maps))]
        return [functools.partial(_Decoded, *fields) for fields in zip(maps, placements, kept)]

    def _finish(self, decoded: _Decoded, frame: Frame) -> Segmentation:
        maps, placement, kept = decoded
        if not isinstance(kept, FrameOnGpu):
            kept = KeptFrame(frame.on_host().copy(), frame.order, kept)
        scores = self._maps[placement.size]
        self._kept_outputs.add(kept, scores.nbytes)
        return Segmentation(maps, kept, placement, scores, self.labels, self.colors)

    def _read_output(self, name: str, outputs: Dict[Size, TensorInfo]) -> Dict[Size, ScoreMap]:
        kind = self._output_kind
        dtype = outputs[self.sizes[0]].dtype
        shapes = {size: output.shape for size, output in outputs.items()}
        last = self._is_channels_last(shapes)
        channels = _split(shapes[self.sizes[0]], last)[0]
        if channels == 1 and kind is None:
            is_float = dtype.kind == "f"
            kind = conventions.output_kind(self._runner.graph, name) if is_float else "ids"
            if kind is None:
                raise ModelError(
                    f"output '{name}' is {format_shape(shapes[self.sizes[0]])}: one float for each "
                    "cell, which could mean three things. Pass output_kind='logits', "
                    "'probabilities' or 'ids'."
                )
        elif kind is None and conventions.output_kind(self._runner.graph, name) != "ids":
            kind = conventions.output_kind(self._runner.graph, name)
        if kind == "ids" and channels > 1:
            raise InputError(f"output_kind is 'ids', but '{name}' has {channels} channels.")
        count = max(channels, 2)
        if kind == "ids" and dtype.kind != "b":
            count = self._stated_class_count or len(self._given_labels or range(_UNLABELLED_IDS))
        if count > _MAX_CLASSES:
            raise ModelError(f"the model has {count} classes, but SegNet takes {_MAX_CLASSES}.")
        threshold = 0.5 if kind == "probabilities" else 0.0
        scores = ScoreMap(
            name, dtype, channels, (0, 0), last, kind == "ids", count, -1, threshold, kind
        )
        return {size: scores._replace(grid=_split(x, last)[1]) for size, x in shapes.items()}

    def _is_channels_last(self, shapes: Dict[Size, Shape]) -> bool:
        """Whether the output is NHWC. If both layouts fit the input sizes, it has the input's."""

        def fit(last: bool) -> Tuple[bool, ...]:
            splits = {size: _split(shape, last) for size, shape in shapes.items()}
            counts = {channels for channels, _ in splits.values()}
            return (
                len(counts) == 1,
                all(_covers(grid, size) for size, (_, grid) in splits.items()),
                counts == {len(self._given_labels or ())},
                last == self._runner.image.channels_last,
            )

        return max((False, True), key=fit)

    def _fit_labels(self, scores: ScoreMap, count: int) -> List[str]:
        labels = self._given_labels
        if labels is not None and len(labels) == 1 and scores.channels == 1 and count == 2:
            labels = ["background", *labels]
        return classes.fit_labels(labels, self._label_source, count)

    def _find_class(self, wanted: Union[str, int, None], scores: ScoreMap) -> int:
        """The class id that `ignore_class` names, or -1 for none."""
        names = [label.lower() for label in self.labels]
        # "void" is the commands' default, as in jetson-inference, so it must suit any model.
        if wanted is None or (wanted == "void" and (wanted not in names or scores.channels == 1)):
            return -1
        if scores.channels == 1:
            raise InputError(
                f"ignore_class lets the runner-up win, but output '{scores.name}' has one channel "
                "and so names none. Export the model with a score for each class."
            )
        return classes.find_class(wanted, self.labels, "ignore_class")


def _find_map(outputs: Mapping[str, TensorInfo]) -> str:
    fitting = [name for name, output in outputs.items() if _is_map(output)]
    if fitting == ["out", "aux"]:  # torchvision's, where the second only helps training
        return "out"
    if len(fitting) != 1:
        advice = "Choose one with output_names=[...]." if fitting else "Is it a segmenter?"
        if fitting == ["output0", "output1"]:  # Ultralytics' boxes and prototypes
            advice = f"If it is a YOLO-seg, open it with DetectNet for its masks. Or: {advice}"
        raise ModelError(
            "SegNet takes one output of scores (NxCxHxW or NxHxWxC) or class ids (NxHxW), "
            f"but the model gives {describe(outputs)}. {advice}"
        )
    return fitting[0]


def _is_map(output: TensorInfo) -> bool:
    shape = output.shape
    return (
        len(shape) in (3, 4) and shape[0] == 1 and min(shape) > 0 and output.dtype in TENSOR_TYPES
    )


def _split(shape: Shape, channels_last: bool) -> Tuple[int, Size]:
    """An output's channels and its (height, width)."""
    if len(shape) == 3:
        return 1, (shape[1], shape[2])
    return (shape[3], (shape[1], shape[2])) if channels_last else (shape[1], (shape[2], shape[3]))


def _covers(grid: Size, size: Size) -> bool:
    """Whether one stride, rounded up or down, takes the input's size to the grid's."""
    return grid[0] * size[1] == grid[1] * size[0] or any(
        grid == tuple((side + extra) // stride for side in size)
        for stride in range(2, _MAX_STRIDE + 1)
        for extra in (0, stride - 1)
    )
