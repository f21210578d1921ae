"""`Dispatcher`: choosing the optimization profile that serves a call."""

import functools
import math
from typing import Sequence, Tuple

from trtrun.errors import ShapeError
from trtrun.profiles import Profile, Shape, TensorInfo
from trtrun.runtime.signature import Key, Signature
from trtrun.shapes.mismatch import describe_call, explain_mismatch

_KEYS_REMEMBERED = 1024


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
        """Return the profiles that hold `key`, nearest `opt` first, or raise `ShapeError`."""
        holders = self.holders(key)
        if not holders:
            shapes, values = self._signature.split(key)
            raise ShapeError(explain_mismatch(shapes, values, self.profiles, self._model_shapes))
        return holders

    def describe(self, key: Key) -> str:
        return describe_call(*self._signature.split(key))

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


def _distance(first: Shape, second: Shape) -> float:
    # Empty dims, and a shape tensor's values, can be zero or negative.
    return sum(abs(math.log(max(a, 0.5) / max(b, 0.5))) for a, b in zip(first, second))
