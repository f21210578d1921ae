"""A model's local functions, which TensorRT 8 takes for plugins."""

from typing import Any, Dict, Iterable, List, NamedTuple, Tuple

from trtrun.errors import ModelError
from trtrun.onnx import schema
from trtrun.onnx.model import Model
from trtrun.onnx.ops import GraphMessage, Op, read_op
from trtrun.onnx.wire import Bytes, read_fields, write_field

_MAX_DEPTH = 64
_MAX_NODES = 1_000_000

Key = Tuple[str, str, str]


class Function(NamedTuple):
    inputs: List[str]
    outputs: List[str]
    defaults: Dict[str, Any]
    nodes: List[Bytes]


def key_of(op: Op) -> Key:
    return op.domain, op.op_type, op.overload


def read_functions(model: Model) -> Dict[Key, Function]:
    functions = {}
    for field in read_fields(model.data):
        if field.number == schema.MODEL_FUNCTION:
            parts: Dict[int, List[Any]] = {number: [] for number in range(1, 14)}
            for part in read_fields(field.block):
                parts.setdefault(part.number, []).append(part)
            domain, name, overload = (
                "".join(part.text for part in parts[number])
                for number in (
                    schema.FUNCTION_DOMAIN,
                    schema.FUNCTION_NAME,
                    schema.FUNCTION_OVERLOAD,
                )
            )
            defaults = [
                write_field(schema.NODE_ATTRIBUTE, p.block) for p in parts[schema.FUNCTION_DEFAULT]
            ]
            functions["" if domain == "ai.onnx" else domain, name, overload] = Function(
                [part.text for part in parts[schema.FUNCTION_INPUT]],
                [part.text for part in parts[schema.FUNCTION_OUTPUT]],
                read_op(b"".join(defaults)).attributes,
                [part.block for part in parts[schema.FUNCTION_NODE]],
            )
    return functions


def check_expansion(label: str, nodes: Iterable[Bytes], functions: Dict[Key, Function]) -> None:
    """Refuse functions that call themselves, or that would fill the memory once inlined."""
    sizes: Dict[Key, int] = {}

    def count(messages: Iterable[Bytes], depth: int) -> int:
        if depth > _MAX_DEPTH:
            raise ModelError(
                f"the local functions of {label} call themselves, or are nested more than "
                f"{_MAX_DEPTH} deep. Export the model again."
            )
        total = 0
        for op in map(read_op, messages):
            key = key_of(op)
            if key in functions and key not in sizes:
                sizes[key] = count(functions[key].nodes, depth + 1)
            total += 1 + sizes.get(key, 0)
            for body in op.attributes.values():
                if isinstance(body, GraphMessage):
                    inner = (
                        f.block for f in read_fields(body.encoded) if f.number == schema.GRAPH_NODE
                    )
                    total += count(inner, depth + 1)
        return total

    if functions and count(nodes, 0) > _MAX_NODES:
        raise ModelError(
            f"{label} has more than {_MAX_NODES} nodes once its local functions are inlined. "
            "Export it with a loop in place of the repeats."
        )
