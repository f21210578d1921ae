"""What can be said of a model or a plan without running it."""

import os
from typing import Any, Dict, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from trtrun.backends.output_dims import ask_new_context, over_profiles
from trtrun.backends.tensorrt.loading import looks_like_plan, split_prefix
from trtrun.errors import Error, ShapeError
from trtrun.onnx.model import Model, read_file, read_if_onnx
from trtrun.onnx.sniff import HEAD_BYTES
from trtrun.profiles import Profile, Shape, TensorInfo
from trtrun.runtime.model import load_model
from trtrun.shapes.planning import choose_profiles

_VERSION_BYTES = slice(24, 28)
_LIBRARIES = {b"ftrt": "TensorRT", b"vtrt": "TensorRT-RTX"}


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype
    shape: Optional[Shape]  # None: not even the rank is declared
    dim_names: Tuple[str, ...]
    is_shape_tensor: bool
    depends_on_data: Optional[bool]  # None: a plan does not say


class Description(NamedTuple):
    kind: str  # "onnx" or "plan"
    size: int
    facts: Dict[str, Any]
    metadata: Dict[str, Any]
    inputs: Tuple[Tensor, ...] = ()
    outputs: Tuple[Tensor, ...] = ()
    profiles: Sequence[Profile] = ()  # a model's are those it gets when none are given
    advice: Optional[str] = None  # why it gets none
    failure: Optional[str] = None  # why a plan cannot be loaded here


def describe(path: str, **load_options: Any) -> Description:
    model = read_if_onnx(path)
    return _describe_model(model) if model else _describe_plan(path, load_options)


def _describe_model(model: Model) -> Description:
    def tensor(info: TensorInfo) -> Tensor:
        name, dtype, shape = info
        flags = name in model.shape_inputs, name in model.late_outputs
        if name in model.unranked:
            return Tensor(name, dtype, None, (), *flags)
        return Tensor(name, dtype, shape, model.dim_names[name], *flags)

    facts = {
        "opset": model.opset,
        "producer": model.producer,
        "nodes": len(model.nodes),
        "operators": sorted(model.operators),
        "external_weights": list(map(str, model.external_files)),
    }
    inputs, outputs = tuple(map(tensor, model.inputs)), tuple(map(tensor, model.outputs))
    found = Description("onnx", len(model.data), facts, model.metadata, inputs, outputs)
    try:
        return found._replace(profiles=choose_profiles(model))
    except ShapeError as error:
        return found._replace(advice=str(error))


def _describe_plan(path: str, load_options: Dict[str, Any]) -> Description:
    head, size = read_file(path, HEAD_BYTES), os.path.getsize(os.path.expanduser(path))
    metadata, header = split_prefix(head)
    found = Description("plan", size, {"built_by": _builder_of(header)}, metadata)
    try:
        source = load_model(path, build_options=load_options)
    except Error as error:
        if not looks_like_plan(head):
            raise
        return found._replace(failure=str(error))
    plan = source.plan
    try:
        outputs = over_profiles(
            plan,
            source.outputs,
            lambda profile, at: ask_new_context(plan, plan.profiles.index(profile), profile, at),
        )
    finally:
        with plan.device.active():
            plan.close()

    def tensor(info: TensorInfo) -> Tensor:
        return Tensor(*info, ("",) * len(info.shape), info.name in plan.shape_inputs, None)

    return found._replace(
        facts={**found.facts, "loaded_by": plan.description},
        metadata=source.metadata,
        inputs=tuple(map(tensor, source.inputs)),
        outputs=tuple(tensor(o._replace(name=source.signature.shown[o.name])) for o in outputs),
        profiles=plan.profiles,
    )


def _builder_of(header: bytes) -> Optional[str]:
    """A hint only, since the header is undocumented."""
    library, version = _LIBRARIES.get(header[:4]), header[_VERSION_BYTES]
    if library and len(version) == 4 and 0 < version[0] < 50:
        return f"{library} {'.'.join(map(str, version))}"
    return None
