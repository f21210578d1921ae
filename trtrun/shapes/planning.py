"""Turning the arguments `shapes`, `profiles` and `max_batch` into checked, complete profiles."""

import numbers
import os
from collections import abc
from typing import AbstractSet, Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from trtrun.backends.output_dims import common_dims
from trtrun.errors import InputError, ShapeError
from trtrun.onnx.edit import input_dims
from trtrun.onnx.model import Model
from trtrun.profiles import (
    Profile,
    Range,
    Shape,
    TensorInfo,
    exact_profile,
    format_shape,
    read_shape,
)
from trtrun.shapes import limits
from trtrun.shapes.advice import ask_for_shapes, declared_shape
from trtrun.shapes.profile_checks import (
    check_constraints,
    complete_profile,
    dynamic_inputs,
    sole_input,
)
from trtrun.shapes.profile_file import read_profiles
from trtrun.support.checks import check_choice, check_count

# Where contexts cannot share a profile, a range needs one copy for the context that serves rare
# shapes, and two for shapes that recur and get contexts of their own. A quick build leaves those
# out, and the pool loads the plan again instead, which costs a copy of the weights.
_COPIES_OF_A_RANGE = 3


def choose_profiles(
    model: Model, shapes: Any = None, profiles: Any = None, max_batch: Any = None
) -> List[Profile]:
    """Return the distinct profiles to build, the exact ones first. Each names every input."""
    entries, ranges = list_entries(shapes), list_profiles(profiles)
    limits.check_profile_count(len(entries) + len(ranges))
    wanted = [_entry_as_profile(model.inputs, model.shape_inputs, entry) for entry in entries]
    wanted = wanted + ranges or [_default_profile(model)]
    inputs = _with_ranks(model, wanted[0])
    chosen = [complete_profile(inputs, model.shape_inputs, profile) for profile in wanted]
    if max_batch is not None:
        chosen += _batch_ranges(model, inputs, chosen, max_batch)
    chosen = sorted(dict.fromkeys(chosen), key=lambda profile: not profile.is_exact)
    limits.check_profile_count(len(chosen))
    check_constraints(model, chosen)
    return chosen


def complete_entry(
    inputs: Sequence[TensorInfo], shape_inputs: AbstractSet[str], entry: Any
) -> Profile:
    """Convert one entry of `shapes=` to an exact profile. A shape tensor's numbers are values."""
    return complete_profile(inputs, shape_inputs, _entry_as_profile(inputs, shape_inputs, entry))


def span(profiles: Sequence[Profile]) -> Profile:
    """Return the one range that holds all of these, with the first's opt."""

    def join(ranges: Sequence[Range]) -> Range:
        low = tuple(map(min, zip(*(r.min for r in ranges))))
        return Range(low, ranges[0].opt, tuple(map(max, zip(*(r.max for r in ranges)))))

    return Profile(
        {name: join([p.shapes[name] for p in profiles]) for name in profiles[0].shapes},
        {name: join([p.values[name] for p in profiles]) for name in profiles[0].values},
    )


def profiles_to_build(model: Model, chosen: List[Profile], quick: Any) -> List[Profile]:
    """Return the chosen profiles, or for a `quick` build the one that spans them."""
    if not check_choice(quick, "quick", (True, False)):
        return chosen
    spanning = span(chosen)
    try:
        limits.check_profile_size(spanning)
        check_constraints(model, [spanning])
        _check_shared_dims(model, chosen, spanning)
    except ShapeError as error:
        raise ShapeError(
            f"quick=True (--quick) builds one range, {spanning}, which this model cannot have. "
            f"Leave it out, and each shape gets its own profile. The reason: {error}"
        ) from None
    return [spanning]


def _check_shared_dims(model: Model, chosen: Sequence[Profile], spanning: Profile) -> None:
    """Refuse a span that would promise TensorRT equal sizes where a chosen shape has none."""
    sizes: Dict[str, List[List[int]]] = {}
    for name, dims in input_dims(model, [spanning]).items():
        for axis, dim in enumerate(dims):
            own = [[corner[axis] for corner in profile.shapes[name]] for profile in chosen]
            if isinstance(dim, str) and sizes.setdefault(dim, own) != own:
                raise ShapeError(
                    f"input '{name}' shares the dim '{dim}' with another, but their sizes differ."
                )


def repeat_profiles(profiles: Sequence[Profile], streams: int, quick: bool) -> List[Profile]:
    """Repeat the profiles for TensorRT up to 8.6, where each live context needs its own."""
    return [
        profile
        for _ in range(streams)
        for profile in profiles
        for _ in range(1 if quick or profile.is_exact else _COPIES_OF_A_RANGE)
    ]


def served_inputs(
    inputs: Sequence[TensorInfo], profiles: Sequence[Profile]
) -> Tuple[TensorInfo, ...]:
    """Return `inputs` with the shapes that `profiles` serve: -1 only where a dim varies."""

    def served_shape(name: str) -> Shape:
        return common_dims([corner for profile in profiles for corner in profile.shapes[name]])

    return tuple(info._replace(shape=served_shape(info.name)) for info in inputs)


def list_entries(shapes: Any) -> List[Any]:
    """Return `shapes=` as a list of entries, even if it was given as a single one."""
    if shapes is None:
        return []
    if isinstance(shapes, (abc.Mapping, Profile)):
        return [shapes]
    entries = _as_list(shapes, "shapes", "a list of shapes, such as [(1, 3, 224, 224)]")
    is_one_shape = any(entry is None or isinstance(entry, numbers.Number) for entry in entries)
    return [tuple(entries)] if is_one_shape else entries


def list_profiles(profiles: Any) -> List[Profile]:
    """Return `profiles=` as a list, whether it is a file's path, one Profile or several."""
    if profiles is None:
        return []
    if isinstance(profiles, (str, os.PathLike)):
        return read_profiles(profiles)
    if isinstance(profiles, (Profile, abc.Mapping)):
        profiles = [profiles]
    items = _as_list(profiles, "profiles", "a list of trtrun.Profile, or a profile file's path")
    return [item if isinstance(item, Profile) else Profile(item) for item in items]


def _as_list(items: Any, option: str, expected: str) -> List[Any]:
    is_scalar_array = isinstance(items, np.ndarray) and items.ndim == 0
    if isinstance(items, (str, bytes)) or not isinstance(items, abc.Iterable) or is_scalar_array:
        raise ShapeError(f"{option} is {items!r:.200}, but it takes {expected}.")
    return [item for item, _ in zip(items, range(100 * limits.MAX_PROFILES))]


def _entry_as_profile(
    inputs: Sequence[TensorInfo], shape_inputs: AbstractSet[str], entry: Any
) -> Profile:
    if isinstance(entry, Profile):
        if not entry.is_exact:
            raise ShapeError(f"shapes= takes single shapes, but {entry} is a range: use profiles=.")
        return entry
    if not isinstance(entry, abc.Mapping):
        shape = read_shape(entry, "a shape")
        # An Engine built for one shape reports its inputs as fixed, so match the entry by shape.
        fitting = [info for info in inputs if info.shape == shape]
        candidates = dynamic_inputs(inputs, shape_inputs) or fitting[:1] or inputs
        entry = {sole_input(candidates, shape_inputs): shape}
    shapes, values = {}, {}
    for name, dims in entry.items():
        if name in shape_inputs:
            flat = dims.ravel() if isinstance(dims, np.ndarray) else dims
            values[name] = read_shape([flat] if np.isscalar(flat) else flat, f"input '{name}'")
            continue
        shapes[name] = read_shape(dims, f"the shape of input '{name}'")
        if min(shapes[name], default=0) < 0:
            raise ShapeError(
                f"input '{name}' is given the shape {format_shape(shapes[name])}, but a shape "
                f"takes real sizes, never {min(shapes[name])}. For a dim that varies, give a "
                "range: profiles=[trtrun.Profile({name: (min, opt, max)})]."
            )
    return exact_profile(shapes, values)


def _with_ranks(model: Model, profile: Profile) -> List[TensorInfo]:
    """Return the model's inputs. One that declares no rank takes the rank from `profile`."""
    return [
        info._replace(shape=(-1,) * len(profile.shapes[info.name].min))
        if info.name in model.unranked and info.name in profile.shapes
        else info
        for info in model.inputs
    ]


def batch_axis(model: Model, info: TensorInfo) -> Optional[int]:
    """Return the dynamic axis with "batch" in its name, else 0 if that is dynamic, else None."""
    for axis, name in enumerate(model.dim_names[info.name]):
        if "batch" in name.lower():
            return axis
    return 0 if info.shape[:1] == (-1,) else None


def _default_profile(model: Model) -> Profile:
    """Return the profile for batch 1, or ask for shapes if more than the batch is dynamic."""
    undecided = [
        info
        for info in dynamic_inputs(model.inputs, model.shape_inputs)
        if info.name in model.unranked
        or info.shape.count(-1) != 1
        or batch_axis(model, info) is None
    ]
    if not undecided:
        return exact_profile({info.name: tuple(map(abs, info.shape)) for info in model.inputs})
    raise ShapeError(ask_for_shapes(model))


def _batch_ranges(
    model: Model, inputs: Sequence[TensorInfo], chosen: Sequence[Profile], max_batch: Any
) -> List[Profile]:
    """For each exact profile, return a range over the batches from 1 to `max_batch`."""
    check_count(max_batch, "max_batch")
    axes = {info.name: batch_axis(model, info) for info in inputs}
    if max_batch == 1:
        return []
    if all(axis is None for axis in axes.values()):
        raise ShapeError(
            f"max_batch is {max_batch}, but the batch of input '{inputs[0].name}' is fixed: it is "
            f"{declared_shape(model, inputs[0])}. Export the model with a dynamic batch."
        )
    if not any(profile.is_exact for profile in chosen):
        raise InputError("max_batch adds nothing to a range. Put the batch sizes in the profile.")

    def widen(corners: Range, axis: Optional[int]) -> Range:
        if axis is None:
            return corners
        head, tail = corners.opt[:axis], corners.opt[axis + 1 :]
        return Range(*((*head, batch, *tail) for batch in (1, int(max_batch), int(max_batch))))

    ranges = [
        Profile({name: widen(r, axes[name]) for name, r in profile.shapes.items()}, profile.values)
        for profile in chosen
        if profile.is_exact
    ]
    for profile in ranges:
        limits.check_profile_size(profile)
    return ranges
