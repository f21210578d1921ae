"""What SegNet, DetectNet and ImageNet share: from frames, through an Engine, to results."""

import contextlib
import functools
import logging
import time
from abc import ABC, abstractmethod
from typing import (
    Any,
    Dict,
    Iterator,
    List,
    Mapping,
    NamedTuple,
    Optional,
    Sequence,
    Tuple,
    TypeVar,
)

import numpy as np

from trtrun.engine import on_close, run_bound, source_of
from trtrun.errors import DeviceError, InputError, ModelError, OutOfMemoryError
from trtrun.media import opencv
from trtrun.profiles import TensorInfo, format_shape
from trtrun.runtime.context import Context
from trtrun.vision import classes
from trtrun.vision.gpu.pipeline import KernelPath, Workspace
from trtrun.vision.input import conventions
from trtrun.vision.input.frames import Frame, read_frames
from trtrun.vision.input.preprocessing import Placement, Size, write_input
from trtrun.vision.input.sizes import open_engine

logger = logging.getLogger(__name__)

Outputs = Dict[str, np.ndarray]
_Self = TypeVar("_Self", bound="Network")

_STAGES = ("preprocess", "network", "postprocess")


class NotFinite(Exception):
    """An output holds NaN or infinity. `Network` turns this into an error for the user."""


def check_finite(array: np.ndarray) -> None:
    """Minus infinity passes: it is a fair logit."""
    if array.size and not array.max() < np.inf:
        raise NotFinite


class Batch(NamedTuple):
    """The frames of one run. The input holds `capacity` images, which may be more than these."""

    size: Size
    capacity: int
    frames: List[Frame]
    placements: List[Placement]


class Network(ABC):
    """Any thread may call. Results are the caller's own, and the caller's images are only read."""

    labels: List[str]

    _kernel_files: Tuple[str, ...] = ("preprocess",)
    _keeps_frames = False

    @contextlib.contextmanager
    def _opening(
        self,
        model: Any,
        labels: Any,
        sizes: Any,
        input_name: Optional[str],
        output_names: Optional[Sequence[str]],
        engine_options: Dict[str, Any],
    ) -> Iterator[None]:
        """Open the engine around the rest of a constructor, which calls `_set_preprocessing`."""
        self._given_labels, self._label_source = classes.read_labels(labels)
        self._seconds = (0.0, 0.0, 0.0)
        self.engine, self._sizes = open_engine(model, sizes, input_name, engine_options)
        try:
            self._source = source_of(self.engine)
            self._image = self._sizes.image
            self._output_names = self._select_outputs(output_names)
            if self._given_labels is None:
                self._given_labels = conventions.labels_from_metadata(self.engine.metadata)
                self._label_source = "the model's metadata"
            yield
            self._kernels = self._load_kernels()
            if self._kernels is not None and engine_options.get("batch_wait") is not None:
                logger.warning(
                    "batch_wait= has no effect on %s with the CUDA kernels: each call runs alone. "
                    "To batch images, pass a list of them to one call, with max_batch=.",
                    type(self).__name__,
                )
        except BaseException:
            self.engine.close()
            raise

    @property
    def sizes(self) -> List[Size]:
        """The (height, width) input sizes among which each frame gets the closest in aspect."""
        return list(self._sizes.all)

    @property
    def uses_kernels(self) -> bool:
        """Whether the steps around the network run on the GPU, rather than in OpenCV."""
        return self._kernels is not None

    @property
    def timings(self) -> Dict[str, float]:
        """Milliseconds that the last call spent in each stage. `network` is all of the GPU's."""
        return {stage: 1000 * seconds for stage, seconds in zip(_STAGES, self._seconds)}

    def warmup(self) -> None:
        """Bind every size and run it once, so that no later call waits for a compiler."""
        self.engine.warmup()
        for size in self._sizes.all:
            frames, _ = read_frames(np.full((*size, 3), 128, np.uint8), None, False)
            self._run_batch(self._batch(size, frames), [0.0] * len(_STAGES))

    def close(self) -> None:
        self.engine.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _finish(self, reduced: Any, placement: Placement) -> Any:
        """One frame's result, from what either reduction made of its outputs."""

    def _reduce_on_host(self, outputs: Outputs, batch: Batch, index: int) -> Any:
        """Cut one image's outputs, each with a batch axis of 1, down to what `_finish` needs."""
        return outputs

    def _reduce_on_gpu(self, workspace: Workspace, context: Context, batch: Batch) -> List[Any]:
        """The same for each frame, from outputs that the stream is still computing."""
        context.download()
        return self._reduce_each(context.collect(), batch)

    def _reduce_each(self, outputs: Outputs, batch: Batch) -> List[Any]:
        chosen = {name: outputs[name] for name in self._output_names}
        if batch.capacity == 1:
            return [self._reduce_on_host(chosen, batch, 0)]
        return [
            self._reduce_on_host({name: x[i : i + 1] for name, x in chosen.items()}, batch, i)
            for i in range(len(batch.frames))
        ]

    def _run(self, images: Any, pixel_format: Optional[str]) -> Tuple[List[Any], bool]:
        """A result for each image, and whether `images` was a list."""
        frames, is_list = read_frames(images, pixel_format, self._kernels is not None)
        results: List[Any] = [None] * len(frames)
        seconds = [0.0] * len(_STAGES)
        for size, indices in self._sizes.group([frame.shape for frame in frames]):
            batch = self._batch(size, [frames[index] for index in indices])
            for index, result in zip(indices, self._run_batch(batch, seconds)):
                results[index] = result
        self._seconds = (seconds[0], seconds[1], seconds[2])
        return results, is_list

    def _batch(self, size: Size, frames: List[Frame]) -> Batch:
        place = self._preprocessing.place
        placements = [place((frame.shape[0], frame.shape[1]), size) for frame in frames]
        return Batch(size, self._sizes.count_for(size, len(frames)), frames, placements)

    def _run_batch(self, batch: Batch, seconds: List[float]) -> List[Any]:
        marks = [time.perf_counter()]
        shape = self._image.shape(batch.capacity, batch.size)
        try:
            if self._kernels is None:
                reduced = self._run_with_opencv(batch, marks)
            else:
                work = functools.partial(self._run_with_kernels, self._kernels, batch, marks)
                reduced = run_bound(self.engine, {self._image.name: shape}, work)
            results = list(map(self._finish, reduced, batch.placements))
        except NotFinite:
            raise self._not_finite() from None
        marks.append(time.perf_counter())
        for stage in range(len(seconds)):
            seconds[stage] += marks[stage + 1] - marks[stage]
        return results

    def _run_with_opencv(self, batch: Batch, marks: List[float]) -> List[Any]:
        image = self._image
        tensor = np.empty(image.shape(batch.capacity, batch.size), self.engine.inputs[0].dtype)
        planar = tensor.transpose(0, 3, 1, 2) if image.channels_last else tensor
        for target, frame, placement in zip(planar, batch.frames, batch.placements):
            write_input(target, frame, placement, self._preprocessing)
        tensor[len(batch.frames) :] = tensor[len(batch.frames) - 1]
        marks.append(time.perf_counter())
        outputs = self.engine.infer({image.name: tensor})
        marks.append(time.perf_counter())
        return self._reduce_each(outputs, batch)

    def _run_with_kernels(
        self, kernels: KernelPath, batch: Batch, marks: List[float], context: Context
    ) -> List[Any]:
        image, workspace = self._image, kernels.workspace(context.stream_index, context.stream)
        tensor, address = context.inputs[image.name], context.addresses[image.name]
        sampled = workspace.send_frames(batch.frames, batch.placements, self._keeps_frames)
        steps = self._preprocessing
        workspace.write_input(tensor, address, image, steps, batch.placements, sampled)
        marks[1:] = [time.perf_counter()]  # the engine may try again after freeing memory
        context.launch()
        reduced = self._reduce_on_gpu(workspace, context, batch)
        marks.append(time.perf_counter())
        return reduced

    def _select_outputs(self, names: Optional[Sequence[str]]) -> List[str]:
        known = [output.name for output in self.engine.outputs if output.name != self._image.name]
        if not known:
            raise ModelError(f"the model only returns its input, '{self._image.name}'.")
        if names is None:
            return known
        wanted: List[Any] = list(names) if isinstance(names, (list, tuple)) else [names]
        if not wanted or any(name not in known for name in wanted):
            raise InputError(
                f"output_names is {names!r}, but the model computes {', '.join(known)}."
            )
        return wanted

    def _outputs_at(self, size: Size) -> Dict[str, TensorInfo]:
        """The chosen outputs for one image at this size."""
        count, larger = (self._sizes.count_for(size, frames) for frames in (1, 2))
        outputs = self._outputs_for(count, size)
        if all(output.shape[:1] == (count,) for output in outputs.values()):
            one = {name: x._replace(shape=(1, *x.shape[1:])) for name, x in outputs.items()}
            # A leading 1 need not be the batch, and the kernels would read on past the output.
            if larger > count and any(
                x.shape != (larger, *one[name].shape[1:])
                for name, x in self._outputs_for(larger, size).items()
            ):
                self._sizes.never_batch()
            return one
        if count > 1:
            raise ModelError(
                f"the model takes {count} images at once, but its outputs do not each begin with "
                f"that batch: {describe(outputs)}. Export it with a batch of 1."
            )
        self._sizes.never_batch()
        return outputs

    def _outputs_for(self, count: int, size: Size) -> Dict[str, TensorInfo]:
        shapes = self.engine.output_shapes({self._image.name: self._image.shape(count, size)})
        dtypes = {output.name: output.dtype for output in self._source.plan.outputs}
        return {name: TensorInfo(name, dtypes[name], shapes[name]) for name in self._output_names}

    def _set_preprocessing(self, given: Mapping[str, Any], family: Mapping[str, Any]) -> None:
        model, dtype = self._source.model, self.engine.inputs[0].dtype
        self._preprocessing, origin = conventions.choose_preprocessing(
            self._image, dtype, given, family, self.engine.metadata, model
        )
        logger.info(
            "Pre-processing for %s: %s, with mean and std from %s.",
            self._source.label,
            self._preprocessing,
            origin,
        )
        if model is None and origin == conventions.LAST_RESORT:
            logger.warning(
                "A plan does not show whether it normalises its own input, so %s gets ImageNet's "
                "mean and std. Pass mean= and std= to be sure (0 and 1 for raw pixels).",
                self._source.label,
            )

    def _load_kernels(self) -> Optional[KernelPath]:
        device = self._source.plan.device
        if device.is_gpu:
            try:
                with device.active():
                    kernels = KernelPath(self._source.plan, self._kernel_files)
            except OutOfMemoryError:
                raise
            except DeviceError as error:
                logger.warning(
                    "The CUDA kernels are unavailable (%s), so the steps around the network run "
                    "in OpenCV, which is slower. Install NVRTC (sudo apt install nvidia-cuda on a "
                    "Jetson), or build the kernels with cmake/.",
                    error,
                )
            else:
                on_close(self.engine, kernels.close)
                return kernels
        opencv.load()
        return None

    def _not_finite(self) -> ModelError:
        advice = {
            "fp32": "It already runs in fp32, so check mean=, std= and the model itself.",
            None: "If the plan is fp16, it may overflow: build it with precision='fp32'.",
        }.get(self._source.precision, "It may overflow at this precision: pass precision='fp32'.")
        return ModelError(f"{self._source.label} gave NaN or infinity for this image. {advice}")


def describe(outputs: Mapping[str, TensorInfo]) -> str:
    return ", ".join(f"'{x.name}' {format_shape(x.shape)} {x.dtype}" for x in outputs.values())
