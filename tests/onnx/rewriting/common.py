"""Writing small graphs with their inputs, and running them as a stand-in's parser reads them."""

import functools
import importlib
import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from trtrun.backends.tensorrt import library
from trtrun.backends.tensorrt.operators import release_of
from trtrun.onnx.edit import prepare_for_parser
from trtrun.onnx.model import read_model
from trtrun.onnx.rewriting.rewriter import rewrite

ints, floats = np.int64, np.float32


@functools.lru_cache(maxsize=None)
def has_opset(opset):
    """Whether ONNX Runtime runs that opset, and onnx is past it, as the stand-ins need."""
    graph = Graph()
    graph.out(graph.add("Relu", graph.x([1])))
    try:
        run(graph.model(opset), graph.feed)
    except Exception:
        return False
    return onnx.defs.onnx_opset_version() > opset


def needs_opset(opset):
    if not has_opset(opset):
        pytest.skip(f"needs an ONNX Runtime with opset {opset}")


def declare(name, dtype=np.float32, dims=None):
    return helper.make_tensor_value_info(
        name, numpy_helper.from_array(np.zeros(0, dtype)).data_type, dims
    )


class Graph:
    """A graph under construction. An array among a node's inputs becomes an initializer."""

    def __init__(self, seed=0, label="t"):
        self.random, self.label = np.random.RandomState(seed), label
        self.nodes, self.weights, self.inputs, self.outputs, self.functions = [], [], [], [], []
        self.feed, self.expected, self._count = {}, {}, 0

    def name(self):
        self._count += 1
        return f"{self.label}{self._count}"

    def pick(self, *choices):
        return choices[self.random.randint(len(choices))]

    def between(self, low, high):
        return int(self.random.randint(low, high + 1))

    def dims(self, least=1, most=4):
        return [self.between(2, 5) for _ in range(self.between(least, most))]

    def axes(self, rank, most=None):
        chosen = self.random.permutation(rank)[: self.between(1, most or rank)]
        return [int(axis) - self.pick(0, rank) for axis in chosen]

    def noise(self, dims, low=-3, high=3, dtype=np.float32):
        return self.random.uniform(low, high, dims).astype(dtype)

    def given(self, array, dims=None):
        name = self.name()
        self.feed[name] = array
        self.inputs.append(declare(name, array.dtype, dims or array.shape))
        return name

    def x(self, dims, *bounds):
        return self.given(self.noise(dims, *bounds))

    def add(self, operator, *operands, outputs=1, **attributes):
        names = [x if isinstance(x, str) else self.name() for x in operands]
        self.weights += [
            numpy_helper.from_array(np.asarray(x), name)
            for x, name in zip(operands, names)
            if not isinstance(x, str)
        ]
        results = [self.name() for _ in range(outputs)]
        name = f"node_{results[0]}"
        self.nodes.append(helper.make_node(operator, names, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def out(self, names, dtype=np.float32):
        self.outputs += [declare(n, dtype) for n in ([names] if isinstance(names, str) else names)]

    def expect(self, name, array):
        """Give an output's right value, for a form that ONNX Runtime may lack."""
        self.out(name)
        self.expected[name] = array.astype(np.float32)

    def body(self, make, inputs=(), types=(np.float32,)):
        """Return the graph of a branch or a loop, whose results `make` adds and returns."""
        outer, self.nodes = self.nodes, []
        results = make()
        results = [results] if isinstance(results, str) else results
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self.name(), inputs, list(map(declare, results, types)))

    def model(self, opset):
        graph = helper.make_graph(self.nodes, "test", self.inputs, self.outputs, self.weights)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
        made = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        made.functions.extend(self.functions)
        for function in made.functions:
            function.opset_import.extend(opsets)
        return made.SerializeToString()

    def reference(self, opset):
        """Return ONNX Runtime's outputs, or those given to `expect` if it lacks the form."""
        try:
            return run(self.model(opset), self.feed)
        except Exception:
            if not self.expected:
                raise
            return self.expected


def run(data, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed)))


def rewritten(data, release=None):
    """Rewrite for that release, or for the stand-in that is installed."""
    return rewrite(read_model(data), [], release or release_of(library.load()))


def run_as_parsed(model, feed):
    """Run the model with the meaning that the installed stand-in's parser gives it."""
    loaded = library.load()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        network = loaded.trt.Builder(loaded.logger).create_network(int(loaded.has_binding_api))
    parser = loaded.trt.OnnxParser(network, loaded.logger)
    assert parser.parse(prepare_for_parser(model, [])), parser.get_error(0).desc()
    typed = {name: np.asarray(feed[name], dtype) for name, dtype, _ in model.inputs}
    return run(network._model.SerializeToString(), typed)


def differences(got, expected, tolerance=1e-4):
    """Return the names of the outputs that are wrong."""

    def is_right(a, b):
        limit = max(tolerance, 4e-3 if b.dtype == np.float16 else 0)
        is_alike = (a.dtype, a.shape) == (b.dtype, b.shape)
        return is_alike and np.allclose(a, b, limit, limit, equal_nan=True)

    return [name for name, array in expected.items() if not is_right(got[name], np.asarray(array))]


def node_cases(modules):
    """Yield the name, model, inputs and outputs of onnx's own test cases in these modules."""
    package = pytest.importorskip("onnx.backend.test.case.node")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in modules.split():
            if importlib.util.find_spec(f"{package.__name__}.{module}"):
                importlib.import_module(f"{package.__name__}.{module}")
    for case in package._NodeTestCases:
        if len(case.model.graph.node) != 1 or re.search("expanded|BFLOAT|FLOAT8|INT4", case.name):
            continue
        inputs, outputs = (
            [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in side]
            for side in case.data_sets[0]
        )
        is_plain = all(
            isinstance(x, (np.ndarray, np.generic))
            and x.dtype.kind in "biuf"
            and x.dtype.isbuiltin == 1
            for x in [*inputs, *outputs]
        )
        if is_plain:
            model = onnx.load_from_string(case.model.SerializeToString())
            names = [
                [value.name for value in side] for side in (model.graph.input, model.graph.output)
            ]
            yield case.name, model, dict(zip(names[0], inputs)), dict(zip(names[1], outputs))


def with_constants(model, arrays):
    """Serialize the model with these inputs as initializers."""
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(a), n) for n, a in arrays.items()
    )
    return model.SerializeToString()
