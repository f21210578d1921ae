"""Plain values: tensors, ranges of shapes, and optimization profiles."""

import functools
import operator
from collections import abc
from types import MappingProxyType
from typing import Any, Dict, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.errors import ShapeError

Shape = Tuple[int, ...]


class TensorInfo(NamedTuple):
    """The name, NumPy dtype and shape of one input or output. A dim of -1 varies between calls."""

    name: str
    dtype: np.dtype
    shape: Shape


class Range(NamedTuple):
    """The min, opt and max shapes of an input, or the min, opt and max values of a shape tensor."""

    min: Shape
    opt: Shape
    max: Shape

    def holds(self, shape: Sequence[int]) -> bool:
        """Whether `shape` has this rank and lies between min and max."""
        return len(shape) == len(self.min) and all(
            low <= dim <= high for low, dim, high in zip(self.min, shape, self.max)
        )

    def __str__(self) -> str:
        dims = [
            str(low) if low == high else f"{low}..{high}" for low, high in zip(self.min, self.max)
        ]
        return "x".join(dims) or "scalar"


class Profile:
    """An optimization profile: the range of shapes that a plan serves, for each input.

        Profile({"image": ((1, 3, 64, 64), (1, 3, 224, 224), (8, 3, 512, 512))})

    Args:
        shapes: {input name: (min, opt, max)}, with three shapes of one rank. Every shape from min
            to max is served, and TensorRT tunes its kernels for opt. Inputs of fixed shape may be
            left out.
        values: {input name: (min, opt, max)} for shape tensors, with their values in place of
            shapes. A shape tensor is an integer input whose contents decide a shape, such as the
            target size of a Resize.

    Raises:
        ShapeError: A range is not three shapes of whole numbers with min <= opt <= max.
    """

    __slots__ = ("_shapes", "_values")

    def __init__(
        self,
        shapes: Optional[Mapping[str, Sequence[Any]]] = None,
        values: Optional[Mapping[str, Sequence[Any]]] = None,
    ) -> None:
        self._shapes = _read_ranges(shapes, are_values=False)
        self._values = _read_ranges(values, are_values=True)

    @property
    def shapes(self) -> Mapping[str, Range]:
        """The (min, opt, max) shapes of each input, by name."""
        return MappingProxyType(self._shapes)

    @property
    def values(self) -> Mapping[str, Range]:
        """The (min, opt, max) values of each shape tensor, by name."""
        return MappingProxyType(self._values)

    @property
    def is_exact(self) -> bool:
        """Whether the profile serves one shape only."""
        return all(r.min == r.max for r in (*self._shapes.values(), *self._values.values()))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Profile):
            return NotImplemented
        return (self._shapes, self._values) == (other._shapes, other._values)

    def __hash__(self) -> int:
        return hash((frozenset(self._shapes.items()), frozenset(self._values.items())))

    def __repr__(self) -> str:
        shapes = {name: tuple(r) for name, r in self._shapes.items()}
        values = {name: tuple(r) for name, r in self._values.items()}
        return f"Profile({shapes}, values={values})" if values else f"Profile({shapes})"

    def __str__(self) -> str:
        parts = [f"{name}:{r}" for name, r in self._shapes.items() if name not in self._values]
        return ", ".join(parts + [f"{name}={r}" for name, r in self._values.items()])


def exact_profile(
    shapes: Mapping[str, Shape], values: Optional[Mapping[str, Shape]] = None
) -> Profile:
    """Make a profile whose min, opt and max are equal."""
    return Profile(
        {name: (shape,) * 3 for name, shape in shapes.items()},
        {name: (value,) * 3 for name, value in (values or {}).items()},
    )


def at_corner(profile: Profile, corner: str = "opt") -> Profile:
    """Narrow a profile to one of its corners: its "min", "opt" or "max" shapes."""
    shapes, values = (
        {name: getattr(sizes, corner) for name, sizes in ranges.items()}
        for ranges in (profile.shapes, profile.values)
    )
    return exact_profile(shapes, values)


def volume(shape: Sequence[int]) -> int:
    return functools.reduce(operator.mul, shape, 1)


def format_shape(shape: Sequence[object]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def read_shape(dims: Any, what: str) -> Shape:
    """Convert `dims` to a tuple of Python ints. `what` names the argument in the error."""
    try:
        if isinstance(dims, (str, bytes, abc.Mapping, abc.Set)):
            raise TypeError
        if any(isinstance(dim, bool) for dim in dims):
            raise TypeError
        return tuple(operator.index(dim) for dim in dims)
    except TypeError:
        raise ShapeError(
            f"{what} is {dims!r:.200}, but it takes whole numbers, such as (1, 3, 224, 224)."
        ) from None


def _read_ranges(ranges: Any, are_values: bool) -> Dict[str, Range]:
    if ranges is None:
        return {}
    if not isinstance(ranges, abc.Mapping) or not all(isinstance(name, str) for name in ranges):
        raise ShapeError(f"a Profile takes {{input name: (min, opt, max)}}, not {ranges!r:.200}.")
    return {name: _read_range(name, corners, are_values) for name, corners in ranges.items()}


def _read_range(name: str, corners: Any, are_values: bool) -> Range:
    if not isinstance(corners, (tuple, list, np.ndarray)) or len(corners) != 3:
        raise ShapeError(
            f"the range of input '{name}' is {corners!r:.200}, but it takes three shapes: "
            "(min, opt, max). For one fixed shape, pass shapes=[...] instead."
        )
    if are_values:
        corners = [[corner] if np.isscalar(corner) else corner for corner in corners]
    result = Range(
        *(read_shape(c, f"{field} of input '{name}'") for field, c in zip(Range._fields, corners))
    )
    text = ", ".join(f"{field} {format_shape(c)}" for field, c in zip(Range._fields, result))
    if len({len(corner) for corner in result}) != 1:
        raise ShapeError(f"input '{name}' has {text}, but all three need the same number of dims.")
    for axis, (low, usual, high) in enumerate(zip(*result)):
        if min(low, usual, high) < 0 and not are_values:
            raise ShapeError(
                f"input '{name}' has {text}, but a range takes real sizes, never "
                f"{min(low, usual, high)}. Give axis {axis} its least, usual and greatest size."
            )
        if not low <= usual <= high:
            fault = "min is above opt" if low > usual else "opt is above max"
            raise ShapeError(
                f"input '{name}' has {text}: on axis {axis}, {fault}. "
                "Each axis needs min <= opt <= max."
            )
    return result
