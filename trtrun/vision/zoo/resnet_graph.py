"""ResNet-18 as ONNX, from weights under the names that timm and torchvision give them."""

from typing import Dict, Iterator, Mapping, Tuple

import numpy as np

from trtrun.onnx.element_types import ELEMENT_TYPES
from trtrun.onnx.writer import Graph

Weights = Mapping[str, np.ndarray]

INPUT, OUTPUT = "image", "logits"

_IMAGE = ("batch", 3, "height", "width")
_EPSILON = 1e-5


def write_classifier(weights: Weights) -> bytes:
    """Normalised RGB images of any number and size in; a row of class scores for each out."""
    graph = Graph("resnet18")
    features = _add_trunk(graph, INPUT, weights, "float32")
    pooled = graph.add("Flatten", graph.add("GlobalAveragePool", features))
    graph.add("Gemm", pooled, weights["fc.weight"], weights["fc.bias"], transB=1, output=OUTPUT)
    return graph.serialize({INPUT: _IMAGE}, {OUTPUT: ("batch", len(weights["fc.bias"]))})


def write_fcn(weights: Weights, dtype: str = "float32") -> bytes:
    """The same with no pooling: class scores for each 32x32 cell. It computes in `dtype`."""
    graph = Graph("fcn_resnet18")
    features = _add_trunk(graph, graph.add("Cast", INPUT, to=ELEMENT_TYPES[dtype]), weights, dtype)
    kernel, bias = weights["fc.weight"][:, :, None, None], weights["fc.bias"]
    scores = graph.add("Conv", features, kernel.astype(dtype), bias.astype(dtype))
    graph.add("Cast", scores, to=ELEMENT_TYPES["float32"], output=OUTPUT)
    return graph.serialize({INPUT: _IMAGE}, {OUTPUT: ("batch", len(bias), "rows", "columns")})


def random_weights(classes: int, width: int = 64) -> Dict[str, np.ndarray]:
    """Untrained weights whose activations stay well within float16. ResNet-18's `width` is 64."""
    random = np.random.RandomState(0)
    weights = {}

    def add(conv: str, norm: str, *shape: int) -> None:
        weights[f"{conv}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for part, centre in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{norm}.{part}"] = centre + random.uniform(-0.2, 0.2, shape[0])

    add("conv1", "bn1", width, 3, 7, 7)
    for block, stride in _blocks():
        before, width = width, width * stride
        add(f"{block}.conv1", f"{block}.bn1", width, before, 3, 3)
        add(f"{block}.conv2", f"{block}.bn2", width, width, 3, 3)
        if stride > 1:
            add(f"{block}.downsample.0", f"{block}.downsample.1", width, before, 1, 1)
    weights["fc.weight"] = random.normal(0, width**-0.5, (classes, width))
    weights["fc.bias"] = random.uniform(-0.2, 0.2, classes)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def _blocks() -> Iterator[Tuple[str, int]]:
    """Each residual block's name and stride."""
    for layer in (1, 2, 3, 4):
        yield f"layer{layer}.0", 1 if layer == 1 else 2
        yield f"layer{layer}.1", 1


def _add_trunk(graph: Graph, image: str, weights: Weights, dtype: str) -> str:
    def convolve(source: str, conv: str, norm: str, stride: int) -> str:
        """A convolution with the batch normalisation after it folded in."""
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
        kernel = (weights[f"{conv}.weight"] * scale[:, None, None, None]).astype(dtype)
        bias = (weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale).astype(dtype)
        side = kernel.shape[2]
        layout = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4}
        return graph.add("Conv", source, kernel, bias, output=conv, **layout)

    x = graph.add("Relu", convolve(image, "conv1", "bn1", 2))
    x = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block, stride in _blocks():
        y = graph.add("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride > 1:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = graph.add("Relu", graph.add("Add", x, y))
    return x
