"""Precision by builder flags, for the versions of TensorRT that choose each layer's type."""

import logging
from typing import Any, Iterator, List

from trtrun.backends.tensorrt.job import Job, Node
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


def hold_types(library: Library, network: Any, config: Any, job: Job) -> None:
    """Allow the types that the model itself has, and hold to float32 what must stay in it."""
    if is_strongly_typed(library):
        return
    trt = library.trt
    if any(node.op_type == "DequantizeLinear" for node in job.nodes):
        config.set_flag(trt.BuilderFlag.INT8)  # it lowers only what the model quantizes
    kept = [node for node in job.nodes if node.name in job.keep_fp32]
    if job.precision == "fp32" and any(node.makes_fp16 for node in job.nodes):
        # The model's fp16 layers need this flag, which alone would lower all the others too.
        config.set_flag(trt.BuilderFlag.FP16)
        kept = [node for node in job.nodes if not node.makes_fp16]
    if not kept:
        return
    obey = getattr(trt.BuilderFlag, "OBEY_PRECISION_CONSTRAINTS", None)
    config.set_flag(trt.BuilderFlag.STRICT_TYPES if obey is None else obey)
    for layer in _layers_of(kept, network, job):
        if _pin_fp32(trt, layer) and job.dla_core is not None:
            config.set_device_type(layer, trt.DeviceType.GPU)


def _pin_fp32(trt: Any, layer: Any) -> bool:
    """Hold a layer to fp32. Returns False for one that computes integers, which refuses that."""
    outputs = [layer.get_output(index) for index in range(layer.num_outputs)]
    first = layer.get_input(0) if layer.num_inputs else None
    floats = [index for index, tensor in enumerate(outputs) if tensor.dtype == trt.float32]
    compares = first is not None and first.dtype == trt.float32 and outputs[0].dtype == trt.bool
    if not (floats or compares) or any(tensor.is_shape_tensor for tensor in outputs):
        return False
    layer.precision = trt.float32
    for index in floats:
        layer.set_output_type(index, trt.float32)
    return True


def _layers_of(nodes: List[Node], network: Any, job: Job) -> Iterator[Any]:
    """Find the layers that the named nodes became.

    A node may become several layers, and only one has its name. But tensors keep their names,
    so its layers are those between its outputs and the tensors of other nodes.
    """
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    namesakes = {layer.name: index for index, layer in enumerate(layers)}
    makers = {
        layer.get_output(slot).name: index
        for index, layer in enumerate(layers)
        for slot in range(layer.num_outputs)
    }
    named = {name for node in job.nodes for name in node.outputs}
    for node in nodes:
        found: List[int] = []
        pending = [makers[name] for name in node.outputs if name in makers]
        pending += [namesakes[node.name]] if node.name in namesakes else []
        while pending:
            index = pending.pop()
            if index not in found:
                found.append(index)
                sources = map(layers[index].get_input, range(layers[index].num_inputs))
                names = {tensor.name for tensor in sources if tensor is not None}
                pending += [makers[name] for name in names - named if name in makers]
        if not found and job.keep_fp32:
            _log.warning("keep_fp32 names node '%s', but TensorRT has no layer for it.", node.name)
        yield from (layers[index] for index in found)
