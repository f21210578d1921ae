"""Running frames through an Engine, pre-processed by the CUDA kernels or by OpenCV.

Only this file and opening.py in `vision` use the Engine's internals, or ask which back end runs.
"""

import functools
import logging
from typing import (
    Any,
    Callable,
    Dict,
    List,
    Mapping,
    NamedTuple,
    Optional,
    Sequence,
    TypeVar,
)

import numpy as np

from trtrun.engine import on_close, run_bound, source_of
from trtrun.errors import DeviceError, ModelError, OutOfMemoryError
from trtrun.media import opencv
from trtrun.onnx.model import Model
from trtrun.profiles import TensorInfo, format_shape
from trtrun.runtime.context import Context
from trtrun.vision.gpu.pipeline import KernelFiles, KernelPath, Workspace
from trtrun.vision.input.crops import Crops
from trtrun.vision.input.frames import Frame
from trtrun.vision.input.preprocessing import Placement, Preprocessing, Size, write_input
from trtrun.vision.input.sizes import read_inputs
from trtrun.vision.opening import open_engine
from trtrun.vision.outputs import Outputs, describe

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
# {an input's name: a function from an image's placement to that image's values, with no batch axis}
ExtraInputs = Mapping[str, Callable[[Placement], Any]]


class Batch(NamedTuple):
    """The frames of one run. The input holds `capacity` images, which may be more than these."""

    size: Size
    capacity: int
    frames: List[Frame]
    placements: List[Placement]
    preprocessing: Preprocessing
    crops: Optional[Crops] = None  # set where the frames are parts of one image


class GpuRun:
    """A batch that is queued on `workspace.stream`, for a task to queue its kernels behind."""

    def __init__(self, context: Context, workspace: Workspace, batch: Batch) -> None:
        self._context = context
        self.workspace = workspace
        self.batch = batch

    def address_of(self, output_name: str) -> int:
        """The device address of an output, in which the images follow one another."""
        return self._context.locate(output_name)[0]

    def download(self) -> Dict[str, np.ndarray]:
        """Wait for the network, and return its outputs for the whole batch."""
        self._context.download()
        return self._context.collect()


class Runner:
    """Owns a network's Engine. Closing that Engine also frees the kernels and their memory."""

    def __init__(
        self,
        model: Any,
        sizes: Any,
        input_name: Optional[str],
        extra_inputs: ExtraInputs,
        varies_batch: bool,
        engine_options: Dict[str, Any],
    ) -> None:
        sort = functools.partial(read_inputs, name=input_name, extra_names=extra_inputs)
        self.engine, self.sizes, self.export = open_engine(
            model, sizes, sort, varies_batch, engine_options
        )
        self.inputs = sort(self.engine.inputs)
        self.image = self.inputs.image
        self._extra_inputs = extra_inputs
        loaded = source_of(self.engine)
        self.label = loaded.label  # the model's name in messages
        self.graph: Optional[Model] = loaded.model or loaded.outline  # None for others' plans
        self._plan = loaded.plan
        self.stream_count: int = engine_options.get("streams") or 1
        self.kernels: Optional[KernelPath] = None  # None where OpenCV does their work

    def load_kernels(self, files: KernelFiles) -> None:
        """Load the kernels if the model runs on a GPU and they can be had; else load OpenCV."""
        device = self._plan.device
        if device.runs_kernels:
            try:
                with device.active():
                    self.kernels = KernelPath(device, files)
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
                on_close(self.engine, self.kernels.close)
                return
        opencv.load()

    def inspect_outputs(self, names: Sequence[str], size: Size) -> Dict[str, TensorInfo]:
        """The named outputs for one image. If they do not follow the batch, batching is off."""
        count, larger = (self.sizes.batch_size_for(size, frames) for frames in (1, 2))
        outputs = self._output_infos(names, count, size)
        if all(output.shape[:1] == (count,) for output in outputs.values()):
            one = {name: x._replace(shape=(1, *x.shape[1:])) for name, x in outputs.items()}
            # A leading 1 need not be the batch, and the kernels would read on past the output.
            if larger > count and any(
                x.shape != (larger, *one[name].shape[1:])
                for name, x in self._output_infos(names, larger, size).items()
            ):
                self.sizes.never_batch()
            return one
        if count > 1:
            raise ModelError(
                f"the model takes {count} images at once, but its outputs do not each begin with "
                f"that batch: {describe(outputs)}. Export it with a batch of 1."
            )
        self.sizes.never_batch()
        return outputs

    def run_with_opencv(self, batch: Batch, on_preprocessed: Callable[[], None]) -> Outputs:
        """Make the input on the host, run it, and return the outputs for the whole batch."""
        inputs = self.make_inputs(batch)
        on_preprocessed()
        return self.engine.infer(inputs)

    def make_inputs(self, batch: Batch) -> Dict[str, np.ndarray]:
        """Pre-process the frames on the host. It works on after the Engine has closed."""
        image = self.image
        tensor = np.empty(image.shape(batch.capacity, batch.size), self.inputs.tensor.dtype)
        planar = tensor.transpose(0, 3, 1, 2) if image.channels_last else tensor
        for target, frame, placement in zip(planar, batch.frames, batch.placements):
            write_input(target, frame, placement, batch.preprocessing)
        tensor[len(batch.frames) :] = tensor[len(batch.frames) - 1]
        return {image.name: tensor, **self._extra_values(batch)}

    def run_with_kernels(
        self,
        batch: Batch,
        keep_frames: bool,
        on_preprocessed: Callable[[], None],
        read_outputs: Callable[[GpuRun], Result],
    ) -> Result:
        """Make the input on the GPU and launch the network. `read_outputs` must wait for it.

        The Engine starts over if it had to free memory, so both callbacks may be called again.
        """
        image, kernels = self.image, self.kernels
        assert kernels is not None
        extras = self._extra_values(batch)

        def work(context: Context) -> Result:
            workspace = kernels.workspace(context.stream_index, context.stream)
            tensor, address = context.inputs[image.name], context.addresses[image.name]
            sampled = None
            if batch.crops is None:
                sampled = workspace.send_frames(batch.frames, batch.placements, keep_frames)
            else:
                workspace.send_crops(batch.crops, batch.frames, keep_frames)
            steps = batch.preprocessing
            workspace.write_input(tensor, address, image, steps, batch.placements, sampled)
            if extras:
                _feed(context, extras)
            on_preprocessed()
            context.launch()
            return read_outputs(GpuRun(context, workspace, batch))

        return run_bound(self.engine, self.inputs.shapes(batch.capacity, batch.size), work)

    def _extra_values(self, batch: Batch) -> Dict[str, np.ndarray]:
        """The inputs beside the image. The last frame also pads a short batch."""
        values = {}
        for name, dtype, shape in self.inputs.extras:
            rows = [self._extra_inputs[name](placement) for placement in batch.placements]
            values[name] = np.array(rows + rows[-1:] * (batch.capacity - len(rows)), dtype)
            if values[name].shape[1:] != shape[1:]:
                raise ModelError(
                    f"input '{name}' is {format_shape(shape)}, but for one image it is fed "
                    f"{rows[0]!r:.100}. Run the model with trtrun.Engine."
                )
        return values

    def _output_infos(self, names: Sequence[str], count: int, size: Size) -> Dict[str, TensorInfo]:
        shapes = self.engine.output_shapes(self.inputs.shapes(count, size))
        dtypes = {output.name: output.dtype for output in self._plan.outputs}
        return {name: TensorInfo(name, dtypes[name], shapes[name]) for name in names}


def _feed(context: Context, values: Dict[str, np.ndarray]) -> None:
    """Queue the upload of some inputs, and leave the others as the kernels wrote them."""
    buffers = context.input_buffers
    for (name, address), staged in zip(buffers.addresses.items(), buffers.arrays):
        if name in values:
            staged[...] = values[name]
            if not buffers.mapped:
                context.stream.upload(address, staged.reshape(-1))
