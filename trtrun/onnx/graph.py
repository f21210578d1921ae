"""Parsing the parts of an ONNX graph that trtrun looks at. Large weights are skipped."""

import os
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple, Union

import numpy as np

from trtrun.onnx import schema
from trtrun.onnx.wire import Bytes, WireError, read_fields
from trtrun.profiles import volume

_OTHER_KINDS = {4: "sequence", 5: "map", 8: "sparse tensor", 9: "optional value"}
_MAX_NESTING = 32
_MAX_VALUES = 16  # enough for the pads of TensorRT's largest rank
_MAX_STRING_BYTES = 64  # longer strings are a plugin's data
_RAW_TYPES = {1: "<f4", 6: "<i4", 7: "<i8", 10: "<f2"}

Dim = Union[int, str]  # a size, or the name of a dynamic dim ("" when it has none)


class Value(NamedTuple):
    """What a graph declares about one input or output."""

    name: str
    kind: str
    element_type: int  # 0: not declared
    dims: Optional[Tuple[Dim, ...]]  # None: not even the rank is declared


class ExternalData(NamedTuple):
    location: str
    offset: int
    length: Optional[int]  # None: to the end of the file


class Tensor(NamedTuple):
    """An initializer or a constant: its type, its dims, and where its data lies."""

    name: str
    element_type: int
    dims: Tuple[int, ...]
    external: Optional[ExternalData]
    values: Optional[Tuple[Any, ...]] = None  # only for a small tensor, such as axes or scales


class Node:
    """One operator of a graph, parsed from a NodeProto."""

    def __init__(self, message: Bytes, position: int, depth: int) -> None:
        self.position = position  # among its graph's nodes in the file
        self.name = self.op_type = self.domain = ""
        self.inputs: List[str] = []  # "" marks an optional input that is left out
        self.outputs: List[str] = []
        self.integers: Dict[str, int] = {}  # the attributes that hold one integer
        self.attributes: Dict[str, Any] = {}  # integers, floats, short strings, integer tuples
        self.references: Dict[str, str] = {}  # in a function: the attributes that its caller gives
        self.tensors: List[Tensor] = []
        self.graphs: List[Graph] = []
        for field in read_fields(message):
            if field.number == schema.NODE_INPUT:
                self.inputs.append(field.text)
            elif field.number == schema.NODE_OUTPUT:
                self.outputs.append(field.text)
            elif field.number == schema.NODE_NAME:
                self.name = field.text
            elif field.number == schema.NODE_OP_TYPE:
                self.op_type = field.text
            elif field.number == schema.NODE_DOMAIN:
                self.domain = "" if field.text == "ai.onnx" else field.text
            elif field.number == schema.NODE_ATTRIBUTE:
                self._read_attribute(field.block, depth)

    def _read_attribute(self, message: Bytes, depth: int) -> None:
        name, reference, integer = "", "", None
        value: Any = None
        several: List[int] = []
        for field in read_fields(message):
            if field.number == schema.ATTRIBUTE_NAME:
                name = field.text
            elif field.number == schema.ATTRIBUTE_INT:
                value = integer = field.integer
            elif field.number == schema.ATTRIBUTE_INTS:
                several += field.integers
            elif field.number == schema.ATTRIBUTE_FLOAT:
                value = sum(_unpack(field.encoded[-4:], "<f4"))
            elif field.number == schema.ATTRIBUTE_STRING and len(field.block) <= _MAX_STRING_BYTES:
                value = field.text
            elif field.number == schema.ATTRIBUTE_REFERENCE:
                reference = field.text
            elif field.number in schema.ATTRIBUTE_TENSORS:
                self.tensors.append(read_tensor(field.block))
            elif field.number in schema.ATTRIBUTE_GRAPHS:
                self.graphs.append(Graph(field.block, depth + 1))
        if integer is not None:
            self.integers[name] = integer
        if reference:
            self.references[name] = reference
        elif several or value is not None:
            self.attributes[name] = tuple(map(_signed, several)) or value


class Graph:
    """A model's main graph, or the body of a loop or a branch, parsed from a GraphProto."""

    def __init__(self, message: Bytes, depth: int = 0) -> None:
        if depth > _MAX_NESTING:
            raise WireError(f"its graphs are nested more than {_MAX_NESTING} deep")
        self.nodes: List[Node] = []
        self.inputs: List[Value] = []
        self.outputs: List[Value] = []
        self.initializers: List[Tensor] = []
        self.inner_values: List[bytes] = []  # value_info, left unparsed as it is seldom needed
        for field in read_fields(message):
            if field.number == schema.GRAPH_NODE:
                self.nodes.append(Node(field.block, len(self.nodes), depth))
            elif field.number == schema.GRAPH_INPUT:
                self.inputs.append(read_value(field.block))
            elif field.number == schema.GRAPH_OUTPUT:
                self.outputs.append(read_value(field.block))
            elif field.number == schema.GRAPH_VALUE_INFO:
                self.inner_values.append(bytes(field.block))
            elif field.number == schema.GRAPH_INITIALIZER:
                self.initializers.append(read_tensor(field.block))
            elif field.number == schema.GRAPH_SPARSE_INITIALIZER:
                values = [part for part in read_fields(field.block) if part.number == 1]
                self.initializers += [read_tensor(part.block) for part in values]

    def walk(self) -> Iterator["Graph"]:
        """Yield this graph, then the bodies of its loops and branches at any depth."""
        yield self
        for node in self.nodes:
            for graph in node.graphs:
                yield from graph.walk()


def read_pair(message: Bytes) -> Tuple[str, str]:
    """Parse a key and a value, as metadata and external data store them."""
    texts = {field.number: field.text for field in read_fields(message)}
    return texts.get(1, ""), texts.get(2, "")


def read_tensor(message: Bytes) -> Tensor:
    name, element_type, is_external = "", 0, False
    dims: List[int] = []
    where: Dict[str, str] = {}
    for field in read_fields(message):
        if field.number == schema.TENSOR_NAME:
            name = field.text
        elif field.number == schema.TENSOR_DIMS:
            dims += field.integers
        elif field.number == schema.TENSOR_TYPE:
            element_type = field.integer
        elif field.number == schema.TENSOR_LOCATION:
            is_external = field.integer == 1
        elif field.number == schema.TENSOR_EXTERNAL_DATA:
            where.update([read_pair(field.block)])
    if not is_external:
        values = _read_values(message, element_type, volume(dims))
        return Tensor(name, element_type, tuple(dims), None, values)
    try:
        offset = int(where.get("offset") or 0)
        length = int(where.get("length") or 0)
    except ValueError:
        offset = length = -1
    if offset < 0 or length < 0:
        raise WireError(f"the place of tensor '{name}' in its weights file is no byte count")
    location = os.fsdecode(where.get("location", "").encode("utf-8"))  # whatever the locale
    return Tensor(name, element_type, tuple(dims), ExternalData(location, offset, length or None))


def _read_values(message: Bytes, element_type: int, count: int) -> Optional[Tuple[Any, ...]]:
    if count > _MAX_VALUES or element_type not in _RAW_TYPES:
        return None
    values: List[Any] = []
    for field in read_fields(message):
        if field.number == schema.TENSOR_RAW_DATA:
            values += _unpack(field.block, _RAW_TYPES[element_type])
        elif field.number == schema.TENSOR_FLOAT_DATA:
            values += _unpack(field.block or field.encoded[-4:], "<f4")
        elif field.number in schema.TENSOR_INTEGER_DATA:  # float16 comes as its bits here
            values += map(_signed, field.integers)
    return tuple(values) if len(values) == count else None


def _unpack(data: Bytes, dtype: str) -> List[Any]:
    size = np.dtype(dtype).itemsize
    count = min(len(data) // size, _MAX_VALUES)
    return np.frombuffer(bytes(data[: count * size]), dtype).tolist() if count else []


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def read_value(message: Bytes) -> Value:
    name, kind, element_type, dims = "", "tensor", 0, None
    for field in read_fields(message):
        if field.number == schema.VALUE_NAME:
            name = field.text
        elif field.number == schema.VALUE_TYPE:
            for choice in read_fields(field.block):
                kind = _OTHER_KINDS.get(choice.number, kind)
                if choice.number == schema.TYPE_TENSOR:
                    element_type, dims = _read_tensor_type(choice.block)
    return Value(name, kind, element_type, dims)


def _read_tensor_type(message: Bytes) -> Tuple[int, Optional[Tuple[Dim, ...]]]:
    element_type, dims = 0, None
    for field in read_fields(message):
        if field.number == schema.TYPE_ELEMENT:
            element_type = field.integer
        elif field.number == schema.TYPE_SHAPE:
            parts = read_fields(field.block)
            dims = tuple(_read_dim(part.block) for part in parts if part.number == schema.SHAPE_DIM)
    return element_type, dims


def _read_dim(message: Bytes) -> Dim:
    dim: Dim = ""
    for field in read_fields(message):
        if field.number == schema.DIM_VALUE:
            # Old Keras and Paddle exporters write 0 or -1 for "any size".
            dim = field.integer if field.integer > 0 else ""
        elif field.number == schema.DIM_PARAM:
            dim = field.text
    return dim
