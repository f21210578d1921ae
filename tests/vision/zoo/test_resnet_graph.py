"""The written graph, against ResNet-18 spelled out in NumPy with nothing folded."""

import numpy as np
import pytest

from trtrun.vision.zoo import resnet_graph

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

WEIGHTS = resnet_graph.random_weights(classes=5, width=4)


def windows(x, side, stride):
    padded = np.pad(x, [(0, 0)] * 2 + [(side // 2,) * 2] * 2, "constant")
    height, width = x.shape[2:]
    for i, j in np.ndindex(side, side):
        yield i, j, padded[:, :, i : i + height : stride, j : j + width : stride]


def convolve(x, conv, norm, stride):
    kernel = WEIGHTS[f"{conv}.weight"]
    taps = windows(x, kernel.shape[2], stride)
    y = sum(np.einsum("oc,nchw->nohw", kernel[:, :, i, j], tap) for i, j, tap in taps)
    parts = ("running_mean", "running_var", "weight", "bias")
    mean, variance, scale, bias = (WEIGHTS[f"{norm}.{part}"][:, None, None] for part in parts)
    return (y - mean) / np.sqrt(variance + 1e-5) * scale + bias


def cell_scores(x):
    x = convolve(x, "conv1", "bn1", 2).clip(0)
    x = np.max([tap for _, _, tap in windows(x, 3, 2)], axis=0)
    for layer, index in np.ndindex(4, 2):
        block, stride = f"layer{layer + 1}.{index}", 2 if layer and not index else 1
        y = convolve(x, f"{block}.conv1", f"{block}.bn1", stride).clip(0)
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + convolve(y, f"{block}.conv2", f"{block}.bn2", 1)).clip(0)
    return np.einsum("oc,nchw->nohw", WEIGHTS["fc.weight"], x) + WEIGHTS["fc.bias"][:, None, None]


def run(model, x):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(["logits"], {"image": x})[0]


@pytest.mark.parametrize("shape", [(1, 3, 64, 96), (2, 3, 97, 65)])
def test_both_heads_at_any_shape(shape):
    x = np.random.RandomState(0).standard_normal(shape).astype(np.float32)
    expected = cell_scores(x)
    np.testing.assert_allclose(run(resnet_graph.write_fcn(WEIGHTS), x), expected, atol=1e-3)
    logits = run(resnet_graph.write_classifier(WEIGHTS), x)
    np.testing.assert_allclose(logits, expected.mean(axis=(2, 3)), atol=1e-3)


def test_the_files_are_valid_onnx_that_tensorrt_8_0_can_parse():
    half = onnx.load_from_string(resnet_graph.write_fcn(WEIGHTS, "float16"))
    for model in (half, onnx.load_from_string(resnet_graph.write_classifier(WEIGHTS))):
        onnx.checker.check_model(model, full_check=True)
        assert [opset.version for opset in model.opset_import] == [13]
    assert {weight.data_type for weight in half.graph.initializer} == {onnx.TensorProto.FLOAT16}
