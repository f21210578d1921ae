"""ONNX's element types, and the inference of each tensor's type where it is certain."""

from typing import Dict

import numpy as np

from trtrun.onnx.flow import REDUCTIONS, op_types
from trtrun.onnx.graph import Graph, Node

# onnx.proto's number for each type that an input or output may have, by NumPy's name for it.
ELEMENT_TYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7,
    "bool": 9, "float16": 10, "float64": 11, "uint32": 12, "uint64": 13,
}  # fmt: skip
DTYPES = {number: np.dtype(name) for name, number in ELEMENT_TYPES.items()}
UNKNOWN, FLOAT32, INT64, BOOL, FLOAT16, FLOAT64 = 0, 1, 7, 9, 10, 11

_GIVES_INT64 = op_types("Shape Size ArgMax ArgMin NonZero NonMaxSuppression")
_GIVES_BOOL = op_types("Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor Not IsNaN IsInf")
_EXTRA_OUTPUT_TYPES = {"TopK": INT64, "MaxPool": INT64, "Unique": INT64}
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
_OUTPUTS_SHARE_A_TYPE = op_types("Split GRU LSTM RNN")
# The position of the input whose type the first output has.
_TYPE_OPERAND = {
    **dict.fromkeys(_KEEPS_TYPE, 0),
    "Where": 1,
    "CastLike": 1,
    "DequantizeLinear": 1,
    "QuantizeLinear": 2,
    "OneHot": 2,
}


def find_element_types(graph: Graph) -> Dict[str, int]:
    """Return each tensor's type number, or UNKNOWN. The nodes must be in topological order."""
    types = {value.name: value.element_type for value in graph.inputs}
    types.update((tensor.name, tensor.element_type) for tensor in graph.initializers)
    for node in graph.nodes:
        first = UNKNOWN if node.domain else _first_output_type(node, types)
        later = UNKNOWN if node.domain else _EXTRA_OUTPUT_TYPES.get(node.op_type, UNKNOWN)
        for index, name in enumerate(node.outputs):
            types[name] = later if index and node.op_type not in _OUTPUTS_SHARE_A_TYPE else first
    return types


def _first_output_type(node: Node, types: Dict[str, int]) -> int:
    if node.op_type == "Cast":
        return node.integers.get("to", UNKNOWN)
    if node.op_type in ("Constant", "ConstantOfShape") and node.tensors:
        return node.tensors[0].element_type
    if node.op_type in _GIVES_BOOL:
        return BOOL
    if node.op_type in _GIVES_INT64:
        return INT64
    position = _TYPE_OPERAND.get(node.op_type, len(node.inputs))
    operand = node.inputs[position] if position < len(node.inputs) else ""
    if not operand or node.integers.get("output_dtype"):
        return UNKNOWN
    return types[operand]
