"""Which shapes of a user's model to time, and made-up data for them."""

from typing import Any, Dict, List, Sequence

import numpy as np

from trtrun.engine import Engine, source_of
from trtrun.errors import ShapeError
from trtrun.onnx.model import Model
from trtrun.profiles import Profile, at_corner, exact_profile
from trtrun.shapes.planning import batch_axis, choose_profiles


def shapes_to_time(engine: Engine) -> List[Profile]:
    """The declared shapes, or else each range's opt."""
    return list(dict.fromkeys(source_of(engine).common or map(at_corner, engine.profiles)))


def make_feed(engine: Engine, shapes: Profile, seed: int = 0) -> Dict[str, np.ndarray]:
    random = np.random.RandomState(seed)
    feed = {}
    for name, dtype, _ in engine.inputs:
        shape = shapes.shapes[name].opt
        if name in shapes.values:
            data = np.reshape(shapes.values[name].opt, shape)
        elif dtype.kind == "f":
            data = random.uniform(size=shape)
        else:  # a wider integer may be an index, for which only 0 is sure to be valid
            data = random.randint({"uint8": 256, "bool": 2}.get(dtype.name, 1), size=shape)
        feed[name] = np.asarray(data, dtype)
    return feed


def batches_of_model(
    model: Model, options: Dict[str, Any], sizes: Sequence[int]
) -> Dict[Profile, int]:
    """The shapes that `options` ask for, at each batch size."""
    asked = choose_profiles(model, options.get("shapes"), options.get("profiles"), None)
    bases = [p for p in asked if p.is_exact] or [at_corner(p) for p in asked]
    found = {info.name: batch_axis(model, info) for info in model.inputs}
    axes = {name: axis for name, axis in found.items() if axis is not None}
    if not axes:
        raise ShapeError(
            "--batches needs a dynamic batch, but this model's is fixed. Export it with one."
        )
    return _with_batches(bases, axes, sizes)


def batches_of_plan(engine: Engine, sizes: Sequence[int]) -> Dict[Profile, int]:
    axes = {name: 0 for name, _, shape in engine.inputs if shape[:1] == (-1,)}
    if not axes:
        raise ShapeError(
            f"the batch of {source_of(engine).label} is fixed. Sweep its ONNX file instead."
        )
    return _with_batches(shapes_to_time(engine), axes, sizes)


def _with_batches(
    bases: Sequence[Profile], axes: Dict[str, int], sizes: Sequence[int]
) -> Dict[Profile, int]:
    batches = {}
    for base in bases:
        for size in sizes:
            shapes = {
                name: tuple(size if axis == axes.get(name) else d for axis, d in enumerate(r.opt))
                for name, r in base.shapes.items()
            }
            batches[exact_profile(shapes, {n: r.opt for n, r in base.values.items()})] = size
    return batches
