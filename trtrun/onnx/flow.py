"""Data-flow analysis: which inputs are shape tensors, and which shapes depend on the data."""

from collections import defaultdict
from typing import AbstractSet, Dict, Iterator, List, NamedTuple, Sequence, Set, Tuple

from trtrun.onnx.graph import Graph, Node


def op_types(names: str) -> AbstractSet[str]:
    return frozenset(names.split())


REDUCTIONS = op_types(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
# The positions of the operands whose values decide the shape of the result.
_SHAPE_OPERANDS: Dict[str, Tuple[int, ...]] = {
    **dict.fromkeys(op_types("ConstantOfShape BlackmanWindow HammingWindow HannWindow"), (0,)),
    **dict.fromkeys(
        op_types("Reshape Expand Tile Upsample TopK Split Squeeze Unsqueeze OneHot CenterCropPad"),
        (1,),
    ),
    **dict.fromkeys(REDUCTIONS | op_types("AffineGrid SplitToSequence"), (1,)),
    **dict.fromkeys(op_types("Slice DynamicSlice"), (1, 2, 3, 4)),
    **dict.fromkeys(op_types("Col2Im DFT"), (1, 2)),
    **dict.fromkeys(op_types("Pad STFT"), (1, 3)),
    "Resize": (1, 2, 3),
    "Range": (0, 1, 2),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
}
# The size of the result depends on the values of any operand.
_SIZED_BY_DATA = op_types(
    "NonZero NonMaxSuppression Unique Compress If SequenceAt SequenceErase SequenceInsert "
    "StringNormalizer StringSplit ImageDecoder ATen"
)
_READS_SHAPE_ONLY = op_types("Shape Size")
_RANDOM = op_types(
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli"
)
# What TensorRT can evaluate on the host while it works out shapes.
_SHAPE_ARITHMETIC = REDUCTIONS | op_types(
    "Identity Cast CastLike Concat Gather Slice Split Squeeze Unsqueeze Reshape Flatten Transpose "
    "Expand Tile Pad Add Sub Mul Div Mod Pow Neg Abs Min Max Sum Clip Floor Ceil Round Sqrt "
    "Reciprocal Where Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor Not"
)


class _Step(NamedTuple):
    """A node, or an edge into or out of a loop's or a branch's body."""

    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    is_opaque: bool = False

    @property
    def shape_operands(self) -> List[str]:
        positions = _SHAPE_OPERANDS.get(self.op_type, ())
        return [name for index, name in enumerate(self.inputs) if name and index in positions]


def _is_opaque(node: Node) -> bool:
    """Whether the node's output shapes may depend on anything. A TensorRT plugin's never use
    data."""
    return node.op_type == "Loop" or (bool(node.domain) and not node.op_type.endswith("_TRT"))


def _steps(top: Graph) -> Iterator[_Step]:
    for graph in top.walk():
        for node in graph.nodes:
            yield _Step(node.op_type, node.inputs, node.outputs, _is_opaque(node))
            for body in node.graphs:
                yield _Step("", node.inputs, [value.name for value in body.inputs])
                yield _Step("", [value.name for value in body.outputs], node.outputs)


def find_shape_sources(graph: Graph) -> Set[str]:
    """Find the tensors whose values reach a shape operand through shape arithmetic alone."""
    steps = list(_steps(graph))
    producers = {name: step for step in steps for name in step.outputs}
    pending = [name for step in steps for name in step.shape_operands]
    sources: Set[str] = set()
    while pending:
        name = pending.pop()
        if name and name not in sources:
            sources.add(name)
            if name in producers and producers[name].op_type in _SHAPE_ARITHMETIC:
                pending += producers[name].inputs
    return sources


def find_late_tensors(graph: Graph, data_inputs: AbstractSet[str]) -> Set[str]:
    """Find the tensors whose shape may depend on the values of `data_inputs`.

    They are called late because their shape is known only after the network has run.
    """
    pending = list(_steps(graph))[::-1]
    consumers: Dict[str, List[_Step]] = defaultdict(list)
    for step in pending:
        for name in step.inputs:
            consumers[name].append(step)
    data = set(data_inputs)
    late: Set[str] = set()
    while pending:
        step = pending.pop()
        reads_late = not late.isdisjoint(step.inputs)
        if step.op_type in _READS_SHAPE_ONLY:
            is_data, is_late = reads_late, False
        else:
            is_data = step.op_type in _RANDOM or not data.isdisjoint(step.inputs)
            is_late = (
                reads_late
                or step.is_opaque
                or (is_data and step.op_type in _SIZED_BY_DATA)
                or not data.isdisjoint(step.shape_operands)
            )
        for name in filter(None, step.outputs):
            if (is_late and name not in late) or (is_data and name not in data):
                data.add(name)
                if is_late:
                    late.add(name)
                pending += consumers[name]
    return late
