"""One pass over a model that inlines its functions, folds its Ifs and applies the rules.

The file is never changed. Every node that comes out remembers the user's node that it came from.
"""

import contextlib
import functools
import itertools
from collections import ChainMap
from typing import Any, Dict, Iterator, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from trtrun.backends.tensorrt.operators import OPERATORS, Release, has_operator, name_with_jetpack
from trtrun.onnx import schema
from trtrun.onnx.edit import declaration, inline_tensor, input_dims
from trtrun.onnx.element_types import DTYPES, FLOAT32, INT32, UINT8
from trtrun.onnx.flow import find_shape_sources
from trtrun.onnx.graph import Node, read_tensor, read_value
from trtrun.onnx.inference import MALFORMED, Fact, Facts, input_fact
from trtrun.onnx.model import Model, damaged_model
from trtrun.onnx.operator_dims import Symbol
from trtrun.onnx.ops import Body, GraphMessage, Op, TensorMessage, read_op, write_ops
from trtrun.onnx.rewriting import forms, inputs
from trtrun.onnx.rewriting.findings import Finding
from trtrun.onnx.rewriting.functions import check_expansion, key_of, read_functions
from trtrun.onnx.rewriting.rules import LACKS, Rule, rules_for
from trtrun.onnx.rewriting.site import NotRewritableError, Site, Surroundings
from trtrun.onnx.wire import Bytes, Field, WireError, nest, read_fields, write_field
from trtrun.profiles import Profile


class Origin(NamedTuple):
    """Where a node of the rewritten main graph came from."""

    node: Optional[Node]  # in the user's main graph; None for the cast of an input
    needs_fp32: bool


class _Scope(NamedTuple):
    """The main graph, a function's body, or the body of a branch or a loop."""

    ops: List[Op]  # where its nodes go
    names: Any  # a mapping from its tensors' names to those in the rewritten model
    attributes: Mapping[str, Any] = {}  # those that the function's caller gives
    prefix: str = ""  # for the names of its nodes and tensors; only the main graph has none
    inside: str = ""  # for messages


def rewrite(model: Model, profiles: Sequence[Profile], release: Release) -> "Rewriter":
    """Rewrite the model for one release of TensorRT, at the sizes that `profiles` allow."""
    try:
        return Rewriter(model, profiles, release)
    except WireError as error:
        raise damaged_model(model.label, error) from None


class Rewriter:
    """A model's rewritten nodes, and what was found on the way.

    Attributes:
        rewrites: What was changed. With none, the parser should get the model as it is.
        refusals: What the parser would misread or refuse, and has no rewrite.
        doubts: What TensorRT may get wrong, but is built all the same.
        missing: The operators that the parser lacks. A plugin may supply them.
    """

    def __init__(
        self, model: Model, profiles: Sequence[Profile], release: Release, more: Sequence[Rule] = ()
    ) -> None:
        """`more` are further rules, which come after the release's own."""
        self.rewrites: List[Finding] = []
        self.refusals: List[Finding] = []
        self.doubts: List[Finding] = []
        self.missing: List[Finding] = []
        self._model, self._release, self._rules = model, release, rules_for(release)
        self._more = more
        self._ops: List[Op] = []
        self._origins: Dict[Op, Origin] = {}
        self._origin = Origin(None, False)
        self._widened: Dict[str, Bytes] = {}  # the new declarations of inputs
        self._new_name = _Namer(model)
        self._facts = Facts(functools.partial(inline_tensor, model), _Declarations(model))
        sources = find_shape_sources(model.graph)
        self._around = Surroundings(model.opset, self._facts, sources, self._new_name)

        graph = next(f.block for f in read_fields(model.data) if f.number == schema.MODEL_GRAPH)
        self._fields = list(read_fields(graph))
        nodes = _blocks(self._fields, schema.GRAPH_NODE)
        self._functions = read_functions(model)
        check_expansion(
            model.label, (nodes[node.position] for node in model.nodes), self._functions
        )
        for tensor in _blocks(self._fields, schema.GRAPH_INITIALIZER):
            self._facts.weights[_name_of(tensor, schema.TENSOR_NAME)] = TensorMessage(tensor)
        top = _Scope(self._ops, {})
        self._take_inputs(profiles, top)
        for node in model.nodes:
            self._origin = Origin(node, False)
            self._visit(nodes[node.position], node.name, top)

    def result(self, widen_inputs: bool = True) -> Tuple[Model, List[Origin]]:
        """Return the rewritten model, and the origin of each of its nodes."""
        model = self._model
        graph = write_ops(self._ops)
        for field in self._fields:
            if field.number == schema.GRAPH_INPUT and widen_inputs:
                name = _name_of(field.block, schema.VALUE_NAME)
                graph += nest(field.number, [self._widened.get(name, field.block)])
            elif field.number not in (schema.GRAPH_NODE, schema.GRAPH_VALUE_INFO):
                graph.append(field.encoded)
        replaced = (schema.MODEL_GRAPH, schema.MODEL_FUNCTION)
        kept = [field.encoded for field in read_fields(model.data) if field.number not in replaced]
        new = Model(b"".join([*kept, *nest(schema.MODEL_GRAPH, graph)]), model.path, model.label)
        return new, [self._origins[self._ops[node.position]] for node in new.nodes]

    def _take_inputs(self, profiles: Sequence[Profile], top: _Scope) -> None:
        model, all_dims = self._model, input_dims(self._model, profiles)
        for info in model.inputs:
            name, where = info.name, f"input '{info.name}'"
            self._facts[name] = input_fact(info, all_dims.get(name))
            if name in model.float_shape_inputs:
                fault = "takes only integers for an input whose values decide a shape"
                advice = "Export the model with a constant in its place."
                self.refusals.append(Finding("", where, fault, advice))
            if info.dtype != DTYPES[UINT8]:
                continue
            readers, has_uint8 = inputs.uint8_readers(model, name), self._release >= (8, 5)
            if has_uint8 and all(map(inputs.takes_uint8, readers or ())):
                continue
            fault = "can only cast uint8 to floats" if has_uint8 else "lacks the type uint8"
            if readers is None:
                advice = (
                    f"Cast it to float32 first in the model, or use {name_with_jetpack((8, 5))}."
                )
                self.refusals.append(Finding("", where, fault, advice))
                continue
            self.rewrites.append(Finding("", where, fault))
            if not has_uint8:
                declared = next(value.dims for value in model.graph.inputs if value.name == name)
                self._widened[name] = declaration(info._replace(dtype=DTYPES[INT32]), declared)
            cast = top.names[name] = self._new_name(f"{name}/Cast")
            self._keep(Op("Cast", [name], [cast], {"to": FLOAT32}, cast), top)

    def _visit(self, message: Bytes, name: str, scope: _Scope) -> None:
        """Put one node of the file into the rewritten model. `name` is for one that has none."""
        op = read_op(message)
        name = (op.name if scope.prefix else name) or f"{op.op_type}_{name}"
        where = f"'{name}' ({op.op_type}){scope.inside}"
        op.name = self._new_name(scope.prefix + name) if scope.prefix else name
        op.inputs = [scope.names.get(tensor, tensor) for tensor in op.inputs]
        op.outputs = [self._define(tensor, scope) for tensor in op.outputs]
        given = {a: scope.attributes[b] for a, b in op.references.items() if b in scope.attributes}
        op.attributes.update(given)
        inner = scope._replace(prefix=f"{op.name}/", inside=f" inside {where}")
        if key_of(op) in self._functions:
            self._inline_call(op, where, inner)
        elif not (op.op_type == "If" and self._inline_branch(op, where, inner)):
            for key, value in op.attributes.items():
                if isinstance(value, GraphMessage):
                    op.attributes[key] = self._body(value, inner)
            self._apply_rules(op, where, scope)

    def _define(self, tensor: str, scope: _Scope) -> str:
        """Return a new tensor's name. An inner one is renamed, as two bodies may use one name."""
        if not tensor or not scope.prefix:
            return tensor
        own = scope.names.maps[0]
        if tensor not in own:
            own[tensor] = self._new_name(scope.prefix + tensor)
        return str(own[tensor])

    def _inline_call(self, op: Op, where: str, scope: _Scope) -> None:
        function = self._functions[key_of(op)]
        # Later parsers inline functions themselves, but first look the name up as an operator.
        if self._release < (10, 0) or op.op_type in OPERATORS:
            self.rewrites.append(Finding("", f"node {where}", "does not read local functions"))
        names = {name: op.operand(position) for position, name in enumerate(function.inputs)}
        attributes = {**function.defaults, **op.attributes}
        scope = scope._replace(names=ChainMap({}, names), attributes=attributes)
        self._inline(function.nodes, function.outputs, op, scope)

    def _inline_branch(self, op: Op, where: str, scope: _Scope) -> bool:
        condition = self._facts[op.operand(0)].value
        if op.domain or condition is None or condition.size != 1:
            return False
        branch = op.attributes.get("then_branch" if condition.item() else "else_branch")
        if not isinstance(branch, GraphMessage):
            return False
        fault = "builds both branches, although the shapes or constants choose one"
        self.rewrites.append(Finding("If", f"node {where}", fault))
        fields, scope = self._enter(branch, scope)
        outputs = [_name_of(v, schema.VALUE_NAME) for v in _blocks(fields, schema.GRAPH_OUTPUT)]
        self._inline(_blocks(fields, schema.GRAPH_NODE), outputs, op, scope)
        return True

    def _inline(self, nodes: List[Bytes], results: List[str], op: Op, scope: _Scope) -> None:
        """Put a body's nodes in the place of `op`, with its results as that one's outputs."""
        pairs = [(result, output) for result, output in zip(results, op.outputs) if output]
        made = {name for message in nodes for name in read_op(message).outputs}
        scope.names.update((result, output) for result, output in pairs if result in made)
        for position, message in enumerate(nodes):
            self._visit(message, str(position), scope)
        for result, output in pairs:
            source = scope.names.get(result, result)
            if source != output:
                name = self._new_name(scope.prefix + "Identity")
                self._keep(Op("Identity", [source], [output], {}, name), scope)

    def _enter(self, graph: GraphMessage, outer: _Scope) -> Tuple[List[Field], _Scope]:
        """Open the scope of a branch or a loop, and put its initializers there as constants."""
        fields = list(read_fields(graph.encoded))
        scope = outer._replace(names=ChainMap({}, outer.names))
        for tensor in _blocks(fields, schema.GRAPH_INITIALIZER):
            name = self._define(read_tensor(tensor).name, scope)
            self._keep(Op("Constant", [], [name], {"value": TensorMessage(tensor)}, name), scope)
        return fields, scope

    def _body(self, graph: GraphMessage, outer: _Scope) -> Body:
        fields, scope = self._enter(graph, outer._replace(ops=[]))
        weights = set(scope.names.maps[0])
        kept: List[Bytes] = []
        for field in fields:
            if field.number == schema.GRAPH_INPUT:
                value = read_value(field.block)
                if value.name not in weights:
                    name = self._define(value.name, scope)
                    self._facts[name] = _type_and_rank(field.block)
                    kept += _renamed(field, name)
        for position, message in enumerate(_blocks(fields, schema.GRAPH_NODE)):
            self._visit(message, str(position), scope)
        done = (
            schema.GRAPH_INPUT,
            schema.GRAPH_NODE,
            schema.GRAPH_INITIALIZER,
            schema.GRAPH_VALUE_INFO,
        )
        for field in fields:
            if field.number == schema.GRAPH_OUTPUT:
                name = _name_of(field.block, schema.VALUE_NAME)
                kept += _renamed(field, scope.names.get(name, name))
            elif field.number not in done:
                kept.append(field.encoded)
        return Body(scope.ops, kept)

    def _apply_rules(self, op: Op, where: str, scope: _Scope, is_added: bool = False) -> None:
        at = Site(op, self._around)
        rule = next((rule for rule in self._candidates(op) if _applies(rule, at)), None)
        if rule is None:
            if not has_operator(self._release, op.op_type):
                self.missing.append(Finding(op.op_type, f"node {where}", LACKS))
            self._keep(op, scope)
            return
        try:
            if rule.rewrite is None:
                raise NotRewritableError
            _connect(at, rule.rewrite(at))
        except (NotRewritableError, *MALFORMED):
            advice = rule.advice or "The node is malformed: export the model again."
            found = self.doubts if rule.only_warns else self.refusals
            found = self.missing if rule.fault == LACKS else found
            found.append(Finding(op.op_type, f"node {where}", rule.fault, advice))
            self._keep(op, scope)
            return
        if not is_added:
            self.rewrites.append(Finding(op.op_type, f"node {where}", rule.fault))
        before = self._origin
        self._origin = before._replace(needs_fp32=before.needs_fp32 or rule.needs_fp32)
        for added in at.added:
            self._apply_rules(added, where, scope, is_added or added.name != op.name)
        self._origin = before

    def _candidates(self, op: Op) -> Iterator[Rule]:
        if not op.domain and op.outputs:
            if not has_operator(self._release, op.op_type):
                yield Rule(op.op_type, forms.is_foldable, LACKS, forms.fold)
            yield from self._rules.get(op.op_type, ())
            yield from (rule for rule in self._more if op.op_type in rule.operators.split())

    def _keep(self, op: Op, scope: _Scope) -> None:
        scope.ops.append(op)
        self._origins[op] = self._origin
        self._facts.add(op)


class _Namer:
    """Gives out names that no node or tensor has."""

    def __init__(self, model: Model) -> None:
        self._taken = {name for node in model.nodes for name in (node.name, *node.outputs)}
        self._taken |= model.initializers | {info.name for info in model.inputs}
        self._numbers = itertools.count(1)

    def __call__(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            name = f"{wanted}_{next(self._numbers)}"
        self._taken.add(name)
        return name


class _Declarations:
    """Looks up the type and rank that the file declares for an inner tensor."""

    def __init__(self, model: Model) -> None:
        self._unread = list(model.graph.inner_values)
        self._facts: Dict[str, Fact] = {}

    def __call__(self, name: str) -> Fact:
        while self._unread:
            value = self._unread.pop()
            with contextlib.suppress(WireError):
                self._facts[_name_of(value, schema.VALUE_NAME)] = _type_and_rank(value)
        return self._facts.get(name, Fact())


def _applies(rule: Rule, at: Site) -> bool:
    try:
        return bool(rule.applies(at))
    except MALFORMED:
        return False


def _connect(at: Site, results: Any) -> None:
    """Give the results of a rewrite the names of the outputs that they replace."""
    renamed: Dict[str, str] = {}
    made = {name for op in at.added for name in op.outputs}
    for result, output in zip([results] if isinstance(results, str) else results, at.op.outputs):
        if output:
            renamed[result if result in made else at.add("Identity", result)] = output
    for op in at.added:
        op.inputs = [renamed.get(name, name) for name in op.inputs]
        op.outputs = [renamed.get(name, name) for name in op.outputs]


def _type_and_rank(value: Bytes) -> Fact:
    """Return what can be trusted of a declaration. Its sizes go stale when a model is edited."""
    _, _, element_type, dims = read_value(value)
    return Fact(element_type, None if dims is None else tuple(Symbol() for _ in dims))


def _blocks(fields: Sequence[Field], number: int) -> List[Bytes]:
    return [field.block for field in fields if field.number == number]


def _name_of(message: Bytes, number: int) -> str:
    return ["", *(field.text for field in read_fields(message) if field.number == number)][-1]


def _renamed(value: Field, name: str) -> List[Bytes]:
    rest = [
        field.encoded for field in read_fields(value.block) if field.number != schema.VALUE_NAME
    ]
    return nest(value.number, [write_field(schema.VALUE_NAME, name), *rest])
