"""What the self-test runs in each child: a tiny network through an Engine, against NumPy."""

import itertools
import logging.handlers
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, Iterable

import numpy as np

from trtrun.backends.tensorrt import plan
from trtrun.engine import Engine
from trtrun.errors import Error, ShapeError
from trtrun.onnx.writer import Graph
from trtrun.profiles import Profile, Shape, format_shape

# A and B fill the same number of bytes, so only a right dispatch tells them apart.
_A, _B, _C, _D = (1, 3, 32, 64), (1, 3, 64, 32), (2, 3, 24, 40), (1, 3, 17, 9)
_RANGE = Profile({"x": ((1, 3, 8, 8), (1, 3, 48, 48), (2, 3, 96, 96))})
_TOLERANCE = 1e-2  # TensorRT may compute in TF32; a stale or misplaced buffer is off by about 1
_THREADS = 4

_seeds = itertools.count()  # fresh data for every call, or a stale answer would pass


class CheckFailed(Error):
    """The Engine ran, but not as it should."""


def write_model() -> bytes:
    """Two convolutions, so that there is an activation to keep in scratch memory."""
    graph = Graph("self_test")
    layout: Dict[str, Any] = {"kernel_shape": [3, 3], "pads": [1] * 4}
    hidden = graph.add("Relu", graph.add("Conv", "x", _kernel(8, 3), **layout))
    graph.add("Conv", hidden, _kernel(4, 8), output="y", **layout)
    return graph.serialize({"x": ("n", 3, "h", "w")}, {"y": ("n", 4, "h", "w")})


def profiles(model: str, options: Dict[str, Any]) -> None:
    """Declared shapes run on exact profiles, others on the range, and the rest are refused."""
    with _open(model, options) as engine:
        for shape in (_A, _B, _C):
            _compare(engine, [shape])
            last: Any = engine.stats().last_call
            profile = engine.profiles[last.profile]
            if profile.is_exact != (shape in (_A, _B)):
                raise CheckFailed(f"{format_shape(shape)} ran on the profile {profile}")
        try:
            engine.infer(np.zeros((1, 3, 100, 100), np.float32))
        except ShapeError:
            _compare(engine, [_A])
        else:
            raise CheckFailed("a shape outside every profile was accepted")


def dispatch(model: str, options: Dict[str, Any]) -> None:
    """A, B, A, between shapes that start on the spare context and are promoted."""
    with _open(model, options) as engine:
        for _ in range(3):
            _compare(engine, [_A, _B, _A, _C, _D] * 4)
            engine.warmup()
        bound = {row.shapes["x"] for row in engine.stats().shapes if row.context is not None}
        for shape in (_A, _B, _C, _D):
            if shape not in bound:
                raise CheckFailed(f"{format_shape(shape)} got no context of its own")


def scratch(model: str, options: Dict[str, Any]) -> None:
    """Where scratch cannot be attached, an Engine still answers, and only warns."""
    warnings = logging.handlers.BufferingHandler(capacity=1000)
    warnings.setLevel(logging.WARNING)
    logger = logging.getLogger(plan.__name__)
    logger.addHandler(warnings)
    try:
        dispatch(model, options)
    finally:
        logger.removeHandler(warnings)
    if warnings.buffer:
        raise CheckFailed(f"the answers are right, but: {warnings.buffer[0].getMessage()}")


def graphs(model: str, options: Dict[str, Any]) -> None:
    with _open(model, options) as engine:
        _compare(engine, [_A, _B, _A, _C] * 10)
        for row in engine.stats().shapes:
            if row.shapes["x"] in (_A, _B) and not row.graph:
                raise CheckFailed(
                    f"the answers are right, but no CUDA graph was kept: {row.why_no_graph}"
                )


def threads(model: str, options: Dict[str, Any]) -> None:
    with _open(model, options) as engine, ThreadPoolExecutor(_THREADS) as pool:
        shapes = [_A, _B, _C, _D] * 6
        for job in [pool.submit(_compare, engine, shapes[i:]) for i in range(_THREADS)]:
            job.result()


def _open(model: str, options: Dict[str, Any]) -> Engine:
    return Engine(model, shapes=[_A, _B], profiles=[_RANGE], **options)


def _compare(engine: Engine, shapes: Iterable[Shape]) -> None:
    for shape in shapes:
        x = np.random.RandomState(next(_seeds)).standard_normal(shape).astype(np.float32)
        found = engine.infer(x)["y"]
        expected = _convolve(np.maximum(_convolve(x, _kernel(8, 3)), 0), _kernel(4, 8))
        if found.shape != expected.shape:
            raise CheckFailed(f"{format_shape(shape)} gave the shape {format_shape(found.shape)}")
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        if not error <= _TOLERANCE:  # NaN too
            raise CheckFailed(f"wrong answer for {format_shape(shape)}: {error:.0%} from NumPy's")


def _kernel(outputs: int, inputs: int) -> np.ndarray:
    return np.random.RandomState(inputs).normal(0, 0.2, (outputs, inputs, 3, 3)).astype(np.float32)


def _convolve(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    height, width = x.shape[2:]
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "constant")
    taps = [
        np.einsum("oc,nchw->nohw", kernel[:, :, i, j], padded[:, :, i : i + height, j : j + width])
        for i, j in np.ndindex(3, 3)
    ]
    return np.sum(taps, axis=0)
