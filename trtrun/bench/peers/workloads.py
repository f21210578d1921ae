"""The models, shapes and data that the sections run, and getting an Engine ready for them."""

import contextlib
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.bench import stages, timing
from trtrun.bench.peers.heat import Job
from trtrun.bench.peers.reference import Reference, blotches
from trtrun.building.build import build
from trtrun.cuda import open_gpu
from trtrun.engine import Engine
from trtrun.errors import Error
from trtrun.profiles import Profile, Shape, exact_profile
from trtrun.shapes.planning import span
from trtrun.vision.zoo import resnet_graph

VARIANTS = 4  # sets of data for each shape


class Workload(NamedTuple):
    model: Path
    shapes: List[Shape]  # the first is the range's opt
    input: str = "input"
    values: Tuple[float, float] = (-1.0, 1.0)
    in_float32: Optional[Path] = None  # the same network, where the model computes in float16

    def span(self) -> Profile:
        """The one range that holds every shape."""
        return span([exact_profile({self.input: shape}) for shape in self.shapes])

    def rounds(self) -> List[List[np.ndarray]]:
        random = np.random.RandomState(0)
        return [
            [blotches(random, shape, *self.values) for shape in self.shapes]
            for _ in range(VARIANTS)
        ]

    def reference(self) -> Reference:
        return Reference(self.in_float32 or self.model)

    def open(self, **options: Any) -> Engine:
        return Engine(self.model, backend="tensorrt", **options)

    def open_warm(self, stack: contextlib.ExitStack, **options: Any) -> Engine:
        engine = stack.enter_context(self.open(**options))
        engine.warmup()
        return engine


def images(job: Job, *sizes: Tuple[int, int]) -> List[Shape]:
    """A quick run halves each side, and keeps it a multiple of 32."""
    return [(1, 3, *(side // 64 * 32 if job.quick else side for side in size)) for size in sizes]


def faces(job: Job) -> Workload:
    shapes = images(job, (256, 320), (320, 256), (480, 640), (128, 160))
    return Workload(job.models / "yunet_n_dynamic.onnx", shapes, values=(0.0, 255.0))


def deeplab(job: Job) -> Workload:
    shapes = images(job, (513, 513), (256, 512), (512, 256))
    return Workload(job.models / "deeplabv3_voc.onnx", shapes)


def fcn(job: Job) -> Workload:
    weights = resnet_graph.random_weights(classes=21, width=4 if job.quick else 64)
    half, single = job.folder / "fcn.onnx", job.folder / "fcn_float32.onnx"
    half.write_bytes(resnet_graph.write_fcn(weights, "float16"))
    single.write_bytes(resnet_graph.write_fcn(weights, "float32"))
    shapes = images(job, (256, 512), (512, 256), (512, 1024))
    return Workload(half, shapes, resnet_graph.INPUT, in_float32=single)


WORKLOADS = {"faces": faces, "deeplab": deeplab, "fcn": fcn}


@contextlib.contextmanager
def on_gpu() -> Iterator[contextlib.ExitStack]:
    """Keep the GPU current for the peers. All that the stack holds is freed when the block ends."""
    with open_gpu().active(may_hold_locks=False), contextlib.ExitStack() as stack:
        yield stack


def promote_shapes(engine: Engine, stream: Sequence[np.ndarray], wanted: Sequence[Shape]) -> None:
    """Repeat a stream of calls until each wanted shape has a context of its own."""
    for _ in range(20):
        for x in stream:
            engine.infer(x)
        engine.warmup()
        rows = engine.stats().shapes
        bound = [row.shapes[engine.inputs[0].name] for row in rows if row.context is not None]
        if all(shape in bound for shape in wanted):
            return
    raise Error(f"only {bound} of the shapes {list(wanted)} were promoted.")


def split_call(job: Job, workload: Workload, engine: Engine) -> Dict[str, float]:
    """Microseconds in each stage of a call: each shape's median, averaged over the shapes."""
    splits = []
    with timing.pinned(job.cores):
        for shape, arrays in zip(workload.shapes, zip(*workload.rounds())):
            shapes = [exact_profile({workload.input: shape})]
            inputs = [[{workload.input: x}] for x in arrays]
            splits.append(stages.time_stages(engine, shapes, inputs, 2 if job.quick else 50))
    return dict(zip(stages.Stages._fields, (np.mean(splits, axis=0) * 1e3).tolist()))


def compile_exact(workload: Workload) -> None:
    """Put the plan with a profile for each shape, and its kernels, in the cache."""
    with workload.open(shapes=workload.shapes) as engine:
        engine.warmup()


def open_on_span(workload: Workload) -> Engine:
    """An Engine that is told only the range, once every shape has been promoted."""
    engine = workload.open(profiles=[workload.span()], max_contexts=len(workload.shapes) + 1)
    promote_shapes(engine, workload.rounds()[0], workload.shapes)
    return engine


def open_one_range_plan(workload: Workload) -> Engine:
    """The same for a ready plan that holds the range once, as trtexec and Ultralytics build it."""
    plan = build(workload.model, shapes=workload.shapes, quick=True)
    engine = Engine(plan, max_contexts=len(workload.shapes) + 1)
    promote_shapes(engine, workload.rounds()[0], workload.shapes)
    return engine


def compile_span(workload: Workload) -> None:
    open_on_span(workload).close()
    open_one_range_plan(workload).close()
