"""Tiny vision models whose answers are known, and a way to open them on any back end."""

import numpy as np
import onnx

from tests.models import node, save_model
from trtrun.vision import DetectNet

RAW = {"mean": 0, "std": 1}


def open_net(kind, model, backend, **options):
    """On a GPU, real or not, the network must have taken the kernel path."""
    net = kind(model, backend=backend.option, **options)
    assert net.uses_kernels == (backend.name != "cpu")
    return net


def noise(height, width, channels=3, seed=0):
    return np.random.RandomState(seed).randint(0, 256, (height, width, channels), np.uint8)


def with_metadata(path, metadata):
    model = onnx.load(str(path))
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, str(path))
    return path


def _cast(source, target, dtype):
    code = onnx.numpy_helper.from_array(np.zeros(0, dtype)).data_type
    return node("Cast", [source], [target], to=code)


def echo(folder, dims, dtype=np.float32):
    """Its output is its input, as float32."""
    nodes = [
        _cast("x", "float", np.float32),
        node("Neg", ["float"], ["n"]),
        node("Neg", ["n"], ["y"]),
    ]
    return save_model(folder / "echo.onnx", nodes, {"x": (dtype, dims)}, {"y": dims})


class Spy:
    """Shows the tensor that an `echo` model is fed for an image."""

    def __init__(self, model, backend, **options):
        self.seen = seen = []

        def record(outputs, size):
            seen.append(outputs["y"][0])
            return [], [], []

        self.net = open_net(DetectNet, model, backend, decoder=record, **options)

    def __call__(self, image, **options):
        self.net.detect(image, **options)
        return self.seen[-1]


def planted(folder, size, outputs, batch=1):
    """Gives `outputs`, arrays with a batch axis of 1, whatever the image."""
    nodes = [
        node("Abs", ["images"], ["sizes"]),
        node("ReduceMean", ["sizes"], ["mean"], axes=[1, 2, 3], keepdims=0),
        node("Mul", ["mean", "zero"], ["zeros"]),
    ]
    weights = {"zero": np.zeros(1, np.float32)}
    for name, array in outputs.items():
        weights[name + "/values"] = array.astype(np.float32)
        weights[name + "/shape"] = np.array([-1] + [1] * (array.ndim - 1), np.int64)
        nodes += [
            node("Reshape", ["zeros", name + "/shape"], [name + "/zeros"]),
            node("Add", [name + "/zeros", name + "/values"], [name + "/sum"]),
            _cast(name + "/sum", name, array.dtype),
        ]
    declared = {name: (array.dtype, [batch, *array.shape[1:]]) for name, array in outputs.items()}
    inputs = {"images": [batch, 3, *size]}
    return save_model(folder / "planted.onnx", nodes, inputs, declared, weights)


def carved(folder, size, outputs, dtype=np.float32):
    """Each output is the next run of the input's values, times its factors: {name: factors}."""
    nodes = [node("Flatten", ["images"], ["flat"])]
    weights, start = {"axes": np.array([1], np.int64)}, 0
    for name, factors in outputs.items():
        weights[name + "/start"] = np.array([start], np.int64)
        start += factors.size
        weights[name + "/stop"] = np.array([start], np.int64)
        weights[name + "/shape"] = np.array([-1, *factors.shape], np.int64)
        weights[name + "/factors"] = factors.astype(np.float32)[None]
        nodes += [
            node("Slice", ["flat", name + "/start", name + "/stop", "axes"], [name + "/run"]),
            node("Reshape", [name + "/run", name + "/shape"], [name + "/shaped"]),
            node("Mul", [name + "/shaped", name + "/factors"], [name + "/product"]),
            _cast(name + "/product", name, dtype),
        ]
    declared = {name: (dtype, ["N", *factors.shape]) for name, factors in outputs.items()}
    return save_model(folder / "carved.onnx", nodes, {"images": ["N", 3, *size]}, declared, weights)


def brightest(folder, dims=("N", 3, "H", "W"), stride=4):
    """A segmenter with a coarse grid whose classes are the colours red, green and blue."""
    pool = node("AveragePool", ["x"], ["y"], kernel_shape=[stride] * 2, strides=[stride] * 2)
    outputs = {"y": [dims[0], 3, "h", "w"]}
    return save_model(folder / "brightest.onnx", [pool], {"x": list(dims)}, outputs)


def stripes(height, width, order=(0, 1, 2)):
    """Upright thirds in pure colours, and the class that `brightest` should give each pixel."""
    classes = np.tile(np.array(order)[np.arange(width) * 3 // width], (height, 1))
    return (np.eye(3, dtype=np.uint8) * 200)[classes], classes
