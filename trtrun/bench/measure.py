"""One model at one precision, measured: plain data that the reports show."""

import contextlib
import os
import time
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Sequence, Tuple

import numpy as np

from trtrun.backends.selection import BY_NAME
from trtrun.bench import feeds, memory, stages, startup, timing
from trtrun.bench.telemetry import Monitor
from trtrun.engine import Engine, source_of
from trtrun.errors import Error
from trtrun.onnx.model import read_if_onnx
from trtrun.profiles import Profile
from trtrun.shapes.planning import span

Run = Dict[str, Any]
Inputs = List[List[Dict[str, np.ndarray]]]  # rounds of feeds

MIXED = "mixed"

_VARIANTS = 2  # sets of data for each shape
_MOST_STAGE_RUNS = 50
_CALLS_TO_SETTLE = 4  # enough for an undeclared shape to be promoted


class Settings(NamedTuple):
    warm_up: float = 0.2  # seconds
    duration: float = 3.0
    iterations: int = 10
    batches: Sequence[int] = ()
    compare: bool = False
    layers: int = 0  # how many of the slowest to list


def measure(
    source: str, options: Dict[str, Any], settings: Settings, tell: Callable[[str], None]
) -> Run:
    """`options` are the Engine's. `tell` hears of each step as it begins."""
    batches: Dict[Profile, int] = {}
    if settings.batches:
        options, batches = _declare_batches(source, options, settings.batches)
    tell("opening the model")
    with contextlib.ExitStack() as stack:
        engine, first = startup.start_engine(source, options)
        stack.enter_context(engine)
        options = {**options, "backend": engine.backend}
        shapes = list(batches) or feeds.shapes_to_time(engine)
        inputs = [[feeds.make_feed(engine, s, seed) for s in shapes] for seed in range(_VARIANTS)]
        _settle(engine, inputs)
        run: Run = {
            "model": os.path.basename(source),
            "precision": engine.precision,
            "backend": engine.backend,
            "description": engine.description,
        }
        run["shapes"] = _time_shapes(engine, shapes, inputs, batches, settings, tell)
        run["memory"] = {
            "pool_bytes": engine.stats().device_bytes,
            "host_bytes": memory.host_bytes(),
            "gpu_bytes": source_of(engine).plan.device.own_memory(),
        }
        run["warnings"] = _unsteady(run["shapes"])
        if settings.compare:
            tell("comparing with simpler ways")
            with _optional(run, "The comparison"):
                run["compare"] = _compare(engine, source, options, shapes, inputs, settings)
        if settings.layers:
            tell("timing the layers")
            with _optional(run, "Timing the layers"):
                _add_layers(run, engine, shapes, inputs[0], settings.layers)
        was_cold = "plan" in first.stored if source_of(engine).model else bool(first.stored)
    tell("starting again in a new process")
    run["start"] = {"cold_seconds": first.seconds if was_cold else None, "warm_seconds": None}
    with _optional(run, "The warm start"):
        run["start"]["warm_seconds"] = startup.start_new_process(source, options).seconds
    return run


@contextlib.contextmanager
def _optional(run: Run, step: str) -> Iterator[None]:
    """A small board can run out of memory late, which must not cost the figures it has."""
    try:
        yield
    except Error as error:
        run["warnings"].append(f"{step} failed: {error}")


def _declare_batches(
    source: str, options: Dict[str, Any], sizes: Sequence[int]
) -> Tuple[Dict[str, Any], Dict[Profile, int]]:
    model = read_if_onnx(source)
    if model:
        batches = feeds.batches_of_model(model, options, sizes)
        return {**options, "shapes": list(batches), "profiles": None, "max_batch": None}, batches
    with Engine(source, **options) as engine:
        batches = feeds.batches_of_plan(engine, sizes)
    return {**options, "shapes": list(batches)}, batches


def _settle(engine: Engine, inputs: Inputs) -> None:
    for feed in inputs[0] * _CALLS_TO_SETTLE:
        engine.infer(feed)
    engine.warmup()


def _contender(engine: Engine, inputs: Inputs, settings: Settings) -> timing.Contender:
    timing.warm_up(engine.infer, inputs, settings.warm_up)
    return timing.Contender(engine.infer, inputs, settings.iterations, settings.duration)


def _time_shapes(
    engine: Engine,
    shapes: Sequence[Profile],
    inputs: Inputs,
    batches: Dict[Profile, int],
    settings: Settings,
    tell: Callable[[str], None],
) -> List[Run]:
    rows = []
    with contextlib.closing(Monitor()) as monitor:
        for index, entry in enumerate(shapes):
            tell(f"timing {entry} ({index + 1} of {len(shapes)})")
            alone = [round_[index : index + 1] for round_ in inputs]
            row = _time_calls(engine, [entry], alone, settings, monitor)
            rows.append({"shapes": str(entry), **row, **_served_by(engine)})
        if len(shapes) > 1:
            tell("timing the shapes in turn")
            rows.append({"shapes": MIXED, **_time_calls(engine, shapes, inputs, settings, monitor)})
    if batches:
        sizes = list(batches.values())
        for row, size in zip(rows, [*sizes, sum(sizes) / len(sizes)]):
            row.update(batch=size, items_per_second=row["per_second"] * size)
    return rows


def _time_calls(
    engine: Engine, shapes: Sequence[Profile], inputs: Inputs, settings: Settings, monitor: Monitor
) -> Run:
    contender = _contender(engine, inputs, settings)
    start = time.monotonic()
    seconds = timing.race({"": contender})[""]
    board = monitor.since(start)
    row: Run = {"calls": seconds.size}
    row.update({f"{name}_ms": ms for name, ms in timing.latency(seconds)._asdict().items()})
    row.update(per_second=float(1 / seconds.mean()), drift=timing.drift(seconds))
    row.update({name: value for name, value in board._asdict().items() if value is not None})
    if board.watts is not None:
        row["millijoules"] = board.watts * 1e3 / row["per_second"]
    rounds = min(len(seconds), _MOST_STAGE_RUNS)
    split = stages.time_stages(engine, shapes, inputs, rounds)
    row.update({f"{stage}_ms": ms for stage, ms in split._asdict().items()})
    return row


def _served_by(engine: Engine) -> Run:
    """How the shape of the last call is run, and what its context holds."""
    stats = engine.stats()
    assert stats.last_call
    row = next(row for row in stats.shapes if row.shapes == stats.last_call.shapes)
    kind = "spare" if row.context is None else "graph" if row.graph else "own"
    return {"context": kind, "context_bytes": row.bytes}


def _unsteady(rows: Sequence[Run]) -> List[str]:
    return [
        f"Unsteady timings at {row['shapes']}: the median moved by {row['drift']:.0%} during the "
        "run. Stop other work, or raise --warmUp. On a Jetson, try `sudo jetson_clocks`."
        for row in sorted(rows, key=lambda row: -row["drift"])[:1]
        if row["drift"] > timing.UNSTEADY
    ]


def _compare(
    engine: Engine,
    source: str,
    options: Dict[str, Any],
    shapes: Sequence[Profile],
    inputs: Inputs,
    settings: Settings,
) -> List[Run]:
    rebound = {**options, "shapes": None, "max_contexts": 1, "streams": 1}
    if source_of(engine).model:
        rebound.update(profiles=[span(shapes)], max_batch=None)
    ways: Dict[str, Dict[str, Any]] = {
        "one rebound context": rebound,
        "the pool without graphs": {**options, "graphs": False},
    }
    reasons = {}
    if len(shapes) == 1:
        reasons["one rebound context"] = "one shape needs no rebinding"
    elif not source_of(engine).model and any(profile.is_exact for profile in engine.profiles):
        reasons["one rebound context"] = "a plan's exact profiles never rebind; give its ONNX file"
    if not any(row.graph for row in engine.stats().shapes):
        reasons["the pool without graphs"] = "this run has no graphs"
    contenders = {}
    with contextlib.ExitStack() as stack:
        for name in (name for name in ways if name not in reasons):
            try:
                other = stack.enter_context(Engine(source, **ways[name]))
                _settle(other, inputs)
                contenders[name] = _contender(other, inputs, settings)
            except Error as error:
                reasons[name] = str(error)
        contenders["the pool"] = _contender(engine, inputs, settings)
        times = {name: timing.per_call(s) * 1e3 for name, s in timing.race(contenders).items()}
    return [
        {"way": name, "median_ms": times[name], "against_pool": times[name] / times["the pool"]}
        if name in times
        else {"way": name, "left_out": reasons[name]}
        for name in [*ways, "the pool"]
    ]


def _add_layers(
    run: Run, engine: Engine, shapes: Sequence[Profile], data: Sequence[Any], count: int
) -> None:
    """Last of all, since a context that has been profiled stays slow."""
    backend = BY_NAME[engine.backend]
    if not backend.builds_plans:
        run["warnings"].append(
            f"Layer times come from TensorRT, so a {backend.title} run has none."
        )
        return
    for entry, feed, row in zip(shapes, data, run["shapes"]):
        layers = stages.time_layers(engine, entry, feed)
        if not layers:
            run["warnings"].append(f"TensorRT reported no layer times at {entry}.")
        total = sum(ms for _, ms in layers) or 1.0
        row["layers"] = [{"name": n, "ms": ms, "share": ms / total} for n, ms in layers[:count]]
