"""Running the sections: they get ready side by side, and are then timed one at a time."""

import contextlib
import functools
import importlib
import os
import platform
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Sequence, Tuple

import numpy as np

from trtrun.backends.tensorrt import library
from trtrun.bench import timing
from trtrun.bench.peers import crops, dispatch, instance_masks, scenarios, video
from trtrun.bench.peers.heat import Job, Result
from trtrun.bench.peers.workloads import WORKLOADS
from trtrun.bench.processes import Worker
from trtrun.cuda import copying, open_gpu
from trtrun.cuda.host import HostDevice
from trtrun.errors import Error

TIMING_CORES = 4  # as many as a Nano has

SECTIONS: Dict[str, Callable[[Job], Result]] = {
    **{name: functools.partial(dispatch.measure, name=name) for name in WORKLOADS},
    "shapes": scenarios.many_shapes,
    "startup": scenarios.startup,
    "cameras": scenarios.cameras,
    "batching": scenarios.batching,
    "tuning": scenarios.tuned,
    "crops": crops.measure,
    "nv12": video.cpu_time,
    "stream": video.four_sources,
    "masks": instance_masks.measure,
    **{name: functools.partial(scenarios.vision, name=name) for name in ("segnet", "detectnet")},
}


def split_cores() -> Tuple[List[int], List[int]]:
    """The cores to time on, and the rest."""
    cores = sorted(os.sched_getaffinity(0))
    return cores[-TIMING_CORES:], cores[:-TIMING_CORES]


def describe_machine() -> Dict[str, str]:
    gpu, tensorrt = open_gpu(), library.load()
    machine = {
        "GPU": gpu.info.name,
        tensorrt.name: tensorrt.version,
        "CUDA": "{}.{}".format(*gpu.info.cuda_version),
        "driver binding": gpu.driver,
        "Python": platform.python_version(),
        "NumPy": np.__version__,
    }
    with contextlib.suppress(ImportError):
        machine["Polygraphy"] = importlib.import_module("polygraphy").__version__
    machine["CPU"] = f"{len(split_cores()[0])} cores of {HostDevice().info.name}"
    machine["host copies"] = copying.describe()
    return machine


def run_sections(
    names: Sequence[str], models: Path, quick: bool, patience: float
) -> Iterator[Tuple[str, Result]]:
    """Each section's result, or its failure, as soon as it is known.

    A section is stopped if it takes more than `patience` seconds to get ready, or to be timed.
    """
    cores, spare = split_cores()
    together = max(len(spare), 1)
    begin = time.monotonic()

    def tell(name: str, news: str) -> None:
        print(f"[{time.monotonic() - begin:4.0f} s] {name}: {news}", file=sys.stderr, flush=True)

    for first in range(0, len(names), together):
        with contextlib.ExitStack() as stack:
            workers = {}
            for name in names[first : first + together]:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                worker = Worker(_run, name, spare or cores, (models, folder, quick, cores))
                workers[name] = stack.enter_context(contextlib.closing(worker))
            deadline = time.monotonic() + patience
            for stage in ("ready", "timed"):
                for name, worker in list(workers.items()):
                    if stage == "timed":
                        deadline = time.monotonic() + patience
                        worker.resume()
                    try:
                        result = worker.wait(max(deadline - time.monotonic(), 0))
                        tell(name, stage)
                    except Error as error:
                        result = {"failure": str(error)}
                        tell(name, f"failed: {error}")
                    if result is not None:
                        yield name, result
                        workers.pop(name).close()  # gone before the next one is timed


def _run(pause: Callable[[], None], name: str, cores: List[int], job: Tuple[Any, ...]) -> Result:
    timing.pin(cores)
    begin = time.monotonic()
    ready_after = []

    def when_ready() -> None:
        ready_after.append(time.monotonic() - begin)
        pause()

    result = SECTIONS[name](Job(*job, pause=when_ready))  # type: ignore[misc]
    return {**result, "seconds_to_get_ready": ready_after[0]}
