"""What is certain about a graph's tensors before it runs: types, dims, and small values.

The shapes that a file declares are often stale, and a board may have no `onnx` package, so they
are inferred here, and only once something asks.
"""

from collections import deque
from typing import Any, Callable, Deque, Dict, List, NamedTuple, Optional, Sequence, Union

import numpy as np

from trtrun.onnx.constant_folding import fold
from trtrun.onnx.element_types import DTYPES, ELEMENT_TYPES, FLOAT32, INT32, INT64, output_types
from trtrun.onnx.graph import Dim, read_tensor
from trtrun.onnx.operator_dims import Dims, Symbol, is_fixed, output_dims
from trtrun.onnx.ops import Op, TensorMessage, read_array
from trtrun.onnx.wire import Bytes
from trtrun.profiles import TensorInfo, volume

# What a malformed node raises. It is left for TensorRT's parser to name.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

_MAX_VALUES = 4096  # enough for a bias, and too few to cost time
_MAX_SHAPE_VALUES = 16
_CONSTANT_FORMS = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}

Weights = Union[np.ndarray, TensorMessage]


class Fact(NamedTuple):
    """What is known of one tensor."""

    element_type: int = 0
    dims: Optional[Dims] = None  # None: not even the rank is known
    items: Optional[np.ndarray] = None  # of type object where some are `Symbol`s, as in a shape

    @property
    def value(self) -> Optional[np.ndarray]:
        """The tensor's value, if all of it is known."""
        return None if self.items is None or self.items.dtype == object else self.items


class Facts:
    """The facts of a graph whose nodes are added in topological order. Index it by tensor name.

    Args:
        inline: Returns a TensorProto with its external data inside.
        declared: Returns the type and rank that the file declares, for the result of a plugin.
    """

    def __init__(
        self,
        inline: Callable[[Bytes], Bytes] = lambda tensor: tensor,
        declared: Callable[[str], Fact] = lambda name: Fact(),
    ) -> None:
        self.weights: Dict[str, Weights] = {}  # the initializers, and what Constant nodes give
        self._inline, self._declared = inline, declared
        self._known: Dict[str, Fact] = {"": Fact()}
        self._pending: Deque[Op] = deque()

    def __setitem__(self, name: str, fact: Fact) -> None:
        self._known[name] = fact

    def __getitem__(self, name: str) -> Fact:
        while self._pending and name not in self._known and name not in self.weights:
            op = self._pending.popleft()
            self._known.update(pair for pair in zip(op.outputs, self.infer(op)) if pair[0])
        return self._at_hand(name)

    def add(self, op: Op) -> None:
        weights = constant_of(op)
        if weights is None:
            self._pending.append(op)
        else:
            self.weights.update(dict.fromkeys(op.outputs[:1], weights))

    def foresee(self, op: Op) -> List[Fact]:
        """Return the facts of the outputs of a node that has not been added."""
        for name in op.inputs:
            self[name]
        return self.infer(op)

    def infer(self, op: Op) -> List[Fact]:
        try:
            found = [] if op.domain else self._infer(op, list(map(self._at_hand, op.inputs)))
        except MALFORMED:
            found = []
        found += [Fact()] * (len(op.outputs) - len(found))
        return [self._completed(name, fact) for name, fact in zip(op.outputs, found)]

    def _completed(self, name: str, fact: Fact) -> Fact:
        if fact.element_type and fact.dims is not None:
            return fact
        declared = self._declared(name)
        dims = declared.dims if fact.dims is None else fact.dims
        return Fact(fact.element_type or declared.element_type, dims)

    def _at_hand(self, name: str) -> Fact:
        if name not in self._known and name in self.weights:
            self._known[name] = self._read(self.weights[name])
        return self._known.get(name, Fact())

    def _read(self, weights: Weights) -> Fact:
        if isinstance(weights, np.ndarray):
            return Fact(ELEMENT_TYPES[weights.dtype.name], weights.shape, weights)
        _, element_type, dims, _, _ = read_tensor(weights.encoded)
        if not is_fixed(dims):
            return Fact()
        if volume(dims) > _MAX_VALUES:
            return Fact(element_type, dims)
        value = read_array(self._inline(weights.encoded), element_type, dims)
        return Fact(element_type, dims, value)

    def _infer(self, op: Op, operands: List[Fact]) -> List[Fact]:
        given = op.get("to", 0)
        items = list(map(_items, operands))
        if op.op_type == "ConstantOfShape":
            filler = self._read(op.get("value", np.zeros(1, np.float32)))
            given, items = filler.element_type or FLOAT32, [*items, filler.items]
        elif op.op_type in ("Shape", "Size") and operands[0].dims is not None:
            items = [_settled(np.array(operands[0].dims, object), INT64)]
        elif op.op_type in ("Shape", "Size"):
            items = [None]
        kind = "" if op.get("output_dtype") else op.op_type
        types = output_types(kind, [x.element_type for x in operands], given, len(op.outputs))
        try:
            all_dims = output_dims(op, [x.dims for x in operands], items)
        except MALFORMED:  # or an operand's rank or value is unknown
            all_dims = []
        found = [Fact(*pair) for pair in zip(types, [*all_dims, *[None] * len(types)])]
        element_type, dims, _ = found[0]
        has_operands = all(x is not None or not name for x, name in zip(items, op.inputs))
        is_small = dims is not None and is_fixed(dims) and 0 <= volume(dims) <= _MAX_VALUES
        if has_operands and is_small and element_type in DTYPES:
            with np.errstate(all="ignore"):
                result = fold(op, items, dims)
                if result is not None and np.shape(result) == dims:
                    found[0] = Fact(element_type, dims, _settled(np.asarray(result), element_type))
        return found


def input_fact(info: TensorInfo, dims: Optional[Sequence[Dim]]) -> Fact:
    """Return the facts of a model's input, given its dims with a name for each that varies."""
    sizes = (n if isinstance(n, int) else Symbol((info.name, i)) for i, n in enumerate(dims or ()))
    return Fact(ELEMENT_TYPES[info.dtype.name], None if dims is None else tuple(sizes))


def constant_of(op: Op) -> Optional[Weights]:
    """Return what a Constant node gives, or None for any other node."""
    if op.op_type != "Constant" or op.domain:
        return None
    for name, dtype in _CONSTANT_FORMS.items():
        if name in op.attributes and not isinstance(op.get(name), (str, TensorMessage)):
            return np.array(op.get(name), dtype)
    value = op.get("value")
    return value if isinstance(value, (np.ndarray, TensorMessage)) else None


def _items(fact: Fact) -> Optional[np.ndarray]:
    """Return a tensor's items. A short list of unknown integers may be part of a shape."""
    dims = fact.dims
    if fact.items is not None or fact.element_type not in (INT32, INT64) or dims is None:
        return fact.items
    if len(dims) > 1 or not is_fixed(dims) or volume(dims) > _MAX_SHAPE_VALUES:
        return None
    return np.array([Symbol() for _ in range(volume(dims))], object).reshape(dims)


def _settled(items: np.ndarray, element_type: int) -> Any:
    has_symbols = items.dtype == object and any(isinstance(x, Symbol) for x in items.flat)
    return items if has_symbols else items.astype(DTYPES[element_type])
