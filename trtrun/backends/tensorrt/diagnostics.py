"""Why TensorRT refused a model: its own reason, the node, and the obstacle."""

import logging
import re
from typing import Any, List, Optional

from trtrun.backends.tensorrt.job import SIZED_BY_DATA, Job, Node
from trtrun.backends.tensorrt.library import Library
from trtrun.backends.tensorrt.operators import explain_inputs, explain_missing, release_of
from trtrun.support import board
from trtrun.support.units import format_bytes

_log = logging.getLogger(__name__)

# (The first version that is past it, the opset that the parser was written for). None enforces it.
_NEWEST_OPSETS = (((8, 4), 13), ((9, 0), 17))
_PARSER_ECHO = re.compile(r"ModelImporter\.cpp:\d+: (?:While parsing|--- |ERROR)")
# TensorRT-RTX adds this to every error where there is no GPU.
_NO_GPU_NOISE = re.compile(r"\[checkMacros\S+ Error Code 1: Cuda Runtime \(In catchCudaError .*?\)")

SWAP_ADVICE = (
    f"Add swap on disk ({board.ADD_SWAP}), close other programs, or build with a smaller "
    "workspace=, smaller shapes or tactic_sources='none'."
)


def explain_parser(library: Library, job: Job, parser: Any) -> str:
    reasons: List[str] = []
    blamed: List[Node] = []
    unknown: List[Node] = []
    for index in range(parser.num_errors):
        error = parser.get_error(index)
        node = _failed_node(job, error)
        blamed += [node] if node else []
        unknown += [node] if node and _is_unknown(library, parser, node, error.desc()) else []
        reasons.append(f"{_describe(node)}: {error.desc()}" if node else error.desc())
    # A parser error is often a bare assertion, and the cause is logged before the parser's echo.
    logged = _tidy(_PARSER_ECHO.split(library.take_errors())[0])
    if logged and not any(logged in reason for reason in reasons):
        reasons.append(f"TensorRT's log: {logged}")
    advice = [_missing_operator(library, node) for node in _one_per_type(unknown)]
    advice += ["At {}, it {}. {}".format(*parts) for parts in explain_inputs(job.inputs)]
    if blamed and "dimension" in " ".join(reasons).lower():
        advice.append(_shape_advice(job))
    newest = _newest_opset(library, job.opset)
    if job.opset > newest and not advice:
        advice.append(
            f"This TensorRT's parser was written for opsets up to {newest}, and lacks some later "
            f"forms of the operators. An export with opset {newest} may avoid them."
        )
    return _message(library, job, "parse", reasons, advice)


def explain_builder(library: Library, job: Job, log: str) -> str:
    blamed = [node for node in job.nodes if _mentions(log, node.name)]
    advice = [f"The obstacle is at {at}." for at in list(dict.fromkeys(map(_describe, blamed)))[:3]]
    if library.is_rtx:
        lacking = _one_per_type([node for node in job.nodes if node.op_type in SIZED_BY_DATA])
        advice += [_missing_operator(library, node) for node in lacking]
    words = log.lower().replace(" ", "")
    if "outofmemory" in words:
        advice.append(SWAP_ADVICE)
    elif "workspace" in words or "couldnotfindanyimplementation" in words:
        advice.append(f"The workspace was {format_bytes(job.workspace)}: try a larger workspace=.")
    if any(word in words for word in ("profile", "kmin", "kopt", "kmax", "dimension")):
        advice.append(_shape_advice(job))
    if job.dla_core is not None and not job.gpu_fallback:
        advice.append("gpu_fallback=True lets the GPU run the layers that the DLA cannot.")
    return _message(library, job, "build", [log], advice)


def warn_of_differences(library: Library, job: Job) -> None:
    """Warn of nodes that the parser takes, but gives another meaning than ONNX does."""
    for node in _one_per_type([n for n in job.nodes if n.op_type == "NonMaxSuppression"]):
        if release_of(library) < (8, 5):
            _log.warning(
                "Before 8.5, TensorRT pads the result of %s to a fixed length. "
                "Check the outputs with `trtrun verify`.",
                _describe(node),
            )


def _shape_advice(job: Job) -> str:
    listed = "; ".join(map(str, dict.fromkeys(job.profiles)))
    return (
        f"The model must be able to run each profile's min, opt and max ({listed}). An axis "
        "that weights depend on, such as the channels, needs one size in all profiles. With "
        "quick=True (--quick), min and max mix the sizes of all the shapes: try without it."
    )


def _tidy(reason: str) -> str:
    return _NO_GPU_NOISE.sub("", reason).strip("; \n").replace("\n", " ")


def _message(library: Library, job: Job, verb: str, reasons: List[str], advice: List[str]) -> str:
    said = list(filter(None, map(_tidy, dict.fromkeys(reasons))))
    return "\n  ".join(
        [
            f"{library.name} {library.version} cannot {verb} {job.label} (opset {job.opset}).",
            *advice,
            *(said or ["It gave no reason."]),
        ]
    )


def _failed_node(job: Job, error: Any) -> Optional[Node]:
    if hasattr(error, "node_name"):  # the index may be one in a subgraph or an edited graph
        return next((node for node in job.nodes if node.name == error.node_name()), None)
    is_about_input = "importInput" in error.func()
    return (
        job.nodes[error.node()]
        if 0 <= error.node() < len(job.nodes) and not is_about_input
        else None
    )


def _is_unknown(library: Library, parser: Any, node: Node, reason: str) -> bool:
    # TensorRT 8's supports_operator also denies some that it has, such as NonZero and RoiAlign.
    if library.has_binding_api:
        return "Plugin not found" in reason
    return not parser.supports_operator(node.op_type)


def _newest_opset(library: Library, otherwise: int) -> int:
    return next((opset for past, opset in _NEWEST_OPSETS if release_of(library) < past), otherwise)


def _missing_operator(library: Library, node: Node) -> str:
    name = f"{library.name} {library.version}"
    obstacle, advice = explain_missing(node.op_type, release_of(library), name)
    return f"The operator {node.op_type} (node '{node.origin[0]}') {obstacle}. {advice}"


def _mentions(text: str, name: str) -> bool:
    if name.isdigit():  # error codes and dims are numbers too
        return False
    return name in text and bool(re.search(rf"(?<![\w/.]){re.escape(name)}(?![\w/])", text))


def _one_per_type(nodes: List[Node]) -> List[Node]:
    return list({node.op_type: node for node in reversed(nodes)}.values())


def _describe(node: Node) -> str:
    return "node '{}' ({})".format(*node.origin)
