"""`trtrun.build`: an ONNX model to a plan, ahead of time."""

import os
from typing import Any, Optional

from trtrun import cuda
from trtrun.backends.tensorrt import library
from trtrun.building.options import read_build_options
from trtrun.building.plans import obtain_plan
from trtrun.building.recipe import Recipe
from trtrun.cuda.device import Device
from trtrun.errors import DeviceError, InputError
from trtrun.onnx.model import Model, read_file, read_model
from trtrun.onnx.sniff import HEAD_BYTES, is_onnx
from trtrun.shapes import limits, planning
from trtrun.support import files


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
    limits.check_streams(streams)
    onnx = read_model(model)
    chosen = planning.choose_profiles(onnx, shapes, profiles, max_batch)
    limits.check_memory(onnx.inputs, chosen)
    if output is not None:
        _check_output(output, onnx)
    with Recipe(onnx, chosen, streams, settings, _device()) as recipe:
        data, loaded = obtain_plan(recipe)
    if loaded:
        with loaded.device.active():
            loaded.flush()
            loaded.close()
    if output is not None:
        files.write_atomically(output, data)
    return data


def _device() -> Optional[Device]:
    """The GPU to build for. TensorRT-RTX builds without one."""
    needs_gpu = True
    try:
        needs_gpu = not library.load().compiles_kernels
        return cuda.open_gpu()
    except DeviceError as error:
        if needs_gpu:
            raise DeviceError(
                f"a plan cannot be built here: {error} `trtrun doctor` checks the set-up."
            ) from None
    return None


def _check_output(output: Any, model: Model) -> None:
    if not isinstance(output, (str, os.PathLike)):
        raise InputError(f"the output is {output!r:.100}, but it takes a path for the plan.")
    files.check_target(output)
    path = os.path.expanduser(output)
    if os.path.isfile(path) and (
        any(weights.samefile(path) for weights in model.external_files)
        or is_onnx(read_file(path, HEAD_BYTES))
    ):
        raise InputError(
            f"cannot write '{os.fspath(output)}': that would overwrite a model. Choose another "
            "name, such as model.engine."
        )
