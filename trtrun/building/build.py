"""`trtrun.build`: an ONNX model to a plan, ahead of time."""

import numbers
import os
from pathlib import Path
from typing import Any, Optional

from trtrun import cuda, files
from trtrun.backends.tensorrt import library
from trtrun.building import planning
from trtrun.building.onnx_model import Model, is_onnx, read_model
from trtrun.building.options import read_build_options
from trtrun.building.plans import obtain_plan
from trtrun.building.recipe import Recipe
from trtrun.cuda.device import Device
from trtrun.errors import DeviceError, InputError


def build(
    model: Any,
    output: Optional[files.PathLike] = None,
    *,
    shapes: Any = None,
    profiles: Any = None,
    max_batch: Optional[int] = None,
    streams: int = 1,
    **options: Any,
) -> bytes:
    """Build a plan from an ONNX model (a path or bytes), write it to `output`, and return it.

    The plan is TensorRT's own, which trtexec loads too. It also goes into the cache, where an
    `Engine` with the same arguments finds it. The options are in docs/building.md.
    """
    settings = read_build_options(options)
    if isinstance(streams, bool) or not isinstance(streams, numbers.Integral) or streams < 1:
        raise InputError(f"streams is {streams!r:.100}, but it takes a whole number from 1.")
    onnx = read_model(model)
    chosen = planning.choose_profiles(onnx, shapes, profiles, max_batch)
    target = None if output is None else _check_output(output, onnx)
    with Recipe(onnx, chosen, streams, settings, _device()) as recipe:
        data, loaded = obtain_plan(recipe)
    if loaded:
        loaded.save_kernels()
        loaded.close()
    if target:
        files.write_atomically(target, data)
    return data


def _device() -> Optional[Device]:
    """The GPU to build for. TensorRT-RTX builds without one."""
    needs_gpu = True
    try:
        needs_gpu = not library.load().is_rtx
        return cuda.open_gpu()
    except DeviceError as error:
        if needs_gpu:
            raise DeviceError(
                f"a plan cannot be built here: {error} `trtrun doctor` checks the set-up."
            ) from None
    return None


def _check_output(output: Any, model: Model) -> Path:
    """Find out now, not after minutes of building, that the plan cannot go there."""
    if not isinstance(output, (str, os.PathLike)):
        raise InputError(f"the output is {output!r:.100}, but it takes a path for the plan.")
    path = Path(os.path.expanduser(output))
    try:
        if path.is_dir() or os.fspath(output).endswith("/"):
            fault = "it is a folder. Add a file name, such as model.engine"
        elif path.is_file() and _is_model(path, model):
            fault = "that would overwrite a model. Choose another name, such as model.engine"
        elif not path.parent.is_dir():
            fault = f"there is no folder {path.parent}"
        elif not os.access(path if path.exists() else path.parent, os.W_OK):
            fault = "it is read-only"
        else:
            return path
    except (OSError, ValueError) as error:
        fault = str(getattr(error, "strerror", error))
    raise InputError(f"the plan cannot be written to {os.fspath(output)}: {fault}.")


def _is_model(path: Path, model: Model) -> bool:
    own = [*model.external_files, *([model.path] if model.path else [])]
    with path.open("rb") as file:
        return any(map(path.samefile, own)) or is_onnx(file.read(1 << 20))
