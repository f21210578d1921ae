"""What `calibration=` takes: a folder or an iterable of samples, or a calibration cache."""

import contextlib
import hashlib
import os
import pickle
import re
import tempfile
from abc import ABC, abstractmethod
from collections import abc
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from trtrun.backends.tensorrt.job import Calibration
from trtrun.building.samples import name_arrays
from trtrun.errors import BuildError, InputError
from trtrun.onnx.model import Model
from trtrun.profiles import Profile, exact_profile, format_shape
from trtrun.support.text_files import read_text

Sample = Dict[str, np.ndarray]

MAX_SAMPLES = 100_000
_MAX_TABLE_BYTES = 64 << 20
_HEADER = re.compile(r"TRT-\d+-(EntropyCalibration2|MinMaxCalibration)")
_SCALE = re.compile(r"(.+): *([0-9a-fA-F]{1,8})")
_SAMPLES = "a folder of .npy or .npz files, an iterable of inputs, or a calibration cache"


class SampleSource(ABC):
    """Samples that are slow to make, so that the cache's key holds what they are made from."""

    example: Sample  # with the shapes that every sample has

    @abstractmethod
    def digest(self) -> str:
        """Hash all that the samples depend on, as it is now."""

    @abstractmethod
    def __iter__(self) -> Iterator[Sample]: ...


class CalibrationData:
    """The int8 calibration samples or cache, checked and hashed for the plan's cache key.

    Iterating yields the samples again for the builder, and raises if one has changed since it was
    hashed. `close` deletes the temporary file that holds a generator's samples.
    """

    def __init__(self, source: Any, model: Model, profiles: Sequence[Profile]) -> None:
        self._model, self._profiles = model, profiles
        self._items: Iterable[Any] = ()
        self._spool: Any = None
        self._fingerprints: List[Tuple[Any, ...]] = []
        self._source = source if isinstance(source, SampleSource) else None
        table = None
        if self._source:
            self._items = [self._source.example]
        elif isinstance(source, (str, os.PathLike)):
            path = Path(os.path.expanduser(source))
            if path.is_dir():
                self._items = sample_files(path) or _refuse_folder(path)
            else:
                table = _read_table(path, model)
        elif isinstance(source, (list, tuple, np.ndarray)) and np.iterable(source):
            self._items = source[:]  # the caller may add to its list
        elif np.iterable(source) and not isinstance(source, (bytes, abc.Mapping)):
            self._fill_spool(source)  # it may not give the same samples twice
        else:
            raise InputError(f"calibration is a {type(source).__name__}, but it takes {_SAMPLES}.")
        hasher = hashlib.sha256(table or b"")
        self.for_job = Calibration(table, profiles[0] if table else self._scan(hasher))
        self.digest = self._source.digest() if self._source else hasher.hexdigest()

    def __iter__(self) -> Iterator[Sample]:
        if self._source:
            yield from self._checked(self._source)
            if self._source.digest() != self.digest:
                raise self._changed("a calibration file")
            return
        hasher = hashlib.sha256()
        for index, (sample, fingerprint) in enumerate(zip(self._read(), self._fingerprints)):
            sample = {name: array.copy() for name, array in sample.items()}  # safe from changes
            if _fingerprint(hasher, sample) != fingerprint:
                raise self._changed(f"calibration sample {index}")
            yield sample

    def _changed(self, what: str) -> BuildError:
        return BuildError(
            f"{what} changed during the build of {self._model.label}, so no plan was kept. "
            "Start again once the samples are in place."
        )

    def _read(self) -> Iterator[Sample]:
        if self._spool is None:
            yield from self._checked(self._items)
            return
        self._spool.seek(0)
        with contextlib.suppress(EOFError):
            while True:
                yield pickle.load(self._spool)

    def close(self) -> None:
        if self._spool is not None:
            with contextlib.suppress(OSError):
                self._spool.close()

    def _fill_spool(self, source: Iterable[Any]) -> None:
        try:
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives until close)
            for sample in self._checked(source):
                pickle.dump(sample, self._spool, pickle.HIGHEST_PROTOCOL)
            self._spool.flush()
        except OSError as error:
            self.close()
            raise InputError(
                f"cannot copy the calibration samples to a temporary file: {error}. A list or a "
                "folder needs no copy."
            ) from error
        except BaseException:
            self.close()
            raise

    def _checked(self, items: Iterable[Any]) -> Iterator[Sample]:
        for index, item in enumerate(items):
            if index == MAX_SAMPLES:
                raise InputError(
                    f"calibration has more than {MAX_SAMPLES} samples, but about 500 are enough. "
                    "Cut an endless source short with itertools.islice."
                )
            what = f"calibration sample {item if isinstance(item, (str, Path)) else index}"
            sample = name_arrays(item, self._model.inputs, what)
            for name, array in sample.items():
                if array.ndim + 1 == len(self._profiles[0].shapes[name].opt):
                    sample[name] = array[np.newaxis]  # a batch of one
                if not np.isfinite(array).all():
                    raise InputError(f"input '{name}' of {what} holds NaN or Inf.")
            yield sample

    def _scan(self, hasher: Any) -> Profile:
        """Hash every sample, and return the one shape that all must have, as an exact profile."""
        first: Optional[Profile] = None
        for index, sample in enumerate(self._read()):
            shapes = exact_profile(
                {name: array.shape for name, array in sample.items()},
                {name: tuple(sample[name].ravel().tolist()) for name in self._model.shape_inputs},
            )
            if first is None:
                first = shapes
                self._check_fits_a_profile(sample)
            elif shapes != first:
                raise InputError(
                    f"calibration sample {index} is {shapes}, but the first is {first}. TensorRT "
                    "calibrates at one shape: resize the samples to it."
                )
            self._fingerprints.append(_fingerprint(hasher, sample))
        if first is None:
            raise InputError(f"calibration has no samples. It takes {_SAMPLES}.")
        hasher.update(str(first).encode())
        return first

    def _check_fits_a_profile(self, sample: Sample) -> None:
        for profile in self._profiles:
            if all(profile.shapes[name].holds(array.shape) for name, array in sample.items()):
                return
        came = ", ".join(f"{name}:{format_shape(array.shape)}" for name, array in sample.items())
        raise InputError(
            f"the calibration samples are {came}, but the profiles take "
            f"{'; '.join(map(str, self._profiles))}. Prepare each as you would for infer()."
        )


def _fingerprint(hasher: Any, sample: Sample) -> Tuple[Any, ...]:
    """Add the sample to the running hash, and return that hash so far with the sample's shapes."""
    for array in sample.values():
        hasher.update(array.tobytes())
    return (hasher.digest(), *(array.shape for array in sample.values()))


def sample_files(folder: Path) -> Sequence[Path]:
    """List the folder's .npy and .npz files."""
    try:
        return sorted(
            path
            for path in folder.iterdir()
            if path.suffix.lower() in (".npy", ".npz") and not path.name.startswith(".")
        )
    except OSError as error:
        raise InputError(f"cannot read the folder {folder}: {error.strerror}.") from None


def _refuse_folder(folder: Path) -> Sequence[Path]:
    raise InputError(
        f"the calibration folder {folder} has no .npy or .npz files. Pictures need the model's own "
        "preprocessing: give them to a class of trtrun.vision or to its command, such as "
        "`trtrun detectnet`, or apply it yourself and numpy.save each result."
    )


def _read_table(path: Path, model: Model) -> bytes:
    """Read a calibration cache, and restore TensorRT's own spacing, line ends and encoding."""
    try:
        text = read_text(path, "calibration cache", _MAX_TABLE_BYTES)
    except InputError as error:
        raise InputError(f"{error} calibration= takes {_SAMPLES}.") from None
    header, *lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    if not _HEADER.fullmatch(header):
        raise InputError(
            f"{path} begins with {header[:40]!a}, but a calibration cache begins like "
            f"'TRT-8201-EntropyCalibration2' or '...-MinMaxCalibration'. Pass {_SAMPLES}."
        )
    scales = {}
    for line in lines:
        match = _SCALE.fullmatch(line)
        if not match:
            raise InputError(f"{path} has the line {line[:80]!a}, which is no 'tensor: scale'.")
        scales[match.group(1).strip()] = match.group(2).lower()
    if not any(name in scales for node in model.nodes for name in [*node.inputs, *node.outputs]):
        raise InputError(
            f"{path} has a scale for no tensor of {model.label}, so nothing would run in int8. "
            "It was made for another model: calibrate this one from samples."
        )
    return "\n".join([header, *(f"{name}: {scale}" for name, scale in scales.items()), ""]).encode()
