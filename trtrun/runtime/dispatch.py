"""Which profile serves a call."""

import functools
import math
from typing import List, Mapping, Optional, Sequence, Tuple

from trtrun.errors import ShapeError
from trtrun.profiles import Profile, Range, Shape, TensorInfo, format_shape
from trtrun.runtime.signature import Key, Signature

_KEYS_REMEMBERED = 1024
_RANGES_SHOWN = 8


class Dispatcher:
    """`profiles` are the plan's without repeats; `copies[i]` is where the plan has profile i."""

    def __init__(
        self, signature: Signature, profiles: Sequence[Profile], declared: Sequence[TensorInfo]
    ) -> None:
        self.profiles = tuple(dict.fromkeys(profiles))
        self.copies = [[i for i, p in enumerate(profiles) if p == one] for one in self.profiles]
        self._signature = signature
        self._model_shapes = {info.name: info.shape for info in declared}
        self.holders = functools.lru_cache(_KEYS_REMEMBERED)(self._holders)

    def rank(self, key: Key) -> Tuple[int, ...]:
        """The profiles that hold `key`, best first. There is at least one."""
        holders = self.holders(key)
        if not holders:
            raise ShapeError(self._explain(key))
        return holders

    def describe(self, key: Key) -> str:
        shapes, values = self._signature.split(key)
        return ", ".join(
            f"'{name}' = {list(values[name])}"
            if name in values
            else f"'{name}' {format_shape(shape)}"
            for name, shape in shapes.items()
        )

    def _holders(self, key: Key) -> Tuple[int, ...]:
        shapes, values = self._signature.split(key)
        scored = []
        for index, profile in enumerate(self.profiles):
            pairs = [(r, shapes[name]) for name, r in profile.shapes.items()]
            pairs += [(r, values[name]) for name, r in profile.values.items()]
            if all(r.holds(shape) for r, shape in pairs):
                distance = sum(_distance(r.opt, shape) for r, shape in pairs)
                width = sum(_distance(r.min, r.max) for r, _ in pairs)
                scored.append((round(distance, 9), not profile.is_exact, width, index))
        return tuple(entry[-1] for entry in sorted(scored))

    def _explain(self, key: Key) -> str:
        shapes, values = self._signature.split(key)
        for name, shape in shapes.items():
            ranges = _ranges(name, [profile.shapes for profile in self.profiles])
            if ranges and not any(r.holds(shape) for r in ranges):
                advice = _layout_advice(shape, ranges) or self._range_advice(name, shape, ranges)
                return (
                    f"input '{name}' is {format_shape(shape)}, but the profiles take "
                    f"{_either(ranges)}. {advice}"
                )
        for name, value in values.items():
            ranges = _ranges(name, [profile.values for profile in self.profiles])
            if not any(r.holds(value) for r in ranges):
                return (
                    f"input '{name}' holds {list(value)}, but the profiles take the values "
                    f"{_either(ranges)}. Widen them with Profile(..., values=...)."
                )
        return (
            f"no one profile takes {self.describe(key)} together. The profiles take "
            f"{_either([f'({profile})' for profile in self.profiles])}."
        )

    def _range_advice(self, name: str, shape: Shape, ranges: Sequence[Range]) -> str:
        if len(shape) != len(ranges[0].min):
            return f"It needs {len(ranges[0].min)} dims, not {len(shape)}."
        if name not in self._model_shapes:
            misfits = [
                f"Axis {axis} does not fit. "
                for axis, dim in enumerate(shape)
                if not any(r.min[axis] <= dim <= r.max[axis] for r in ranges)
            ]
            return (
                f"{''.join(misfits[:1])}Change the input, or build the plan again if its model "
                "takes this shape."
            )
        for axis, (dim, fixed) in enumerate(zip(shape, self._model_shapes[name])):
            if fixed not in (-1, dim):
                return f"The model fixes axis {axis} at {fixed}."
        return f"Resize the input, add {shape} to shapes=, or give profiles= a range that holds it."


def _distance(first: Shape, second: Shape) -> float:
    # Empty dims, and a shape tensor's values, can be zero or negative.
    return sum(abs(math.log(max(a, 0.5) / max(b, 0.5))) for a, b in zip(first, second))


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
