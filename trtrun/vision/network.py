"""`Network`, the base of every task: from frames, through an Engine, to results."""

import contextlib
import functools
import logging
import threading
import time
from typing import (
    Any,
    Callable,
    ClassVar,
    Dict,
    Iterator,
    List,
    Optional,
    Sequence,
    Tuple,
    TypeVar,
    Union,
)

import numpy as np

from trtrun.errors import InputError, ModelError
from trtrun.media import streaming
from trtrun.media.video_frame import VideoFrame
from trtrun.media.video_source import VideoSource
from trtrun.support.checks import option_error
from trtrun.verification.report import Report
from trtrun.vision import classes
from trtrun.vision.gpu.pipeline import KernelFiles
from trtrun.vision.input import conventions
from trtrun.vision.input.conventions import Settings
from trtrun.vision.input.crops import Crops, read_regions
from trtrun.vision.input.frames import Frame, read_frame, read_frames
from trtrun.vision.input.preprocessing import Placement, Preprocessing, Size
from trtrun.vision.outputs import NotFinite, OutputInfos, Outputs, check_finite
from trtrun.vision.photos import verify_on_photos, with_samples
from trtrun.vision.runner import Batch, ExtraInputs, GpuRun, Runner

logger = logging.getLogger(__name__)

Deferred = Callable[[], Any]  # finishes decoding one image on the host
Finish = Optional[Callable[[Any, Frame], Any]]
_Self = TypeVar("_Self", bound="Network")

_STAGES = ("preprocess", "network", "postprocess")


class Network:
    """Runs images through any model, with the resizing and normalising done on the GPU.

    As it is, `run` gives the model's outputs. A task is a subclass that overrides `decode`, and
    `configure` if it needs to look at the model first:

        class Embedder(Network):
            def configure(self, outputs):
                return {"mean": 0, "std": 255}

            def decode(self, outputs, placement):
                features = outputs["features"][0]
                return features / np.linalg.norm(features)

        vector = Embedder("reid.onnx").run(image)

    Any thread may call. Results are the caller's own, and the caller's images are only read.
    """

    # What to feed a model that has inputs beside the image, by name. Each function gets an image's
    # `Placement` and returns its values, such as {"input_size": lambda placement: placement.size}.
    _extra_inputs: ClassVar[ExtraInputs] = {}
    _kernel_files: ClassVar[KernelFiles] = {}  # what the task's `_decode_on_gpu` launches
    _keeps_frames = False  # whether results read their frame on the GPU after the call
    _answers_every_pixel = False  # then no part of a frame may be cropped away
    _varies_batch = True  # whether to bind contexts for batches of every size, as boxes need
    _checks_outputs = False  # whether `decode` itself finds NaN in those outputs that it reads
    _no_result: ClassVar[type] = type(None)  # makes the result for a box that holds no pixel

    def __init__(
        self,
        model: Any,
        labels: Any = None,
        *,
        mean: Any = None,
        std: Any = None,
        channels: Optional[str] = None,
        resize: Optional[str] = None,
        letterbox: Optional[str] = None,
        pad: Any = None,
        crop: Optional[float] = None,
        sizes: Any = None,
        input_name: Optional[str] = None,
        output_names: Optional[Sequence[str]] = None,
        **engine_options: Any,
    ) -> None:
        """Load the model, building its plan if the cache has none.

        Pre-processing that is left out comes from the model where it tells. Otherwise images are
        stretched, and fed as RGB with ImageNet's mean and std, and a warning says so.

        Args:
            model: The path or the bytes of an ONNX model or a TensorRT plan, with one image input.
            labels: A file or a list, with one name for each class. The file has a name per line,
                or is a data.yaml, JSON or a .pbtxt. Default: the names in the model's metadata or
                config.json, else "class 0", "class 1", ...
            mean: The input is (pixel - mean) / std. One number or three, on the 0..255 scale, in
                the model's channel order.
            std: The divisor in that formula, in the same form.
            channels: "rgb" or "bgr", the order that the model takes.
            resize: "stretch", or to keep the image's aspect "letterbox" or "crop" (its centre).
            letterbox: Where a letterboxed image lies: "top-left" or "center".
            pad: The letterbox border's value, one number or three. Default: the mean.
            crop: The share of the shorter side that a centre crop keeps, from 0.25 to 1. Default:
                1. "Resize to 256, then crop 224" is 0.875.
            sizes: The (height, width) sizes to run at. Each image gets the closest in aspect.
                A model of dynamic height and width needs this, `shapes` or `profiles`.
            input_name: The name of the model's input. It is only checked.
            output_names: The outputs to use, where the model has others too.
            engine_options: Options of `trtrun.Engine`, such as `max_batch`, `backend` and
                `precision`. On a Jetson, `precision` defaults to "fp16". With "int8",
                `calibration` also takes a folder of photos, a glob or a video.
        """
        settings = conventions.given_settings(mean, std, channels, resize, letterbox, pad, crop)
        self._given_labels, self._label_source = classes.given_labels(labels)
        self._seconds = [0.0] * len(_STAGES)
        self._this_thread = threading.local()  # its `seconds` are those of its own last result
        arguments = (model, settings, sizes, input_name, output_names)
        self._open(*arguments, with_samples(self, arguments, engine_options))

    def _open(
        self,
        model: Any,
        settings: Settings,
        sizes: Any,
        input_name: Optional[str],
        output_names: Optional[Sequence[str]],
        engine_options: Dict[str, Any],
    ) -> None:
        self._runner = runner = Runner(
            model, sizes, input_name, self._extra_inputs, self._varies_batch, engine_options
        )
        self.engine = runner.engine
        try:
            self._output_names = self._select_outputs(output_names)
            stated = runner.export.labels or conventions.labels_from_metadata(self.engine.metadata)
            self._stated_class_count = len(stated) if stated else None
            if self._given_labels is None:
                self._given_labels = stated
                self._label_source = (
                    "config.json" if runner.export.labels else "the model's metadata"
                )
            self.labels = unchecked = list(self._given_labels or ())
            defaults = self.configure(
                {size: runner.inspect_outputs(self._output_names, size) for size in self.sizes}
            )
            if self.labels is unchecked and unchecked:  # the outputs did not show the count
                self._check_labels()
            self._preprocessing = self._choose_preprocessing(
                settings, conventions.task_settings(defaults or {})
            )
            runner.load_kernels(self._kernel_files)
            if self.uses_kernels and engine_options.get("batch_wait") is not None:
                logger.warning(
                    "batch_wait= has no effect on %s with the CUDA kernels: each call runs alone. "
                    "To batch images, pass a list of them to one call, with max_batch=.",
                    type(self).__name__,
                )
        except BaseException:
            self.engine.close()
            raise

    def run(self, image: Any, *, boxes: Any = None, pixel_format: Optional[str] = None) -> Any:
        """Return what `decode` makes of the image's outputs.

        Args:
            image: An HxWxC uint8 array of any size, in NumPy or on the GPU, or a source's frame. A
                list of those gives a list of results.
            boxes: `Detection`s, or (left, top, right, bottom) in the image's pixels. Each box is
                then cut out and run as an image of its own, all in one batch as far as `max_batch`
                allows. The result is a list, with None for a box that holds no pixel. For a list
                of images, give a list of boxes for each.
            pixel_format: "rgb" (the default), "bgr", "rgba", "bgra" or "gray"; or YUV in OpenCV's
                array layouts: "nv12", "i420" or "yuy2". That is BT.601 with luma from 16 to 235,
                unless the name goes on as in "nv12-bt709", "nv12-full" or "nv12-bt709-full".
        """
        return self._run(image, pixel_format, self._finish, boxes)

    def stream(
        self,
        sources: Union[VideoSource, Sequence[VideoSource]],
        infer: Optional[Callable[[VideoFrame], Any]] = None,
    ) -> Iterator[Tuple[VideoFrame, Any]]:
        """Yield (frame, result) for the sources' frames, inferring the next ones meanwhile.

        Each source keeps its order. A file loses nothing, and a live source gives its newest
        result. The loop ends when all have ended, or raises the error that stopped one. Leaving it
        stops its threads, and leaves the sources open.

        Args:
            sources: A `VideoSource`, or a list of them. Their sizes may differ.
            infer: What to call on each frame in place of `run`, such as
                `lambda frame: net.classify(frame, top=1)`. Each source calls it on its own thread.
        """
        listed: List[Any] = list(sources) if isinstance(sources, (list, tuple)) else [sources]
        if not listed or not all(isinstance(source, VideoSource) for source in listed):
            kinds = ", ".join(type(source).__name__ for source in listed) or "nothing"
            raise InputError(
                f"sources holds {kinds}, but it takes a VideoSource or a list of them."
            )
        if len(set(listed)) < len(listed):
            raise InputError("sources holds one VideoSource twice, but each keeps one order.")
        if infer is not None and not callable(infer):
            raise option_error(infer, "infer", "a function of a frame")
        kernels = self._runner.kernels
        if kernels:  # each source has a result in the making, one waiting and one with the caller
            kernels.most_banks = max(kernels.most_banks, 3 * len(listed) + 1)
        return self._stream(listed, infer or self.run)

    def configure(self, outputs: OutputInfos) -> Optional[Settings]:
        """Check that the model suits the task, and prepare for `decode`. The constructor calls it.

        `outputs` is {(height, width) of the input: {name: TensorInfo}}, with each output's `shape`
        and `dtype` for one image. `self.engine`, `self.sizes` and `self.labels` are ready; a
        subclass's `__init__` sets whatever else this needs before it calls the base's.

        Return None, or the pre-processing that such a model usually needs: a dict with any of
        "mean", "std", "channels", "resize", "letterbox", "pad" and "crop", as in `__init__`. The
        caller's arguments, and what the model says of itself, go before it.
        """
        return None

    def decode(self, outputs: Outputs, placement: Placement) -> Any:
        """Turn one image's outputs into its result. Several threads may be in here at once.

        `outputs` is {name: NumPy array}, each with a batch axis of 1, and yours to keep. NaN or
        plus infinity in one has already raised `ModelError`.

        `placement.frame` is the image's (height, width), or the box's with `boxes`, and
        `placement.size` is the input's. The image filled the rectangle `top`, `left`, `height`,
        `width` of the input. So an x in the input is (x - left) * frame[1] / width in the image.
        """
        return outputs

    def _decode_on_gpu(self, run: GpuRun) -> List[Deferred]:
        """Wait for the run's stream, and return for each image a function that gives its result.

        Those functions are called once the stream is free for other threads. By default they
        `decode` the downloaded outputs; a task with kernels overrides this to download less.
        """
        return self._decode_later(run.download(), run.batch)

    @property
    def sizes(self) -> List[Size]:
        """The (height, width) input sizes among which each frame gets the closest in aspect."""
        return list(self._runner.sizes.all)

    @property
    def uses_kernels(self) -> bool:
        """Whether the steps around the network run on the GPU, rather than in OpenCV."""
        return self._runner.kernels is not None

    @property
    def timings(self) -> Dict[str, float]:
        """Milliseconds that the last call spent in each stage. "network" covers all GPU work.

        A thread that has made a call gets its own, and a `stream` loop those of its current frame.
        """
        last = getattr(self._this_thread, "seconds", self._seconds)
        return {stage: 1000 * seconds for stage, seconds in zip(_STAGES, last)}

    def warmup(self) -> None:
        """Bind every size and run it once, so that no later call waits for a compiler."""
        self.engine.warmup()
        for size in self.sizes:
            gray = read_frame(np.full((*size, 3), 128, np.uint8), None)
            self._run_batch(size, [gray], None, None, [0.0] * len(_STAGES))

    def verify(
        self, photos: Any, model: Any = None, *, tolerance: Optional[float] = None
    ) -> Report:
        """Compare the network's outputs with ONNX Runtime's on real images, like `trtrun.verify`.

        Args:
            photos: The path of a folder, a glob, an image or a video. Up to 16 images are used.
            model: The ONNX model, if the network was opened from a plan or from bytes.
            tolerance: The largest error that passes, as in `trtrun.verify`.
        """
        return verify_on_photos(self, photos, model, tolerance)

    def close(self) -> None:
        """Free the Engine and the kernels. Earlier results stay valid."""
        self.engine.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _finish(self, decoded: Any, frame: Frame) -> Any:
        """The result that `run` gives, for a task whose results need more than `decode` has."""
        return decoded

    def _stream(
        self, sources: Sequence[VideoSource], infer: Callable[[VideoFrame], Any]
    ) -> Iterator[Tuple[VideoFrame, Any]]:
        def timed(frame: VideoFrame) -> Tuple[Any, List[float]]:
            return infer(frame), getattr(self._this_thread, "seconds", self._seconds)

        # One more than the Engine runs at once, so that decoding on the host overlaps the GPU.
        results = streaming.stream(sources, timed, self._runner.stream_count + 1)
        with contextlib.closing(results):
            for frame, (result, self._this_thread.seconds) in results:
                yield frame, result

    def _run(
        self, images: Any, pixel_format: Optional[str], finish: Finish = None, boxes: Any = None
    ) -> Any:
        """The result for one image, or a list of results for a list of images.

        `finish` replaces each decoded result with one that needs its frame, or the call's options.
        """
        frames, is_list = read_frames(images, pixel_format, self.uses_kernels)
        seconds = [0.0] * len(_STAGES)
        if boxes is None:
            results = self._run_frames(frames, None, finish, seconds)
        else:
            per_image = boxes if is_list else [boxes]
            if not isinstance(per_image, (list, tuple)) or len(per_image) != len(frames):
                raise option_error(boxes, "boxes", f"a list for each of the {len(frames)} images")
            results = [self._run_boxes(*pair, finish, seconds) for pair in zip(frames, per_image)]
        self._seconds = self._this_thread.seconds = seconds
        return results if is_list else results[0]

    def _run_boxes(
        self, frame: Frame, boxes: Any, finish: Finish, seconds: List[float]
    ) -> List[Any]:
        regions = read_regions(boxes, frame.shape)
        crops = Crops(frame, [region for region in regions if region])
        found = iter(self._run_frames(list(map(frame.crop, crops.regions)), crops, finish, seconds))
        return [next(found) if region else self._no_result() for region in regions]

    def _run_frames(
        self, frames: List[Frame], crops: Optional[Crops], finish: Finish, seconds: List[float]
    ) -> List[Any]:
        """Run frames in as few batches as they fit. `crops` says where they were cut from."""
        results: List[Any] = [None] * len(frames)
        for size, indices in self._runner.sizes.group([frame.shape for frame in frames]):
            some = crops and Crops(crops.frame, [crops.regions[index] for index in indices])
            batch = [frames[index] for index in indices]
            for index, result in zip(indices, self._run_batch(size, batch, some, finish, seconds)):
                results[index] = result
        return results

    def _run_batch(
        self,
        size: Size,
        frames: List[Frame],
        crops: Optional[Crops],
        finish: Finish,
        seconds: List[float],
    ) -> List[Any]:
        """Run frames that share an input size, and add each stage's time to `seconds`."""
        runner, steps = self._runner, self._preprocessing
        placements = [steps.place((frame.shape[0], frame.shape[1]), size) for frame in frames]
        batch = Batch(
            size, runner.sizes.batch_size_for(size, len(frames)), frames, placements, steps, crops
        )
        started = preprocessed = time.perf_counter()

        def mark() -> None:
            nonlocal preprocessed
            preprocessed = time.perf_counter()

        try:
            if runner.kernels is None:
                deferred = self._decode_later(runner.run_with_opencv(batch, mark), batch)
            else:
                keep = self._keeps_frames
                deferred = runner.run_with_kernels(batch, keep, mark, self._decode_on_gpu)
            ran = time.perf_counter()
            results = [decode() for decode in deferred]
        except NotFinite:
            raise self._not_finite_error() from None
        if finish:
            results = list(map(finish, results, frames))
        seconds[0] += preprocessed - started
        seconds[1] += ran - preprocessed
        seconds[2] += time.perf_counter() - ran
        return results

    def _decode_later(self, outputs: Outputs, batch: Batch) -> List[Deferred]:
        """Split a batch's outputs by image, and defer `decode` on each part."""
        chosen = {name: outputs[name] for name in self._output_names}
        for output in () if self._checks_outputs else chosen.values():
            check_finite(output)
        if batch.capacity == 1:  # then an output need not have a batch axis
            return [functools.partial(self.decode, chosen, batch.placements[0])]
        return [
            functools.partial(self.decode, {n: x[i : i + 1] for n, x in chosen.items()}, placement)
            for i, placement in enumerate(batch.placements)
        ]

    def _select_outputs(self, names: Optional[Sequence[str]]) -> List[str]:
        input_name, fed = self._runner.image.name, [tensor.name for tensor in self.engine.inputs]
        known = [output.name for output in self.engine.outputs if output.name not in fed]
        if not known:
            raise ModelError(f"the model only returns its input, '{input_name}'.")
        if names is None:
            return known
        wanted: List[Any] = list(names) if isinstance(names, (list, tuple)) else [names]
        if not wanted or any(name not in known for name in wanted):
            raise InputError(
                f"output_names is {names!r}, but the model computes {', '.join(known)}."
            )
        return wanted

    def _check_labels(self) -> None:
        if self._stated_class_count:
            count = self._stated_class_count
            self.labels = classes.fit_labels(self.labels, self._label_source, count)
        elif not self.labels[0]:
            logger.warning(
                "%s has no name for class 0, and the model does not show whether it counts from 1. "
                "If it counts from 0, every name is off by one: pass labels= with a name per line.",
                self._label_source,
            )

    def _choose_preprocessing(self, given: Settings, defaults: Settings) -> Preprocessing:
        runner, dtype = self._runner, self._runner.inputs.tensor.dtype
        steps, origin = conventions.choose_preprocessing(
            runner.image,
            dtype,
            given,
            runner.export.settings,
            defaults,
            self.engine.metadata,
            runner.graph,
        )
        if steps.resize == "crop" and self._answers_every_pixel:
            if "resize" in given:
                raise InputError(
                    f"resize is 'crop', but {type(self).__name__} answers for every pixel, so the "
                    "model must see them all. Pass resize='stretch' or 'letterbox'."
                )
            steps = steps._replace(resize="stretch")
        logger.info(
            "Pre-processing for %s: %s, with mean and std from %s.", runner.label, steps, origin
        )
        return steps

    def _not_finite_error(self) -> ModelError:
        advice = {
            "fp32": "It already runs in fp32, so check mean=, std= and the model itself.",
            None: "If the plan is fp16, it may overflow: build it with precision='fp32'.",
        }.get(self.engine.precision, "It may overflow at this precision: pass precision='fp32'.")
        return ModelError(f"{self._runner.label} gave NaN or infinity for this image. {advice}")
