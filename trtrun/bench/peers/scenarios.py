"""The sections that each test one claim: many shapes, start-up, threads, tuning, vision."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, List, Sequence

import numpy as np

from trtrun.bench import timing
from trtrun.bench.peers import rivals, workloads
from trtrun.bench.peers.heat import Heat, Job, Result, Way
from trtrun.bench.peers.reference import WRONG, Reference
from trtrun.bench.peers.rivals import Outputs
from trtrun.bench.peers.vision_pipelines import pipelines
from trtrun.bench.peers.workloads import Workload
from trtrun.bench.processes import in_fresh_processes
from trtrun.bench.startup import empty_caches, start_new_process
from trtrun.engine import Engine
from trtrun.media import opencv
from trtrun.onnx.writer import Graph
from trtrun.shapes import tuning
from trtrun.shapes.traffic import read_traffic

Burst = List[List[np.ndarray]]  # the frames of each camera or caller

_CAMERAS = 4
_CALLERS = 8
_BATCH_WAIT = 0.002
_SOFTMAX_TOLERANCE = 0.05  # TF32's rounding alone moves these probabilities by 0.01


def many_shapes(job: Job) -> Result:
    model = job.folder / "tiny.onnx"
    graph = Graph("tiny")
    graph.add("Relu", graph.add("Mul", "input", np.array([-2], np.float32)), output="output")
    dims = (1, 1, 4, "width")
    model.write_bytes(graph.serialize({"input": dims}, {"output": dims}))
    many = Workload(model, [(1, 1, 4, width) for width in range(8, 48)])
    few = many._replace(shapes=many.shapes[5::10])  # the same mean size
    heat = Heat(job, Reference(model).error)
    with contextlib.ExitStack() as stack:
        for key, workload in (("shapes_40", many), ("shapes_4", few)):
            engine = workload.open_warm(stack, shapes=workload.shapes)
            repeats = len(many.shapes) // len(workload.shapes)
            inputs = [arrays * repeats for arrays in workload.rounds()]
            heat.enter(key, functools.partial(Way, engine.infer, inputs, 300))
        return heat.run()


def startup(job: Job) -> Result:
    workload = workloads.deeplab(job)
    x = workload.rounds()[0][0]
    options = {"shapes": workload.shapes, "backend": "tensorrt"}
    with empty_caches():
        with timing.pinned(job.cores):  # they stand idle while the other sections compile
            cold = start_new_process(workload.model, options, x)
        with job.turn():
            warm = start_new_process(workload.model, options, x)
    reference = workload.reference()
    ways = {
        key: {"microseconds": run.seconds * 1e6, "error": reference.error(run.outputs, x)}
        for key, run in (("cold", cold), ("warm", warm))
    }
    return {
        "ways": ways,
        "warm_built": "plan" in warm.stored or "plan" not in cold.stored,
        "warm_compiled_bytes": warm.kernel_bytes - cold.kernel_bytes,
    }


def cameras(job: Job) -> Result:
    workload = workloads.fcn(job)
    inputs = _bursts(workload, _CAMERAS, 3 if job.quick else 24)
    heat = Heat(job, functools.partial(_burst_error, workload.reference()))
    with contextlib.ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(_CAMERAS))
        open_warm = functools.partial(workload.open_warm, stack, shapes=workload.shapes)

        def submitting(streams: int) -> Way:
            submit = open_warm(streams=streams).submit
            return Way(_in_threads(threads, lambda x: submit(x).result()), inputs, 10)

        heat.enter("one_loop", lambda: Way(_in_one_loop(open_warm().infer), inputs, 10))
        for streams in (1, 2, 4):
            heat.enter(f"submit_{streams}", functools.partial(submitting, streams))
        return heat.run(calls_per_argument=sum(map(len, inputs[0][0])))


def batching(job: Job) -> Result:
    one = (1, 3, 160, 160)
    workload = Workload(job.models / "mobilenet_v1_050_160.onnx", [one])
    shapes = [one, (_CALLERS, *one[1:])]
    inputs = _bursts(workload, _CALLERS, 2 if job.quick else 50)
    heat = Heat(job, functools.partial(_burst_error, workload.reference()))
    with workloads.on_gpu() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(_CALLERS))
        open_warm = functools.partial(workload.open_warm, stack, shapes=shapes)

        def callers(infer: rivals.Infer) -> Way:
            return Way(_in_threads(threads, infer), inputs, 10)

        def by_hand() -> Way:
            plan = rivals.RawPlan(rivals.save_plan(engine), stack)
            return callers(rivals.batch_by_hand(plan, shapes[1]))

        engine = open_warm()
        heat.enter("one_loop", lambda: Way(_in_one_loop(engine.infer), inputs, 10))
        heat.enter("one_by_one", lambda: callers(engine.infer))
        heat.enter("batched", lambda: callers(open_warm(batch_wait=_BATCH_WAIT).infer))
        heat.enter("batched_by_hand", by_hand)
        result = heat.run(calls_per_argument=sum(map(len, inputs[0][0])))
        stages = {
            f"batching, a batch of {shape[0]}": workloads.split_call(
                job, workload._replace(shapes=[shape]), engine
            )
            for shape in shapes
        }
    return {**result, "stages": stages, "tolerance": _SOFTMAX_TOLERANCE}


def tuned(job: Job) -> Result:
    """Both Engines may keep a spare and three more contexts, so only their profiles differ."""
    common = workloads.deeplab(job)
    workload = common._replace(shapes=common.shapes + workloads.images(job, (384, 384), (320, 448)))
    order = np.random.RandomState(0).permutation(np.repeat(range(5), [6, 28, 14, 1, 1]))
    inputs = [[arrays[index] for index in order] for arrays in workload.rounds()]
    contexts = len(common.shapes) + 1
    traffic = job.folder / "traffic.json"
    with workload.open(profiles=[workload.span()], max_contexts=1) as engine:
        for x in inputs[0]:
            engine.infer(x)
        engine.save_traffic(traffic)
    profiles = [choice.profile for choice in tuning.tune(read_traffic([traffic]), contexts)]
    choices = {"one_range": [workload.span()], "tuned": profiles}
    opening = (workload, inputs[0], common.shapes, contexts)
    in_fresh_processes([(_compile_for_stream, *opening, choice) for choice in choices.values()])
    heat = Heat(job, workload.reference().error)
    with contextlib.ExitStack() as stack:
        engines = {}
        for key, choice in choices.items():
            engine = engines[key] = stack.enter_context(_open_for_stream(*opening, choice))
            heat.enter(key, functools.partial(Way, engine.infer, inputs, 1 if job.quick else 10))
        result = heat.run()
        return {**result, "stats": {key: str(engine.stats()) for key, engine in engines.items()}}


def _open_for_stream(
    workload: Workload, stream: Sequence[np.ndarray], common: Any, contexts: int, profiles: Any
) -> Engine:
    engine = workload.open(profiles=profiles, max_contexts=contexts)
    workloads.promote_shapes(engine, stream, common)
    return engine


def _compile_for_stream(*arguments: Any) -> None:
    _open_for_stream(*arguments).close()


def vision(job: Job, name: str) -> Result:
    opencv.load().setNumThreads(len(job.cores))  # more threads than cores would slow the peer
    with workloads.on_gpu() as stack:

        def make_runner(engine: Engine) -> Callable[[Outputs], Outputs]:
            engine.warmup()  # so that the peer finds its kernels compiled
            return rivals.polygraphy_runner(rivals.RawPlan(rivals.save_plan(engine), stack))

        found = stack.enter_context(pipelines(name, job.models, make_runner))
        expected = {id(frame): found.reference(frame) for frame in found.frames}
        heat = Heat(job, lambda result, frame: found.disagreement(result, expected[id(frame)]))
        heat.enter("net", lambda: Way(found.ours, [found.frames], 50))
        heat.enter("opencv_polygraphy", lambda: Way(found.peer, [found.frames], 20))
        result = heat.run()
        with timing.pinned(job.cores):
            return {**result, "steps": {name: found.time_steps(2 if job.quick else 50)}}


def _bursts(workload: Workload, threads: int, frames: int) -> List[List[Burst]]:
    """Rounds of one burst each. At any moment the threads are at different frames."""
    arrays = [x for arrays in workload.rounds() for x in arrays]
    return [
        [[[arrays[(i + t + shift) % len(arrays)] for i in range(frames)] for t in range(threads)]]
        for shift in range(2)
    ]


def _in_one_loop(call: rivals.Infer) -> Callable[[Burst], List[List[Outputs]]]:
    return lambda burst: [[call(x) for x in frames] for frames in burst]


def _in_threads(
    threads: ThreadPoolExecutor, call: rivals.Infer
) -> Callable[[Burst], List[List[Outputs]]]:
    """Each thread waits for one frame's answer before it sends its next."""
    return lambda burst: list(threads.map(lambda frames: [call(x) for x in frames], burst))


def _burst_error(reference: Reference, answers: List[List[Outputs]], burst: Burst) -> float:
    if list(map(len, answers)) != list(map(len, burst)):
        return WRONG
    pairs = (pair for lists in zip(answers, burst) for pair in zip(*lists))
    return max(reference.error(outputs, x) for outputs, x in pairs)
