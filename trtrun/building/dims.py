"""Output shapes as ONNX Runtime computes them.

They describe a model on the CPU back end, and expose a plan whose parser got a shape wrong.
"""

import contextlib
import logging
from typing import Callable, List, Mapping, Optional, Sequence, Tuple

from trtrun.backends.interface import Plan
from trtrun.backends.output_dims import Dims, ask_new_context
from trtrun.errors import BuildError, DeviceError, ModelError, ShapeError
from trtrun.onnx.edit import output_aliases, prepare_for_parser
from trtrun.onnx.model import Model
from trtrun.profiles import Profile, Range, Shape, TensorInfo, format_shape, volume
from trtrun.shapes import limits, planning
from trtrun.support import board

_log = logging.getLogger(__name__)

_CHEAP_ELEMENTS = 1 << 20
# A network's inner tensors can take this many times the memory of its inputs.
_ACTIVATION_FACTOR = 64


def open_unbuilt(model: Model, profiles: Sequence[Profile], open_onnx: Callable[..., Plan]) -> Plan:
    """Open the model on a back end that has no build, with the edits that TensorRT's gets."""
    aliases = output_aliases(model)
    return open_onnx(
        prepare_for_parser(model, profiles, inline_weights=True),
        planning.served_inputs(model.inputs, profiles),
        [info._replace(name=aliases.get(info.name, info.name)) for info in model.outputs],
        model.shape_inputs,
        model.late_outputs,
        profiles,
        sized_by_floats=bool(model.float_shape_inputs),
    )


def probe_outputs(plan: Plan) -> Tuple[TensorInfo, ...]:
    """Describe the plan's outputs, with -1 where a dim differs between the profiles' corners.

    The shapes that the file declares are often wrong, so they only settle a dim when some corner
    could not be run.
    """
    found: List[Dims] = []
    saw_all_corners = True
    for index, profile in enumerate(plan.profiles):
        is_cheap = sum(volume(r.max) for r in profile.shapes.values()) <= _CHEAP_ELEMENTS
        saw_all_corners &= is_cheap or profile.is_exact
        corners = Range._fields if is_cheap else ("min", _corner_that_fits(plan, profile))
        for corner in corners:
            try:
                found.append(ask_new_context(plan, index, profile, corner))
            except ShapeError:
                saw_all_corners = False

    def describe(info: TensorInfo) -> TensorInfo:
        columns = list(zip(*(dims[info.name] for dims in found)))
        declared = info.shape if len(info.shape) == len(columns) else (-1,) * len(columns)
        shape = tuple(
            sizes[0] if len(set(sizes)) == 1 and (saw_all_corners or sizes[0] == hint) else -1
            for sizes, hint in zip(columns, declared)
        )
        return info._replace(shape=shape) if found else info

    return tuple(map(describe, plan.outputs))


def check_output_dims(
    model: Model, profiles: Sequence[Profile], parsed: Mapping[Profile, Dims], plan: Optional[Plan]
) -> None:
    """Raise `BuildError` if a new plan's output shapes differ from ONNX Runtime's.

    `profiles` are the plan's, with their repeats. `parsed` has the shapes that TensorRT's parser
    gave at each profile's opt. `plan` is None if there is no GPU to load it on.
    """
    from trtrun.backends.cpu_child import ChildPlan  # here, to keep a cached start short

    distinct = list(dict.fromkeys(profiles))
    try:
        reference = open_unbuilt(model, distinct, ChildPlan)
    except (DeviceError, ModelError, MemoryError) as error:
        _log.info("The plan's output dims are not checked: %s", error)
        _compare_with_declared(model, parsed[distinct[0]])
        return
    with contextlib.closing(reference):
        for profile in distinct:
            corner = _corner_that_fits(reference, profile)
            try:
                if not _fits_in_memory(reference, profile, corner):
                    raise MemoryError("the CPU may lack the memory to run it.")
                expected = ask_new_context(reference, 0, profile, corner)
            except (ShapeError, MemoryError) as error:
                _log.info("The plan's output dims at %s are not checked: %s", profile, error)
                continue
            known = parsed[profile] if corner == "opt" else {}
            _compare(model, profile, corner, known, expected)
            parser_knows_all = all(
                -1 not in known.get(name, (-1,)) or name in model.late_outputs for name in expected
            )
            if plan is not None and not (plan.compiles_kernels and parser_knows_all):
                index = min(profiles.index(profile), len(plan.profiles) - 1)  # static: just one
                got = _dims_of_new_plan(model, plan, index, profile, corner)
                _compare(model, profile, corner, got, expected)


def _fits_in_memory(plan: Plan, profile: Profile, corner: str) -> bool:
    """Whether the CPU has the memory to run this corner. If not, Linux may kill the process."""
    return (
        _ACTIVATION_FACTOR * limits.input_bytes(plan.inputs, profile, corner)
        <= board.available_memory()
    )


def _corner_that_fits(plan: Plan, profile: Profile) -> str:
    return "opt" if _fits_in_memory(plan, profile, "opt") else "min"


def _compare_with_declared(model: Model, parsed: Dims) -> None:
    """Warn if a static model's parsed output shapes differ from the file's, which may be stale."""
    if any(-1 in info.shape for info in model.inputs):
        return
    for name, _, declared in model.outputs:
        if name not in model.unranked and _differ(parsed.get(name, declared), declared):
            _log.warning(
                "TensorRT gives output '%s' of %s the shape %s, but the file declares %s. One of "
                "the two is wrong: run `trtrun verify` where ONNX Runtime is installed.",
                name,
                model.label,
                format_shape(parsed[name]),
                format_shape(declared),
            )


def _dims_of_new_plan(model: Model, plan: Plan, index: int, profile: Profile, corner: str) -> Dims:
    try:
        return ask_new_context(plan, index, profile, corner)
    except ShapeError as error:
        raise BuildError(
            f"the plan built from {model.label} cannot run the {corner} shapes of {profile}, "
            f"which ONNX Runtime can: {error}"
        ) from None


def _differ(first: Shape, second: Shape) -> bool:
    pairs = zip(first, second)
    return len(first) != len(second) or any(a != b and -1 not in (a, b) for a, b in pairs)


def _compare(model: Model, profile: Profile, corner: str, got: Dims, expected: Dims) -> None:
    for name, shape in got.items():
        wanted = expected.get(name, shape)
        if _differ(shape, wanted):
            ranges = profile.shapes.items()
            at = ", ".join(f"{n}:{format_shape(getattr(r, corner))}" for n, r in ranges)
            raise BuildError(
                f"TensorRT gives output '{name}' of {model.label} the shape {format_shape(shape)} "
                f"at {at}, but the ONNX graph computes {format_shape(wanted)}. Its parser has "
                "misread the model, so the plan was not kept. Fold the model's constants "
                "(onnxsim does), export it with another opset, or use a newer TensorRT."
            )
