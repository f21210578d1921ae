"""`Engine`, the public class that runs one model at many shapes."""

import weakref
from concurrent.futures import Future
from typing import Any, Callable, Dict, Mapping, Optional, Tuple, TypeVar, Union

import numpy as np

from trtrun.profiles import Profile, Shape, TensorInfo
from trtrun.runtime.context import Context
from trtrun.runtime.model import LoadedModel, load_model
from trtrun.runtime.no_copy import NoCopy
from trtrun.runtime.options import RunOptions
from trtrun.runtime.runtime import Runtime
from trtrun.runtime.stats import Stats, gather
from trtrun.shapes.traffic import Traffic
from trtrun.support.checks import option_error
from trtrun.support.signals import this_thread

Result = TypeVar("Result")


class Engine:
    """Runs an ONNX model or a TensorRT plan, with an execution context for each common shape.

    Any thread may call any method. Use it in a `with` block, or call `close()`.

    Args:
        source: An ONNX model or a TensorRT plan, as a path or as bytes. An ONNX model is built
            once, and its plan is cached.
        shapes: The input shapes in common use; each keeps a context of its own. An entry is a
            shape, or {input name: shape}. For a shape tensor, give its values instead.
        profiles: Ranges for other shapes: a `Profile`, a list of them, or a profile file's path.
            With neither `shapes` nor `profiles`, only the batch may be dynamic, and it is 1.
        max_batch: Also serve each single shape at every batch size from 1 to this.
        quick: Build one profile that spans all of those, tuned for the first. The build is much
            shorter and a call somewhat longer. Each declared shape still has its own context,
            which up to TensorRT 8.6 takes a copy of the plan: see `memory_limit`.
        backend: "tensorrt", or "cpu" for ONNX Runtime. "auto" takes TensorRT. Where that cannot
            run, it raises on a Jetson, and elsewhere takes the CPU with a warning.
        max_contexts: The most execution contexts alive, over all streams. By default each stream
            has one for every declared shape and range, and three for other shapes that recur.
        memory_limit: A bound on `stats().device_bytes`, as bytes or as text such as "512MiB".
            Contexts of undeclared shapes are evicted to stay within it. It also counts the copies
            of a plan that has too few profiles, which otherwise get a sixteenth of the memory.
        graphs: Whether a shape that has its own context replays a CUDA graph.
        share_scratch: Whether the contexts of a stream share one block of scratch memory.
        memory: "mapped" lets the GPU use the pinned host buffers in place. "device" gives it its
            own, with a transfer each way. "auto" is mapped on a Jetson.
        streams: How many calls may overlap, from 1 to 32. Each stream has its own contexts.
        share_with: Another Engine or a vision network, whose streams and scratch memory this one
            uses too. That saves memory, and their calls take turns.
        queue_size: The most calls that may wait in the queue of `submit` and of batching.
        when_full: What `submit` does when the queue is full: "block", or "drop_oldest", which
            cancels the oldest waiting call.
        batch_wait: Seconds, from 0 to 1. Calls of one shape that arrive within this time run as
            one batch. By default calls are not batched.
        build_options: How an ONNX model is built: precision ("fp32", "fp16" or "int8"), keep_fp32,
            tf32, calibration, workspace, tactic_sources, plugins, dla_core and gpu_fallback.
            `help(trtrun.build)` describes them. A ready plan takes only plugins and dla_core.
    """

    def __init__(
        self,
        source: Any,
        *,
        shapes: Any = None,
        profiles: Any = None,
        max_batch: Optional[int] = None,
        quick: bool = False,
        backend: str = "auto",
        max_contexts: Optional[int] = None,
        memory_limit: Union[int, str, None] = None,
        graphs: bool = True,
        share_scratch: bool = True,
        memory: str = "auto",
        streams: int = 1,
        share_with: Any = None,
        queue_size: int = 16,
        when_full: str = "block",
        batch_wait: Optional[float] = None,
        **build_options: Any,
    ) -> None:
        options = RunOptions(
            max_contexts=max_contexts,
            memory_limit=memory_limit,
            graphs=graphs,
            share_scratch=share_scratch,
            memory=memory,
            streams=streams,
            queue_size=queue_size,
            when_full=when_full,
            batch_wait=batch_wait,
        ).checked()
        other = getattr(share_with, "engine", share_with)  # a network holds its Engine there
        if share_with is not None and not isinstance(other, Engine):
            raise option_error(share_with, "share_with", "another Engine, or a network")
        shared = other._runtime if other else None
        if shared:
            shared.check_can_share(options.streams)
        self._source = load_model(
            source,
            shapes=shapes,
            profiles=profiles,
            max_batch=max_batch,
            quick=quick,
            backend=backend,
            streams=options.streams,
            build_options=build_options,
            other_options=(*RunOptions._fields, "backend", "share_with"),
        )
        self._runtime: Runtime = Runtime(self._source, options, shared)
        self._finalizer = weakref.finalize(self, self._runtime.close)  # also at exit
        self._signature = self._source.signature
        self._batches = batch_wait is not None

    @property
    def inputs(self) -> Tuple[TensorInfo, ...]:
        """The name, type and shape of each input, with -1 in each dim that varies."""
        return self._source.inputs

    @property
    def outputs(self) -> Tuple[TensorInfo, ...]:
        """The outputs, described like `inputs`. The first read may bind contexts."""
        shown = self._signature.shown
        return tuple(info._replace(name=shown[info.name]) for info in self._runtime.outputs())

    @property
    def profiles(self) -> Tuple[Profile, ...]:
        """The plan's profiles, without repeats."""
        return self._source.dispatcher.profiles

    @property
    def backend(self) -> str:
        """The name of the back end that runs the model, as `backend=` takes it."""
        return self._source.plan.backend

    @property
    def description(self) -> str:
        """The library that runs the model, its version, and the device."""
        return self._source.plan.description

    @property
    def precision(self) -> Optional[str]:
        """The precision that the plan was built for, or None for a ready plan."""
        return self._source.precision

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The ONNX file's metadata, or the JSON before an Ultralytics plan."""
        return self._source.metadata

    def infer(self, inputs: Any, *, device_outputs: bool = False) -> Dict[str, Any]:
        """Run the model and return {output name: array}. No later call changes those arrays.

        Args:
            inputs: One array, or {input name: array}. An array may be in GPU memory.
            device_outputs: Leave the outputs in GPU memory, as objects that have
                `__cuda_array_interface__`. The CPU back end gives NumPy arrays either way.
        """
        key, arrays = self._signature.read(inputs)
        if device_outputs and self._source.plan.device.has_device_arrays:
            return self._runtime.run(key, Context.infer_to_device, arrays)
        if self._batches and not this_thread.is_worker:
            return self._runtime.queue().infer(key, arrays)
        return self._runtime.run(key, Context.infer, arrays)

    def submit(self, inputs: Any) -> "Future[Dict[str, np.ndarray]]":
        """Queue a call, and return a Future of its outputs.

        Args:
            inputs: As for `infer`. They are checked and copied before this returns.
        """
        key, arrays = self._signature.read(inputs)
        return self._runtime.queue().submit(key, arrays)

    def no_copy(self, shapes: Any, *, device: bool = False) -> NoCopy:
        """Borrow the buffers of one shape's context, to run it without copying inputs or outputs.

        Args:
            shapes: The input shapes, as one entry of the constructor's `shapes`.
            device: Give the buffers as device arrays instead of NumPy views.
        """
        return NoCopy(self, self._runtime, self._signature.read_shapes(shapes), device)

    def output_shapes(self, shapes: Any) -> Dict[str, Shape]:
        """Return {output name: shape}, with -1 in each dim that depends on the data.

        Args:
            shapes: The input shapes, as one entry of the constructor's `shapes`.
        """
        return self._signature.show(
            self._runtime.output_shapes(self._signature.read_shapes(shapes))
        )

    def warmup(self) -> None:
        """Create the contexts for the declared shapes, the ranges and recurring shapes now."""
        self._runtime.warm_up()

    def stats(self) -> Stats:
        """Return counts, memory and latencies. It never waits for a call, and prints as a table."""
        return gather(self._runtime)

    def save_traffic(self, path: Any) -> None:
        """Write how often each shape has been served, for `trtrun tune`.

        Args:
            path: The file to write.
        """
        queue, signature = self._runtime.queue_if_used, self._signature
        parts = [queue.answerer.batched_traffic] if queue else []
        parts += [pool.traffic for pool in self._runtime.pools]
        Traffic(signature.names, signature.shape_inputs).merged(parts).save(path)

    def close(self) -> None:
        """Finish the calls that are running or queued, and free everything."""
        self._runtime.close()
        self._finalizer.detach()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<trtrun.Engine {self._source.label}, {self.description}>"


# For trtrun's own upper layers, which put kernels and timers around the network.


def source_of(engine: Engine) -> LoadedModel:
    """Return the model that `engine` runs."""
    return engine._source


def run_bound(engine: Engine, shapes: Any, work: Callable[[Context], Result]) -> Result:
    """Call `work` with the context for `shapes`, its stream held and the device active."""
    key = engine._signature.read_shapes(shapes)
    return engine._runtime.run(key, lambda context, _: work(context), None)


def on_close(engine: Engine, callback: Callable[[], None]) -> None:
    """Have `callback` run at close, with the device active. It must not refer to `engine`."""
    engine._runtime.on_close.append(callback)
