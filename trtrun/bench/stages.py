"""Where the time of one call goes: copies, transfers and the network, and the network's layers."""

import collections
import contextlib
import functools
import time
from typing import Any, Dict, List, NamedTuple, Sequence, Tuple

import numpy as np

from trtrun.engine import Engine, run_bound, source_of
from trtrun.profiles import Profile

Feed = Dict[str, np.ndarray]

_LAYER_RUNS = 5


class Stages(NamedTuple):
    """Median milliseconds. `host_copy` is the inputs' copy in and the outputs' copy out."""

    host_copy: float
    upload: float
    compute: float
    download: float


def time_stages(
    engine: Engine, shapes: Sequence[Profile], inputs: Sequence[Sequence[Feed]], rounds: int
) -> Stages:
    """The medians over `rounds` calls at each shape in turn. Each round takes the next `inputs`."""
    make_event = source_of(engine).plan.device.create_event

    def work(feed: Feed, context: Any) -> Sequence[float]:
        with contextlib.ExitStack() as stack:
            events = [stack.enter_context(contextlib.closing(make_event())) for _ in range(4)]
            return _one_call(context, [feed[name] for name in context.inputs], events)

    times = [
        run_bound(engine, shape, functools.partial(work, feed))
        for index in range(rounds)
        for shape, feed in zip(shapes, inputs[index % len(inputs)])
    ]
    return Stages(*(float(ms) for ms in np.median(times, axis=0)))


def _one_call(context: Any, arrays: List[np.ndarray], events: List[Any]) -> Sequence[float]:
    start = time.perf_counter()
    context.stage(arrays)
    copying = time.perf_counter() - start
    events[0].record(context.stream.handle)
    for step, event in zip((context.upload, context.launch, context.download), events[1:]):
        step()
        event.record(context.stream.handle)
    context.stream.synchronize()
    start = time.perf_counter()
    context.collect()
    copying += time.perf_counter() - start
    return [copying * 1e3, *(b.milliseconds_since(a) for a, b in zip(events, events[1:]))]


def time_layers(engine: Engine, shapes: Profile, feed: Feed) -> List[Tuple[str, float]]:
    """Each layer's median milliseconds, the slowest first. It leaves the Engine slowed down."""

    def work(context: Any) -> Dict[str, List[float]]:
        context.stage([feed[name] for name in context.inputs])
        context.upload()
        times: Dict[str, List[float]] = collections.defaultdict(lambda: [0.0] * _LAYER_RUNS)
        for run in range(_LAYER_RUNS):
            for name, milliseconds in context.layer_times():
                times[name][run] += milliseconds  # a layer in a loop reports more than once
        return times

    medians = [(name, float(np.median(ms))) for name, ms in run_bound(engine, shapes, work).items()]
    return sorted(medians, key=lambda layer: -layer[1])
