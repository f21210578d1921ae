"""`trtrun.build`: an ONNX model to a plan, ahead of time."""

import os
from typing import Any, Optional

from trtrun import cuda
from trtrun.backends.tensorrt import library
from trtrun.building.options import read_build_options
from trtrun.building.plan_outline import name_in, write_beside
from trtrun.building.plans import obtain_plan
from trtrun.building.recipe import Recipe
from trtrun.cuda.device import Device
from trtrun.errors import DeviceError, InputError
from trtrun.onnx.model import Model, read_file, read_model
from trtrun.onnx.sniff import HEAD_BYTES, is_onnx
from trtrun.shapes import limits, planning
from trtrun.support import files
from trtrun.support.checks import option_error


def build(
    model: Any,
    output: Optional[files.PathLike] = None,
    *,
    shapes: Any = None,
    profiles: Any = None,
    max_batch: Optional[int] = None,
    quick: bool = False,
    streams: int = 1,
    **options: Any,
) -> bytes:
    """Build a TensorRT plan from an ONNX model, and return the plan's bytes.

    The plan is a plain one, which trtexec loads too. It keeps the model's metadata and Hugging
    Face settings, and the order and types of its inputs and outputs. It also goes into the cache,
    where an `Engine` with the same arguments finds it. A plan that is there is not built again.

    Args:
        model: The ONNX model, as a path or as bytes.
        output: A path to write the plan to. A model is never overwritten. If the metadata is too
            long for the plan, OUTPUT.trtrun.json is written too.
        shapes: The input shapes in common use; each gets a profile of its own. An entry is a
            shape, or {input name: shape}. For a shape tensor, give its values instead.
        profiles: Ranges for other shapes: a `Profile`, a list of them, or a profile file's path.
            With neither `shapes` nor `profiles`, only the batch may be dynamic, and it is 1.
        max_batch: Also serve each of those single shapes at every batch size from 1 to this.
        quick: Build one profile that spans all of those, tuned for the first. The plan then does
            not tell which shapes were common: give them to its Engine again.
        streams: The `streams` of the Engine that will run the plan, from 1 to 32. Up to
            TensorRT 8.6, each stream needs its own copy of the profiles.

    Options, which `Engine` takes too:
        precision: The lowest precision that a layer may use: "fp32" (the default), "fp16" or
            "int8". Inputs and outputs keep their types.
        keep_fp32: Nodes to leave in fp32: names, operator types, or patterns such as "/head/*".
        tf32: Whether fp32 layers may use TF32. True by default.
        calibration: For int8, unless the model is quantized: a folder of .npy or .npz files, an
            iterable of inputs as `Engine.infer` takes them, or a calibration cache's path.
        workspace: The scratch memory that one layer may use, as bytes or text such as "512MiB".
            By default a quarter of the available memory, and 1 GiB at most.
        tactic_sources: The kernel libraries to use: "none", names such as ["cublas"], or changes
            to TensorRT's choice, such as "-CUDNN,+CUBLAS_LT".
        plugins: Paths of plugin libraries. TensorRT's standard plugins are always loaded.
        dla_core: The number of the DLA core to run on. It needs fp16 or int8.
        gpu_fallback: Whether the GPU runs the layers that the DLA cannot. True by default.

    Raises:
        InputError, ShapeError, ModelError: An option, a shape or the model's file is wrong.
        DeviceError: TensorRT or the GPU is missing.
        BuildError: TensorRT cannot build the model, or would build it wrongly.
    """
    settings = read_build_options(options)
    limits.check_streams(streams)
    onnx = read_model(model)
    chosen = planning.choose_profiles(onnx, shapes, profiles, max_batch)
    limits.check_memory(onnx.inputs, chosen)
    chosen = planning.profiles_to_build(onnx, chosen, quick)
    if output is not None:
        _check_output(output, onnx)
    with Recipe(onnx, chosen, streams, settings, _device(), quick) as recipe:
        data, loaded = obtain_plan(recipe, to_ship=True)
        name = name_in(data, loaded, recipe.name)
    if loaded:
        with loaded.device.active():
            loaded.flush()
            loaded.close()
    if output is not None:
        files.write_atomically(output, data)
        write_beside(output, data, name, onnx, recipe.metadata)
    return data


def _device() -> Optional[Device]:
    """Open the GPU to build for. Returns None if there is none and TensorRT-RTX needs none."""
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
    """Refuse, before the build, a path that cannot be written or that holds a model or weights."""
    if not isinstance(output, (str, os.PathLike)):
        raise option_error(output, "the output", "a path for the plan")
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
