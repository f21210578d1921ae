"""Several shapes in turn: every way of serving them, on one workload."""

import contextlib
import functools
from typing import Any, Callable, Dict, Tuple

import numpy as np

from trtrun.backends.tensorrt import library
from trtrun.bench.peers import rivals, workloads
from trtrun.bench.peers.heat import Heat, Job, Result, Way
from trtrun.bench.peers.rivals import Infer, Outputs, RawPlan
from trtrun.bench.peers.workloads import Workload
from trtrun.bench.processes import in_fresh_processes
from trtrun.cuda import open_gpu
from trtrun.cuda.arrays import read_interface
from trtrun.errors import Error
from trtrun.profiles import Shape

# Rounds. A p99 needs many; a way that takes tens of milliseconds a call is steady with few.
_FOR_TAILS = 1000
_FAST = 200
_MIDDLING = 60
_SLOW = 20

RunAndCheck = Tuple[Callable[[np.ndarray], None], Infer]


def measure(job: Job, name: str) -> Result:
    workload = workloads.WORKLOADS[name](job)
    in_fresh_processes([(workloads.compile_exact, workload), (workloads.compile_span, workload)])
    shapes, inputs = workload.shapes, workload.rounds()
    heat = Heat(job, workload.reference().error)

    def enter(key: str, rounds: int, make: Callable[[], Infer]) -> None:
        heat.enter(key, lambda: Way(make(), inputs, rounds))

    def enter_without_copies(key: str, make: Callable[[], RunAndCheck]) -> None:
        def way() -> Way:
            run, answer = make()
            return Way(run, inputs, _FAST, answer)

        heat.enter(key, way)

    with workloads.on_gpu() as stack:
        declared = workload.open_warm(stack, shapes=shapes)
        promoted = stack.enter_context(workloads.open_on_span(workload))
        missing = workload.open_warm(stack, profiles=[workload.span()], max_contexts=1)
        ready_plan = stack.enter_context(workloads.open_one_range_plan(workload))
        raw = functools.lru_cache(None)(lambda engine: RawPlan(rivals.save_plan(engine), stack))

        enter("engine", _FOR_TAILS, lambda: declared.infer)
        enter("earned", _MIDDLING, lambda: promoted.infer)
        enter("ready_plan", _FAST, lambda: ready_plan.infer)
        enter("quick", _FAST, lambda: workload.open_warm(stack, shapes=shapes, quick=True).infer)
        enter(
            "mapped", _FAST, lambda: workload.open_warm(stack, shapes=shapes, memory="mapped").infer
        )
        enter("miss", _SLOW, lambda: missing.infer)
        enter_without_copies("no_copy", lambda: _on_host_views(workload, stack))
        enter_without_copies("no_copy_device", lambda: _on_device(workload, stack))
        enter("hand_written", _FAST, lambda: rivals.graph_per_shape(raw(declared), shapes))
        enter_without_copies("floor", lambda: rivals.floor(raw(declared), shapes))
        enter("range_graph", _MIDDLING, lambda: rivals.graph_per_shape(raw(promoted), shapes))
        enter("rebound", _SLOW, lambda: rivals.rebound_context(raw(promoted), shapes))
        enter("polygraphy_range", _SLOW, lambda: rivals.polygraphy(raw(promoted), shapes, False))
        enter("polygraphy_exact", _MIDDLING, lambda: rivals.polygraphy(raw(declared), shapes, True))
        if library.load().is_rtx:
            enter("rtx_graphs", _FAST, lambda: rivals.built_in_graphs(raw(declared), shapes))

        def strays() -> int:
            return promoted.stats().misses + ready_plan.stats().misses + missing.stats().hits

        before = strays()
        result = heat.run(with_cpu_time=True)
        if strays() != before:
            raise Error("a call that was timed as a hit was a miss, or the other way round.")
        result["stats"] = str(declared.stats())
        result["stages"] = {
            name: workloads.split_call(job, workload, declared),
            f"{name}, on the range": workloads.split_call(job, workload, promoted),
        }
    return result


def _borrow(workload: Workload, stack: contextlib.ExitStack, device: bool) -> Dict[Shape, Any]:
    """From an Engine of their own, since a handle takes its context out of the pool."""
    engine = workload.open_warm(stack, shapes=workload.shapes)
    return {s: stack.enter_context(engine.no_copy(s, device=device)) for s in workload.shapes}


def _on_host_views(workload: Workload, stack: contextlib.ExitStack) -> RunAndCheck:
    handles = _borrow(workload, stack, device=False)

    def run(x: np.ndarray) -> None:
        handles[x.shape].run()

    def answer(x: np.ndarray) -> Outputs:
        handles[x.shape].inputs[workload.input][...] = x
        run(x)
        return dict(handles[x.shape].outputs)

    return run, answer


def _on_device(workload: Workload, stack: contextlib.ExitStack) -> RunAndCheck:
    stream = stack.enter_context(contextlib.closing(open_gpu().create_stream()))
    handles = _borrow(workload, stack, device=True)

    def run(x: np.ndarray) -> None:
        handles[x.shape].run()

    def answer(x: np.ndarray) -> Outputs:
        handle = handles[x.shape]
        for name, array in handle.inputs.items():
            stream.upload(read_interface(array, name).address, x)
        stream.synchronize()
        run(x)
        outputs = {}
        for name, array in handle.outputs.items():
            view = read_interface(array, name)
            outputs[name] = np.empty(view.shape, view.dtype)
            stream.download(outputs[name], view.address)
        stream.synchronize()
        return outputs

    return run, answer
