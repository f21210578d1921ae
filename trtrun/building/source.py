"""Turning what a user passes, an ONNX model or a ready plan, into a loaded `Plan`."""

import contextlib
import logging
import os
from typing import Any, Dict, List, Mapping, Optional, Tuple

from trtrun.backends.interface import Plan
from trtrun.backends.selection import TENSORRT, choose_backend, choose_device, may_build_plans
from trtrun.backends.tensorrt import loading
from trtrun.building import dims
from trtrun.building.options import BuildOptions, read_build_options, read_options
from trtrun.building.plan_outline import read_outline
from trtrun.building.plans import close_plan, load_plan, obtain_plan
from trtrun.building.recipe import Recipe
from trtrun.errors import DeviceError, InputError, ModelError, PlanError, ShapeError
from trtrun.onnx.edit import output_aliases
from trtrun.onnx.model import Model, read_file, read_model
from trtrun.onnx.settings_files import PREFIX
from trtrun.onnx.sniff import HEAD_BYTES, identify, is_onnx
from trtrun.profiles import Profile, TensorInfo
from trtrun.shapes import limits, planning

_log = logging.getLogger(__name__)

Tensors = Tuple[TensorInfo, ...]

_OPTIONS_FOR_LOADING = ("plugins", "dla_core")
_PLAN_SUFFIXES = (".engine", ".plan", ".trt")


def read_plan(source: Any) -> Tuple[str, Optional[bytes]]:
    """Return a name for `source` in messages, and its bytes if it is a plan; None if ONNX."""
    if isinstance(source, Model):
        return source.label, None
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


def read_onnx(
    source: Any, shapes: Any, profiles: Any, max_batch: Any, given: Mapping[str, Any]
) -> Tuple[Model, List[Profile], BuildOptions]:
    """Return the model, the profiles to build, and the build options, all checked."""
    options = read_build_options(given)
    model = source if isinstance(source, Model) else read_model(source)
    chosen = planning.choose_profiles(model, shapes, profiles, max_batch)
    limits.check_memory(model.inputs, chosen)
    return model, chosen, options


def open_onnx(
    model: Model,
    profiles: List[Profile],
    streams: int,
    backend: str,
    options: BuildOptions,
    given: Mapping[str, Any],
    quick: bool,
) -> Tuple[Plan, Tensors, str, Tuple[str, ...]]:
    """Return the model's plan, its outputs, its precision, and the nodes that were kept in fp32."""
    profiles = planning.profiles_to_build(model, profiles, quick)
    chosen = choose_backend(backend)
    if chosen.open_onnx:
        unmet = [f"{name}=" for name in given if name != "precision"]
        unmet += [f"precision='{options.precision}'"] if options.precision != "fp32" else []
        if unmet:
            message = "The %s back end runs the model as it is, without %s"
            _log.warning(message, chosen.title, ", ".join(unmet))
        unbuilt = dims.open_unbuilt(model, profiles, chosen.open_onnx)
        return unbuilt, dims.probe_outputs(unbuilt), "fp32", ()
    with Recipe(model, profiles, streams, options, chosen.open_device(), quick) as recipe:
        _, plan = obtain_plan(recipe)
    assert plan
    return plan, plan.outputs, options.precision, recipe.kept


def served_tensors(
    model: Model, profiles: List[Profile], outputs: Tensors
) -> Tuple[Tensors, Tensors]:
    """Return the model's inputs and outputs in its own order and types, with the plan's shapes.

    A plan may lack an unused input, narrow a type, or put its `outputs` in another order.
    """
    return planning.served_inputs(model.inputs, profiles), _served_outputs(model, outputs)


def refuse_build_options(label: str, options: Mapping[str, Any]) -> None:
    names = [n for n, v in options.items() if v is not None and n not in _OPTIONS_FOR_LOADING]
    if names:
        raise InputError(
            f"{label} is a plan that is already built, so {', '.join(n + '=' for n in names)} "
            "cannot change it. Pass the ONNX model instead, or rebuild the plan: "
            "trtrun build MODEL.onnx -o MODEL.engine"
        )


def open_plan(
    source: Any, label: str, data: bytes, shapes: Any, backend: str, given: Mapping[str, Any]
) -> Tuple[Plan, Tuple[Profile, ...], Dict[str, Any], Optional[Model]]:
    """Load a ready plan. Returns it, its declared shapes, and its model's metadata and outline."""
    options = read_options(given)
    way_out = "Only the ONNX model that it was built from can run on the CPU."
    if not may_build_plans(backend):
        raise PlanError(f"{label} is a TensorRT plan, but backend is {backend!r}. {way_out}")
    try:
        device = choose_device(TENSORRT.name if backend == "auto" else backend)
    except DeviceError as error:
        raise DeviceError(f"{label} is a TensorRT plan, and {error} {way_out}") from None
    metadata, data = loading.split_prefix(data)
    plan = load_plan(data, device, label, options)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(close_plan, plan)
        declared = [_served_entry(label, plan, entry) for entry in planning.list_entries(shapes)]
        path = label if isinstance(source, (str, os.PathLike)) else None
        outline = read_outline(label, path, data, loading.name_of(plan))
        if outline is not None:
            _check_outline(label, plan, outline)
            own = {k: v for k, v in outline.metadata.items() if not k.startswith(PREFIX)}
            metadata = {**own, **metadata}
        on_failure.pop_all()
    exact = [profile for profile in plan.profiles if profile.is_exact]
    return plan, tuple(dict.fromkeys(declared + exact)), metadata, outline


def plan_tensors(plan: Plan, outline: Optional[Model]) -> Tuple[Tensors, Tensors, Tensors]:
    """Return a ready plan's inputs, its outputs, and those again under their public names.

    With an outline, they have the model's own order and types.
    """
    if outline is None:
        return plan.inputs, plan.outputs, plan.outputs
    shapes = {info.name: info.shape for info in plan.inputs}
    inputs = tuple(i._replace(shape=shapes[i.name]) for i in outline.inputs if i.name in shapes)
    return inputs, _served_outputs(outline, plan.outputs), outline.outputs


def _served_outputs(model: Model, outputs: Tensors) -> Tensors:
    aliases = output_aliases(model)
    shapes = {info.name: info.shape for info in outputs}
    names = [aliases.get(info.name, info.name) for info in model.outputs]
    return tuple(TensorInfo(n, o.dtype, shapes[n]) for n, o in zip(names, model.outputs))


def _check_outline(label: str, plan: Plan, outline: Model) -> None:
    aliases = output_aliases(outline)
    known = {info.name for info in outline.inputs}
    outputs = {aliases.get(info.name, info.name) for info in outline.outputs}
    if outputs != {i.name for i in plan.outputs} or any(i.name not in known for i in plan.inputs):
        raise PlanError(
            f"{label} describes other inputs or outputs than it has, so it is damaged. Rebuild it: "
            "trtrun build MODEL.onnx -o MODEL.engine"
        )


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
