"""What an expert would write without trtrun: TensorRT's own API over pycuda, and Polygraphy.

They run the plan, and the compiled kernels, of the Engine that they are compared with.
"""

import contextlib
import os
import threading
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.backends.tensorrt import library
from trtrun.building.build import build
from trtrun.cuda import libcuda, open_gpu
from trtrun.cuda.gpu import NON_BLOCKING_STREAM
from trtrun.engine import Engine, source_of
from trtrun.errors import DeviceError
from trtrun.profiles import Range, Shape

Outputs = Dict[str, np.ndarray]
Infer = Callable[[np.ndarray], Outputs]

_PATIENCE = 30  # seconds


def _checked(result: Any, call: str) -> Any:
    if not result:
        raise DeviceError(f"{call} failed. {library.load().take_errors()}")
    return result


def _binding(engine: Any, name: str, profile: int) -> int:
    row_length = engine.num_bindings // engine.num_optimization_profiles
    return profile * row_length + engine.get_binding_index(name)


class SavedPlan(NamedTuple):
    """What an Engine with one input runs, as bytes and names."""

    data: bytes
    kernels: Optional[bytes]
    input: str
    outputs: List[str]


def save_plan(engine: Engine) -> SavedPlan:
    source = source_of(engine)
    assert source.model is not None
    data = build(source.model.path, profiles=engine.profiles, precision=engine.precision)
    outputs = [output.name for output in engine.outputs]
    return SavedPlan(data, source.plan.kernel_cache(), engine.inputs[0].name, outputs)


class RawPlan:
    """The device must be active. `stack` frees the plan and all that is made from it."""

    def __init__(self, saved: SavedPlan, stack: contextlib.ExitStack) -> None:
        import pycuda.driver

        self.library = library.load()
        library.ignore_deprecations()
        self.cuda = pycuda.driver
        self.stack = stack
        self._data, self._kernels, self.input, self.outputs = saved
        self._configs: Dict[bool, Tuple[Any, Any]] = {}
        self._runtime = self.library.trt.Runtime(self.library.logger)
        self._engine = self._load()
        self.stream = self.cuda.Stream(NON_BLOCKING_STREAM)
        if self.library.shares_profiles:
            self._scratch = self.allocate(self._engine.device_memory_size_v2)

    def allocate(self, nbytes: int) -> int:
        memory = self.cuda.mem_alloc(max(nbytes, 1))
        self.stack.callback(memory.free)
        return int(memory)

    def dtype(self, name: str) -> np.dtype:
        engine = self._engine
        if self.library.has_binding_api:
            return self.library.numpy_dtype(
                engine.get_binding_dtype(_binding(engine, name, 0)), name
            )
        return self.library.numpy_dtype(engine.get_tensor_dtype(name), name)

    def context(self, shape: Optional[Shape] = None, built_in_graphs: bool = False) -> Any:
        """A context on the first profile that holds `shape`. Exact ones come first in a plan."""
        index = self._profile_for(shape) if shape else 0
        if not self.library.shares_profiles:  # so each context has a load of the plan to itself
            context = _checked(self._load().create_execution_context(), "create_execution_context")
            context.active_optimization_profile = index
            return context
        if self.library.is_rtx:
            context = self._engine.create_execution_context(self._config(built_in_graphs))
        else:
            strategy = self.library.trt.ExecutionContextAllocationStrategy.USER_MANAGED
            context = self._engine.create_execution_context(strategy)
        _checked(context, "create_execution_context")
        if index:
            chosen = context.set_optimization_profile_async(index, self.stream.handle)
            _checked(chosen, "set_optimization_profile_async")
            self.stream.synchronize()
        context.set_device_memory(self._scratch, self._engine.device_memory_size_v2)
        return context

    def buffers(self, context: Any, shape: Shape) -> "Buffers":
        return (BindingBuffers if self.library.has_binding_api else Buffers)(self, context, shape)

    def _load(self) -> Any:
        return _checked(self._runtime.deserialize_cuda_engine(self._data), "loading the plan")

    def _profile_for(self, shape: Shape) -> int:
        engine = self._engine
        for index in range(engine.num_optimization_profiles):
            if self.library.has_binding_api:
                corners = engine.get_profile_shape(index, _binding(engine, self.input, index))
            else:
                corners = engine.get_tensor_profile_shape(self.input, index)
            if Range(*map(tuple, corners)).holds(shape):
                return index
        raise DeviceError(f"no profile of the plan holds {shape}.")

    def _config(self, built_in_graphs: bool) -> Any:
        if built_in_graphs not in self._configs:
            trt = self.library.trt
            config = self._engine.create_runtime_config()
            config.set_execution_context_allocation_strategy(
                trt.ExecutionContextAllocationStrategy.USER_MANAGED
            )
            config.dynamic_shapes_kernel_specialization_strategy = (
                trt.DynamicShapesKernelSpecializationStrategy.EAGER
            )
            graphs = trt.CudaGraphStrategy
            config.cuda_graph_strategy = (
                graphs.WHOLE_GRAPH_CAPTURE if built_in_graphs else graphs.DISABLED
            )
            cache = config.create_runtime_cache()
            if self._kernels:
                cache.deserialize(self._kernels)  # if it is refused, the kernels compile again
            _checked(config.set_runtime_cache(cache), "set_runtime_cache")
            self._configs[built_in_graphs] = (config, cache)  # both must outlive their contexts
        return self._configs[built_in_graphs][0]

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Run `enqueue` once, capture it, and return the function that launches the graph."""
        enqueue()
        self.stream.synchronize()
        graph = libcuda.Graph(self.stream.handle, enqueue)  # pycuda has no graph calls
        self.stack.callback(graph.close)
        return graph.launch


class Buffers:
    """A pinned array and a device buffer for each tensor, at one shape."""

    def __init__(self, plan: RawPlan, context: Any, shape: Shape) -> None:
        self._plan = plan
        self._context = context
        self._shape = shape
        self.set_shape()
        self._pairs: List[Tuple[np.ndarray, int]] = []
        for name in [plan.input, *plan.outputs]:
            host = plan.cuda.pagelocked_empty(self._dims(name), plan.dtype(name))
            host[...] = 0
            self._pairs.append((host, plan.allocate(host.nbytes)))
        self.bind()
        self.input = self._pairs[0][0]
        self._downloads = self._pairs[1:]
        self._outputs = [(name, host) for name, (host, _) in zip(plan.outputs, self._downloads)]

    def set_shape(self) -> None:
        _checked(self._context.set_input_shape(self._plan.input, self._shape), "set_input_shape")

    def bind(self) -> None:
        for name, (_, address) in zip([self._plan.input, *self._plan.outputs], self._pairs):
            _checked(self._context.set_tensor_address(name, address), "set_tensor_address")

    def upload(self) -> None:
        self._plan.cuda.memcpy_htod_async(self._pairs[0][1], self.input, self._plan.stream)

    def execute(self) -> None:
        _checked(self._context.execute_async_v3(self._plan.stream.handle), "execute_async_v3")

    def download(self) -> None:
        copy, stream = self._plan.cuda.memcpy_dtoh_async, self._plan.stream
        for host, address in self._downloads:
            copy(host, address, stream)

    def enqueue(self) -> None:
        self.upload()
        self.execute()
        self.download()

    def collect(self) -> Outputs:
        self._plan.stream.synchronize()
        return {name: host.copy() for name, host in self._outputs}

    def _dims(self, name: str) -> Shape:
        return tuple(self._context.get_tensor_shape(name))


class BindingBuffers(Buffers):
    """The same over the binding API, as 8.5's name API gives no shapes on an exact profile."""

    def __init__(self, plan: RawPlan, context: Any, shape: Shape) -> None:
        engine, profile = context.engine, context.active_optimization_profile
        self._indices = {n: _binding(engine, n, profile) for n in [plan.input, *plan.outputs]}
        self._bindings = [0] * engine.num_bindings
        super().__init__(plan, context, shape)
        for index, (_, address) in zip(self._indices.values(), self._pairs):
            self._bindings[index] = address

    def set_shape(self) -> None:
        index = self._indices[self._plan.input]
        _checked(self._context.set_binding_shape(index, self._shape), "set_binding_shape")

    def bind(self) -> None:
        """The addresses go with each `execute`."""

    def execute(self) -> None:
        stream = self._plan.stream.handle
        _checked(self._context.execute_async_v2(self._bindings, stream), "execute_async_v2")

    def _dims(self, name: str) -> Shape:
        return tuple(self._context.get_binding_shape(self._indices[name]))


def rebound_context(plan: RawPlan, shapes: Sequence[Shape]) -> Infer:
    """One context, given each call's shape. Buffers and output shapes are made ready before."""
    context = plan.context()
    ready = {shape: plan.buffers(context, shape) for shape in shapes}

    def infer(x: np.ndarray) -> Outputs:
        buffers = ready[x.shape]
        buffers.input[...] = x
        buffers.upload()  # first, so that it runs while the context is rebound
        buffers.set_shape()
        buffers.bind()
        buffers.execute()
        buffers.download()
        return buffers.collect()

    return infer


def graph_per_shape(plan: RawPlan, shapes: Sequence[Shape]) -> Infer:
    """The hand-written loop: a context for each shape, and a graph that includes the copies."""
    ready = {}
    for shape in shapes:
        buffers = plan.buffers(plan.context(shape), shape)
        ready[shape] = (buffers, plan.capture(buffers.enqueue))
    return _loop(ready)


def built_in_graphs(plan: RawPlan, shapes: Sequence[Shape]) -> Infer:
    """A context for each shape, with TensorRT-RTX capturing the network by itself."""
    ready = {}
    for shape in shapes:
        buffers = plan.buffers(plan.context(shape, built_in_graphs=True), shape)
        ready[shape] = (buffers, buffers.enqueue)
    return _loop(ready)


def _loop(ready: Mapping[Shape, Tuple[Buffers, Callable[[], None]]]) -> Infer:
    def infer(x: np.ndarray) -> Outputs:
        buffers, launch = ready[x.shape]
        buffers.input[...] = x
        launch()
        return buffers.collect()

    return infer


def batch_by_hand(plan: RawPlan, batch: Shape) -> Infer:
    """Batching with no queue, time limit or checks: for one thread per row, all in step.

    Each copies into its own row, and the last to finish runs the graph and wakes the others.
    """
    buffers = plan.buffers(plan.context(batch), batch)
    launch, device = plan.capture(buffers.enqueue), open_gpu()
    lock = threading.Lock()
    sleepers: List[Any] = []
    copied: List[int] = []
    answers: Outputs = {}

    def infer(x: np.ndarray) -> Outputs:
        alarm = threading.Lock()
        alarm.acquire()
        with lock:
            row = len(sleepers)
            sleepers.append(alarm)
        buffers.input[row : row + 1] = x
        with lock:
            copied.append(row)
            is_last = len(copied) == batch[0]
        if is_last:
            with device.active():
                launch()
                answers.update(buffers.collect())
            waiting = sleepers[:]
            del sleepers[:], copied[:]
            for sleeper in waiting:
                sleeper.release()
        if not alarm.acquire(timeout=_PATIENCE):
            raise DeviceError("a batch did not fill.")
        return {name: array[row : row + 1] for name, array in answers.items()}

    return infer


def floor(plan: RawPlan, shapes: Sequence[Shape]) -> Tuple[Callable[[np.ndarray], None], Infer]:
    """A graph of the network alone: the call to time, and that graph between copies to check."""
    buffers = {shape: plan.buffers(plan.context(shape), shape) for shape in shapes}
    launches = {shape: plan.capture(buffers[shape].execute) for shape in shapes}
    synchronize = plan.stream.synchronize

    def run(x: np.ndarray) -> None:
        launches[x.shape]()
        synchronize()

    def infer(x: np.ndarray) -> Outputs:
        chosen = buffers[x.shape]
        chosen.input[...] = x
        chosen.upload()
        run(x)
        chosen.download()
        return chosen.collect()

    return run, infer


def polygraphy_runner(plan: RawPlan, shape: Optional[Shape] = None) -> Callable[[Outputs], Outputs]:
    """Polygraphy's `infer`, with its input checks off. The next call overwrites its outputs."""
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(plan.library.is_rtx))
    try:
        from polygraphy.backend.trt import TrtRunner
    except ImportError:
        raise DeviceError("Polygraphy is not installed: pip install polygraphy") from None
    runner = plan.stack.enter_context(TrtRunner(plan.context(shape)))
    return lambda feed: runner.infer(feed, check_inputs=False)


def polygraphy(plan: RawPlan, shapes: Sequence[Shape], runner_per_shape: bool) -> Infer:
    if runner_per_shape:
        runners = {shape: polygraphy_runner(plan, shape) for shape in shapes}
    else:
        runners = dict.fromkeys(shapes, polygraphy_runner(plan))

    def infer(x: np.ndarray) -> Outputs:
        outputs = runners[x.shape]({plan.input: x})
        return {name: array.copy() for name, array in outputs.items()}

    return infer
