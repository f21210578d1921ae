"""Photos or a video as a network's inputs, for int8 calibration and for verification."""

import copy
import hashlib
import itertools
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Dict, Iterator, List, Optional, Tuple

import numpy as np

from trtrun.backends.selection import CPU
from trtrun.building.calibration import Sample, SampleSource, sample_files
from trtrun.engine import source_of
from trtrun.errors import DeviceError, InputError, ModelError, PlanError
from trtrun.media.images import IMAGE_SUFFIXES, load_image
from trtrun.media.video_source import VideoSource
from trtrun.support.checks import option_error
from trtrun.support.downloads import sha256_of
from trtrun.verification.report import Report
from trtrun.verification.verify import verify_calls
from trtrun.vision.input.frames import read_frame
from trtrun.vision.input.preprocessing import Preprocessing, Size
from trtrun.vision.runner import Batch, Runner

if TYPE_CHECKING:
    from trtrun.vision.network import Network

logger = logging.getLogger(__name__)

Options = Dict[str, Any]

_MOST_TO_CALIBRATE, _MOST_TO_VERIFY = 500, 16
_VIDEO_SUFFIXES = (
    ".avi", ".flv", ".gif", ".h264", ".h265", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg",
    ".mpg", ".qt", ".ts", ".webm", ".wmv",
)  # fmt: skip


class Photos:
    """Up to `most` images, evenly spread over a folder, a glob or a video."""

    def __init__(self, path: Any, most: int) -> None:
        name = os.path.expanduser(path) if isinstance(path, (str, os.PathLike)) else ""
        if not (os.path.isfile(name) or os.path.isdir(name) or _is_glob(name)):
            raise option_error(path, "photos", "an existing image, video, folder or glob")
        with VideoSource(f"file://{os.path.abspath(name)}") as source:
            self.files = [source.files[index] for index in _spread(len(source.files), most)]
        self._most = most

    def __iter__(self) -> Iterator[Tuple[str, np.ndarray]]:
        """Yield each image, after its name."""
        if self.files[0].suffix.lower() in IMAGE_SUFFIXES:
            yield from ((str(file), load_image(file)) for file in self.files)
            return
        with VideoSource(self.files[0]) as video:  # a header's count of frames is often wrong
            wanted = set(_spread(sum(1 for _ in video), self._most))
        with VideoSource(self.files[0]) as video:
            for index, image in enumerate(video):
                if index in wanted:
                    yield f"{self.files[0]}, frame {index}", image


class _CalibrationPhotos(SampleSource):
    """Photos, pre-processed one by one as the builder asks for them."""

    def __init__(self, photos: Photos, runner: Runner, steps: Preprocessing) -> None:
        self._photos, self._runner, self._steps = photos, runner, steps
        self._size = runner.sizes.all[0]  # TensorRT calibrates at one shape
        self.example = _feed(runner, steps, self._size, [np.zeros((1, 1, 3), np.uint8)])

    def digest(self) -> str:
        """Hash the files and the pre-processing, so that a later start need not decode them."""
        try:
            hashes = [sha256_of(file) for file in self._photos.files]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
        parts = [hashes, tuple(self._steps), self._size]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def __iter__(self) -> Iterator[Sample]:
        images = (image for _, image in self._photos)
        count = self._runner.sizes.batch_size_for(self._size, 1)
        for batch in iter(lambda: list(itertools.islice(images, count)), []):
            yield _feed(self._runner, self._steps, self._size, batch)


def with_samples(
    net: "Network", arguments: Tuple[Any, Any, Any, Any, Any], options: Options
) -> Options:
    """Return the Engine's options, with samples in place of any photos in `calibration`.

    A detector's pre-processing is known only once its outputs are. So a copy of `net` is opened
    first, with these `arguments`: on the CPU, or where that cannot be done, as an fp16 plan.
    """
    path, precision = options.get("calibration"), str(options.get("precision"))
    if precision.strip().lower() != "int8" or not _holds_photos(path):
        return options
    from trtrun.backends.cpu_child import ChildPlan  # here, to keep other starts short

    photos = Photos(path, _MOST_TO_CALIBRATE)
    shapes = {name: options.get(name) for name in ("shapes", "profiles", "max_batch")}
    probe = copy.copy(net)
    try:
        in_child = CPU._replace(open_onnx=ChildPlan)
        probe._open(*arguments, {**shapes, "backend": in_child, "precision": "fp32"})
    except (DeviceError, ModelError, PlanError) as error:
        logger.info("Finding the pre-processing with an fp16 plan, as the CPU cannot: %s", error)
        probe = copy.copy(net)
        probe._open(*arguments, {**options, "precision": "fp16", "calibration": None})
    probe.close()
    samples = _CalibrationPhotos(photos, probe._runner, probe._preprocessing)
    return {**options, "calibration": samples}


def verify_on_photos(net: "Network", path: Any, model: Any, tolerance: Optional[float]) -> Report:
    """Do what `Network.verify` documents."""
    photos, runner, own = Photos(path, _MOST_TO_VERIFY), net._runner, source_of(net.engine).model
    model = own.path if model is None and own else model
    if model is None:
        raise InputError(
            f"{runner.label} is no ONNX file, so verify needs the model that it was built from: "
            "model= (--reference)."
        )
    calls = (
        (name, _feed(runner, net._preprocessing, runner.sizes.best_for(image.shape), [image]))
        for name, image in photos
    )
    return verify_calls(net.engine, model, calls, tolerance)


def _feed(runner: Runner, steps: Preprocessing, size: Size, images: List[np.ndarray]) -> Sample:
    frames = [read_frame(image, None) for image in images]
    placements = [steps.place((image.shape[0], image.shape[1]), size) for image in images]
    capacity = runner.sizes.batch_size_for(size, len(frames))
    return runner.make_inputs(Batch(size, capacity, frames, placements, steps))


def _holds_photos(calibration: Any) -> bool:
    """Whether this is a path to photos or a video, rather than to arrays or a calibration cache."""
    if not isinstance(calibration, (str, os.PathLike)):
        return False
    path = Path(os.path.expanduser(calibration))
    if path.is_dir():
        return not sample_files(path)
    return _is_glob(str(path)) or path.suffix.lower() in IMAGE_SUFFIXES + _VIDEO_SUFFIXES


def _is_glob(name: str) -> bool:
    return "*" in name and not os.path.exists(name)


def _spread(count: int, most: int) -> List[int]:
    return sorted({index * count // most for index in range(most)})
