"""ONNX's element types, and the inference of each tensor's type where it is certain."""

from typing import Dict, List, Sequence

import numpy as np

from trtrun.onnx.flow import REDUCTIONS, op_types
from trtrun.onnx.graph import Graph

# onnx.proto's number for each type that an input or output may have, by NumPy's name for it.
ELEMENT_TYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7,
    "bool": 9, "float16": 10, "float64": 11, "uint32": 12, "uint64": 13,
}  # fmt: skip
DTYPES = {number: np.dtype(name) for name, number in ELEMENT_TYPES.items()}
UNKNOWN, FLOAT32, UINT8, INT32, INT64, BOOL, FLOAT16, FLOAT64 = 0, 1, 2, 6, 7, 9, 10, 11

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
    "Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Transpose Trilu Unique Unsqueeze Upsample "
    "BitwiseAnd BitwiseOr BitwiseXor"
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
        given = node.tensors[0].element_type if node.tensors else node.integers.get("to", UNKNOWN)
        operands = [types.get(name, UNKNOWN) for name in node.inputs]
        is_opaque = node.domain or node.integers.get("output_dtype")
        op_type = "" if is_opaque else node.op_type
        types.update(zip(node.outputs, output_types(op_type, operands, given, len(node.outputs))))
        types.pop("", None)
    return types


def output_types(op_type: str, operands: Sequence[int], given: int, count: int) -> List[int]:
    """Return the types of a node's `count` outputs. `given` is its attribute 'to' or 'value'."""
    position = _TYPE_OPERAND.get(op_type, len(operands))
    first = operands[position] if position < len(operands) else UNKNOWN
    if op_type in ("Cast", "Constant", "ConstantOfShape"):
        first = given
    elif op_type in _GIVES_BOOL:
        first = BOOL
    elif op_type in _GIVES_INT64:
        first = INT64
    later = first if op_type in _OUTPUTS_SHARE_A_TYPE else _EXTRA_OUTPUT_TYPES.get(op_type, UNKNOWN)
    return [first, *[later] * count][:count]
