"""`Engine`: one model, at many shapes."""

import weakref
from typing import TYPE_CHECKING, Any, Callable, Dict, Mapping, Optional, Tuple, TypeVar, Union

import numpy as np

from trtrun.errors import InputError
from trtrun.profiles import Profile, Shape, TensorInfo
from trtrun.runtime.context import Context
from trtrun.runtime.model import LoadedModel, load_model
from trtrun.runtime.no_copy import NoCopy
from trtrun.runtime.options import RunOptions
from trtrun.runtime.runtime import Runtime
from trtrun.runtime.stats import Stats, gather
from trtrun.shapes.traffic import Traffic
from trtrun.support.signals import this_thread

if TYPE_CHECKING:
    from concurrent.futures import Future

Result = TypeVar("Result")


class Engine:
    """Runs an ONNX model or a TensorRT plan (a path, or bytes), with a context per common shape.

    `shapes` are the shapes in common use; `profiles` are ranges for the rest, or a profile file.
    `build_options` are those of `trtrun.build`. docs/engine.md describes every option.
    Any thread may call any method.
    """

    def __init__(
        self,
        source: Any,
        *,
        shapes: Any = None,
        profiles: Any = None,
        max_batch: Optional[int] = None,
        backend: str = "auto",
        max_contexts: Optional[int] = None,
        memory_limit: Union[int, str, None] = None,
        graphs: bool = True,
        share_scratch: bool = True,
        memory: str = "auto",
        streams: int = 1,
        share_with: Optional["Engine"] = None,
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
        if share_with is not None and not isinstance(share_with, Engine):
            raise InputError(f"share_with is {share_with!r:.100}, but it takes another Engine.")
        shared = share_with._runtime if share_with else None
        if shared:
            shared.check_can_share(options.streams)
        self._source = load_model(
            source,
            shapes=shapes,
            profiles=profiles,
            max_batch=max_batch,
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
        return self._source.inputs

    @property
    def outputs(self) -> Tuple[TensorInfo, ...]:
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
        """What the plan was built for. None for a ready plan, which does not tell."""
        return self._source.precision

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The ONNX file's metadata, or the JSON before an Ultralytics plan."""
        return self._source.metadata

    def infer(self, inputs: Any, *, device_outputs: bool = False) -> Dict[str, Any]:
        """Run one array, or `{name: array}`. The outputs are the caller's own.

        Inputs may be on the GPU. With `device_outputs` the outputs stay there.
        """
        key, arrays = self._signature.read(inputs)
        if device_outputs and self._source.plan.device.has_device_arrays:
            return self._runtime.run(key, Context.infer_to_device, arrays)
        if self._batches and not this_thread.is_worker:
            return self._runtime.queue().infer(key, arrays)
        return self._runtime.run(key, Context.infer, arrays)

    def submit(self, inputs: Any) -> "Future[Dict[str, np.ndarray]]":
        """Queue a call. The arrays are free again on return; a wrong one raises here."""
        key, arrays = self._signature.read(inputs)
        return self._runtime.queue().submit(key, arrays)

    def no_copy(self, shapes: Any, *, device: bool = False) -> NoCopy:
        """Borrow a shape's own buffers: as NumPy views, or with `device` as device arrays."""
        return NoCopy(self, self._runtime, self._signature.read_shapes(shapes), device)

    def output_shapes(self, shapes: Any) -> Dict[str, Shape]:
        """The output shapes for one entry like those of `shapes=`; -1 where the data decides."""
        return self._signature.show(
            self._runtime.output_shapes(self._signature.read_shapes(shapes))
        )

    def warmup(self) -> None:
        """Bind the declared shapes, the spares, and shapes that have earned a context, now."""
        self._runtime.warm_up()

    def stats(self) -> Stats:
        return gather(self._runtime)

    def save_traffic(self, path: Any) -> None:
        """Write the count of the shapes served so far, for `trtrun tune`."""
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
    return engine._source


def run_bound(engine: Engine, shapes: Any, work: Callable[[Context], Result]) -> Result:
    """Call `work` with the context for `shapes`, its stream held and the device active."""
    key = engine._signature.read_shapes(shapes)
    return engine._runtime.run(key, lambda context, _: work(context), None)


def on_close(engine: Engine, callback: Callable[[], None]) -> None:
    """Have `callback` run at close, with the device active. It must not refer to `engine`."""
    engine._runtime.on_close.append(callback)
