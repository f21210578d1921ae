"""How long a new process takes to give its first answer."""

import contextlib
import logging
import os
import tempfile
import time
from typing import Any, Dict, Iterator, List, NamedTuple, Tuple

import numpy as np

from trtrun.bench.feeds import make_feed, shapes_to_time
from trtrun.bench.processes import in_fresh_processes
from trtrun.building import cache
from trtrun.engine import Engine, source_of


class Start(NamedTuple):
    seconds: float  # to open the Engine, warm it up and get one answer
    stored: List[str]  # the kinds of cache entry that it had to make
    kernel_bytes: int  # of TensorRT-RTX's compiled kernels, by then
    outputs: Dict[str, np.ndarray]


def start_engine(source: Any, options: Dict[str, Any], feed: Any = None) -> Tuple[Engine, Start]:
    """Start in this process. Without a `feed`, the first answer is to made-up data."""
    before = cache.entries()
    begin = time.perf_counter()
    engine = Engine(source, **options)
    try:
        engine.warmup()
        seconds = time.perf_counter() - begin
        feed = make_feed(engine, shapes_to_time(engine)[0]) if feed is None else feed
        begin = time.perf_counter()
        outputs = engine.infer(feed)
        seconds += time.perf_counter() - begin
        plan = source_of(engine).plan
        with plan.device.active():
            kernel_bytes = len(plan.kernel_cache() or b"")
    except BaseException:
        engine.close()
        raise
    stored = sorted({entry.kind for entry in cache.entries() if entry not in before})
    return engine, Start(seconds, stored, kernel_bytes, outputs)


def start_new_process(source: Any, options: Dict[str, Any], feed: Any = None) -> Start:
    return in_fresh_processes([(_start_quietly, source, options, feed)])[0]


def _start_quietly(source: Any, options: Dict[str, Any], feed: Any) -> Start:
    logging.disable(logging.WARNING)  # the parent has opened the same Engine, and said the same
    return _start_and_close(source, options, feed)


def _start_and_close(source: Any, options: Dict[str, Any], feed: Any) -> Start:
    engine, start = start_engine(source, options, feed)
    engine.close()
    return start


@contextlib.contextmanager
def empty_caches() -> Iterator[None]:
    """Point trtrun's cache, and the driver's for new processes, at a temporary folder."""
    before = {name: os.environ.get(name) for name in ("TRTRUN_CACHE", "CUDA_CACHE_PATH")}
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update({name: os.path.join(folder, name) for name in before})
        try:
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value
