"""The part that computes, with ONNX Runtime on the fake GPU."""

import threading

import numpy as np

from tests.standins.edges import ORDINARY, PROGRAMMATIC, Edge
from tests.standins.status import Refused
from tests.standins.streams import Work
from tests.standins.trt.values import DTYPE_NAMES, volume

RUN_TO_MEASURE_BELOW = 100000  # input elements; above it, shape inference is tried first
TOO_LARGE = 1 << 28
MOST_SCRATCH = 4 << 20
MOST_SESSIONS = 48
ORT_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
_sessions, _shapes, _lock = {}, {}, threading.RLock()


def _open(data):
    import onnx
    import onnxruntime

    from tests.standins.trt import graph, precision

    model = onnx.load_from_string(data)
    light = graph.skeleton(model)
    types = graph.infer(light, {})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    if any(kind == precision.HALF for kind, _ in types.values()):
        precision.widen_halves(model.graph, types)
        # The optimizer would remove the casts that round.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers), light


def check_equal_axes(spec, shapes):
    for axes in spec["equal_axes"]:
        if len({shapes[name][axis] for name, axis in axes}) > 1:
            raise Refused(f"Dimensions with the same name must be equal: {axes}")


def _shape_key(spec, shapes, values):
    parts = [sorted((name, tuple(sizes)) for name, sizes in p.items()) for p in (shapes, values)]
    return (spec["digest"], spec["wrong_output_dims"], *map(tuple, parts))


class Network:
    """A plan's ONNX model. Sessions and output shapes are cached for the process."""

    def __init__(self, spec, data):
        self.spec, self._data = spec, data
        self.outputs = [tensor for tensor in spec["tensors"] if not tensor["input"]]

    def _opened(self):
        with _lock:
            if self.spec["digest"] not in _sessions:
                if len(_sessions) >= MOST_SESSIONS:
                    del _sessions[next(iter(_sessions))]
                try:
                    _sessions[self.spec["digest"]] = _open(self._data)
                except Exception as error:
                    raise Refused(str(error)) from None
            return _sessions[self.spec["digest"]]

    def run(self, feeds):
        session = self._opened()[0]
        feeds = {
            value.name: np.array(feeds[value.name], ORT_TYPES.get(value.type, value.type[7:-1]))
            for value in session.get_inputs()
        }
        names = [tensor["name"] for tensor in self.outputs]
        try:
            return dict(zip(names, session.run(names, feeds)))
        except Exception as error:
            raise Refused(str(error)) from None

    def output_shapes(self, shapes, values):
        check_equal_axes(self.spec, shapes)
        key = _shape_key(self.spec, shapes, values)
        if key not in _shapes:
            found = self._infer(shapes, values) or self._measure(shapes, values)
            if self.spec["wrong_output_dims"]:
                found = {name: (*s[:-1], s[-1] + 1) if s else s for name, s in found.items()}
            _shapes[key] = found
        return dict(_shapes[key])

    def _infer(self, shapes, values):
        from tests.standins.trt import graph

        if values or sum(map(volume, shapes.values())) < RUN_TO_MEASURE_BELOW:
            return None
        light = self._opened()[1]
        types = graph.infer(light, shapes, strict=True) or {}
        found = {t["name"]: types.get(t["name"], (0, None))[1] for t in self.outputs}
        known = all(shape is not None and min(shape, default=1) > 0 for shape in found.values())
        return found if known and graph.channels_fit(light.graph, types) else None

    def _measure(self, shapes, values):
        if sum(map(volume, shapes.values())) > TOO_LARGE:
            raise Refused("OutOfMemory: could not find any implementation that fits in memory")

        def probe(make):
            feeds = {name: make(shape) for name, shape in shapes.items()}
            feeds.update({name: np.reshape(v, shapes[name]) for name, v in values.items()})
            return {name: array.shape for name, array in self.run(feeds).items()}

        found = probe(lambda shape: np.zeros(shape, np.int8))
        late = [tensor for tensor in self.outputs if tensor["late"]]
        if late:
            random = np.random.RandomState(0).random_sample
            probes = [found, probe(np.ones), probe(random)]
        for tensor in late:
            axes = zip(*[each[tensor["name"]] for each in probes])
            shape = tuple(sizes[0] if len(set(sizes)) == 1 and sizes[0] else -1 for sizes in axes)
            if -1 not in shape and len(tensor["declared"] or ()) == len(shape):
                shape = tuple(min(size, other) for size, other in zip(shape, tensor["declared"]))
            found[tensor["name"]] = shape
        return found


class Program:
    def __init__(self, standin, spec, payload):
        self.standin, self.network = standin, Network(spec, payload)
        self.dtypes = {t["name"]: np.dtype(DTYPE_NAMES[t["dtype"]]) for t in spec["tensors"]}
        self._largest = [
            {name: corners[2] for name, corners in profile["shapes"].items()}
            for profile in spec["profiles"]
        ]
        for profile in spec["profiles"]:  # the build has measured these
            for corner, outputs in enumerate(profile["outputs"]):
                if corner in profile.get("invalid", ()):
                    continue
                parts = [
                    {n: c[corner] for n, c in profile[p].items()} for p in ("shapes", "values")
                ]
                _shapes[_shape_key(spec, *parts)] = {n: tuple(s) for n, s in outputs.items()}

    def scratch_bytes(self, profile=None, shapes=None):
        """Made up, but it grows with the inputs."""
        if profile is None:
            return max(map(self.scratch_bytes, range(len(self._largest))))
        elements = sum(map(volume, (shapes or self._largest[profile]).values()))
        return min((elements // 512 + 8) * 512, MOST_SCRATCH)

    def create_runner(self, owns_scratch):
        return Runner(self)


class Runner:
    def __init__(self, program):
        self._network, self._dtypes = program.network, program.dtypes
        self._standin, self._gpu = program.standin, program.standin.gpu

    def close(self):
        pass

    def select(self, profile, stream, owner):
        if stream is not None:
            self._gpu.streams.submit(stream, Work("a change of profile", claims=[_claim(owner)]))

    def output_shapes(self, shapes, values):
        return self._network.output_shapes(shapes, values)

    def _buffers(self, job, shapes):
        """{name: array in device memory}, and the allocations that hold them."""
        arrays, uses = {}, []
        for name, shape in shapes.items():
            if name in job.addresses:
                nbytes = volume(shape) * self._dtypes[name].itemsize
                uses.append(self._gpu.heap.find(job.addresses[name], nbytes, f"tensor '{name}'"))
                memory = uses[-1].view(job.addresses[name], nbytes)
                arrays[name] = memory.view(self._dtypes[name]).reshape(shape)
        return arrays, uses

    def _compute(self, job, inputs):
        values = {name: np.reshape(v, job.shapes[name]) for name, v in job.values.items()}
        try:
            return self._network.run(dict(values, **inputs))
        except Refused as reason:  # such as an index out of range, which a GPU does not check
            if "indices element out of data bounds" in str(reason):
                return {}
            return self._standin.violate(f"the network cannot run on its inputs: {reason}")

    def measure_outputs(self, job):
        """Wait for the inputs, as TensorRT does in mid-enqueue, to learn data-dependent shapes."""
        inputs = self._buffers(job, job.shapes)[0]
        self._gpu.streams.lookup(job.stream, "an enqueue").drain()
        return {name: array.shape for name, array in self._compute(job, inputs).items()}

    def enqueue(self, job):
        inputs, read = self._buffers(job, job.shapes)
        outputs, written = self._buffers(job, job.outputs)
        uses, claims, scratch = [job.owner, *read, *written], [_claim(job.owner)], np.empty(0)
        if job.scratch:
            start, nbytes = job.scratch
            uses.append(self._gpu.heap.find(start, nbytes, "a context's scratch"))
            claims.append(("one scratch block", start, start + nbytes))
            scratch = uses[-1].view(start, nbytes)

        edge = Edge(PROGRAMMATIC if job.starts_early else ORDINARY)

        def run(replay):
            if edge.kind is None:
                self._standin.violate("a graph lacks the edge between two kernels")
            options = self._standin.options
            is_wrong = replay and options["corrupt_replay"]
            is_wrong = is_wrong or (edge.kind == PROGRAMMATIC and options["early_starts_fail"])
            scratch[:] = 0xA5
            results = self._compute(job, inputs)
            for name, result in results.items():
                self._write(outputs[name], result)
                if is_wrong:
                    outputs[name].reshape(-1).view(np.uint8)[::2] ^= 0x41

        work = Work("an enqueue", run, uses, claims, job.stale, edge=edge)
        self._gpu.streams.submit(job.stream, work)

    def _write(self, target, result):
        if self._network.spec["wrong_output_dims"]:
            result = np.resize(result, target.shape)
        if result.shape != target.shape:
            self._standin.violate(f"an output of shape {result.shape} was bound as {target.shape}")
        if result.dtype == np.int64 and target.dtype == np.int32:
            result = result.clip(-(2**31), 2**31 - 1)
        with np.errstate(all="ignore"):
            target[...] = result


def _claim(owner):
    return "one execution context", -id(owner), -id(owner) + 1
