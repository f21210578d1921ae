"""What a rewrite works with: one node, what is known around it, and a way to add nodes."""

from typing import AbstractSet, Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Union

import numpy as np

from trtrun.onnx.element_types import DTYPES, FLOAT32
from trtrun.onnx.inference import Fact, Facts, constant_of
from trtrun.onnx.operator_dims import Dims
from trtrun.onnx.ops import Op

Operand = Union[str, np.ndarray]  # a tensor's name, or a new constant


class NotRewritableError(Exception):
    """The rewrite needs a rank, a size, a type or a value that is not known before the run."""


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


class Surroundings(NamedTuple):
    """What all the nodes of one model share."""

    opset: int
    facts: Facts
    shape_sources: AbstractSet[str]  # the tensors whose values decide a shape
    new_name: Callable[[str], str]


class Site:
    """One node in its graph. A rewrite adds nodes here, and returns what replaces the outputs.

    The added nodes are written in the model's own opset, and are rewritten in their turn.
    """

    def __init__(self, op: Op, graph: Surroundings) -> None:
        self.op, self.opset = op, graph.opset
        self.get, self.operand = op.get, op.operand
        self.added: List[Op] = []
        self._facts, self._new_name = graph.facts, graph.new_name
        self._shape_sources = graph.shape_sources

    def constant(self) -> Any:
        """Return what the node gives, if it is a Constant."""
        return constant_of(self.op)

    def decides_a_shape(self) -> bool:
        return not self._shape_sources.isdisjoint(self.op.outputs)

    def fact(self, position: int = 0) -> Fact:
        return self._facts[self.operand(position)]

    def is_computed(self, position: int) -> bool:
        """Whether the node has this input, and the parser will not see weights there."""
        return bool(self.operand(position)) and self.operand(position) not in self._facts.weights

    def results(self) -> List[Fact]:
        return self._facts.foresee(self.op)

    def listed(self, position: int) -> Optional[List[Any]]:
        """Return an input's values: none if it is left out, and None if they are unknown."""
        value = self.fact(position).value if self.operand(position) else np.zeros(0)
        return None if value is None else value.ravel().tolist()

    def values(self, position: int) -> List[Any]:
        return _needed(self.listed(position))

    def dims(self, position: int = 0) -> Dims:
        return _needed(self.fact(position).dims)

    def size(self, axis: int, position: int = 0) -> int:
        size = self.dims(position)[axis]
        return _needed(size if isinstance(size, int) else None)

    def element_type(self, position: int = 0) -> int:
        return _needed(self.fact(position).element_type or None)

    def like(self, numbers: Any) -> np.ndarray:
        """Return a constant of the first input's type. A plugin's result counts as float32."""
        return np.array(numbers, _needed(DTYPES.get(self.fact().element_type or FLOAT32)))

    def add(self, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node, and return its output."""
        names = list(map(self.name_of, inputs))
        name = self._new_name(f"{self.op.name}/{op_type}")
        self.added.append(Op(op_type, names, [name], attributes, name))
        return name

    def name_of(self, operand: Operand) -> str:
        return operand if isinstance(operand, str) else self.add("Constant", value=operand)

    def again(self, inputs: Optional[Sequence[Operand]] = None, **changes: Any) -> List[str]:
        """Add the node itself, with other inputs or attributes. None removes an attribute."""
        op = self.op
        names = list(map(self.name_of, op.inputs if inputs is None else inputs))
        while names and not names[-1]:  # the parsers tell forms apart by counting inputs
            names.pop()
        attributes = {k: v for k, v in {**op.attributes, **changes}.items() if v is not None}
        outputs = [name and self._new_name(name) for name in op.outputs]
        self.added.append(Op(op.op_type, names, outputs, attributes, op.name))
        return outputs

    def replacing(self, operands: Dict[int, Operand]) -> List[Operand]:
        """Return the node's inputs with those at some positions replaced."""
        count = max(len(self.op.inputs), max(operands, default=0) + 1)
        return [operands.get(position, self.operand(position)) for position in range(count)]

    def reduce(self, op_type: str, x: str, axes: Sequence[int], keepdims: int = 1) -> str:
        if axes and self.opset >= (13 if op_type == "ReduceSum" else 18):
            return self.add(op_type, x, ints(*axes), keepdims=keepdims)
        listed = {"axes": tuple(axes)} if axes else {}
        return self.add(op_type, x, keepdims=keepdims, **listed)

    def as_float32(self, position: int = 0) -> str:
        x, is_float32 = self.operand(position), self.fact(position).element_type in (0, FLOAT32)
        return x if is_float32 else self.add("Cast", x, to=FLOAT32)

    def from_float32(self, x: str, position: int = 0) -> str:
        """Cast a result back to the type of an input."""
        element_type = self.fact(position).element_type
        return x if element_type in (0, FLOAT32) else self.add("Cast", x, to=element_type)


def _needed(known: Any) -> Any:
    if known is None:
        raise NotRewritableError
    return known
