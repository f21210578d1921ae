"""The messages that tell a user which dims are dynamic, and which shapes to pass."""

import re
import shlex
from typing import Dict

from trtrun.onnx.dim_constraints import find_constraints
from trtrun.onnx.model import Model
from trtrun.profiles import Range, Shape, TensorInfo, volume
from trtrun.shapes.grammar import format_spec
from trtrun.shapes.profile_checks import dynamic_inputs


def declared_shape(model: Model, info: TensorInfo) -> str:
    """Format a shape as the file declares it, such as "[batch, 3, ?, ?]"."""
    if info.name in model.unranked:
        return "[...]"
    dims = zip(info.shape, model.dim_names[info.name])
    return "[" + ", ".join(str(dim) if dim >= 0 else name or "?" for dim, name in dims) + "]"


def suggest_shapes(model: Model) -> Dict[str, Shape]:
    """Guess a plausible shape for each dynamic input, to show in an example."""

    fixed = find_constraints(model).sizes

    def guess(tensor: str, axis: int) -> int:
        name = model.dim_names[tensor][axis]
        if (tensor, axis) in fixed:
            return fixed[tensor, axis][0]
        if re.fullmatch("[1-9][0-9]{0,5}", name):
            return int(name)
        if "chan" in name.lower() or name.lower() == "c":
            return 3
        is_batch = axis == 0 and name.lower() not in ("height", "width")
        return 1 if is_batch or "batch" in name.lower() else 256

    example = {}
    for info in dynamic_inputs(model.inputs, model.shape_inputs):
        if info.name in model.shape_inputs:
            example[info.name] = (256,) * volume(info.shape)
        elif info.name in model.unranked:
            example[info.name] = (1, 3, 256, 256)
        else:
            dims = enumerate(info.shape)
            example[info.name] = tuple(d if d >= 0 else guess(info.name, axis) for axis, d in dims)
    return example


def ask_for_shapes(model: Model) -> str:
    """Return the error message that names each dynamic dim and shows the missing argument."""
    reasons = []
    for info in dynamic_inputs(model.inputs, model.shape_inputs):
        if info.name in model.shape_inputs:
            reasons.append(f"the values of input '{info.name}' decide a shape")
        elif info.name in model.unranked:
            reasons.append(f"input '{info.name}' declares no shape")
        else:
            axes = ", ".join(str(axis) for axis, dim in enumerate(info.shape) if dim < 0)
            shape = declared_shape(model, info)
            reasons.append(f"input '{info.name}' is {shape}, dynamic on axis {axes}")
    example = suggest_shapes(model)
    entry = next(iter(example.values())) if len(example) == 1 else example
    spec = format_spec({name: Range(dims, dims, dims) for name, dims in example.items()})
    return (
        f"{model.label} needs to be told which shapes to serve: {'; '.join(reasons)}. With your "
        f"own sizes, add shapes=[{entry}] (on the command line, --shape {shlex.quote(spec)}), or "
        "profiles= for a range."
    )
