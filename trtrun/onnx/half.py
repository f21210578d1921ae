"""Converting a model to fp16, for a strongly typed TensorRT, which takes its types from the graph.

ONNX Runtime's converter does the work. This module keeps in fp32 what must stay exact.
"""

import logging
from collections import defaultdict
from typing import AbstractSet, Any, Dict, Iterator, List, Sequence, Set

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnxruntime.transformers import float16

from trtrun.errors import BuildError

_log = logging.getLogger("trtrun.building")

_FP16_MAX = float(np.finfo(np.float16).max)
# The converter leaves these in fp32 for ONNX Runtime's sake, but TensorRT has them in fp16.
_FINE_IN_FP16 = ("Min", "Max")
_NEED_FP32 = ("QuantizeLinear", "DequantizeLinear")
_RESIZES = ("Resize", "Upsample")  # every input but the first decides the output's size


def to_fp16(data: bytes, keep_fp32: Sequence[str]) -> bytes:
    """Convert a model that `prepare_for_parser` wrote with its weights inline.

    Inputs, outputs and the nodes named in `keep_fp32` keep their types.
    """
    model = onnx.load_model_from_string(data)
    graph = model.graph
    for node in graph.node:
        if node.name in keep_fp32 and _subgraphs(node):
            raise BuildError(
                f"keep_fp32 names node '{node.name}' ({node.op_type}), but the fp16 converter "
                "cannot spare a node that holds a graph. Leave it out, or build in fp32."
            )
    _lift_constants(graph)
    blocked_types = [t for t in float16.DEFAULT_OP_BLOCK_LIST if t not in _FINE_IN_FP16]
    blocked_types += _NEED_FP32
    kept = {*keep_fp32, *_size_arithmetic(graph)}
    kept.update(node.name for node in graph.node if node.op_type in blocked_types)
    _split_weights(graph, kept)
    original = {node.name for node in graph.node}
    model = float16.convert_float_to_float16(
        model, keep_io_types=True, op_block_list=blocked_types, node_block_list=kept
    )
    _drop_repeats(model.graph)
    _skip_round_trips(model.graph, original)
    _sort(model.graph)
    del model.graph.value_info[:]
    return bytes(model.SerializeToString())


def _lift_constants(graph: Any) -> None:
    """Turn Constant nodes into initializers: only those does the converter keep in fp32 for a
    node that needs it."""
    outputs = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type == "Constant" and node.output[0] not in outputs:
            kind, value = node.attribute[0].name, onnx.helper.get_attribute_value(node.attribute[0])
            if kind in ("value_float", "value_floats"):
                value = numpy_helper.from_array(np.array(value, np.float32))
            elif kind != "value":
                continue
            graph.initializer.append(value)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]


def _size_arithmetic(graph: Any) -> Iterator[str]:
    """Yield the names of the nodes that compute sizes, as fp16 skips whole numbers past 2048."""
    _sort(graph)
    constants = {"", *(tensor.name for tensor in graph.initializer)}
    integers = (TensorProto.INT32, TensorProto.INT64)
    sizes = {i.name for i in graph.input if _is_short_list(i.type.tensor_type, integers)}
    scales = {name for node in graph.node if node.op_type in _RESIZES for name in node.input[1:]}
    for node in reversed(graph.node):
        if node.op_type not in ("Shape", "Size") and scales.intersection(node.output):
            scales.update(filter(None, node.input))
            yield node.name
    for node in graph.node:
        reads = _reads(node)
        if node.op_type in ("Shape", "Size"):
            sizes.update(node.output)
        elif all(name in constants for name in reads):
            constants.update(node.output)
        elif all(name in constants or name in sizes for name in reads) and not _subgraphs(node):
            sizes.update(node.output)
            yield node.name


def _is_short_list(tensor_type: Any, element_types: Sequence[int]) -> bool:
    dims = tensor_type.shape.dim
    is_short = len(dims) <= 1 and all(0 < dim.dim_value <= 8 for dim in dims)
    return is_short and tensor_type.elem_type in element_types


def _split_weights(graph: Any, kept: AbstractSet[str]) -> None:
    """Give fp32 nodes their own copy of a weight that fp16 nodes use too."""
    weights = {t.name: t for t in graph.initializer if t.data_type == TensorProto.FLOAT}
    exact_uses, halved = defaultdict(list), set()
    for node in graph.node:
        for slot, name in enumerate(node.input):
            if node.name in kept or (node.op_type in _RESIZES and slot > 0):
                exact_uses[name].append((node, slot))
            elif name in weights:
                halved.add(name)
    for name in sorted(halved):
        values = numpy_helper.to_array(weights[name])
        if np.any(np.isfinite(values) & (np.abs(values) > _FP16_MAX)):
            users = [node.name for node in graph.node if name in node.input]
            _log.warning(
                "The constant '%s' passes fp16's range, and is cut to 65504. If that matters, "
                "pass keep_fp32=%s.",
                name,
                users,
            )
        if name in exact_uses:
            graph.initializer.append(numpy_helper.from_array(values, f"{name}/fp32"))
            for node, slot in exact_uses[name]:
                node.input[slot] = f"{name}/fp32"


def _drop_repeats(graph: Any) -> None:
    """Remove duplicate casts: some converters add one for each reader of a tensor."""
    firsts: Dict[Any, int] = {}
    for index, node in enumerate(graph.node):
        firsts.setdefault(tuple(node.output), index)
    for index in reversed(range(len(graph.node))):
        if firsts[tuple(graph.node[index].output)] != index:
            del graph.node[index]


def _skip_round_trips(graph: Any, original: AbstractSet[str]) -> None:
    """Remove the casts to fp16 and back that the converter puts between two fp32 nodes."""
    added = [node for node in graph.node if node.op_type == "Cast" and node.name not in original]
    exact = {n.output[0]: n.input[0] for n in added if n.attribute[0].i == TensorProto.FLOAT16}
    for node in added:
        if node.attribute[0].i == TensorProto.FLOAT and node.input[0] in exact:
            node.input[0], node.op_type = exact[node.input[0]], "Identity"
            del node.attribute[:]
    used = {name for node in graph.node for name in _reads(node)}
    used.update(output.name for output in graph.output)
    for index in reversed(range(len(graph.node))):
        if any(name in exact and name not in used for name in graph.node[index].output):
            del graph.node[index]


def _sort(graph: Any) -> None:
    """Sort the nodes topologically, as the converter appends its casts at the end."""
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    places: Dict[int, int] = {}
    entered: Set[int] = set()
    pending = list(reversed(range(len(graph.node))))
    while pending:
        index = pending[-1]
        if index in entered:
            places.setdefault(pending.pop(), len(places))
        else:
            entered.add(index)
            sources = [makers[name] for name in _reads(graph.node[index]) if name in makers]
            pending += [source for source in sources if source not in entered]
    nodes = [graph.node[index] for index in places]
    del graph.node[:]
    graph.node.extend(nodes)


def _reads(node: Any) -> List[str]:
    inner = [name for graph in _subgraphs(node) for child in graph.node for name in _reads(child)]
    return [*node.input, *inner]


def _subgraphs(node: Any) -> List[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
