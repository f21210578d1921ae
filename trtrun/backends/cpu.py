"""The CPU back end: ONNX Runtime behind the back-end interface."""

import functools
import os
import platform
import re
import sys
from typing import Any, Dict, FrozenSet, Iterable, Mapping, Sequence, Tuple

import numpy as np

from trtrun.backends.interface import ExecutionContext, Plan
from trtrun.cuda.device import Stream, bytes_at
from trtrun.cuda.host import HostDevice
from trtrun.errors import DeviceError, InputError, ModelError, ShapeError
from trtrun.profiles import Profile, Shape, TensorInfo, volume

_LOG_FATAL_ONLY = 4  # failures come back as exceptions; it must not also print them
_SHAPES_REMEMBERED = 256
# A dim that is the same in every profile is pinned, so a size that cannot run fails at load.
_SIZE_ADVICE = "\nCheck the shapes given: they may have to be multiples of a stride such as 32."
# On ARM these abort while some cores are off. setup.py rules out the same ones.
ABORTING_RELEASES = tuple(f"1.{minor}." for minor in range(19, 27))


def install_on_arm(python: Tuple[int, int]) -> str:
    """Return the command that installs an ONNX Runtime outside `ABORTING_RELEASES`."""
    return f"pip install 'onnxruntime{'>=1.27' if python >= (3, 11) else '<1.19'}'"


def open_session(model: Any, optimize: bool = True) -> Any:
    """Open an ONNX Runtime session for a path or bytes."""
    is_arm = platform.machine() == "aarch64"
    try:
        import onnxruntime
    except ImportError as error:
        command = install_on_arm(sys.version_info[:2]) if is_arm else "pip install onnxruntime"
        raise DeviceError(f"running on the CPU needs ONNX Runtime ({error}): {command}") from None
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_FATAL_ONLY
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if is_arm:  # left to itself it pins a thread to each core, and 1.8 fails on one that is off
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
    source = model if isinstance(model, bytes) else os.fspath(model)
    try:
        return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions have no common base
        lacks = re.search(r"Opset (\d+) is under dev.* is till opset (\d+)", str(error), re.DOTALL)
        if lacks:
            raise ModelError(
                f"ONNX Runtime cannot load the model: it has opset {lacks.group(1)}, and this "
                f"ONNX Runtime ends at {lacks.group(2)}. Upgrade it, or export with that opset."
            ) from None
        advice = _SIZE_ADVICE if "ShapeInferenceError" in str(error) else ""
        raise ModelError(f"ONNX Runtime cannot load the model: {error}{advice}") from None


class CpuPlan(Plan):
    """An ONNX Runtime session for `model`, which is a path or bytes."""

    backend = "cpu"

    def __init__(
        self,
        model: Any,
        inputs: Sequence[TensorInfo],
        outputs: Sequence[TensorInfo],
        shape_inputs: Iterable[str],
        late_outputs: Iterable[str],
        profiles: Sequence[Profile],
        sized_by_floats: bool = False,
    ) -> None:
        self._sized_by_floats = sized_by_floats  # an input is a scale, which no probe can guess
        self.device = HostDevice()
        self._session = self._open(model)
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.shape_inputs = frozenset(shape_inputs)
        self.profiles = tuple(profiles)
        self.late_outputs: FrozenSet[str] = frozenset(late_outputs)
        self.probe = functools.lru_cache(_SHAPES_REMEMBERED)(self._probe)

    def create_context(
        self, profile: int, stream: Stream, share_scratch: bool, one_shape: bool
    ) -> ExecutionContext:
        return _CpuContext(self)

    def run(self, feed: Mapping[str, np.ndarray]) -> Dict[str, np.ndarray]:
        names = [info.name for info in self.outputs]
        return dict(zip(names, self._session.run(names, feed)))

    def close(self) -> None:
        self._session = None

    def _open(self, model: Any) -> Any:
        session = open_session(model)
        self.description = f"ONNX Runtime {_version()} on the {self.device.info.name}"
        return session

    def _probe(self, shapes: Tuple[Shape, ...], values: Tuple[Shape, ...]) -> Dict[str, Shape]:
        """Find the output shapes by running: declared shapes are too often missing or wrong."""
        # One is a safe divisor and zero a safe index; a selection needs something to select.
        makers: Any = (np.ones, np.zeros, _noise) if self.late_outputs else (np.ones, np.zeros)
        for make in makers:
            feed = {
                info.name: np.reshape(np.array(value, info.dtype), shape)
                if info.name in self.shape_inputs
                else make(shape, info.dtype)
                for info, shape, value in zip(self.inputs, shapes, values)
            }
            try:
                results = self.run(feed)
            except Exception as error:
                reason = str(error)
            else:
                return {
                    info.name: self._known_dims(info, results[info.name]) for info in self.outputs
                }
        if self._sized_by_floats and len(self.late_outputs) == len(self.outputs):
            return {info.name: (-1,) * len(info.shape) for info in self.outputs}
        if self.late_outputs:
            reason += " (That was on made-up data, which may be what this model cannot take.)"
        raise ShapeError(reason)

    def _known_dims(self, info: TensorInfo, result: np.ndarray) -> Shape:
        if info.name not in self.late_outputs:
            return result.shape
        if len(info.shape) != result.ndim:
            return (-1,) * result.ndim
        return tuple(
            dim if dim == declared else -1 for dim, declared in zip(result.shape, info.shape)
        )


class _CpuContext(ExecutionContext):
    def __init__(self, plan: CpuPlan) -> None:
        self._plan = plan
        self._shapes: Dict[str, Shape] = {}
        self._arrays: Dict[str, np.ndarray] = {}
        self._late: Dict[str, np.ndarray] = {}

    def set_shapes(
        self, shapes: Mapping[str, Shape], values: Mapping[str, Shape]
    ) -> Dict[str, Shape]:
        names = [info.name for info in self._plan.inputs]
        outputs = self._plan.probe(
            tuple(shapes[name] for name in names), tuple(values.get(name, ()) for name in names)
        )
        self._shapes = {**outputs, **shapes}
        return dict(outputs)

    def set_addresses(self, addresses: Mapping[str, int]) -> None:
        self._arrays = {}
        for name, dtype, _ in self._plan.inputs + self._plan.outputs:
            if name in addresses:
                shape = self._shapes[name]
                raw = bytes_at(addresses[name], volume(shape) * dtype.itemsize)
                self._arrays[name] = raw.view(dtype).reshape(shape)

    def enqueue(self, stream: Stream) -> None:
        try:
            results = self._plan.run({i.name: self._arrays[i.name] for i in self._plan.inputs})
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot run the model on this data: {error}") from None
        for name, result in results.items():
            if name not in self._arrays:
                self._late[name] = result
            elif result.shape == self._shapes[name]:
                self._arrays[name][...] = result
            else:
                raise ModelError(
                    f"output '{name}' came out as {result.shape} instead of {self._shapes[name]}: "
                    "its shape depends on the data in a way that the graph does not show."
                )

    def late_output(self, name: str) -> Tuple[int, Shape]:
        return self._late[name].ctypes.data, self._late[name].shape

    def close(self) -> None:
        self._arrays.clear()
        self._late.clear()


def _noise(shape: Shape, dtype: np.dtype) -> np.ndarray:
    if dtype.kind != "f":
        return np.asarray(np.random.RandomState(0).randint(2, size=shape), dtype)
    return np.asarray(np.random.RandomState(0).uniform(-255, 255, shape), dtype)


def _version() -> str:
    import onnxruntime

    return onnxruntime.__version__
