"""The output dims over all profiles. From TensorRT 10, a plan tells only those of the first."""

import contextlib
from typing import Callable, Dict, Sequence, Tuple

from trtrun.backends.interface import Plan
from trtrun.errors import ShapeError
from trtrun.profiles import Profile, Range, Shape, TensorInfo

Outputs = Tuple[TensorInfo, ...]
Dims = Dict[str, Shape]


def over_profiles(plan: Plan, outputs: Outputs, dims_at: Callable[[Profile, str], Dims]) -> Outputs:
    """Return `outputs` with -1 in each dim that varies. `dims_at` gives one corner's dims."""
    if plan.outputs_cover_profiles:
        return outputs
    found = [{info.name: info.shape for info in outputs}]
    for profile in dict.fromkeys(plan.profiles):
        if profile == plan.profiles[0]:
            continue
        before = len(found)
        for corner in ["opt"] if profile.is_exact else Range._fields:
            with contextlib.suppress(ShapeError):
                found.append(dims_at(profile, corner))
        if not profile.is_exact and len(found) - before < 2:
            return unknown(outputs)
    return tuple(
        info._replace(shape=common_dims([dims[info.name] for dims in found])) for info in outputs
    )


def unknown(outputs: Outputs) -> Outputs:
    return tuple(info._replace(shape=(-1,) * len(info.shape)) for info in outputs)


def common_dims(shapes: Sequence[Shape]) -> Shape:
    return tuple(dims[0] if len(set(dims)) == 1 else -1 for dims in zip(*shapes))


def ask_new_context(plan: Plan, index: int, profile: Profile, corner: str) -> Dims:
    """Return the output dims at a corner of `profile`, which is the plan's number `index`."""
    shapes = {info.name: getattr(profile.shapes[info.name], corner) for info in plan.inputs}
    values = {name: getattr(profile.values[name], corner) for name in plan.shape_inputs}
    with plan.device.active(), contextlib.closing(plan.device.create_stream()) as stream:
        context = plan.create_context(
            index, stream, share_scratch=False, one_shape=profile.is_exact
        )
        with contextlib.closing(context):
            return context.set_shapes(shapes, values)
