"""The copy of a model that TensorRT and ONNX Runtime get. The user's file is never changed."""

import re
from collections import defaultdict
from typing import Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

from trtrun.building import onnx_graph as onnx
from trtrun.building.onnx_model import ELEMENT_TYPES, Model
from trtrun.building.onnx_wire import Bytes, Field, block_header, read_fields, write_field
from trtrun.errors import ModelError
from trtrun.profiles import Profile, TensorInfo

_TYPE_NUMBERS = {dtype: number for number, dtype in ELEMENT_TYPES.items()}
# What exporters write for "any size". Two dims with such a name have nothing to do with each other.
_PLACEHOLDER = re.compile(r"[\W\d_]*|none|null|unk|unknown|any|dyn|dynamic|dim", re.IGNORECASE)
# From this version of the format, a weight that is listed as an input counts as one.
_IR_WITH_OVERRIDABLE_WEIGHTS = 4


def prepare_for_parser(
    model: Model, profiles: Sequence[Profile], inline_weights: bool = False
) -> bytes:
    """The model with its inputs' dims set from `profiles`, and its exporter's oddities mended.

    A dim that is the same in every profile is pinned; with no profiles, none is. Declared shapes
    of outputs and inner tensors go, since stale ones get folded into wrong constants.
    `inline_weights` takes external weights in, for a reader that is given bytes and no path.
    """
    pieces: List[Bytes] = []
    for field in read_fields(model.data):
        if field.number == onnx.MODEL_GRAPH:
            graph = list(_mend_graph(model, field.block, profiles))
            if inline_weights and model.external_files:
                graph = [_inline_weights(model, "graph", b"".join(graph))]
            pieces += [block_header(field.number, sum(map(len, graph))), *graph]
        else:
            pieces.append(field.encoded)
    return b"".join(pieces)


def output_aliases(model: Model) -> Dict[str, str]:
    """{name in the file: name once prepared} for outputs that are inputs, which no plan allows."""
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


def _mend_graph(model: Model, graph: Bytes, profiles: Sequence[Profile]) -> Iterator[Bytes]:
    nodes = iter(model.nodes)
    for field in read_fields(graph):
        if field.number == onnx.GRAPH_NODE:
            kept = [
                part.encoded for part in read_fields(field.block) if part.number != onnx.NODE_NAME
            ]
            kept.append(memoryview(write_field(onnx.NODE_NAME, next(nodes).name)))
            yield block_header(field.number, sum(map(len, kept)))
            yield from kept
        elif field.number == onnx.GRAPH_INPUT:
            is_weight = onnx.read_value(field.block).name in model.initializers
            if is_weight and model.ir_version < _IR_WITH_OVERRIDABLE_WEIGHTS:
                yield field.encoded
        elif field.number not in (onnx.GRAPH_OUTPUT, onnx.GRAPH_VALUE_INFO):
            yield field.encoded

    dims = _input_dims(model, profiles)
    for info in model.inputs:
        yield write_field(onnx.GRAPH_INPUT, _declaration(info, dims.get(info.name)))
    aliases = output_aliases(model)
    for name, alias in aliases.items():
        parts = {onnx.NODE_INPUT: name, onnx.NODE_OUTPUT: alias, onnx.NODE_OP_TYPE: "Identity"}
        yield write_field(onnx.GRAPH_NODE, b"".join(write_field(*part) for part in parts.items()))
    for info in model.outputs:
        renamed = info._replace(name=aliases.get(info.name, info.name))
        yield write_field(onnx.GRAPH_OUTPUT, _declaration(renamed, None))


def _input_dims(model: Model, profiles: Sequence[Profile]) -> Dict[str, List[onnx.Dim]]:
    """Each input's dims. TensorRT takes one name on two dims as a promise that they are equal,
    so a name stays shared only between different inputs whose ranges agree in every profile."""
    dims: Dict[str, List[onnx.Dim]] = {}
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


def _declaration(info: TensorInfo, dims: Optional[Iterable[onnx.Dim]]) -> bytes:
    tensor_type = write_field(onnx.TYPE_ELEMENT, _TYPE_NUMBERS[info.dtype])
    if dims is not None:
        sizes = [
            write_field(onnx.DIM_PARAM if isinstance(dim, str) else onnx.DIM_VALUE, dim)
            for dim in dims
        ]
        shape = b"".join(write_field(onnx.SHAPE_DIM, size) for size in sizes)
        tensor_type += write_field(onnx.TYPE_SHAPE, shape)
    return write_field(onnx.VALUE_NAME, info.name) + write_field(
        onnx.VALUE_TYPE, write_field(onnx.TYPE_TENSOR, tensor_type)
    )


# For each kind of message, the fields that lead to a tensor, and the kind that each holds.
_PATHS_TO_TENSORS = {
    "graph": {onnx.GRAPH_NODE: "node", onnx.GRAPH_INITIALIZER: "tensor"},
    "node": {onnx.NODE_ATTRIBUTE: "attribute"},
    "attribute": {
        **dict.fromkeys(onnx.ATTRIBUTE_TENSORS, "tensor"),
        **dict.fromkeys(onnx.ATTRIBUTE_GRAPHS, "graph"),
    },
}


def _inline_weights(model: Model, kind: str, message: Bytes) -> Bytes:
    if kind == "tensor":
        return _inline_tensor(model, message)
    paths = _PATHS_TO_TENSORS[kind]

    def rewrite(field: Field) -> Bytes:
        if field.number not in paths:
            return field.encoded
        return write_field(field.number, _inline_weights(model, paths[field.number], field.block))

    return b"".join(map(rewrite, read_fields(message)))


def _inline_tensor(model: Model, tensor: Bytes) -> Bytes:
    external = onnx.read_tensor(tensor).external
    if external is None or model.path is None:
        return tensor
    path = model.path.parent / external.location
    try:
        with path.open("rb") as file:
            file.seek(external.offset)
            weights = file.read(external.length or -1)
    except OSError as error:
        raise ModelError(f"cannot read the weights in {path}: {error.strerror}.") from None
    dropped = (onnx.TENSOR_EXTERNAL_DATA, onnx.TENSOR_LOCATION)
    kept = [field.encoded for field in read_fields(tensor) if field.number not in dropped]
    return b"".join([*kept, block_header(onnx.TENSOR_RAW_DATA, len(weights)), weights])
