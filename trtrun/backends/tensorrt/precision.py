"""Precision by builder flags, for the versions of TensorRT that choose each layer's type."""

import logging
from typing import Any, Iterator, List

from trtrun.backends.tensorrt.job import Job
from trtrun.backends.tensorrt.library import Library

_log = logging.getLogger(__name__)


def is_strongly_typed(library: Library) -> bool:
    """Whether types come from the model alone. TensorRT-RTX has the flags, but fails with them."""
    return not hasattr(library.trt.IBuilderConfig, "int8_calibrator")


def allow(library: Library, builder: Any, config: Any, job: Job) -> None:
    flags = library.trt.BuilderFlag
    if not job.tf32:
        config.clear_flag(flags.TF32)
    if job.precision == "fp32" or is_strongly_typed(library):
        return
    config.set_flag(flags.FP16)  # in int8 too: it serves the layers that have no int8 kernel
    if job.precision == "int8":
        config.set_flag(flags.INT8)
    if not getattr(builder, f"platform_has_fast_{job.precision}"):
        _log.warning(
            "This GPU has no fast %s, so TensorRT will keep most layers in a higher precision.",
            job.precision,
        )


def pin_fp32(library: Library, network: Any, config: Any, job: Job) -> None:
    """Hold the layers of the nodes in `keep_fp32` to float32."""
    if not job.keep_fp32 or is_strongly_typed(library):
        return
    trt = library.trt
    obey = getattr(trt.BuilderFlag, "OBEY_PRECISION_CONSTRAINTS", None)
    config.set_flag(trt.BuilderFlag.STRICT_TYPES if obey is None else obey)
    for layer in _kept_layers(network, job):
        outputs = [layer.get_output(index) for index in range(layer.num_outputs)]
        # Layers that compute integers or sizes refuse a precision.
        if all(t.dtype == trt.float32 and not t.is_shape_tensor for t in outputs):
            layer.precision = trt.float32
            for index in range(len(outputs)):
                layer.set_output_type(index, trt.float32)
            if job.dla_core is not None:
                config.set_device_type(layer, trt.DeviceType.GPU)


def _kept_layers(network: Any, job: Job) -> Iterator[Any]:
    """A node may become several layers, and only one has its name. But tensors keep their names,
    so its layers are those between its outputs and the tensors of other nodes."""
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    makers = {
        layer.get_output(slot).name: index
        for index, layer in enumerate(layers)
        for slot in range(layer.num_outputs)
    }
    named = {name for node in job.nodes for name in node.outputs}
    for node in job.nodes:
        if node.name not in job.keep_fp32:
            continue
        found: List[int] = []
        pending = [makers[name] for name in node.outputs if name in makers]
        pending += [index for index, layer in enumerate(layers) if layer.name == node.name]
        while pending:
            index = pending.pop()
            if index not in found:
                found.append(index)
                sources = map(layers[index].get_input, range(layers[index].num_inputs))
                names = {tensor.name for tensor in sources if tensor is not None}
                pending += [makers[name] for name in names - named if name in makers]
        if not found:
            _log.warning("keep_fp32 names node '%s', but TensorRT has no layer for it.", node.name)
        yield from (layers[index] for index in found)
