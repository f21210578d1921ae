"""The element types that a graph computes, where they are certain. Numbers: onnx.proto."""

from typing import Dict

from trtrun.onnx.flow import REDUCTIONS, op_types
from trtrun.onnx.graph import Graph, Node

UNKNOWN, _INT64, _BOOL, FLOAT16 = 0, 7, 9, 10

_GIVES_INT64 = op_types("Shape Size ArgMax ArgMin NonZero NonMaxSuppression")
_GIVES_BOOL = op_types("Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor Not IsNaN IsInf")
_LATER_RESULTS = {"TopK": _INT64, "MaxPool": _INT64, "Unique": _INT64}
# Listed one by one, since plugins are often written into the standard domain too.
_KEEPS_TYPE = REDUCTIONS | op_types(
    "Abs Add AveragePool BatchNormalization Ceil Celu Clip Compress Concat Conv ConvTranspose Cos "
    "CumSum DepthToSpace Div Dropout Einsum Elu Erf Exp Expand Flatten Floor GRU Gather "
    "GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool GridSample "
    "GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization LRN LSTM "
    "LayerNormalization LeakyRelu Log LogSoftmax LpNormalization MatMul Max MaxPool Mean Min Mish "
    "Mod Mul Neg PRelu Pad Pow RNN Range Reciprocal Relu Reshape Resize RoiAlign Round "
    "ScatterElements ScatterND Selu Sigmoid Sign Sin Slice Softmax Softplus Softsign SpaceToDepth "
    "Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Transpose Trilu Unique Unsqueeze Upsample"
)
_RESULTS_ARE_ALIKE = op_types("Split GRU LSTM RNN")
_TYPE_OPERAND = {
    **dict.fromkeys(_KEEPS_TYPE, 0),
    "Where": 1,
    "CastLike": 1,
    "DequantizeLinear": 1,
    "QuantizeLinear": 2,
    "OneHot": 2,
}


def find_element_types(graph: Graph) -> Dict[str, int]:
    """The type of each tensor, or UNKNOWN. The graph's nodes must be in order."""
    types = {value.name: value.element_type for value in graph.inputs}
    types.update((tensor.name, tensor.element_type) for tensor in graph.initializers)
    for node in graph.nodes:
        first = UNKNOWN if node.domain else _first_result(node, types)
        later = UNKNOWN if node.domain else _LATER_RESULTS.get(node.op_type, UNKNOWN)
        for index, name in enumerate(node.outputs):
            types[name] = later if index and node.op_type not in _RESULTS_ARE_ALIKE else first
    return types


def _first_result(node: Node, types: Dict[str, int]) -> int:
    if node.op_type == "Cast":
        return node.integers.get("to", UNKNOWN)
    if node.op_type in ("Constant", "ConstantOfShape") and node.tensors:
        return node.tensors[0].element_type
    if node.op_type in _GIVES_BOOL:
        return _BOOL
    if node.op_type in _GIVES_INT64:
        return _INT64
    position = _TYPE_OPERAND.get(node.op_type, len(node.inputs))
    operand = node.inputs[position] if position < len(node.inputs) else ""
    if not operand or node.integers.get("output_dtype"):
        return UNKNOWN
    return types[operand]
