"""Telling a caller why no profile holds a call's shapes, and what to do about it."""

from typing import List, Mapping, Optional, Sequence

from trtrun.profiles import Profile, Range, Shape, format_shape

Shapes = Mapping[str, Shape]

_RANGES_SHOWN = 8


def describe_call(shapes: Shapes, values: Shapes) -> str:
    """Name each input's shape, or for a shape tensor its values."""
    return ", ".join(
        f"'{name}' = {list(values[name])}" if name in values else f"'{name}' {format_shape(shape)}"
        for name, shape in shapes.items()
    )


def explain_mismatch(
    shapes: Shapes, values: Shapes, profiles: Sequence[Profile], declared: Shapes
) -> str:
    """Say why no profile holds the call. `declared` has the ONNX model's input shapes, if known."""
    for name, shape in shapes.items():
        ranges = _ranges(name, [profile.shapes for profile in profiles])
        if ranges and not any(r.holds(shape) for r in ranges):
            advice = _layout_advice(shape, ranges)
            advice = advice or _range_advice(shape, ranges, declared.get(name))
            return (
                f"input '{name}' is {format_shape(shape)}, but the profiles take "
                f"{_either(ranges)}. {advice}"
            )
    for name, value in values.items():
        ranges = _ranges(name, [profile.values for profile in profiles])
        if not any(r.holds(value) for r in ranges):
            return (
                f"input '{name}' holds {list(value)}, but the profiles take the values "
                f"{_either(ranges)}. Widen them with Profile(..., values=...)."
            )
    return (
        f"no one profile takes {describe_call(shapes, values)} together. The profiles take "
        f"{_either([f'({profile})' for profile in profiles])}."
    )


def _range_advice(shape: Shape, ranges: Sequence[Range], declared: Optional[Shape]) -> str:
    if len(shape) != len(ranges[0].min):
        return f"It needs {len(ranges[0].min)} dims, not {len(shape)}."
    if declared is None:
        misfits = [
            f"Axis {axis} does not fit. "
            for axis, dim in enumerate(shape)
            if not any(r.min[axis] <= dim <= r.max[axis] for r in ranges)
        ]
        return (
            f"{''.join(misfits[:1])}Change the input, or build the plan again if its model "
            "takes this shape."
        )
    for axis, (dim, fixed) in enumerate(zip(shape, declared)):
        if fixed not in (-1, dim):
            return f"The model fixes axis {axis} at {fixed}."
    return f"Resize the input, add {shape} to shapes=, or give profiles= a range that holds it."


def _ranges(name: str, tables: Sequence[Mapping[str, Range]]) -> List[Range]:
    return [table[name] for table in tables if name in table]


def _either(choices: Sequence[object]) -> str:
    texts = list(dict.fromkeys(map(str, choices)))
    if len(texts) > _RANGES_SHOWN:
        texts[_RANGES_SHOWN:] = [f"{len(texts) - _RANGES_SHOWN} more"]
    return " or ".join(texts)


def _layout_advice(shape: Shape, ranges: Sequence[Range]) -> Optional[str]:
    def fits(candidate: Sequence[int]) -> bool:
        return any(r.holds(candidate) for r in ranges)

    lacks_batch = len(shape) + 1 == len(ranges[0].min)
    full, x = ((1, *shape), "x[None]") if lacks_batch else (shape, "x")
    if lacks_batch and fits(full):
        return "The batch axis is missing: pass x[None]."
    if shape[:1] == (1,) and fits(shape[1:]):
        return "It has one axis too many: pass x[0]."
    last = len(full) - 1
    if last < 3:
        return None
    for layout, axes in (
        ("channels-last", (0, last, *range(1, last))),
        ("channels-first", (0, *range(2, last + 1), 1)),
    ):
        if fits([full[axis] for axis in axes]):
            return f"It looks {layout}: pass {x}.transpose{axes}."
    return None
