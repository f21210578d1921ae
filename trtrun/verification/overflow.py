"""Finding where a model's values leave fp16's range."""

import contextlib
from typing import List, Mapping, NamedTuple, Optional, Sequence

import numpy as np

from trtrun.onnx.model import Model
from trtrun.profiles import Profile
from trtrun.verification.reference import open_with_tensors

FP16_MAX = 65504.0


class Overflow(NamedTuple):
    where: str  # the first node or input with a value beyond FP16_MAX
    value: float
    nodes: List[str]  # every node that produces or reads such a value


def find_overflow(
    model: Model, profiles: Sequence[Profile], feed: Mapping[str, np.ndarray]
) -> Optional[Overflow]:
    """Run the model in ONNX Runtime with every tensor exposed, and find values beyond fp16."""
    made = [name for node in model.nodes for name in node.outputs if name]
    session, inner, _ = open_with_tensors(model, profiles, made)
    made = inner + [info.name for info in model.outputs if info.name in made]
    with contextlib.closing(session):
        peaks = dict(zip(made, session.run(made, feed, peak)))
    peaks.update((name, peak(array)) for name, array in feed.items())
    large = {name for name, value in peaks.items() if value > FP16_MAX}
    nodes = [node for node in model.nodes if large.intersection([*node.inputs, *node.outputs])]
    if not nodes:
        return None
    first = nodes[0]
    name = next(name for name in [*first.inputs, *first.outputs] if name in large)
    where = f"input '{name}'" if name in feed else f"node '{first.name}' ({first.op_type})"
    return Overflow(where, peaks[name], [node.name for node in nodes])


def peak(value: object) -> float:
    """Return the largest finite magnitude in a float array, and 0 for anything else."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return 0.0
    finite = value[np.isfinite(value)]
    return float(np.abs(finite).max()) if finite.size else 0.0
