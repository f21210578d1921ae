"""The table of what each TensorRT gets wrong or lacks, with the rewrite or the way out.

No parser enforces an opset: it skips the attributes and inputs that it does not know. The table
follows onnx-tensorrt's source. Of an operator's rules, the first that applies is used.
"""

import functools
import math
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence

from trtrun.backends.tensorrt.operators import (
    NEWEST_OPSET,
    OPERATORS,
    Release,
    has_operator,
    name_with_jetpack,
)
from trtrun.onnx.element_types import FLOAT32
from trtrun.onnx.flow import REDUCTIONS
from trtrun.onnx.rewriting import forms, lowerings, resampling
from trtrun.onnx.rewriting.site import Site

Rewrite = Callable[[Site], Any]  # returns the tensors that replace the node's outputs


class Rule(NamedTuple):
    operators: str  # with spaces between them
    applies: Callable[[Site], Any]
    fault: str  # what the parser does, as the end of a sentence that begins with "it"
    rewrite: Optional[Rewrite]  # None: the model is refused
    until: Optional[Release] = None  # the first release that needs no such rule
    advice: str = ""  # for when there is no rewrite, or it lacks a rank, a size or a value
    needs_fp32: bool = False  # whether the new nodes would overflow or round in fp16
    only_warns: bool = False  # with no rewrite: the model builds, as it is often right


def _lacks(op_type: str, first_opset: int, rewrite: Rewrite, needs_fp32: bool = False) -> Rule:
    """Return the rule for a missing operator. Below its first opset, the name is a plugin's."""
    since = OPERATORS[op_type].since if op_type in OPERATORS else None
    ways = [f"use {name_with_jetpack(since)}"] if since else []
    ways += [f"export the model with opset {first_opset - 1} or lower"] if first_opset > 13 else []
    advice = f"To run it, {', or '.join(ways)}."
    return Rule(
        op_type, lambda at: at.opset >= first_opset, LACKS, rewrite, since, advice, needs_fp32
    )


def _wants_weights(operators: str, positions: Sequence[int], until: Optional[Release]) -> Rule:
    """Return the rule for inputs that the parser takes only as constants."""
    return Rule(
        operators,
        lambda at: forms.foldable_operands(at, positions),
        "takes only a constant for an input that the graph computes",
        lambda at: at.again(at.replacing(forms.foldable_operands(at, positions))),
        until,
    )


def _is_newer_than_known(at: Site) -> bool:
    _, most_inputs, attributes = OPERATORS[at.op.op_type]
    if at.op.op_type in REDUCTIONS:  # their rewrite gives them this one
        attributes |= {"axes"}
    has_more_inputs = most_inputs is not None and any(at.op.inputs[most_inputs:])
    return at.opset > NEWEST_OPSET and (has_more_inputs or not attributes >= set(at.op.attributes))


LACKS = "lacks the operator"
_OPSET_17 = "Export the model with opset 17 or lower."
_FIX_SHAPES = "Build for one shape, or export the model with one."
_IGNORES_AXES = "ignores the input 'axes', and reduces over every axis"
_CONSTANT_AXES = "Export the model with constant axes."
_SUMS = "ReduceSum ReduceLogSum"
_EVERY_REDUCTION = " ".join(sorted(REDUCTIONS))
_OTHER_REDUCTIONS = " ".join(sorted(REDUCTIONS - {*_SUMS.split(), "ReduceLogSumExp"}))
_QUANTIZERS = "QuantizeLinear DequantizeLinear"

# fmt: off
RULES = (
    Rule(" ".join(OPERATORS), _is_newer_than_known,
         f"may skip an attribute or input that is newer than opset {NEWEST_OPSET}", None,
         advice=f"Export the model with opset {NEWEST_OPSET} or lower."),

    _lacks("IsNaN", 9, lowerings.is_nan),
    _lacks("Sign", 9, lowerings.sign),
    _lacks("Xor", 7, lowerings.xor),
    _lacks("HardSwish", 14, lowerings.hard_swish),
    _lacks("Mod", 10, lowerings.mod, needs_fp32=True),
    _lacks("Trilu", 14, lowerings.trilu),
    _lacks("MeanVarianceNormalization", 9, lowerings.mean_variance_normalization, needs_fp32=True),
    _lacks("IsInf", 10, lowerings.is_inf, needs_fp32=True),
    _lacks("LayerNormalization", 17, lowerings.layer_normalization, needs_fp32=True),
    _lacks("GroupNormalization", 18, lowerings.group_normalization, needs_fp32=True),
    _lacks("CastLike", 15, lowerings.cast_like),
    _lacks("Mish", 18, lowerings.mish),
    _lacks("Gelu", 20, lowerings.gelu),
    _lacks("RMSNormalization", 23, lowerings.rms_normalization, needs_fp32=True),
    _lacks("Swish", 24, lowerings.swish),

    Rule("Constant", lambda at: {"value_int", "value_ints"} & set(at.op.attributes),
         "reads the attributes 'value_int' and 'value_ints' as floats, and finds none",
         lambda at: at.name_of(at.constant()), (10, 0)),
    Rule("Reshape", lambda at: at.opset >= 14 and "allowzero" not in at.op.attributes,
         "has no default for the attribute 'allowzero'", lambda at: at.again(allowzero=0), (8, 5)),
    Rule("Shape", forms.slices_the_shape,
         "ignores the attributes 'start' and 'end', and gives the whole shape",
         forms.shape_and_slice, (10, 0)),
    Rule("Flatten", forms.flattens_a_matrix, "ignores the attribute 'axis' below three dims",
         forms.flatten_by_reshape, (8, 4)),
    Rule("Split", forms.splits_unevenly,
         "ignores the attribute 'num_outputs', and drops the remainder of the axis",
         forms.split_by_slices, (10, 0), "Give the node as many outputs as 'num_outputs' says."),

    Rule(_EVERY_REDUCTION, forms.reduces_nothing, "ignores the attribute 'noop_with_empty_axes'",
         forms.without_reducing, (10, 0)),
    Rule(_OTHER_REDUCTIONS, forms.keeps_an_axis, _IGNORES_AXES, forms.axes_as_attribute, (10, 0),
         _CONSTANT_AXES),
    Rule("ReduceLogSumExp", forms.keeps_an_axis, _IGNORES_AXES, forms.log_sum_exp, (11, 0),
         _CONSTANT_AXES),
    Rule(_SUMS, lambda at: at.operand(1) and at.listed(1) == [],
         "takes an empty input 'axes' for no axis, where ONNX means all",
         forms.axes_as_attribute, (10, 0)),

    Rule("Resize",
         lambda at: at.operand(3) and at.get("keep_aspect_ratio_policy", "stretch") != "stretch",
         "ignores the attribute 'keep_aspect_ratio_policy'", None, (10, 0),
         "Give the node the exact sizes instead."),
    Rule("Resize",
         lambda at: at.get("coordinate_transformation_mode")
         in ("tf_crop_and_resize", "half_pixel_symmetric"),
         "refuses this 'coordinate_transformation_mode'", None, (10, 0),
         "Export the model with half_pixel, asymmetric or align_corners."),
    Rule("Resize", resampling.antialiases_a_downscale,
         "ignores or refuses the attribute 'antialias'", resampling.resize_by_matrices,
         advice="Build for one shape, export the model with antialias=False, or resize before it."),
    Rule("Resize", lambda at: at.get("mode") == "cubic", "refuses the 'mode' cubic",
         resampling.resize_by_matrices, (8, 5),
         f"Build for one shape, or use {name_with_jetpack((8, 5))}."),
    Rule("Resize", forms.reorders_axes, "ignores the attribute 'axes'", forms.resize_all_axes,
         (10, 0), _OPSET_17),

    Rule("Pad", lambda at: len(at.op.inputs) > 3 and (at.operand(3) or forms.pads_with_a_value(at)),
         "ignores or refuses the input 'axes', and 'constant_value' beside it", forms.pad_all_axes,
         (10, 0), _OPSET_17),
    Rule("Pad",
         lambda at: at.listed(2) and forms.pads_with_a_value(at) and at.element_type(2) == FLOAT32,
         "refuses a 'constant_value' other than 0", None, (8, 2),
         f"Use {name_with_jetpack((8, 2))}."),
    Rule("Pad", forms.pad_value_is_no_float32,
         "reads the input 'constant_value' as float32, whatever its type",
         forms.pad_by_zeros, (8, 4)),
    Rule("Pad", lambda at: at.get("mode") == "wrap", "refuses the 'mode' wrap",
         forms.pad_by_gathering, (10, 0), _FIX_SHAPES),
    Rule("Pad", lambda at: at.get("mode") in ("reflect", "edge"),
         "refuses each 'mode' but constant", forms.pad_by_gathering, (8, 2),
         f"Build for one shape, or use {name_with_jetpack((8, 2))}."),

    Rule("TopK", lambda at: not at.get("largest", 1),
         "ignores the attribute 'largest', and takes the largest values",
         forms.top_k_of_negated, (8, 5)),
    Rule("Trilu", lambda at: at.fact().dims is not None and len(at.dims()) > 3,
         "refuses more than three dims", lowerings.trilu, (10, 0)),
    Rule("Trilu", lambda at: "upper" not in at.op.attributes,
         "takes a missing attribute 'upper' for 0, where ONNX means 1",
         lambda at: at.again(upper=1)),
    Rule("GroupNormalization",
         lambda at: at.opset >= 21 and at.fact(1).dims != (at.get("num_groups"),),
         "takes the inputs 'scale' and 'bias' to be per group, not per channel",
         lowerings.group_normalization, (10, 9), _OPSET_17, needs_fp32=True),
    Rule("MeanVarianceNormalization", lambda at: at.get("epsilon", 0) > 2e-9,
         "ignores the attribute 'epsilon'", lowerings.mean_variance_normalization, needs_fp32=True),
    Rule(_QUANTIZERS, lambda at: at.get("block_size") or at.get("output_dtype"),
         "ignores the attributes 'block_size' and 'output_dtype'", None, (10, 0),
         "Quantize the model to int8, per tensor or per channel, with opset 19 or lower."),
    Rule(_QUANTIZERS, forms.scales_axis_one,
         "takes a missing attribute 'axis' for 0, where ONNX means 1",
         lambda at: at.again(axis=1), (11, 0)),
    Rule("GridSample", lambda at: at.get("mode") in ("cubic", "bicubic"),
         "gives wrong values where the attribute 'mode' is cubic", None, (10, 0),
         "Export the model with mode='bilinear'."),
    Rule("GridSample", lambda at: at.get("mode") in ("linear", "cubic"),
         "knows the attribute 'mode' only by its old names, and samples the nearest pixel",
         lambda at: at.again(mode="bi" + at.get("mode"))),
    Rule("RoiAlign", lambda at: "sampling_ratio" not in at.op.attributes,
         "takes a missing attribute 'sampling_ratio' for 1, where ONNX means 0",
         lambda at: at.again(sampling_ratio=0)),
    Rule("RNN GRU LSTM", lambda at: at.get("layout"),
         "ignores the attribute 'layout', and takes the batch for the sequence",
         forms.sequence_first),
    Rule("SpaceToDepth", lambda at: at.get("mode", "DCR") != "DCR", "ignores the attribute 'mode'",
         forms.blocks_by_channel, advice=_FIX_SHAPES),
    Rule("ScatterND ScatterElements", lambda at: at.get("reduction", "none") != "none",
         "ignores the attribute 'reduction', and overwrites the elements", None, (10, 0),
         "Compute it another way, such as a product with a one-hot matrix."),
    Rule("LpPool MaxPool AveragePool", lambda at: max(at.get("dilations", (1,))) > 1,
         "ignores or refuses the attribute 'dilations'", None, (10, 0),
         "Export the model without them."),
    Rule("LpPool", lambda at: at.get("ceil_mode") and max(at.get("strides", (1,))) > 1,
         "ignores the attribute 'ceil_mode'", None, (10, 0), "Pad before the node instead."),
    Rule("Equal Greater GreaterOrEqual Less LessOrEqual",
         lambda at: any(abs(x) == math.inf for i in (0, 1) for x in at.listed(i) or ()),
         "may take an infinite constant for a finite one", None, (10, 0),
         "If the other operand can be infinite, test it with IsInf instead.", only_warns=True),
    Rule("BatchNormalization", lambda at: at.get("training_mode"),
         "ignores the attribute 'training_mode'", None, (8, 5), "Export the model in eval mode."),

    _wants_weights("Split", [1], (8, 2)),
    _wants_weights("Conv Resize", [2], (8, 4)),
    _wants_weights("Upsample", [1], (8, 4)),
    _wants_weights("ConvTranspose", [2], (8, 5)),
    _wants_weights("Pad", [1, 2], (8, 5)),
    _wants_weights("NonMaxSuppression", [2, 3, 4], (8, 5)),
    _wants_weights("InstanceNormalization", [1, 2], (8, 6)),
    _wants_weights("TopK", [1], (8, 6)),
    _wants_weights("Squeeze Unsqueeze CumSum", [1], (10, 0)),
    _wants_weights("Slice", [3], (10, 0)),
    _wants_weights(_EVERY_REDUCTION, [1], None),
    Rule("TopK", lambda at: at.is_computed(1), "takes only a constant for the input 'K'", None,
         (8, 6), f"Build for one image size, or use {name_with_jetpack((8, 6))}."),
    Rule("Resize", lambda at: at.is_computed(2) and not at.operand(3),
         "takes only a constant for the input 'scales'", None, (8, 4),
         f"Build for one image size, or use {name_with_jetpack((8, 4))}."),
    Rule("Cast", forms.rounds_a_size, "computes shapes in integers only", forms.fold, (8, 4)),
)
# fmt: on


@functools.lru_cache(maxsize=None)
def rules_for(release: Release) -> Dict[str, List[Rule]]:
    """Return the rules that hold for a release, by operator."""
    found: Dict[str, List[Rule]] = {}
    for rule in RULES:
        if rule.until is None or release < rule.until:
            for op_type in rule.operators.split():
                if rule.fault == LACKS or has_operator(release, op_type):
                    found.setdefault(op_type, []).append(rule)
    return found
