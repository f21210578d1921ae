"""`Context`: a TensorRT execution context, with its buffers and its CUDA graph."""

import logging
from typing import Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from trtrun.backends.interface import Plan
from trtrun.cuda.arrays import DeviceArray, DeviceView, wait_for_producer
from trtrun.cuda.copying import LARGE_BYTES, Upload, copy_into
from trtrun.cuda.device import Memory
from trtrun.cuda.libcuda import Graph
from trtrun.errors import ShapeError
from trtrun.profiles import Shape, TensorInfo, volume
from trtrun.runtime.buffers import Buffers, Layout
from trtrun.runtime.graphs import OutputCheck
from trtrun.runtime.lane import Lane
from trtrun.runtime.model import LoadedModel
from trtrun.runtime.options import RunOptions
from trtrun.runtime.signature import Array, Key

_log = logging.getLogger(__name__)


class Context:
    """Serves one shape, or as a spare is rebound from shape to shape.

    Its Pool owns it, and lends it for one call or to a `no_copy` handle. It borrows its lane's
    stream and scratch block, and `plan`: the model's, or a copy. `profile` is an index into that.
    """

    def __init__(
        self,
        model: LoadedModel,
        options: RunOptions,
        lane: Lane,
        plan: Plan,
        profile: int,
        is_spare: bool,
    ) -> None:
        self.plan, device = plan, lane.device
        self.stream, self.stream_index = lane.stream, lane.index
        self.key: Optional[Key] = None  # what it is bound to, if it can run
        self.inputs: Dict[str, TensorInfo] = {}
        self.outputs: Dict[str, TensorInfo] = {}
        self.addresses: Dict[str, int] = {}
        self.graph: Optional[Graph] = None
        self.why_no_graph = "a spare context has none" if is_spare else ""
        if not plan.can_capture:
            self.why_no_graph = "the CPU has none"
        elif not options.graphs:
            self.why_no_graph = "graphs=False"
        mapped = device.maps_buffers(options.memory)
        self.input_buffers, self.output_buffers = Buffers(device, mapped), Buffers(device, mapped)
        self._model = model
        # For each output: its public name, its name in the plan, its public type, and its buffer.
        self._results: List[Tuple[str, str, np.dtype, Optional[np.ndarray]]] = []
        scratch = lane.scratch if options.share_scratch else None
        self._execution = plan.create_context(profile, self.stream, bool(scratch), not is_spare)
        try:
            if not self.attach_scratch(scratch):
                self._execution.close()
                self._execution = plan.create_context(profile, self.stream, False, not is_spare)
        except BaseException:
            self._execution.close()
            raise

    @property
    def nbytes(self) -> int:
        return self.input_buffers.nbytes + self.output_buffers.nbytes + self._execution.held_bytes()

    @property
    def bytes_on_device(self) -> int:
        """The part of the buffers that the device counts as its own: on a Jetson, pinned too."""
        sides = self.input_buffers.nbytes + self.output_buffers.nbytes
        if not self._model.plan.device.info.integrated:
            sides = 0 if self.input_buffers.mapped else sides // 2
        return sides + self._execution.held_bytes()

    @property
    def bytes_for_shape(self) -> int:
        """What `nbytes` would be if the buffers had only ever served this shape."""
        sides = self.input_buffers, self.output_buffers
        return sum(side.cost(side.layout) for side in sides) + self._execution.held_bytes()

    @property
    def excess_bytes(self) -> int:
        """The bytes by which earlier, larger shapes have grown a spare's buffers."""
        return self.nbytes - self.bytes_for_shape

    @property
    def is_oversized(self) -> bool:
        return self.excess_bytes > self.bytes_for_shape // 10

    def attach_scratch(self, scratch: Optional[Memory]) -> bool:
        """Use this scratch block from now on, or return False if TensorRT refuses it."""
        self._drop_graph()  # it holds the old block's address
        if scratch is None or not self._execution.needs_scratch:
            return True
        return self._execution.attach_scratch(scratch)

    def reshape(self, key: Key) -> Dict[str, Shape]:
        """Set the input shapes and return the outputs'. It cannot run until `bind`."""
        self.key = None
        try:
            shapes = self._execution.set_shapes(*self._model.signature.split(key))
        except ShapeError as error:
            raise self._cannot_run(key, error) from None
        return {info.name: shapes[info.name] for info in self._model.signature.outputs}

    def bind(self, key: Key, make_room: Callable[[int], None]) -> None:
        """Set the shapes and lay out the buffers, first calling `make_room` with their growth."""
        shapes = self.reshape(key)
        plan, signature = self._model.plan, self._model.signature
        dtypes = {info.name: info.dtype for info in plan.outputs}
        inputs = signature.bound_inputs(key)
        outputs = [TensorInfo(name, dtypes[name], shape) for name, shape in shapes.items()]
        sides = [
            (self.input_buffers, Layout(inputs)),
            (self.output_buffers, Layout([info for info in outputs if -1 not in info.shape])),
        ]
        make_room(sum(max(side.cost(layout) - side.nbytes, 0) for side, layout in sides))
        for side, layout in sides:
            side.lay_out(layout)
        self.inputs = {info.name: info for info in inputs}
        self.outputs = {info.name: info for info in outputs}
        self.addresses = {**self.input_buffers.addresses, **self.output_buffers.addresses}
        known = {info.name for info in plan.inputs + plan.outputs}  # parsers drop unused inputs
        self._execution.set_addresses({n: a for n, a in self.addresses.items() if n in known})
        views = dict(zip(self.output_buffers.addresses, self.output_buffers.arrays))
        self._results = [
            (signature.shown[name], name, dtype, views.get(name))
            for name, dtype, _ in signature.outputs
        ]
        if len(views) < len(outputs):
            self.why_no_graph = self.why_no_graph or "an output's shape depends on the data"
        self.key = key

    def drop_buffers(self) -> None:
        """Free the buffers, with the stream idle. The context cannot run until `bind`."""
        self.key = None
        self._results = []
        self.input_buffers.close()
        self.output_buffers.close()

    def prime(self) -> None:
        """Run once on made-up data, so that no real call pays for a first run."""
        assert self.key is not None
        values = self._model.signature.split(self.key)[1]
        noise = np.random.RandomState(0).rand(4099)
        for name, array in zip(self.inputs, self.input_buffers.arrays):
            pattern = values.get(name, noise if array.dtype.kind == "f" else [0] * len(noise))
            array[...] = np.resize(np.array(pattern, array.dtype), array.size).reshape(array.shape)
        if self._model.plan.needs_warm_up:
            self.upload()
            self.launch()
            self.stream.synchronize()

    def infer(self, arrays: Sequence[Array]) -> Dict[str, np.ndarray]:
        self.feed(arrays)
        if self.graph is None:
            self.launch()
        else:
            self.graph.launch()
        self.output_buffers.download(self.stream)
        return self.collect()

    def infer_to_device(self, arrays: Sequence[Array]) -> Dict[str, DeviceArray]:
        self.feed(arrays)
        self.launch()
        results = {}
        for name, (_, dtype, _) in self.outputs.items():
            address, shape = self.locate(name)
            memory = self._model.plan.device.allocate(volume(shape) * dtype.itemsize)
            results[name] = DeviceArray(memory, 0, shape, dtype)
            memory.release()
            if memory.nbytes:
                self.stream.copy(memory.address, address, memory.nbytes)
        self.stream.synchronize()
        return self._model.signature.show(results)

    def feed(self, arrays: Sequence[Array]) -> None:
        """Copy the inputs, from the host or the device, to where the network reads them."""
        buffers = self.input_buffers
        if buffers.layout.nbytes < LARGE_BYTES and DeviceView not in map(type, arrays):
            for target, array in zip(buffers.arrays, arrays):
                copy_into(target, array)  # type: ignore[arg-type]
            buffers.upload(self.stream)
            return
        for address, target, array in zip(buffers.addresses.values(), buffers.arrays, arrays):
            if not target.size:
                continue
            if isinstance(array, DeviceView):
                wait_for_producer(array, self.stream)
                self.stream.copy(address, array.address, target.nbytes)
            elif buffers.mapped:
                copy_into(target, array)
            else:
                copy_into(target, array, Upload(self.stream, address))

    def stage(self, arrays: Sequence[np.ndarray]) -> None:
        for target, array in zip(self.input_buffers.arrays, arrays):
            copy_into(target, array)

    def upload(self) -> None:
        self.input_buffers.upload(self.stream)

    def launch(self) -> None:
        """Queue one run. The first run of a shape's own context also captures its graph."""
        if self.graph is not None:
            self.graph.launch()
            return
        try:
            if self.why_no_graph:
                self._execution.enqueue(self.stream)
                return
            check = OutputCheck(self.output_buffers, self.stream)
            self.graph, self.why_no_graph = self._execution.capture(self.stream, check)
        except ShapeError as error:
            assert self.key is not None
            raise self._cannot_run(self.key, error) from None
        if self.graph is None:
            _log.info("Running without a CUDA graph: %s", self.why_no_graph)

    def download(self) -> None:
        self.output_buffers.download(self.stream)

    def collect(self) -> Dict[str, np.ndarray]:
        """Wait, and copy the outputs: once each, as a Nano reads pinned memory slowly."""
        self.stream.synchronize()
        return {
            shown: (self._fetch_late(name) if view is None else view).astype(dtype)
            for shown, name, dtype, view in self._results
        }

    def locate(self, output: str) -> Tuple[int, Shape]:
        if output in self.output_buffers.addresses:
            return self.addresses[output], self.outputs[output].shape
        return self._execution.late_output(output)

    def layer_times(self) -> List[Tuple[str, float]]:
        """Run once and return each layer's milliseconds. The context stays slow afterwards."""
        return self._execution.layer_times(self.stream)

    def close(self) -> None:
        self.key = None
        try:
            self._drop_graph()
        finally:
            self._execution.close()
            self.drop_buffers()

    def _fetch_late(self, name: str) -> np.ndarray:
        address, shape = self._execution.late_output(name)
        array = np.empty(shape, self.outputs[name].dtype)
        if array.size:
            self.stream.download(array.reshape(-1), address)
            self.stream.synchronize()
        return array

    def _drop_graph(self) -> None:
        graph, self.graph = self.graph, None
        if graph:
            graph.close()

    def _cannot_run(self, key: Key, error: ShapeError) -> ShapeError:
        return ShapeError(
            f"the model cannot run {self._model.dispatcher.describe(key)}, although a profile "
            "holds it. Inputs may have to agree with each other, or sizes be multiples of a "
            f"stride such as 32. The reason given: {error}"
        )
