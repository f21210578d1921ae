"""Preparing the copy of a model that TensorRT and ONNX Runtime get. The file is never changed."""

import re
from collections import defaultdict
from typing import Callable, Dict, Iterable, Iterator, List, Mapping, Optional, Sequence, Tuple

from trtrun.errors import ModelError
from trtrun.onnx import schema
from trtrun.onnx.element_types import ELEMENT_TYPES
from trtrun.onnx.graph import Dim, Node, read_tensor
from trtrun.onnx.model import Model
from trtrun.onnx.wire import Bytes, block_header, nest, read_fields, write_field
from trtrun.profiles import Profile, TensorInfo

# What exporters write for "any size". Two dims with such a name have nothing to do with each other.
_PLACEHOLDER = re.compile(r"[\W\d_]*|none|null|unk|unknown|any|dyn|dynamic|dim", re.IGNORECASE)
# Before version 4 of the format, weights had to be listed as inputs. Exporters also stamp the
# newest version that they know, which an older ONNX Runtime refuses, on graphs that 8 covers.
_MIN_IR_VERSION, _COMMON_IR_VERSION, _LAST_OPSET_OF_COMMON_IR = 4, 8, 18


def prepare_for_parser(
    model: Model, profiles: Sequence[Profile], inline_weights: bool = False
) -> bytes:
    """Serialize the model with its input dims set from `profiles`, and exporters' faults repaired.

    A dim that is the same in every profile becomes fixed; with no profiles, none does. The declared
    shapes of outputs and inner tensors are dropped, since a parser folds stale ones into wrong
    constants. `inline_weights` copies external weights in, for a reader that gets no path.
    """
    pieces: List[Bytes] = [write_field(schema.MODEL_IR_VERSION, _ir_version(model))]
    for field in read_fields(model.data):
        if field.number == schema.MODEL_GRAPH:
            graph = list(_rewrite_graph(model, field.block, profiles))
            if inline_weights and model.external_files:
                inline = {"tensor": lambda tensor: inline_tensor(model, tensor)}
                graph = [_edit(b"".join(graph), "graph", inline)]
            pieces += nest(field.number, graph)
        elif field.number not in (schema.MODEL_IR_VERSION, schema.MODEL_OPSET):
            pieces.append(field.encoded)
    return b"".join([*pieces, *_opsets_in_use(model)])


def output_aliases(model: Model) -> Dict[str, str]:
    """Map each output that is also an input, which TensorRT forbids, to its name in the plan."""
    inputs = {info.name for info in model.inputs}
    taken = inputs | model.initializers | {name for node in model.nodes for name in node.outputs}
    aliases = {}
    for info in model.outputs:
        if info.name in inputs:
            alias = info.name + "_out"
            while alias in taken:
                alias += "_"
            taken.add(alias)
            aliases[info.name] = alias
    return aliases


def _ir_version(model: Model) -> int:
    version = max(model.ir_version, _MIN_IR_VERSION)
    return min(version, _COMMON_IR_VERSION) if model.opset <= _LAST_OPSET_OF_COMMON_IR else version


def _opsets_in_use(model: Model) -> Iterator[bytes]:
    """Yield the opsets that nodes use. ONNX Runtime refuses one that is too new, even if unused."""
    used = {""} | {node.domain for graph in model.graph.walk() for node in graph.nodes}
    for domain, version in model.opsets.items():
        if domain in used or model.has_functions:
            opset = write_field(schema.OPSET_DOMAIN, domain)
            yield write_field(
                schema.MODEL_OPSET, opset + write_field(schema.OPSET_VERSION, version)
            )


def _rewrite_graph(model: Model, graph: Bytes, profiles: Sequence[Profile]) -> Iterator[Bytes]:
    nodes: List[Bytes] = []
    weights: Dict[str, Bytes] = {}  # of two with one name, the last counts, as in ONNX Runtime
    for field in read_fields(graph):
        if field.number == schema.GRAPH_NODE:
            nodes.append(field.block)
        elif field.number == schema.GRAPH_INITIALIZER:
            weights[read_tensor(field.block).name] = field.encoded
        elif field.number not in (schema.GRAPH_INPUT, schema.GRAPH_OUTPUT, schema.GRAPH_VALUE_INFO):
            yield field.encoded
    yield from weights.values()
    for node in model.nodes:
        message = nodes[node.position]
        if _has_only_branches(node):
            message = _edit(message, "node", {"tensor type": _drop_shape})
        kept: List[Bytes] = [
            f.encoded for f in read_fields(message) if f.number != schema.NODE_NAME
        ]
        kept.append(write_field(schema.NODE_NAME, node.name))
        yield from nest(schema.GRAPH_NODE, kept)

    dims = input_dims(model, profiles)
    for info in model.inputs:
        yield write_field(schema.GRAPH_INPUT, declaration(info, dims.get(info.name)))
    aliases = output_aliases(model)
    for name, alias in aliases.items():
        parts = {
            schema.NODE_INPUT: name,
            schema.NODE_OUTPUT: alias,
            schema.NODE_OP_TYPE: "Identity",
        }
        yield write_field(schema.GRAPH_NODE, b"".join(write_field(*part) for part in parts.items()))
    for info in model.outputs:
        renamed = info._replace(name=aliases.get(info.name, info.name))
        yield write_field(schema.GRAPH_OUTPUT, declaration(renamed, None))


def _has_only_branches(node: Node) -> bool:
    """Whether the node is an If with no loop inside, so that its declared shapes can be dropped.

    A loop with no iterations takes its output shapes from those that its body declares.
    """
    inner = [other for body in node.graphs for graph in body.walk() for other in graph.nodes]
    return node.op_type == "If" and all(other.op_type == "If" for other in inner if other.graphs)


def input_dims(model: Model, profiles: Sequence[Profile]) -> Dict[str, List[Dim]]:
    """Return the dims to declare for each input: a size where it is fixed, else a name.

    TensorRT takes one name on two dims as a promise that they are equal, so a name stays shared
    only between different inputs whose ranges agree in every profile.
    """
    dims: Dict[str, List[Dim]] = {}
    users: Dict[str, List[Tuple[str, int, Tuple[object, ...]]]] = defaultdict(list)
    for position, info in enumerate(model.inputs):
        ranges = [p.shapes[info.name] for p in profiles if info.name in p.shapes]
        is_ranked = info.name not in model.unranked
        if not ranges and not is_ranked:
            continue
        dims[info.name] = []
        for axis, declared in enumerate(info.shape if is_ranked else [-1] * len(ranges[0].min)):
            bounds = tuple((r.min[axis], r.opt[axis], r.max[axis]) for r in ranges)
            sizes = {size for corners in bounds for size in corners} or {declared}
            if len(sizes) == 1 and min(sizes) > 0:
                dims[info.name].append(min(sizes))
                continue
            dims[info.name].append(f"input{position}_axis{axis}")
            if is_ranked:
                users[model.dim_names[info.name][axis]].append((info.name, axis, bounds))
    for name, uses in users.items():
        inputs, _, all_bounds = zip(*uses)
        is_consistent = len(set(inputs)) == len(inputs) and len(set(all_bounds)) == 1
        if is_consistent and not _PLACEHOLDER.fullmatch(name):
            for input_name, axis, _ in uses:
                dims[input_name][axis] = name
    return dims


def declaration(info: TensorInfo, dims: Optional[Iterable[Dim]]) -> bytes:
    """Encode the ValueInfoProto of an input or output. With `dims` None it declares no shape."""
    tensor_type = write_field(schema.TYPE_ELEMENT, ELEMENT_TYPES[info.dtype.name])
    if dims is not None:
        sizes = [
            write_field(schema.DIM_PARAM if isinstance(dim, str) else schema.DIM_VALUE, dim)
            for dim in dims
        ]
        shape = b"".join(write_field(schema.SHAPE_DIM, size) for size in sizes)
        tensor_type += write_field(schema.TYPE_SHAPE, shape)
    return write_field(schema.VALUE_NAME, info.name) + write_field(
        schema.VALUE_TYPE, write_field(schema.TYPE_TENSOR, tensor_type)
    )


# For each kind of message, the fields that an edit may need to reach, and the kind that each holds.
_NESTING = {
    "graph": {
        schema.GRAPH_NODE: "node",
        schema.GRAPH_INITIALIZER: "tensor",
        schema.GRAPH_OUTPUT: "value",
        schema.GRAPH_VALUE_INFO: "value",
    },
    "node": {schema.NODE_ATTRIBUTE: "attribute"},
    "attribute": {
        **dict.fromkeys(schema.ATTRIBUTE_TENSORS, "tensor"),
        **dict.fromkeys(schema.ATTRIBUTE_GRAPHS, "graph"),
    },
    "value": {schema.VALUE_TYPE: "type"},
    "type": {schema.TYPE_TENSOR: "tensor type"},
}


def _edit(message: Bytes, kind: str, edits: Mapping[str, Callable[[Bytes], Bytes]]) -> Bytes:
    """Apply `edits`, by kind of message, to `message` and to every message nested in it."""
    if kind in edits:
        return edits[kind](message)
    nested = _NESTING.get(kind, {})
    return b"".join(
        write_field(field.number, _edit(field.block, nested[field.number], edits))
        if field.number in nested
        else field.encoded
        for field in read_fields(message)
    )


def _drop_shape(tensor_type: Bytes) -> bytes:
    return b"".join(f.encoded for f in read_fields(tensor_type) if f.number != schema.TYPE_SHAPE)


def inline_tensor(model: Model, tensor: Bytes) -> Bytes:
    """Return the TensorProto with its data inside, if that lies in a file of external weights."""
    external = read_tensor(tensor).external
    if external is None or model.path is None:
        return tensor
    path = model.path.parent / external.location
    try:
        with path.open("rb") as file:
            file.seek(external.offset)
            weights = file.read(external.length or -1)
    except OSError as error:
        raise ModelError(f"cannot read the weights in {path}: {error.strerror}.") from None
    dropped = (schema.TENSOR_EXTERNAL_DATA, schema.TENSOR_LOCATION)
    kept = [field.encoded for field in read_fields(tensor) if field.number not in dropped]
    return b"".join([*kept, block_header(schema.TENSOR_RAW_DATA, len(weights)), weights])
