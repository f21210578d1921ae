"""Nodes that can be edited and written again. What is not edited is copied as it was encoded."""

import struct
from typing import Any, Dict, Iterable, List, NamedTuple, Optional, Sequence

import numpy as np

from trtrun.onnx import schema
from trtrun.onnx.element_types import DTYPES, ELEMENT_TYPES
from trtrun.onnx.wire import FIXED32, Bytes, nest, read_fields, write_field

_FLOAT, _INT, _STRING, _TENSOR, _GRAPH, _FLOATS, _INTS = range(1, 8)  # AttributeProto's types
_DEFAULTS = {_FLOAT: 0.0, _INT: 0, _STRING: "", _FLOATS: (), _INTS: ()}
_FLOAT_DATA = {4: "<f4", 10: "<f8"}  # TensorProto's lists by field number
_INTEGER_DATA = (5, 7, 11)


class AttributeMessage(NamedTuple):
    encoded: Bytes


class TensorMessage(NamedTuple):
    encoded: Bytes


class GraphMessage(NamedTuple):
    encoded: Bytes


class Body(NamedTuple):
    """The edited graph of a branch or a loop."""

    ops: List["Op"]
    fields: List[Bytes]  # the rest of its GraphProto


class Op:
    """One node. An attribute is an `AttributeMessage`, or any value that `get` can return."""

    def __init__(
        self,
        op_type: str,
        inputs: Iterable[str],
        outputs: Iterable[str],
        attributes: Dict[str, Any],
        name: str = "",
        domain: str = "",
    ) -> None:
        self.op_type, self.inputs, self.outputs = op_type, list(inputs), list(outputs)
        self.attributes, self.name, self.domain = attributes, name, domain
        self.overload = ""  # tells apart local functions of one name
        self.references: Dict[str, str] = {}  # in a function: the attributes that its caller gives

    def get(self, attribute: str, default: Any = None) -> Any:
        """Return an attribute: a number, a string, a tuple, an array, or a message."""
        value = self.attributes.get(attribute, default)
        return _read_value(value.encoded) if isinstance(value, AttributeMessage) else value

    def operand(self, position: int) -> str:
        """Return the name of an input, or "" if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""


def read_op(message: Bytes) -> Op:
    op = Op("", [], [], {})
    for field in read_fields(message):
        if field.number == schema.NODE_INPUT:
            op.inputs.append(field.text)
        elif field.number == schema.NODE_OUTPUT:
            op.outputs.append(field.text)
        elif field.number == schema.NODE_NAME:
            op.name = field.text
        elif field.number == schema.NODE_OP_TYPE:
            op.op_type = field.text
        elif field.number == schema.NODE_DOMAIN:
            op.domain = "" if field.text == "ai.onnx" else field.text
        elif field.number == schema.NODE_OVERLOAD:
            op.overload = field.text
        elif field.number == schema.NODE_ATTRIBUTE:
            parts = {part.number: part for part in read_fields(field.block)}
            name = parts[schema.ATTRIBUTE_NAME].text if schema.ATTRIBUTE_NAME in parts else ""
            if schema.ATTRIBUTE_REFERENCE in parts and parts[schema.ATTRIBUTE_REFERENCE].text:
                op.references[name] = parts[schema.ATTRIBUTE_REFERENCE].text
            elif schema.ATTRIBUTE_GRAPH in parts:
                op.attributes[name] = GraphMessage(parts[schema.ATTRIBUTE_GRAPH].block)
            else:
                op.attributes[name] = AttributeMessage(field.block)
    return op


def _read_value(message: Bytes) -> Any:
    numbers: List[Any] = []
    kind = 0
    for field in read_fields(message):
        if field.number == schema.ATTRIBUTE_INTS:
            numbers += [(n + 2**63) % 2**64 - 2**63 for n in field.integers]
        elif field.number == schema.ATTRIBUTE_FLOATS:
            numbers += np.frombuffer(bytes(field.block or field.encoded[1:]), "<f4").tolist()
        elif field.number == schema.ATTRIBUTE_TENSOR:
            return TensorMessage(field.block)
        elif field.number == schema.ATTRIBUTE_TYPE:
            kind = field.integer
        # Some writers give every field, and leave those that do not apply at zero.
        elif field.number == schema.ATTRIBUTE_INT and field.integer:
            return field.integer
        elif field.number == schema.ATTRIBUTE_FLOAT and any(field.encoded[1:]):
            return float(np.frombuffer(bytes(field.encoded[1:]), "<f4")[0])
        elif field.number == schema.ATTRIBUTE_STRING and field.block:
            return field.text
    return tuple(numbers) or _DEFAULTS.get(kind, 0)


def read_array(message: Bytes, element_type: int, dims: Sequence[int]) -> Optional[np.ndarray]:
    """Decode a TensorProto's data. Returns None for a type that NumPy lacks, or a wrong length."""
    if element_type not in DTYPES:
        return None
    dtype = DTYPES[element_type]
    parts = [np.zeros(0, dtype)]
    try:
        for field in read_fields(message):
            if field.number == schema.TENSOR_RAW_DATA and field.block:
                parts.append(np.frombuffer(bytes(field.block), dtype))
            elif field.number in _FLOAT_DATA:
                data = bytes(field.block or field.encoded[1:])
                parts.append(np.frombuffer(data, _FLOAT_DATA[field.number]).astype(dtype))
            elif field.number in _INTEGER_DATA:  # float16 comes as its bits here
                bits = np.array([n % 2**64 for n in field.integers], np.uint64)
                parts.append(bits.astype(f"u{dtype.itemsize}").view(dtype))
        return np.concatenate(parts).reshape(dims)
    except ValueError:
        return None


def write_ops(ops: Iterable[Op]) -> List[Bytes]:
    """Encode nodes as the fields of a GraphProto."""
    pieces: List[Bytes] = []
    for op in ops:
        fields: List[Bytes] = [write_field(schema.NODE_INPUT, name) for name in op.inputs]
        fields += [write_field(schema.NODE_OUTPUT, name) for name in op.outputs]
        fields.append(write_field(schema.NODE_NAME, op.name))
        fields.append(write_field(schema.NODE_OP_TYPE, op.op_type))
        fields += [write_field(schema.NODE_DOMAIN, op.domain)] if op.domain else []
        for name, value in op.attributes.items():
            named = [write_field(schema.ATTRIBUTE_NAME, name), *_write_value(value)]
            fields += nest(schema.NODE_ATTRIBUTE, named)
        pieces += nest(schema.GRAPH_NODE, fields)
    return pieces


def _write_value(value: Any) -> List[Bytes]:
    fields: List[Bytes]
    if isinstance(value, AttributeMessage):  # without its name, as a function may give it another
        return [f.encoded for f in read_fields(value.encoded) if f.number != schema.ATTRIBUTE_NAME]
    if isinstance(value, Body):
        kind, fields = _GRAPH, nest(schema.ATTRIBUTE_GRAPH, write_ops(value.ops) + value.fields)
    elif isinstance(value, TensorMessage):
        kind, fields = _TENSOR, nest(schema.ATTRIBUTE_TENSOR, [value.encoded])
    elif isinstance(value, np.ndarray):
        tensor = [write_field(schema.TENSOR_DIMS, int(dim)) for dim in value.shape]
        tensor.append(write_field(schema.TENSOR_TYPE, ELEMENT_TYPES[value.dtype.name]))
        tensor.append(write_field(schema.TENSOR_RAW_DATA, value.tobytes()))
        kind, fields = _TENSOR, nest(schema.ATTRIBUTE_TENSOR, tensor)
    elif isinstance(value, float):
        kind, fields = _FLOAT, [struct.pack("<Bf", schema.ATTRIBUTE_FLOAT << 3 | FIXED32, value)]
    elif isinstance(value, str):
        kind, fields = _STRING, [write_field(schema.ATTRIBUTE_STRING, value)]
    elif isinstance(value, int):
        kind, fields = _INT, [write_field(schema.ATTRIBUTE_INT, value)]
    else:
        kind, fields = _INTS, [write_field(schema.ATTRIBUTE_INTS, int(n)) for n in value]
    return [*fields, write_field(schema.ATTRIBUTE_TYPE, kind)]
