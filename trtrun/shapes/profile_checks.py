"""Checking a profile against the model, so that each mistake is named before TensorRT sees it."""

import difflib
from typing import AbstractSet, List, Optional, Sequence

from trtrun.errors import ShapeError
from trtrun.onnx.baked_sizes import find_baked_reshapes
from trtrun.onnx.dim_constraints import InputAxis, find_constraints
from trtrun.onnx.model import Model
from trtrun.profiles import Profile, Range, Shape, TensorInfo, format_shape, volume
from trtrun.shapes import limits


def dynamic_inputs(
    inputs: Sequence[TensorInfo], shape_inputs: AbstractSet[str]
) -> List[TensorInfo]:
    """Return the inputs that a profile must name: those with a dynamic dim, and shape tensors."""
    return [info for info in inputs if -1 in info.shape or info.name in shape_inputs]


def sole_input(inputs: Sequence[TensorInfo], shape_inputs: AbstractSet[str]) -> str:
    """Return the input that an unnamed shape is for, or refuse if several could be meant."""
    candidates = dynamic_inputs(inputs, shape_inputs) or inputs
    if len(candidates) > 1:
        names = ", ".join(f"'{info.name}'" for info in candidates)
        raise ShapeError(
            f"a shape came without a name, but the model has the inputs {names}. Name each: "
            "{name: shape}, or on the command line name:shape,name:shape."
        )
    return candidates[0].name


def complete_profile(
    inputs: Sequence[TensorInfo], shape_inputs: AbstractSet[str], profile: Profile
) -> Profile:
    """Check a profile against the inputs, and return it with the fixed inputs filled in."""
    names = [info.name for info in inputs]
    for name in (*profile.shapes, *profile.values):
        if name not in names:
            close = difflib.get_close_matches(name[:200], names, n=1)
            raise ShapeError(
                f"the model has no input '{name:.200}'. Its inputs are "
                + ", ".join(f"'{known}'" for known in names)
                + (f". Did you mean '{close[0]}'?" if close else ".")
            )
    shapes, values = {}, {}
    for info in inputs:
        if info.name in shape_inputs:
            values[info.name] = _value_range(info, profile)
            shapes[info.name] = Range(info.shape, info.shape, info.shape)
        elif info.name in profile.values:
            raise ShapeError(
                f"input '{info.name}' is given values, but it is no shape tensor: its contents "
                "decide no shape. Give it a range of shapes instead: "
                f"Profile({{'{info.name}': (min, opt, max)}})."
            )
        else:
            shapes[info.name] = _shape_range(info, profile.shapes.get(info.name))
    completed = Profile(shapes, values)
    limits.check_profile_size(completed)
    return completed


def check_constraints(model: Model, profiles: Sequence[Profile]) -> None:
    """Refuse a profile whose min, opt or max the graph cannot run. TensorRT builds for each."""

    def sizes_of(profile: Profile, origin: InputAxis) -> List[int]:
        return [corner[origin[1]] for corner in profile.shapes[origin[0]]]

    def named(origin: InputAxis) -> str:
        name, axis = origin
        return f"axis {axis} ({model.dim_names[name][axis] or '?'}) of input '{name}'"

    constraints = find_constraints(model)
    for profile in profiles:
        for origin, (size, node) in constraints.sizes.items():
            if set(sizes_of(profile, origin)) != {size}:
                raise ShapeError(
                    f"input '{origin[0]}' is given {profile.shapes[origin[0]]}, but the weights "
                    f"of node '{node}' need {named(origin)} to be {size}, although the model "
                    f"declares it dynamic. Keep it at {size} in every shape and range."
                )
        for node, can_broadcast, first, second in constraints.equalities:
            pairs = zip(sizes_of(profile, first), sizes_of(profile, second))
            for corner, (a, b) in zip(Range._fields, pairs):
                if a != b and not (can_broadcast and 1 in (a, b)):
                    where = "" if profile.is_exact else f"at a profile's {corner} "
                    raise ShapeError(
                        f"{named(first)} and {named(second)} meet in node '{node}', so they must "
                        f"agree, but {where}they are {a} and {b}. Give both the same sizes."
                    )
    for node, target, found, profile in find_baked_reshapes(model, profiles):
        raise ShapeError(
            f"node '{node}' (Reshape) has the sizes {format_shape(target)} baked in, but with "
            f"{profile} it gets {format_shape(found)}. The model was exported for one shape and "
            "only declared dynamic. Export it again with that axis dynamic (in PyTorch, "
            "dynamic_shapes= or dynamic_axes=), or keep to the shape that it was exported for."
        )


def _shape_range(info: TensorInfo, given: Optional[Range]) -> Range:
    declared = format_shape(["?" if dim < 0 else dim for dim in info.shape])
    if given is None:
        if -1 in info.shape:
            raise ShapeError(
                f"input '{info.name}' is dynamic ({declared}), but a profile gives it no shape. "
                "Name every dynamic input in each shape and each profile."
            )
        return Range(info.shape, info.shape, info.shape)
    what = f"input '{info.name}' is given {given!s:.200}, but the model takes {declared}"
    if len(given.min) != len(info.shape):
        hint = ""
        if len(given.min) == len(info.shape) - 1:
            hint = f" Include the batch axis. {_layout_hint(info.shape, (1, *given.opt))}".rstrip()
        raise ShapeError(f"{what}: {len(info.shape)} dims, not {len(given.min)}.{hint}")
    for axis, (fixed, low, high) in enumerate(zip(info.shape, given.min, given.max)):
        if fixed >= 0 and not low == fixed == high:
            raise ShapeError(
                f"{what}: axis {axis} is fixed at {fixed}. "
                + (
                    _layout_hint(info.shape, given.opt)
                    or f"Keep it at {fixed}: another size needs a model and profiles that allow it."
                )
            )
    return given


def _layout_hint(declared: Shape, given: Shape) -> str:
    """Suggest the other of NCHW and NHWC if that would fit the model, else return no text."""

    def fits(shape: Shape) -> bool:
        return all(fixed in (-1, dim) for fixed, dim in zip(declared, shape))

    if len(given) >= 4 and not fits(given):
        for layout, moved in (
            ("first", (given[0], given[-1], *given[1:-1])),
            ("last", (given[0], *given[2:], given[1])),
        ):
            if fits(moved):
                return f"The model is channels-{layout}: did you mean {format_shape(moved)}?"
    return ""


def _value_range(info: TensorInfo, profile: Profile) -> Range:
    count = volume(info.shape)
    shape, values = profile.shapes.get(info.name), profile.values.get(info.name)
    if values is None:
        values = shape  # as in trtexec
    elif shape is not None:
        _shape_range(info, shape)
    if values is None or len(values.min) != count:
        raise ShapeError(
            f"input '{info.name}' is a shape tensor: its {count} value(s) decide a shape, but a "
            f"profile gives it {0 if values is None else len(values.min)}. Pass "
            f"Profile(..., values={{'{info.name}': (min, opt, max)}}), or its values in place of "
            "its shape in shapes= and on the command line."
        )
    return values
