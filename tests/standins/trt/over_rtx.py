"""The part that computes, with real TensorRT-RTX on a real GPU. `over_ort` has the same interface.

The rules of the release still apply. Those about device memory cannot: it is real.
"""

import ctypes
import functools
import importlib
import os
import threading
from types import SimpleNamespace

import numpy as np

from tests.standins.status import Refused
from tests.standins.trt.over_ort import check_equal_axes
from tests.standins.trt.values import DTYPE_NAMES, ILogger

NON_BLOCKING = 1


class RealGpu:
    """What the rules ask of the fake GPU, answered by the driver, whichever binding is in use."""

    def __init__(self, standin):
        self._standin, self._pid = standin, os.getpid()
        self.heap = SimpleNamespace(reserve=_nothing, find=_nothing, holding=_nothing)
        self.streams = SimpleNamespace(forbid_during_capture=_nothing, get=self._stream)
        self._libcuda = None

    def _call(self, symbol, *args):
        self._libcuda = self._libcuda or ctypes.CDLL("libcuda.so.1")
        return getattr(self._libcuda, symbol)(*args)

    def _checked(self, symbol, *args):
        code = self._call(symbol, *args)
        if code:
            raise Refused(f"{symbol} failed with error {code}")

    @property
    def forked(self):
        return os.getpid() != self._pid

    @property
    def current(self):
        context = ctypes.c_void_p()
        self._call("cuCtxGetCurrent", ctypes.byref(context))
        return context.value

    def require_context(self, call, owner=None):
        current = self.current
        if current is None or owner not in (None, current):
            self._standin.violate(f"{call} with no CUDA context current, or the wrong one")
        return current

    def _stream(self, handle, call):
        status = ctypes.c_int()
        self._checked("cuStreamIsCapturing", ctypes.c_void_p(handle), ctypes.byref(status))
        return SimpleNamespace(capture=SimpleNamespace() if status.value else None)

    def on_own_stream(self, action):
        """Call `action(stream handle)`, and wait for what it queued."""
        stream = ctypes.c_void_p()
        self._checked("cuStreamCreate", ctypes.byref(stream), NON_BLOCKING)
        try:
            action(stream.value)
            self._checked("cuStreamSynchronize", stream)
        finally:
            self._call("cuStreamDestroy_v2", stream)

    def view(self, address, nbytes):
        copy = np.empty(nbytes, np.uint8)
        pointers = ctypes.c_void_p(copy.ctypes.data), ctypes.c_void_p(address)
        self._checked("cuMemcpyDtoH_v2", *pointers, ctypes.c_size_t(nbytes))
        return copy

    def live(self):
        return {}


def _nothing(*args):
    return None


@functools.lru_cache(maxsize=None)
def _real_logger(rtx):
    """One for the life of the process, since TensorRT keeps a pointer to the first."""

    class Forwarder(rtx.ILogger):
        def __init__(self):
            rtx.ILogger.__init__(self)
            self.target = None

        def log(self, severity, msg):
            if self.target and int(severity) <= int(rtx.ILogger.ERROR):
                self.target.log(ILogger.ERROR, msg)

    return Forwarder()


class RtxCompute:
    def __init__(self, standin):
        self._standin = standin

    def _library(self, logger):
        rtx = importlib.import_module("tensorrt_rtx")
        _real_logger(rtx).target = logger
        return rtx, _real_logger(rtx)

    def compile(self, spec, model, logger):
        rtx, logger = self._library(logger)
        _cast_ends(model.graph, spec["tensors"])
        builder = rtx.Builder(logger)
        network = builder.create_network(0)
        parser = rtx.OnnxParser(network, logger)
        data = model.SerializeToString()
        if not parser.parse(data):
            raise Refused("; ".join(str(parser.get_error(i)) for i in range(parser.num_errors)))
        config = builder.create_builder_config()
        ranges = [{part: each[part] for part in ("shapes", "values")} for each in spec["profiles"]]
        distinct = [each for index, each in enumerate(ranges) if ranges.index(each) == index]
        spec["real_profiles"] = [distinct.index(each) for each in ranges]
        varying = [t["name"] for t in spec["tensors"] if t["input"] and -1 in t["declared"]]
        for each in distinct if varying or distinct[0]["values"] else ():
            profile = builder.create_optimization_profile()
            for name in varying:
                profile.set_shape(name, *map(tuple, each["shapes"][name]))
            for name, corners in each["values"].items():
                profile.set_shape_input(name, *map(list, corners))
            config.add_optimization_profile(profile)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise Refused("TensorRT-RTX could not build the network.")
        return bytes(memoryview(plan))

    def load(self, spec, payload, logger):
        return Program(self._standin.gpu, *self._library(logger), spec, payload)


def _cast_ends(graph, tensors):
    """Give the graph's inputs and outputs the types that the release binds, such as int32."""
    from onnx import TensorProto, helper

    from tests.standins.trt import graph as graphs

    onnx_types = {name: kind for kind, name in graphs.DATA_TYPES.items()}
    onnx_types["FLOAT"] = TensorProto.FLOAT
    bound = {t["name"]: onnx_types[t["dtype"]] for t in tensors if not t["shape_tensor"]}
    casts = [], []
    for is_output, values in enumerate((graph.input, graph.output)):
        for value in values:
            name, own = value.name, value.type.tensor_type.elem_type
            if bound.get(name, own) == own:
                continue
            inner = name + "/own_type"
            for node in graphs.all_nodes(graph):
                for names in node.input, node.output:
                    names[:] = [inner if each == name else each for each in names]
            value.type.tensor_type.elem_type = bound[name]
            source, target, kind = (inner, name, bound[name]) if is_output else (name, inner, own)
            casts[is_output].append(helper.make_node("Cast", [source], [target], to=kind))
    graphs.replace(graph.node, [*casts[0], *graph.node, *casts[1]])


class Program:
    def __init__(self, gpu, rtx, logger, spec, payload):
        self.gpu, self.spec, self._lock = gpu, spec, threading.Lock()
        self._runtime = rtx.Runtime(logger)
        self.engine = self._runtime.deserialize_cuda_engine(payload)
        if self.engine is None:
            raise Refused("TensorRT-RTX could not deserialize the plan.")
        strategies = rtx.ExecutionContextAllocationStrategy
        self._configs = {owns: self.engine.create_runtime_config() for owns in (False, True)}
        self._kernels = self._configs[False].create_runtime_cache()  # compiled once for all
        for owns, config in self._configs.items():
            strategy = strategies.STATIC if owns else strategies.USER_MANAGED
            config.set_execution_context_allocation_strategy(strategy)
            config.set_runtime_cache(self._kernels)
        self._scratch_bytes = self.engine.device_memory_size_v2

    def __del__(self):
        for name in "_configs", "_kernels", "engine", "_runtime":  # each needs the next
            setattr(self, name, None)

    def scratch_bytes(self, profile=None, shapes=None):
        return self._scratch_bytes

    def create_runner(self, owns_scratch):
        with self._lock:
            context = self.engine.create_execution_context(self._configs[owns_scratch])
        if context is None:
            raise Refused("TensorRT-RTX could not create an execution context.")
        return Runner(self, context)


class Runner:
    """Tells the real context only of changes, so that during capture it only enqueues."""

    def __init__(self, program, context):
        self._program, self._context = program, context
        self._profile, self._bound, self._outputs = 0, None, {}
        self._addresses, self._scratch, self._host_values = {}, None, {}

    def close(self):
        self._context = None

    def select(self, profile, stream, owner):
        profile = self._program.spec["real_profiles"][profile]
        if profile == self._profile:
            return
        switch = functools.partial(self._context.set_optimization_profile_async, profile)
        if stream is None:
            self._program.gpu.on_own_stream(switch)
        else:
            switch(stream)
        self._profile, self._bound, self._addresses, self._scratch = profile, None, {}, None

    def output_shapes(self, shapes, values):
        if self._bound != (shapes, values):
            self._bound = None
            check_equal_axes(self._program.spec, shapes)
            self._outputs = self._bind(shapes, values)
            self._bound = shapes, values
        return dict(self._outputs)

    def _bind(self, shapes, values):
        context, tensors = self._context, self._program.spec["tensors"]
        for name in [t["name"] for t in tensors if t["input"] and -1 in t["declared"]]:
            if not context.set_input_shape(name, tuple(shapes[name])):
                raise Refused(f"TensorRT-RTX refused the shape of '{name}'")
        for name, numbers in values.items():
            if name not in self._host_values:
                dtype = DTYPE_NAMES[self._program.engine.get_tensor_dtype(name).name]
                block = np.zeros(len(numbers) + 256, dtype)
                self._host_values[name] = block[-block.ctypes.data % 256 // block.itemsize :]
            self._host_values[name][: len(numbers)] = numbers
            if not context.set_tensor_address(name, self._host_values[name].ctypes.data):
                raise Refused(f"TensorRT-RTX refused the values of '{name}'")
        names = [tensor["name"] for tensor in tensors if not tensor["input"]]
        try:
            outputs = {name: tuple(context.get_tensor_shape(name)) for name in names}
        except ValueError:  # invalid Dims
            outputs = None
        if outputs is None or any(size < 0 for shape in outputs.values() for size in shape):
            raise Refused("the input shapes do not fit the network")
        return outputs

    def enqueue(self, job):
        context = self._context
        if job.scratch and job.scratch != self._scratch:
            context.set_device_memory(*job.scratch)
            self._scratch = job.scratch
        for name, address in job.addresses.items():
            if name not in job.values and self._addresses.get(name) != address:
                if not context.set_tensor_address(name, address):
                    raise Refused(f"TensorRT-RTX refused the address of '{name}'")
                self._addresses[name] = address
        if not context.execute_async_v3(job.stream):
            raise Refused("TensorRT-RTX could not enqueue the network.")
