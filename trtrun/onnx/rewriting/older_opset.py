"""A model in an opset that JetPack 4's ONNX Runtime reads, so that its plans can be checked.

The rewrites for that JetPack's parser leave only forms that mean what they did in that opset.
"""

from typing import Any, Dict, Optional, Sequence

from trtrun.onnx.flow import REDUCTIONS
from trtrun.onnx.model import Model
from trtrun.onnx.rewriting import forms
from trtrun.onnx.rewriting.rewriter import Rewriter
from trtrun.onnx.rewriting.rules import Rule
from trtrun.onnx.rewriting.site import Site
from trtrun.profiles import Profile

OPSET = 14
_RELEASE = (8, 2)
# The attributes that came later. Where one has an effect, a rule has rewritten or refused the node.
_NEWER = {
    "AveragePool": "dilations",
    "Cast": "round_mode saturate",
    "DequantizeLinear": "block_size output_dtype",
    "LpPool": "ceil_mode dilations",
    "QuantizeLinear": "block_size output_dtype precision saturate",
    "Range": "stash_type",
    "Resize": "antialias axes keep_aspect_ratio_policy",
    "ScatterElements": "reduction",
    "ScatterND": "reduction",
    "Shape": "end start",
    "SpaceToDepth": "mode",
    "Split": "num_outputs",
}


def _newer(at: Site) -> Dict[str, Any]:
    return {name: None for name in _NEWER[at.op.op_type].split() if name in at.op.attributes}


_FAULT = f"is newer than opset {OPSET}"
_RULES = (
    Rule(" ".join(_NEWER), _newer, _FAULT, lambda at: at.again(**_newer(at))),
    Rule(
        " ".join(REDUCTIONS - {"ReduceSum"}),
        lambda at: len(at.op.inputs) > 1 or "noop_with_empty_axes" in at.op.attributes,
        _FAULT,
        forms.axes_as_attribute,
    ),
)


def in_older_opset(model: Model, profiles: Sequence[Profile]) -> Optional[Model]:
    """Return the model in `OPSET`, for these profiles, or None if it is no newer or cannot be."""
    if model.opset <= OPSET:
        return None
    found = Rewriter(model, profiles, _RELEASE, _RULES)
    if found.refusals or found.missing:
        return None
    older, _ = found.result(widen_inputs=False)
    older.opset = older.opsets[""] = OPSET  # `prepare_for_parser` writes these
    return older
