"""Why TensorRT refused a model: its own reason, the node, and the obstacle."""

import logging
import re
from typing import Any, Iterator, List, Optional, Tuple

from trtrun.backends.tensorrt.job import Job, Node
from trtrun.backends.tensorrt.library import Library
from trtrun.support import board
from trtrun.support.units import format_bytes

_log = logging.getLogger(__name__)

# No call gives these, so they go by version.
# (The first version that is past it, the opset that the parser was written for). None enforces it.
_NEWEST_OPSETS = (((8, 4), 13), ((9, 0), 17))
_FIRST_VERSIONS = {
    name: version
    for version, names in {
        (8, 2): "Einsum GatherND IsNaN Round Scatter ScatterElements ScatterND Sign",
        (8, 4): "HardSwish Shrink Xor",
        (8, 5): "GridSample MeanVarianceNormalization Mod NonZero OneHot RandomNormal "
        "RandomNormalLike RoiAlign Trilu",
        (8, 6): "GroupNormalization IsInf LayerNormalization",
        (10, 0): "CastLike Gelu Hardmax Mish",
        (10, 1): "DeformConv",
    }.items()
    for name in names.split()
}
_JETPACKS = {(8, 2): "4.6.1", (8, 4): "5.0.2", (8, 5): "5.1", (8, 6): "6.0"}
_JETPACK_OF_TEN = "6.1"
# The last opset without the operator, for those that exporters then spell in older ones.
_SPELLED_OUT_UNTIL = {
    "HardSwish": 13,
    "CastLike": 14,
    "LayerNormalization": 16,
    "GroupNormalization": 17,
    "Mish": 17,
    "Gelu": 19,
}
_NOT_IN_RTX = ("NonZero", "NonMaxSuppression")
_INPUT_TYPES = ("float32", "float16", "float64", "int8", "int32", "int64", "bool")
_MOST_DIMS = 8
_PARSER_ECHO = re.compile(r"ModelImporter\.cpp:\d+: (?:While parsing|--- |ERROR)")
# TensorRT-RTX adds this to every error where there is no GPU.
_NO_GPU_NOISE = re.compile(r"\[checkMacros\S+ Error Code 1: Cuda Runtime \(In catchCudaError .*?\)")

SWAP_ADVICE = (
    f"Add swap on disk ({board.ADD_SWAP}), close other programs, or build with a smaller "
    "workspace=, smaller shapes or tactic_sources='none'."
)


def is_before(library: Library, version: Tuple[int, int]) -> bool:
    """Whether the parser is older than that TensorRT's. TensorRT-RTX counts as the newest."""
    numbers = tuple(map(int, re.findall(r"\d+", library.version)))
    return not library.is_rtx and numbers < version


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
    advice += _unreadable_inputs(library, job)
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
    advice = [f"The obstacle is at {_describe(node)}." for node in blamed[:3]]
    if library.is_rtx:
        lacking = _one_per_type([node for node in job.nodes if node.op_type in _NOT_IN_RTX])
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
        if is_before(library, (8, 5)):
            _log.warning(
                "Before 8.5, TensorRT pads the result of %s to a fixed length. "
                "Check the outputs with `trtrun verify`.",
                _describe(node),
            )


def _shape_advice(job: Job) -> str:
    listed = "; ".join(map(str, dict.fromkeys(job.profiles)))
    return (
        f"The model must be able to run each profile's min, opt and max ({listed}). An axis "
        "that weights depend on, such as the channels, needs one size in all profiles."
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
    return next((opset for past, opset in _NEWEST_OPSETS if is_before(library, past)), otherwise)


def _missing_operator(library: Library, node: Node) -> str:
    first = _FIRST_VERSIONS.get(node.op_type)
    obstacle, how = f"is not in {library.name} {library.version}", "without it"
    if first and is_before(library, first):
        jetpack = _JETPACKS.get(first, _JETPACK_OF_TEN)
        obstacle = f"needs TensorRT {first[0]}.{first[1]} or newer, which JetPack {jetpack} has"
        if node.op_type in _SPELLED_OUT_UNTIL:
            opset = _SPELLED_OUT_UNTIL[node.op_type]
            how = f"with opset {min(opset, _newest_opset(library, opset))}, which does without it"
    return (
        f"The operator {node.op_type} (node '{node.name}') {obstacle}. Export the model {how}, "
        "or pass a library that implements it: plugins=['libmy_plugin.so']."
    )


def _unreadable_inputs(library: Library, job: Job) -> Iterator[str]:
    for name, dtype, shape in job.inputs:
        if len(shape) > _MOST_DIMS:
            yield f"Input '{name}' has {len(shape)} dims, but TensorRT takes {_MOST_DIMS} at most."
        if dtype.name == "uint8" and not hasattr(library.trt.DataType, "UINT8"):
            obstacle = "needs TensorRT 8.5 or newer"
        elif dtype.name not in (*_INPUT_TYPES, "uint8"):
            obstacle = "TensorRT lacks"
        else:
            continue
        yield (
            f"Input '{name}' has type {dtype.name}, which {obstacle}. "
            "Export the model with a float32 or int32 input."
        )


def _mentions(text: str, name: str) -> bool:
    if name.isdigit():  # error codes and dims are numbers too
        return False
    return name in text and bool(re.search(rf"(?<![\w/.]){re.escape(name)}(?![\w/])", text))


def _one_per_type(nodes: List[Node]) -> List[Node]:
    return list({node.op_type: node for node in reversed(nodes)}.values())


def _describe(node: Node) -> str:
    return f"node '{node.name}' ({node.op_type})"
