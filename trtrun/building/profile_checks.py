"""Checking a profile against the model, so that each mistake is named before TensorRT sees it."""

import difflib
from typing import AbstractSet, List, Optional, Sequence

from trtrun.building import limits
from trtrun.building.onnx_model import Model
from trtrun.building.onnx_ties import find_ties
from trtrun.errors import ShapeError
from trtrun.profiles import (
    Profile,
    Range,
    Shape,
    TensorInfo,
    format_shape,
    volume,
)


def open_inputs(inputs: Sequence[TensorInfo], shape_inputs: AbstractSet[str]) -> List[TensorInfo]:
    """The inputs that a profile must name."""
    return [info for info in inputs if -1 in info.shape or info.name in shape_inputs]


def sole_input(inputs: Sequence[TensorInfo], shape_inputs: AbstractSet[str]) -> str:
    """The input that a shape without a name is for."""
    candidates = open_inputs(inputs, shape_inputs) or inputs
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


def check_ties(model: Model, profiles: Sequence[Profile]) -> None:
    """TensorRT builds for min, opt and max, so the network must be able to run each of them."""
    for node, can_broadcast, *ends in find_ties(model):
        for profile in profiles:
            sizes = [[corner[axis] for corner in profile.shapes[name]] for name, axis in ends]
            for corner, a, b in zip(Range._fields, *sizes):
                if a != b and not (can_broadcast and 1 in (a, b)):
                    first, second = (
                        f"axis {axis} ({model.dim_names[name][axis] or '?'}) of input '{name}'"
                        for name, axis in ends
                    )
                    raise ShapeError(
                        f"{first} and {second} meet in node '{node}', so they must agree, but "
                        + ("they are" if profile.is_exact else f"at a profile's {corner} they are")
                        + f" {a} and {b}. Give both the same sizes."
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
        hint = " Include the batch axis." if len(given.min) == len(info.shape) - 1 else ""
        raise ShapeError(f"{what}: {len(info.shape)} dims, not {len(given.min)}.{hint}")
    for axis, (fixed, low, high) in enumerate(zip(info.shape, given.min, given.max)):
        if fixed >= 0 and not low == fixed == high:
            raise ShapeError(
                f"{what}: axis {axis} is fixed at {fixed}. "
                + (
                    _layout_hint(info.shape, given.opt)
                    or f"Keep it at {fixed}: another size needs a model and profiles that vary there."
                )
            )
    return given


def _layout_hint(declared: Shape, given: Shape) -> str:
    if len(given) >= 4:
        for layout, moved in (
            ("first", (given[0], given[-1], *given[1:-1])),
            ("last", (given[0], *given[2:], given[1])),
        ):
            if all(fixed in (-1, dim) for fixed, dim in zip(declared, moved)):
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
