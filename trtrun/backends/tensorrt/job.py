"""What the builder is given and what it gives back: plain values that can cross processes."""

from typing import Dict, FrozenSet, NamedTuple, Optional, Tuple

from trtrun.errors import BuildError
from trtrun.profiles import Profile, Shape, TensorInfo

# The operators whose output's size depends on the data.
SIZED_BY_DATA = ("NonMaxSuppression", "NonZero")
# Standard plugins that use TensorRT's own cuDNN or cuBLAS handle.
_HANDLE_USERS = (
    "FlattenConcat_TRT",
    "GroupNormalizationPlugin",
    "ModulatedDeformConv2d",
    "Normalize_TRT",
)


class Node(NamedTuple):
    name: str
    op_type: str
    inputs: Tuple[str, ...]
    outputs: Tuple[str, ...]
    makes_fp16: bool
    origin: Tuple[str, str]  # the name and operator of the user's node that it was rewritten from


class Calibration(NamedTuple):
    """A calibration cache, or else the one shape that the samples have."""

    table: Optional[bytes]
    profile: Profile


class Job(NamedTuple):
    label: str
    onnx: bytes
    path: Optional[str]  # where external weights are looked for
    opset: int
    inputs: Tuple[TensorInfo, ...]
    nodes: Tuple[Node, ...]  # in the order that `onnx` has them
    operators: FrozenSet[str]  # those in branches and loops too
    profiles: Tuple[Profile, ...]
    precision: str
    keep_fp32: Tuple[str, ...]  # names among `nodes`
    tf32: bool
    calibration: Optional[Calibration]
    workspace: int
    tactic_sources: Dict[str, bool]
    plugins: Tuple[str, ...]
    dla_core: Optional[int]
    gpu_fallback: bool
    timing_cache: bytes
    name: str  # the network's, which the plan keeps


def may_need_libraries(job: Job) -> bool:
    """Whether a plugin may need cuDNN's or cuBLAS's handle, which is null without their tactics."""
    return bool(job.plugins) or any(node.op_type in _HANDLE_USERS for node in job.nodes)


class Built(NamedTuple):
    plan: bytes
    timing_cache: bytes
    # The parsed network's output dims at each profile's opt; -1 where it cannot tell.
    output_dims: Dict[Profile, Dict[str, Shape]]


class RetryableError(BuildError):
    """A failure that more tactic sources might cure."""
