"""What an Engine is made from: an ONNX model or a ready plan, told apart by content."""

import contextlib
import logging
import os
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from trtrun.backends.interface import Plan
from trtrun.backends.selection import choose_device
from trtrun.backends.tensorrt import loading
from trtrun.building import dims
from trtrun.building.options import given_options, read_build_options, read_options
from trtrun.building.plans import close_plan, load_plan, obtain_plan
from trtrun.building.recipe import Recipe
from trtrun.errors import DeviceError, InputError, ModelError, PlanError, ShapeError
from trtrun.onnx.edit import output_aliases
from trtrun.onnx.model import Model, read_file, read_model
from trtrun.onnx.sniff import HEAD_BYTES, identify, is_onnx
from trtrun.profiles import Profile, TensorInfo
from trtrun.shapes import limits, planning

_log = logging.getLogger(__name__)

_OPTIONS_FOR_LOADING = ("plugins", "dla_core")
_PLAN_SUFFIXES = (".engine", ".plan", ".trt")


class Source(NamedTuple):
    plan: Plan
    label: str
    inputs: Tuple[TensorInfo, ...]  # as the user sees them; the plan may lack an unused one
    outputs: Tuple[TensorInfo, ...]
    common: Tuple[Profile, ...]
    metadata: Dict[str, Any]
    model: Optional[Model]
    precision: Optional[str]
    keep_fp32: Tuple[str, ...] = ()  # node names


def open_source(
    source: Any,
    *,
    shapes: Any = None,
    profiles: Any = None,
    max_batch: Any = None,
    backend: str = "auto",
    streams: int = 1,
    build_options: Optional[Mapping[str, Any]] = None,
    other_options: Sequence[str] = (),
) -> Source:
    given = given_options(build_options or {}, other_options)
    label, plan = read_plan(source)
    if plan is not None:
        _refuse_build_options(label, {"profiles": profiles, "max_batch": max_batch, **given})
        return _open_plan(label, plan, shapes, backend, given)

    options = read_build_options(given)
    model = read_model(source)
    chosen = planning.choose_profiles(model, shapes, profiles, max_batch)
    limits.check_memory(model.inputs, chosen)
    device = choose_device(backend)
    if device is None:
        unmet = [f"{name}=" for name in given if name != "precision"]
        unmet += [f"precision='{options.precision}'"] if options.precision != "fp32" else []
        if unmet:
            _log.warning("The CPU back end runs the model as it is, without %s", ", ".join(unmet))
        on_cpu = dims.open_cpu_plan(model, chosen)
        return _describe(model, chosen, on_cpu, dims.cpu_outputs(on_cpu), "fp32")
    with Recipe(model, chosen, streams, options, device) as recipe:
        _, loaded = obtain_plan(recipe)
    assert loaded
    return _describe(model, chosen, loaded, loaded.outputs, options.precision)._replace(
        keep_fp32=recipe.kept
    )


def read_plan(source: Any) -> Tuple[str, Optional[bytes]]:
    """A name for `source` in messages, and its bytes if it is a plan. None if it is ONNX."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        data = bytes(source)
        if is_onnx(data):
            return "the model", None
        label = "the plan" if loading.looks_like_plan(data) else "the source"
    elif isinstance(source, (str, os.PathLike)):
        label = os.fsdecode(source)
        data = read_file(label, HEAD_BYTES)
        if is_onnx(data):
            return label, None
    else:
        raise ModelError(
            f"the source is a {type(source).__name__}, but it takes the path or the bytes of an "
            "ONNX model or a TensorRT plan."
        )
    if not loading.looks_like_plan(data):
        kind = identify(data)
        is_named_as_plan = label.lower().endswith(_PLAN_SUFFIXES)
        way_out = " Rebuild it: trtrun build MODEL.onnx -o MODEL.engine" if is_named_as_plan else ""
        raise (PlanError if is_named_as_plan else ModelError)(
            f"{label} is neither an ONNX model nor a TensorRT plan"
            + (f": it is {kind}." if kind else ".")
            + way_out
        )
    return label, read_file(label) if isinstance(source, (str, os.PathLike)) else data


def _describe(
    model: Model,
    profiles: List[Profile],
    plan: Plan,
    bound: Tuple[TensorInfo, ...],
    precision: str,
) -> Source:
    aliases = output_aliases(model)
    shapes = {info.name: info.shape for info in bound}
    names = [aliases.get(info.name, info.name) for info in model.outputs]
    return Source(
        plan=plan,
        label=model.label,
        inputs=planning.served_inputs(model.inputs, profiles),
        outputs=tuple(TensorInfo(n, o.dtype, shapes[n]) for n, o in zip(names, model.outputs)),
        common=tuple(profile for profile in profiles if profile.is_exact),
        metadata=dict(model.metadata),
        model=model.without_data(),
        precision=precision,
    )


def _refuse_build_options(label: str, options: Mapping[str, Any]) -> None:
    names = [n for n, v in options.items() if v is not None and n not in _OPTIONS_FOR_LOADING]
    if names:
        raise InputError(
            f"{label} is a plan that is already built, so {', '.join(n + '=' for n in names)} "
            "cannot change it. Pass the ONNX model instead, or rebuild the plan: "
            "trtrun build MODEL.onnx -o MODEL.engine"
        )


def _open_plan(
    label: str, data: bytes, shapes: Any, backend: str, given: Mapping[str, Any]
) -> Source:
    options = read_options(given)
    way_out = "Only the ONNX model that it was built from can run on the CPU."
    if backend == "cpu":
        raise PlanError(f"{label} is a TensorRT plan, but backend is 'cpu'. {way_out}")
    try:
        device = choose_device("tensorrt" if backend == "auto" else backend)
    except DeviceError as error:
        raise DeviceError(f"{label} is a TensorRT plan, and {error} {way_out}") from None
    assert device
    metadata, data = loading.split_prefix(data)
    plan = load_plan(data, device, label, options)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(close_plan, plan)
        declared = [_served_entry(label, plan, entry) for entry in planning.list_entries(shapes)]
        on_failure.pop_all()
    exact = [profile for profile in plan.profiles if profile.is_exact]
    common = tuple(dict.fromkeys(declared + exact))
    return Source(plan, label, plan.inputs, plan.outputs, common, metadata, None, None)


def _served_entry(label: str, plan: Plan, entry: Any) -> Profile:
    served = "; ".join(map(str, dict.fromkeys(plan.profiles)))
    way_out = f"{label} serves {served}. For other shapes, rebuild it: trtrun build MODEL.onnx"
    try:
        wanted = planning.complete_entry(plan.inputs, plan.shape_inputs, entry)
    except ShapeError as error:
        raise ShapeError(f"{error}\n{way_out} --shape ... -o MODEL.engine") from None
    for profile in plan.profiles:
        pairs = ((profile.shapes, wanted.shapes), (profile.values, wanted.values))
        if all(have[name].holds(r.opt) for have, want in pairs for name, r in want.items()):
            return wanted
    raise ShapeError(f"shapes= asks for {wanted}, but {way_out} --shape ... -o MODEL.engine")
