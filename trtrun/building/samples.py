"""One call's inputs, as given for calibration or verification."""

import os
import zipfile
import zlib
from collections import abc
from typing import AbstractSet, Any, Dict, Sequence

import numpy as np

from trtrun.errors import InputError
from trtrun.files import PathLike
from trtrun.profiles import TensorInfo


def load_sample(path: PathLike) -> Any:
    """The array in a .npy file, or the {name: array} in a .npz file."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}.") from None
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{os.fspath(path)} is no whole .npy or .npz file of numbers. "
            "Save it with numpy.save, or numpy.savez for several inputs."
        ) from None


def name_arrays(sample: Any, inputs: Sequence[TensorInfo], what: str) -> Dict[str, np.ndarray]:
    """`sample` (an array, a dict or a file's path) as {name: array}, in the inputs' own types."""
    if isinstance(sample, (str, os.PathLike)):
        sample = load_sample(sample)
    names = [info.name for info in inputs]
    if len(names) == 1 and not isinstance(sample, abc.Mapping):
        sample = {names[0]: sample}
    if not isinstance(sample, abc.Mapping) or set(sample) != set(names):
        came = f"names {list(sample)}" if isinstance(sample, abc.Mapping) else "has no names"
        raise InputError(f"{what} {came}, but it needs an array for each of {names}, by name.")
    return {info.name: _convert(sample[info.name], info, what) for info in inputs}


def shapes_entry(arrays: Dict[str, np.ndarray], shape_inputs: AbstractSet[str]) -> Dict[str, Any]:
    """The entry of `shapes=` that serves a call with these arrays."""
    return {name: array if name in shape_inputs else array.shape for name, array in arrays.items()}


def _convert(value: Any, info: TensorInfo, what: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input '{info.name}' of {what} is no array: {error}") from None
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(info.dtype, order="C", copy=False)
        if info.dtype.kind == "f" or np.array_equal(converted, array):
            return converted
    raise InputError(
        f"input '{info.name}' of {what} holds {array.dtype} values that {info.dtype} cannot hold."
    )
