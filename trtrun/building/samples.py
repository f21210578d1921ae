"""Reading the inputs of one call, as given for calibration or verification."""

import os
from collections import abc
from typing import AbstractSet, Any, Dict, Sequence

import numpy as np

from trtrun.errors import InputError
from trtrun.profiles import TensorInfo
from trtrun.support import board
from trtrun.support.files import PathLike
from trtrun.support.units import GIB, format_bytes


def load_sample(path: PathLike) -> Any:
    """Load the array of a .npy file, or the {name: array} of a .npz file."""
    label = os.fspath(path)
    advice = "Save it with numpy.save, or numpy.savez for several inputs."
    try:
        with open(os.path.expanduser(path), "rb") as file:
            _check_size(label, os.fstat(file.fileno()).st_size)
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            _check_size(label, sum(member.file_size for member in loaded.zip.infolist()))
            return dict(loaded)
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"cannot read {label}: {error.strerror}.") from None
    except RuntimeError:  # zipfile's error for encryption and for an unknown compression
        raise InputError(
            f"{label} is encrypted, or compressed in a way that Python cannot read. {advice}"
        ) from None
    except Exception:  # a damaged header raises whatever Python's parser does
        raise InputError(f"{label} is no whole .npy or .npz file of numbers. {advice}") from None


def name_arrays(sample: Any, inputs: Sequence[TensorInfo], what: str) -> Dict[str, np.ndarray]:
    """Convert an array, a dict or a file's path to {input name: array}, in each input's dtype."""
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
    """Return the entry of `shapes=` that serves a call with these arrays."""
    return {name: array if name in shape_inputs else array.shape for name, array in arrays.items()}


def _check_size(label: str, size: int) -> None:
    limit = min(GIB, board.total_memory() // 4)
    if size > limit:
        raise InputError(
            f"{label} holds {format_bytes(size)}, but the limit for a .npy or .npz file is "
            f"{format_bytes(limit)} on this machine. Save the inputs of one call in each file."
        )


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
