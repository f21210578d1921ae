"""`LoadedModel`: a plan, and the facts about it that every call needs."""

import shlex
from typing import Any, Dict, Mapping, NamedTuple, Optional, Sequence, Tuple

from trtrun.backends.interface import Plan
from trtrun.building import source as sources
from trtrun.building.options import given_options
from trtrun.onnx.model import Model
from trtrun.profiles import Profile, TensorInfo
from trtrun.runtime.dispatch import Dispatcher
from trtrun.runtime.signature import Signature
from trtrun.shapes.grammar import format_spec


class LoadedModel(NamedTuple):
    """Nothing here changes after opening. The Runtime closes `plan`, after all its contexts."""

    plan: Plan
    signature: Signature
    dispatcher: Dispatcher
    label: str  # its name in messages
    common: Tuple[Profile, ...]  # the declared shapes, as exact profiles
    metadata: Dict[str, Any]
    # The next three fields are known only for an ONNX model.
    model: Optional[Model] = None  # the ONNX graph, without its weights
    precision: Optional[str] = None
    keep_fp32: Tuple[str, ...] = ()  # node names
    outline: Optional[Model] = None  # only for a ready plan that trtrun built: see onnx/outline.py

    @property
    def inputs(self) -> Tuple[TensorInfo, ...]:
        return self.signature.inputs

    @property
    def outputs(self) -> Tuple[TensorInfo, ...]:
        return self.signature.outputs

    def build_command(self) -> str:
        """Return the command that builds a plan with these profiles and the declared shapes."""
        profiles = dict.fromkeys([*self.common, *self.dispatcher.profiles])
        specs = (format_spec({**p.shapes, **p.values}) for p in profiles)
        flags = [f"--shape {shlex.quote(spec)}" for spec in specs]
        return " ".join(["trtrun build MODEL.onnx -o MODEL.engine", *flags])


def load_model(
    source: Any,
    *,
    shapes: Any = None,
    profiles: Any = None,
    max_batch: Any = None,
    quick: bool = False,
    backend: str = "auto",
    streams: int = 1,
    build_options: Optional[Mapping[str, Any]] = None,
    other_options: Sequence[str] = (),
) -> LoadedModel:
    """Open a plan or an ONNX model, given as a path, as bytes or as a parsed `Model`.

    The arguments are `Engine`'s. `other_options` are names to suggest for a misspelt option.
    """
    given = given_options(build_options or {}, other_options)
    label, data = sources.read_plan(source)
    if data is not None:
        shaping = {"profiles": profiles, "max_batch": max_batch, "quick": quick or None}
        sources.refuse_build_options(label, {**shaping, **given})
        plan, common, metadata, outline = sources.open_plan(
            source, label, data, shapes, backend, given
        )
        signature = Signature(plan, *sources.plan_tensors(plan, outline))
        dispatcher = Dispatcher(signature, plan.profiles, ())
        return LoadedModel(plan, signature, dispatcher, label, common, metadata, outline=outline)
    model, chosen, options = sources.read_onnx(source, shapes, profiles, max_batch, given)
    plan, outputs, precision, kept = sources.open_onnx(
        model, chosen, streams, backend, options, given, quick
    )
    signature = Signature(plan, *sources.served_tensors(model, chosen, outputs), model.outputs)
    dispatcher = Dispatcher(signature, plan.profiles, model.inputs)
    common = tuple(profile for profile in chosen if profile.is_exact)
    graph, metadata = model.without_data(), dict(model.metadata)
    return LoadedModel(plan, signature, dispatcher, label, common, metadata, graph, precision, kept)
