"""TensorRT driven by hand through pycuda, for the tests of its rules."""

import ctypes
import itertools

import numpy as np


class Bench:
    """A builder, a runtime and a stream, with the primary context pushed until `close`."""

    def __init__(self, trt, standin=None, logger=None):
        self.standin, self.trt = standin, trt
        self.errors = errors = []

        class Logger(trt.ILogger):
            def log(self, severity, msg):
                if severity <= trt.Logger.ERROR:
                    errors.append(msg)

        self.logger = logger or Logger()
        self.builder = self.trt.Builder(self.logger)
        self.by_name = hasattr(trt.IExecutionContext, "execute_async_v3")
        self.cuda = self.stream = None

    def open(self):
        import pycuda.driver as cuda

        cuda.init()
        self.cuda, self.primary = cuda, cuda.Device(0).retain_primary_context()
        self.primary.push()
        self.stream = cuda.Stream(1)
        return self

    def close(self):
        self.stream = None
        self.cuda.Context.pop()

    def parse(self, model, path=None):
        network = self.builder.create_network(1)
        self.parser = self.trt.OnnxParser(network, self.logger)
        return network if self.parser.parse(model, path) else None

    def build(self, model, profiles=(), values=(), flags=(), edit=None, path=None):
        network, config = self.parse(model, path), self.builder.create_builder_config()
        if network is None:
            return None
        for ranges, sizes in itertools.zip_longest(profiles, values, fillvalue={}):
            profile = self.builder.create_optimization_profile()
            for name, corners in ranges.items():
                profile.set_shape(name, *corners)
            for name, corners in sizes.items():
                profile.set_shape_input(name, *corners)
            config.add_optimization_profile(profile)
        for flag in flags:
            config.set_flag(getattr(self.trt.BuilderFlag, flag))
        if edit:
            edit(network, config)
        plan = self.builder.build_serialized_network(network, config)
        return plan and bytes(plan)

    def load(self, plan):
        return self.trt.Runtime(self.logger).deserialize_cuda_engine(plan)

    def select(self, context, profile):
        if context.active_optimization_profile != profile:
            context.set_optimization_profile_async(profile, self.stream.handle)
            self.stream.synchronize()

    def bare_context(self, engine):
        strategies = getattr(self.trt, "ExecutionContextAllocationStrategy", None)
        if strategies:
            return engine.create_execution_context(strategies.USER_MANAGED)
        return engine.create_execution_context_without_device_memory()

    def attach(self, context, address):
        new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(address, None, None)
        context.device_memory = address if self.by_name else capsule

    def infer(self, context, feeds):
        call = Call(self, context, feeds)
        assert call.enqueue(), self.errors
        return call.results()


class Call:
    """One context bound to one set of inputs. Raises ValueError where TensorRT refuses them."""

    def __init__(self, bench, context, feeds):
        self.bench, self.context, self.engine = bench, context, context.engine
        self.buffers, self.host, self.outputs = {}, {}, []
        describe = self._by_name if bench.by_name else self._by_binding
        for name, dtype, shape in describe(feeds):
            array = bench.cuda.pagelocked_empty(max(int(np.prod(shape)), 1), dtype)
            self.host[name] = array[: int(np.prod(shape))].reshape(shape)
            self.buffers[name] = bench.cuda.mem_alloc(array.nbytes)
            if name in feeds:
                self.host[name][...] = feeds[name]
                bench.cuda.memcpy_htod_async(self.buffers[name], array, bench.stream)
            else:
                self.outputs.append(name)
            if bench.by_name:
                context.set_tensor_address(name, int(self.buffers[name]))
        bench.stream.synchronize()

    def _by_name(self, feeds):
        engine, context = self.engine, self.context
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        dtypes = {name: _numpy_type(engine.get_tensor_dtype(name)) for name in names}
        for name in feeds:
            if engine.is_shape_inference_io(name):
                self.host[name] = np.array(feeds[name], dtypes.pop(name))
                context.set_tensor_address(name, self.host[name].ctypes.data)
            elif not context.set_input_shape(name, feeds[name].shape):
                raise ValueError(name)
        shapes = {name: tuple(context.get_tensor_shape(name)) for name in dtypes}
        if any(-1 in shape for shape in shapes.values()):
            raise ValueError(shapes)
        return [(name, dtypes[name], shapes[name]) for name in dtypes]

    def _by_binding(self, feeds):
        engine, context = self.engine, self.context
        count = engine.num_bindings // engine.num_optimization_profiles
        first = context.active_optimization_profile * count
        self.indices = {engine.get_binding_name(index): first + index for index in range(count)}
        for name, array in feeds.items():
            index = self.indices[name]
            if engine.is_shape_binding(index):
                taken = context.set_shape_input(index, array.reshape(-1).tolist())
            else:
                taken = context.set_binding_shape(index, array.shape)
            if not taken:
                raise ValueError(name)
        return [
            (name, _numpy_type(engine.get_binding_dtype(i)), tuple(context.get_binding_shape(i)))
            for name, i in self.indices.items()
        ]

    def bindings(self):
        bindings = [0] * self.engine.num_bindings
        for name, index in self.indices.items():
            bindings[index] = int(self.buffers[name])
        return bindings

    def enqueue(self, stream=None):
        handle = (stream or self.bench.stream).handle
        if self.bench.by_name:
            return self.context.execute_async_v3(handle)
        return self.context.execute_async_v2(self.bindings(), handle)

    def capture(self):
        """A function that launches the captured enqueue, or None if it cannot be captured."""
        libcuda, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(self.bench.stream.handle)
        graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
        assert libcuda.cuStreamBeginCapture_v2(stream, 1) == 0
        self.enqueue()
        if libcuda.cuStreamEndCapture(stream, ctypes.byref(graph)):
            return None
        size = ctypes.c_size_t(0)
        assert libcuda.cuGraphInstantiate(ctypes.byref(executable), graph, None, None, size) == 0
        libcuda.cuGraphDestroy(graph)
        return lambda: libcuda.cuGraphLaunch(executable, stream)

    def results(self):
        for name in self.outputs:
            self.bench.cuda.memcpy_dtoh_async(
                self.host[name], self.buffers[name], self.bench.stream
            )
        self.bench.stream.synchronize()
        return {name: self.host[name].copy() for name in self.outputs}


def _numpy_type(dtype):
    return np.dtype({"FLOAT": "float32", "HALF": "float16"}.get(dtype.name, dtype.name.lower()))
