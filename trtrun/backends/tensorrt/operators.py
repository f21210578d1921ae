"""The ONNX operators that each release's parser has, after onnx-tensorrt's source.

No call tells this: `supports_operator` denies some that the parser has, and needs the library.
"""

import re
from typing import FrozenSet, Iterator, NamedTuple, Optional, Sequence, Tuple

from trtrun.backends.tensorrt.library import Library
from trtrun.profiles import TensorInfo

Release = Tuple[int, int]

NEWEST: Release = (99, 0)  # what TensorRT-RTX counts as
JETPACKS = {
    "4.6": (8, 0), "4.6.1": (8, 2), "5.0.2": (8, 4), "5.1": (8, 5), "6.0": (8, 6), "6.1": (10, 3),
    "6.2": (10, 3), "7.0": (10, 13), "7.1": (10, 13), "7.2": (10, 16),
}  # fmt: skip

_INPUT_TYPES = ("float32", "float16", "float64", "int8", "uint8", "int32", "int64", "bool")
_MOST_DIMS = 8

# Each operator as ONNX defines it in this opset: its name, its most inputs, and its attributes.
NEWEST_OPSET = 29
_SIGNATURES = {
    (8, 0): """
        Abs/1 Acos/1 Acosh/1 Add/2 And/2 ArgMax/1 axis keepdims select_last_index ArgMin/1 axis
        keepdims select_last_index Asin/1 Asinh/1 Atan/1 Atanh/1 AveragePool/1 auto_pad ceil_mode
        count_include_pad dilations kernel_shape pads strides BatchNormalization/5 epsilon momentum
        training_mode Cast/1 round_mode saturate to Ceil/1 Celu/1 alpha Clip/3 Concat axis
        Constant/0 sparse_value value value_float value_floats value_int value_ints value_string
        value_strings ConstantOfShape/1 value Conv/3 auto_pad dilations group kernel_shape pads
        strides ConvTranspose/3 auto_pad dilations group kernel_shape output_padding output_shape
        pads strides Cos/1 Cosh/1 CumSum/2 exclusive reverse DepthToSpace/1 blocksize mode
        DequantizeLinear/3 axis block_size output_dtype Div/2 Dropout/3 seed Elu/1 alpha Equal/2
        Erf/1 Exp/1 Expand/2 EyeLike/1 dtype k Flatten/1 axis Floor/1 GRU/6 activation_alpha
        activation_beta activations clip direction hidden_size layout linear_before_reset Gather/2
        axis GatherElements/2 axis Gemm/3 alpha beta transA transB GlobalAveragePool/1
        GlobalLpPool/1 p GlobalMaxPool/1 Greater/2 GreaterOrEqual/2 HardSigmoid/1 alpha beta
        Identity/1 If/1 else_branch then_branch ImageScaler InstanceNormalization/3 epsilon LRN/1
        alpha beta bias size LSTM/8 activation_alpha activation_beta activations clip direction
        hidden_size input_forget layout LeakyRelu/1 alpha Less/2 LessOrEqual/2 Log/1 LogSoftmax/1
        axis Loop body LpNormalization/1 axis p LpPool/1 auto_pad ceil_mode dilations kernel_shape p
        pads strides MatMul/2 Max MaxPool/1 auto_pad ceil_mode dilations kernel_shape pads
        storage_order strides Mean Min Mul/2 Neg/1 NonMaxSuppression/5 center_point_box Not/1 Or/2
        PRelu/2 Pad/4 mode ParametricSoftplus Pow/2 QuantizeLinear/3 axis block_size output_dtype
        precision saturate RNN/6 activation_alpha activation_beta activations clip direction
        hidden_size layout RandomUniform/0 dtype high low seed shape RandomUniformLike/1 dtype high
        low seed Range/3 stash_type Reciprocal/1 ReduceL1/2 keepdims noop_with_empty_axes ReduceL2/2
        keepdims noop_with_empty_axes ReduceLogSum/2 keepdims noop_with_empty_axes ReduceLogSumExp/2
        keepdims noop_with_empty_axes ReduceMax/2 keepdims noop_with_empty_axes ReduceMean/2
        keepdims noop_with_empty_axes ReduceMin/2 keepdims noop_with_empty_axes ReduceProd/2
        keepdims noop_with_empty_axes ReduceSum/2 keepdims noop_with_empty_axes ReduceSumSquare/2
        keepdims noop_with_empty_axes Relu/1 Reshape/2 allowzero Resize/4 antialias axes
        coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value
        keep_aspect_ratio_policy mode nearest_mode ReverseSequence/2 batch_axis time_axis ScaledTanh
        Scan body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes
        scan_output_directions Selu/1 alpha gamma Shape/1 end start Sigmoid/1 Sin/1 Sinh/1 Size/1
        Slice/5 Softmax/1 axis Softplus/1 Softsign/1 SpaceToDepth/1 blocksize mode Split/2 axis
        num_outputs Sqrt/1 Squeeze/2 Sub/2 Sum Tan/1 Tanh/1 ThresholdedRelu/1 alpha Tile/2 TopK/2
        axis largest sorted Transpose/1 perm Unsqueeze/2 Upsample/2 mode Where/3
    """,
    (8, 2): """
        Einsum equation GatherND/2 batch_dims IsNaN/1 Round/1 Scatter/3 axis ScatterElements/3 axis
        reduction ScatterND/3 reduction Sign/1
    """,
    (8, 4): "HardSwish/1 Shrink/1 bias lambd Xor/2",
    (8, 5): """
        GridSample/2 align_corners mode padding_mode MeanVarianceNormalization/1 axes epsilon Mod/2
        fmod NonZero/1 OneHot/3 axis RandomNormal/0 dtype mean scale seed shape RandomNormalLike/1
        dtype mean scale seed RoiAlign/3 coordinate_transformation_mode mode output_height
        output_width sampling_ratio spatial_scale Trilu/2 upper
    """,
    (8, 6): """
        GroupNormalization/3 epsilon num_groups stash_type IsInf/1 detect_negative detect_positive
        LayerNormalization/3 axis epsilon stash_type
    """,
    (10, 0): "CastLike/2 round_mode saturate Gelu/1 approximate Hardmax/1 axis Mish/1",
    (10, 1): "DeformConv/5 dilations group kernel_shape offset_group pads strides",
    (10, 13): """
        BlackmanWindow/1 output_datatype periodic HammingWindow/1 alpha beta output_datatype
        periodic HannWindow/1 output_datatype periodic STFT/4 onesided
    """,
}


class Operator(NamedTuple):
    since: Release
    most_inputs: Optional[int]  # None: any number
    attributes: FrozenSet[str]


OPERATORS = {
    name: Operator(release, int(inputs) if inputs else None, frozenset(attributes.split()))
    for release, text in _SIGNATURES.items()
    for name, inputs, attributes in re.findall(r"([A-Z]\w*)/?(\d*)((?:\s+[a-z]\w*)*)", text)
}


def release_of(library: Library) -> Release:
    major, minor = map(int, re.findall(r"\d+", library.version)[:2])
    return NEWEST if library.is_rtx else (major, minor)


def has_operator(release: Release, op_type: str) -> bool:
    return op_type in OPERATORS and OPERATORS[op_type].since <= release


def name_with_jetpack(release: Release) -> str:
    """Name a TensorRT and the first JetPack that has it, for advice."""
    jetpack = next((name for name, has in JETPACKS.items() if has >= release), None)
    newer = f"TensorRT {release[0]}.{release[1]} or newer"
    return f"{newer}, which JetPack {jetpack} has" if jetpack else newer


def explain_missing(op_type: str, release: Release, name: str) -> Tuple[str, str]:
    """Say why the TensorRT called `name` cannot parse an operator, and what can be done."""
    obstacle, upgrade = f"is not in {name}", "Export"
    if op_type in OPERATORS and not has_operator(release, op_type):
        obstacle = f"needs {name_with_jetpack(OPERATORS[op_type].since)}"
        upgrade = "Use that, export"
    return obstacle, (
        f"{upgrade} the model without it, or pass a library that implements it: "
        "plugins=['libmy_plugin.so']."
    )


def explain_inputs(inputs: Sequence[TensorInfo]) -> Iterator[Tuple[str, str, str]]:
    """For each input that no TensorRT takes, yield its place, the obstacle and what can be done."""
    for name, dtype, shape in inputs:
        if len(shape) > _MOST_DIMS:
            fault = f"takes {_MOST_DIMS} dims at most, not {len(shape)}"
            yield f"input '{name}'", fault, "Export the model with some of them joined."
        if dtype.name not in _INPUT_TYPES:
            advice = "Export the model with a float32 or int32 input."
            yield f"input '{name}'", f"lacks the type {dtype.name}", advice
