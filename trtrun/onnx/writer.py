"""Writes ONNX files with NumPy alone, since a bare board has no `onnx` package."""

from typing import List, Mapping, Sequence, Union

import numpy as np

from trtrun.onnx.element_types import ELEMENT_TYPES
from trtrun.onnx.wire import write_field

Dims = Sequence[Union[int, str]]  # a name makes the dim dynamic
Attribute = Union[int, Sequence[int]]

_OPSET = 13  # the newest that TensorRT 8.0 parses
_IR_VERSION = 7
_INT, _INTS = 2, 7


class Graph:
    """A graph that is built node by node, in topological order. Field numbers are onnx.proto's."""

    def __init__(self, name: str) -> None:
        self._fields: List[bytes] = [write_field(2, name)]

    def add(
        self,
        op_type: str,
        *inputs: Union[str, np.ndarray],
        output: str = "",
        **attributes: Attribute,
    ) -> str:
        """Append a node, and return its output's name. An array among `inputs` becomes a weight."""
        names = [item if isinstance(item, str) else self._add_weight(item) for item in inputs]
        label = f"{op_type}_{len(self._fields)}"
        node = [write_field(1, name) for name in names]
        node += [write_field(2, output or label), write_field(3, label), write_field(4, op_type)]
        node += [write_field(5, _attribute(*item)) for item in attributes.items()]
        self._fields.append(write_field(1, b"".join(node)))
        return output or label

    def serialize(self, inputs: Mapping[str, Dims], outputs: Mapping[str, Dims]) -> bytes:
        """Return the bytes of the model's file, with these float32 inputs and outputs."""
        declared = [write_field(11, _value_info(*item)) for item in inputs.items()]
        declared += [write_field(12, _value_info(*item)) for item in outputs.items()]
        header = write_field(1, _IR_VERSION) + write_field(2, "trtrun")
        graph = write_field(7, b"".join(self._fields + declared))
        return header + graph + write_field(8, write_field(1, "") + write_field(2, _OPSET))

    def _add_weight(self, array: np.ndarray) -> str:
        name = f"weight_{len(self._fields)}"
        tensor = [write_field(1, int(dim)) for dim in array.shape]
        tensor += [write_field(2, ELEMENT_TYPES[array.dtype.name]), write_field(8, name)]
        self._fields.append(write_field(5, b"".join([*tensor, write_field(9, array.tobytes())])))
        return name


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, int):
        return write_field(1, name) + write_field(3, value) + write_field(20, _INT)
    values = b"".join(write_field(8, item) for item in value)
    return write_field(1, name) + values + write_field(20, _INTS)


def _value_info(name: str, dims: Dims) -> bytes:
    shape = b"".join(write_field(1, write_field(2 if isinstance(d, str) else 1, d)) for d in dims)
    tensor_type = write_field(1, ELEMENT_TYPES["float32"]) + write_field(2, shape)
    return write_field(1, name) + write_field(2, write_field(1, tensor_type))
