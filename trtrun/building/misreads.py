"""Refusing the ONNX operators that TensorRT's parser accepts but builds with another meaning.

No parser enforces an opset: it skips the attributes and inputs that it does not know. The table
follows onnx-tensorrt's source, and leaves out the forms that a parser refuses by itself.
"""

import contextlib
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from trtrun.backends.tensorrt import library
from trtrun.backends.tensorrt.diagnostics import is_before
from trtrun.errors import BuildError
from trtrun.onnx import schema
from trtrun.onnx.edit import prepare_for_parser
from trtrun.onnx.element_types import FLOAT32, FLOAT64, INT64, UNKNOWN
from trtrun.onnx.flow import REDUCTIONS
from trtrun.onnx.graph import Graph, Node, Tensor, read_value
from trtrun.onnx.model import Model
from trtrun.onnx.wire import WireError, read_fields
from trtrun.profiles import Profile, Shape, volume


class _Shapes:
    """The shapes of a model's tensors as far as they are known, with -1 for a dynamic dim."""

    def __init__(self, model: Model, profiles: Sequence[Profile]) -> None:
        self._model, self._profiles = model, list(dict.fromkeys(profiles))
        self._declared: Optional[Dict[str, Shape]] = None
        self._inferred: List[Dict[str, Shape]] = []

    def passes(self, name: str, test: Callable[[Shape], bool]) -> bool:
        """Whether the tensor is known to pass the test in every profile."""
        if self._declared is None:
            self._declared = _declared_shapes(self._model.graph)
        shape = self._declared.get(name)
        # Inputs that were made dynamic by hand leave the old, fixed shapes inside the file.
        is_fixed = all(-1 not in info.shape for info in self._model.inputs)
        if shape is not None and (is_fixed or -1 in shape) and test(shape):
            return True
        self._inferred = self._inferred or [self._infer(profile) for profile in self._profiles]
        return all(name in shapes and test(shapes[name]) for shapes in self._inferred)

    def _infer(self, profile: Profile) -> Dict[str, Shape]:
        data = prepare_for_parser(self._model, [profile])
        with contextlib.suppress(Exception):  # onnx is optional, and its errors have no one base
            from onnx import shape_inference

            data = shape_inference.infer_shapes(data, data_prop=True).SerializeToString()
        graph = next(f.block for f in read_fields(data) if f.number == schema.MODEL_GRAPH)
        return _declared_shapes(Graph(graph))


def _declared_shapes(top: Graph) -> Dict[str, Shape]:
    found: Dict[str, Shape] = {}
    repeated = set()  # two branches may use one name
    for graph in top.walk():
        values = graph.inputs + graph.outputs
        with contextlib.suppress(WireError):
            values += map(read_value, graph.inner_values)
        own = {
            value.name: tuple(-1 if isinstance(dim, str) else dim for dim in value.dims)
            for value in values
            if value.dims is not None
        }
        own.update((tensor.name, tensor.dims) for tensor in graph.initializers)
        repeated |= {name for name in own if found.get(name, own[name]) != own[name]}
        found.update(own)
    return {name: shape for name, shape in found.items() if name not in repeated}


class _NodeInfo(NamedTuple):
    """A node, with its attributes and what is known of its inputs' values and shapes."""

    node: Node
    where: str
    opset: int
    attributes: Dict[str, Any]
    constants: Dict[str, Tensor]
    shapes: Optional[_Shapes]  # None inside a function

    def get(self, attribute: str, default: Any = 0) -> Any:
        return self.attributes.get(attribute, default)

    def operand(self, position: int) -> str:
        return "".join(self.node.inputs[position : position + 1])

    def constant(self, position: int) -> Tensor:
        return self.constants.get(self.operand(position), Tensor("", UNKNOWN, (), None))

    def input_is(self, test: Callable[[Shape], bool]) -> bool:
        return self.shapes is not None and self.shapes.passes(self.operand(0), test)


def _keeps_an_axis(info: _NodeInfo) -> bool:
    axes = info.constant(1).values
    if not info.operand(1) or axes == ():
        return False
    if axes is None:
        return True

    def is_all(shape: Shape) -> bool:
        kept = [n for i, n in enumerate(shape) if i not in axes and i - len(shape) not in axes]
        return set(kept) <= ({1} if info.get("keepdims", 1) else set())

    return not info.input_is(is_all)


def _reduces_nothing(info: _NodeInfo) -> bool:
    has_axes = info.get("axes") or (info.operand(1) and info.constant(1).values != ())
    return bool(info.get("noop_with_empty_axes") and not has_axes)


def _antialiases_a_downscale(info: _NodeInfo) -> bool:
    if not info.get("antialias") or info.get("mode", "nearest") == "nearest":
        return False
    scales, sizes = info.constant(2).values, info.constant(3).values
    if scales:
        return min(scales) < 1
    return not (sizes and info.input_is(lambda s: all(0 < a <= b for a, b in zip(s, sizes))))


def _reorders_axes(info: _NodeInfo) -> bool:
    axes = info.get("axes", ())
    return axes not in (tuple(range(len(axes))), tuple(range(-len(axes), 0)))


def _pads_other_axes(info: _NodeInfo) -> bool:
    axes = info.constant(3).values or ()

    def are_last(shape: Shape) -> bool:
        rank = len(shape)
        return [axis + rank * (axis < 0) for axis in axes] == list(range(rank - len(axes), rank))

    return bool(info.operand(3)) and not (axes and info.input_is(are_last))


def _pads_with_a_value(info: _NodeInfo) -> bool:
    is_constant = info.get("mode", "constant") == "constant"
    return is_constant and bool(info.operand(2)) and info.constant(2).values != (0,)


def _splits_unevenly(info: _NodeInfo) -> bool:
    parts, axis = info.get("num_outputs", 1), info.get("axis")

    def divides(shape: Shape) -> bool:
        return -len(shape) <= axis < len(shape) and shape[axis] > 0 and shape[axis] % parts == 0

    return parts > 1 and not info.input_is(divides)


def _slices_the_shape(info: _NodeInfo) -> bool:
    part = slice(info.get("start", 0), info.get("end", None))
    return part != slice(0, None) and not info.input_is(lambda shape: shape[part] == shape)


def _scales_axis_one(info: _NodeInfo) -> bool:
    count = volume(info.constant(1).dims)
    # Some old exporters leave the axis out and mean 0. Their scales do not fit axis 1.
    return (
        info.opset >= 13
        and "axis" not in info.attributes
        and count > 1
        and not info.input_is(lambda shape: shape[1:2] not in ((count,), (-1,)))
    )


class _Misread(NamedTuple):
    """One form of an operator that the parser gets wrong, and the releases in which it does."""

    operators: Sequence[str]
    applies: Callable[[_NodeInfo], Any]
    fault: str  # what the parser does
    advice: str
    until: Optional[Tuple[int, int]] = None  # the first release that reads it or refuses it
    since: Tuple[int, int] = (8, 0)  # the first release with the operator


_OPSET_17 = "Export the model with opset 17 or lower."
_IGNORES_AXES = "ignores the input 'axes', and reduces over every axis"
# fmt: off
_MISREADS = (
    _Misread(sorted(REDUCTIONS - {"ReduceSum", "ReduceLogSum", "ReduceLogSumExp"}),
             _keeps_an_axis, _IGNORES_AXES, _OPSET_17, (10, 0)),
    _Misread(["ReduceLogSumExp"], _keeps_an_axis, _IGNORES_AXES, _OPSET_17, (11, 0)),
    _Misread(sorted(REDUCTIONS), _reduces_nothing,
             "ignores the attribute 'noop_with_empty_axes'",
             "Remove the node, which reduces nothing.", (10, 0)),
    _Misread(["ReduceSum", "ReduceLogSum"],
             lambda info: info.constant(1).values == () and not info.get("noop_with_empty_axes"),
             "takes an empty input 'axes' for no axis, where ONNX means all",
             "Leave that input out.", (10, 0)),
    _Misread(["Resize"], _antialiases_a_downscale, "ignores the attribute 'antialias'",
             "Export the model with antialias=False, or resize before the model.", (10, 0)),
    _Misread(["Resize"], _reorders_axes, "ignores the attribute 'axes'", _OPSET_17, (10, 0)),
    _Misread(["Resize"],
             lambda info: info.operand(3)
             and info.get("keep_aspect_ratio_policy", "stretch") != "stretch",
             "ignores the attribute 'keep_aspect_ratio_policy'",
             "Give the node the exact sizes instead.", (10, 0)),
    _Misread(["Pad"], lambda info: info.operand(3), "ignores the input 'axes'", _OPSET_17, (8, 2)),
    _Misread(["Pad"], _pads_other_axes, "ignores the input 'axes', and pads the last axes",
             _OPSET_17, (8, 5), (8, 2)),
    _Misread(["Pad"], lambda info: len(info.node.inputs) > 3 and _pads_with_a_value(info),
             "ignores the input 'constant_value' beside 'axes'", _OPSET_17, (8, 5)),
    _Misread(["Pad"],
             lambda info: info.constant(2).element_type not in (UNKNOWN, FLOAT32, FLOAT64)
             and _pads_with_a_value(info),
             "reads the input 'constant_value' as float32, whatever its type",
             "Cast to float32 around the node.", (8, 4)),
    _Misread(["Split"], _splits_unevenly,
             "ignores the attribute 'num_outputs', and drops the remainder of an axis that is not "
             "known to divide evenly",
             "Give the node its sizes, as torch.split does. If the axis does divide evenly, fix "
             "its size and install the onnx package, which can tell.", (10, 0)),
    _Misread(["Shape"], _slices_the_shape,
             "ignores the attributes 'start' and 'end', and gives the whole shape",
             "Export the model with opset 14 or lower (in PyTorch, with dynamo=False), or with "
             "fixed shapes and its constants folded.", (10, 0)),
    _Misread(["ScatterND", "ScatterElements"], lambda info: info.get("reduction", "none") != "none",
             "ignores the attribute 'reduction', and overwrites the elements",
             "Compute it another way, such as a product with a one-hot matrix.", (10, 0), (8, 2)),
    _Misread(["LpPool"], lambda info: max(info.get("dilations", (1,))) > 1,
             "ignores the attribute 'dilations'", "Export the model without them.", (10, 0)),
    _Misread(["LpPool"], lambda info: info.get("ceil_mode") and max(info.get("strides", (1,))) > 1,
             "ignores the attribute 'ceil_mode'", "Pad before the node instead.", (10, 0)),
    _Misread(["BatchNormalization"], lambda info: info.get("training_mode"),
             "ignores the attribute 'training_mode'", "Export the model in eval mode.", (8, 5)),
    _Misread(["TopK"], lambda info: not info.get("largest", 1),
             "ignores the attribute 'largest', and takes the largest values",
             "Take the largest of the negated values instead.", (8, 5)),
    _Misread(["GroupNormalization"],
             lambda info: info.opset >= 21 and info.constant(1).dims != (info.get("num_groups"),),
             "takes the inputs 'scale' and 'bias' to be per group, not per channel",
             _OPSET_17, (10, 9), (8, 6)),
    _Misread(["QuantizeLinear", "DequantizeLinear"], _scales_axis_one,
             "takes a missing attribute 'axis' for 0, where ONNX means 1",
             "Give the node its axis.", (11, 0)),
    _Misread(["GridSample"], lambda info: info.get("mode") in ("linear", "cubic"),
             "knows the attribute 'mode' only by its old names, and samples the nearest pixel",
             "Export the model with an opset from 16 to 19.", None, (8, 5)),
    _Misread(["RoiAlign"], lambda info: "sampling_ratio" not in info.attributes,
             "takes a missing attribute 'sampling_ratio' for 1, where ONNX means 0",
             "Give the node its sampling_ratio.", None, (8, 5)),
    _Misread(["RNN", "GRU", "LSTM"], lambda info: info.get("layout"),
             "ignores the attribute 'layout', and takes the batch for the sequence",
             "Export the model with opset 13, which transposes instead."),
    _Misread(["SpaceToDepth"], lambda info: info.get("mode", "DCR") != "DCR",
             "ignores the attribute 'mode'", _OPSET_17),
    _Misread(["MeanVarianceNormalization"], lambda info: info.get("epsilon") > 2e-9,
             "ignores the attribute 'epsilon'", _OPSET_17, None, (8, 5)),
)
# fmt: on


def refuse_misreads(model: Model, profiles: Sequence[Profile]) -> None:
    """Raise `BuildError` if the installed TensorRT would build another network than `model`."""
    trt = library.load()
    rules: Dict[str, List[_Misread]] = {}
    for rule in _MISREADS:
        is_fixed = rule.until is not None and not is_before(trt, rule.until)
        if not is_fixed and not is_before(trt, rule.since):
            for operator in rule.operators:
                rules.setdefault(operator, []).append(rule)

    found: Dict[Tuple[str, str], List[_NodeInfo]] = {}
    for info in _standard_nodes(model, _Shapes(model, profiles)):
        for rule in rules.get(info.node.op_type, ()):
            # An attribute of the wrong type is left for the parser to name.
            with contextlib.suppress(TypeError):
                if rule.applies(info):
                    found.setdefault((rule.fault, rule.advice), []).append(info)
    if found:
        lines = [
            f"At node {first.where}{f' and {len(others)} more' if others else ''}, "
            f"it {fault}. {advice}"
            for (fault, advice), (first, *others) in found.items()
        ]
        heading = (
            f"{trt.name} {trt.version} would misread {model.label} (opset {model.opset}) "
            "and give wrong results."
        )
        raise BuildError("\n  ".join([heading, *lines]))


def _standard_nodes(model: Model, shapes: _Shapes) -> Iterator[_NodeInfo]:
    """Yield each standard node that the outputs need, in branches, loops and functions too."""
    top = _NodeInfo(Node(b"", 0, 0), "", model.opset, {}, {}, shapes)
    return _visit(model.nodes, model.graph.initializers, top, _read_functions(model))


def _visit(
    nodes: Sequence[Node],
    weights: Sequence[Tensor],
    outer: _NodeInfo,
    functions: Dict[str, List[Node]],
) -> Iterator[_NodeInfo]:
    constants = {**outer.constants, **{tensor.name: tensor for tensor in weights}}
    for node in nodes:
        given = {a: outer.get(b) for a, b in node.references.items() if b in outer.attributes}
        name = node.name or f"{node.op_type}_{node.position}"
        where = f"'{name}' ({node.op_type}){outer.where}"
        attributes = {**node.attributes, **given}
        info = _NodeInfo(node, where, outer.opset, attributes, constants, outer.shapes)
        inside = outer._replace(where=f" inside {where}", constants=constants)
        if node.op_type == "Constant" and node.outputs:
            axes = attributes.get("value_ints")
            listed = [Tensor("", INT64, (len(axes),), None, axes)] if axes else []
            constants.update(zip(node.outputs, node.tensors or listed))
        elif not node.domain:
            yield info
        elif node.op_type in functions:
            body = functions.pop(node.op_type)  # in case it calls itself
            call = inside._replace(attributes=attributes, constants={}, shapes=None)
            yield from _visit(body, (), call, functions)
            functions[node.op_type] = body
        for graph in node.graphs:
            yield from _visit(graph.nodes, graph.initializers, inside, functions)


def _read_functions(model: Model) -> Dict[str, List[Node]]:
    functions = {}
    with contextlib.suppress(WireError):  # the parser names the damage
        for field in read_fields(model.data):
            if field.number == schema.MODEL_FUNCTION:
                parts = list(read_fields(field.block))
                name = "".join(p.text for p in parts if p.number == schema.FUNCTION_NAME)
                nodes = [p.block for p in parts if p.number == schema.FUNCTION_NODE]
                functions[name] = [Node(node, index, 0) for index, node in enumerate(nodes)]
    return functions
