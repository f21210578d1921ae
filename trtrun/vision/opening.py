"""Opening a network's Engine, with a context for each shape that its calls will have."""

import os
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

from trtrun.backends.selection import may_build_plans
from trtrun.engine import Engine, source_of
from trtrun.errors import BuildError, InputError, ModelError
from trtrun.onnx.model import Model, read_if_onnx, read_model
from trtrun.onnx.sniff import is_onnx
from trtrun.profiles import Profile, Shape, TensorInfo
from trtrun.runtime.plan_copies import most_reloads
from trtrun.shapes import planning
from trtrun.support import board
from trtrun.vision.input import conventions, hugging_face
from trtrun.vision.input.hugging_face import Export
from trtrun.vision.input.preprocessing import Size
from trtrun.vision.input.sizes import Inputs, Sizes, read_sizes, shapes_for_onnx, with_channels

SortInputs = Callable[[Sequence[TensorInfo]], Inputs]

_USUAL_STRIDE = 32
_OWN_BUDGETS = ("max_contexts", "memory_limit")  # with these, no contexts are added unasked


def open_engine(
    source: Any, sizes: Any, sort: SortInputs, varies_batch: bool, options: Dict[str, Any]
) -> Tuple[Engine, Sizes, Export]:
    """With `varies_batch`, batches run only at the sizes of `Sizes.batch_steps`, each declared."""
    wanted = read_sizes(sizes)
    if wanted and options.get("shapes") is not None:
        raise InputError("sizes= and shapes= say the same thing. Pass only one of them.")
    steps = varies_batch and all(options.get(name) is None for name in _OWN_BUDGETS)
    model = _read_if_onnx(source)
    if model is None:
        engine = Engine(source, **options)
    else:
        export = hugging_face.read_export(source, model.inputs, None)
        inputs = sort(with_channels(model, export.channels))
        engine = _open_onnx(model, inputs, wanted, export, steps, dict(options))
    try:
        inputs = sort(engine.inputs)
        chosen = _sizes(inputs, wanted, engine.profiles, source_of(engine).common)
        if model is None:
            export = hugging_face.read_export(source, engine.inputs, source_of(engine).outline)
    except BaseException:
        engine.close()
        raise
    if model is None and options.get("shapes") is None:
        shapes = _shapes_for_plan(engine, inputs, chosen, steps, options.get("streams", 1))
        if any(entry[inputs.image.name] not in _declared(engine, inputs) for entry in shapes):
            # Only now is the plan's layout known, and only declared shapes keep their contexts.
            engine.close()
            engine = Engine(source, **{**options, "shapes": shapes})
    for size in chosen.all if steps else ():
        counts = [x[0] for x in _declared(engine, inputs) if inputs.image.size(x) == size]
        if chosen.batch_steps(size)[-1] in counts:
            chosen.batch_only_at(size, counts)
    return engine, chosen, export


def _read_if_onnx(source: Any) -> Optional[Model]:
    if isinstance(source, (str, os.PathLike)):
        return read_if_onnx(os.fsdecode(source))
    if isinstance(source, (bytes, bytearray, memoryview)) and is_onnx(bytes(source)):
        return read_model(source)
    return None


def _declared(engine: Engine, inputs: Inputs) -> List[Shape]:
    return [profile.shapes[inputs.image.name].opt for profile in source_of(engine).common]


def _sizes(
    inputs: Inputs, wanted: List[Size], profiles: Sequence[Profile], common: Sequence[Profile]
) -> Sizes:
    """The wanted sizes, or else those of the common shapes, or else each range's `opt`."""
    image = inputs.image
    usual = [image.size(profile.shapes[image.name].opt) for profile in common or profiles]
    return Sizes(image, wanted or usual, [profile.shapes[image.name] for profile in profiles])


def _open_onnx(
    model: Model,
    inputs: Inputs,
    wanted: List[Size],
    export: Export,
    steps: bool,
    options: Dict[str, Any],
) -> Engine:
    if options.get("precision") is None:
        options.pop("precision", None)
        if board.is_jetson() and may_build_plans(options.get("backend")):
            options["precision"] = "fp16"
    if wanted or all(options.get(name) is None for name in ("shapes", "profiles")):
        stated = export.size or conventions.size_from_metadata(model.metadata)
        options["shapes"] = shapes_for_onnx(model, inputs, wanted, stated) or None
    if steps:
        _declare_batch_steps(model, inputs, wanted, options)
    try:
        return Engine(model, **options)
    except (ModelError, BuildError) as error:
        odd = [size for size in wanted if size[0] % _USUAL_STRIDE or size[1] % _USUAL_STRIDE]
        if not odd:
            raise
        rounded = tuple(-(-side // _USUAL_STRIDE) * _USUAL_STRIDE for side in odd[0])
        raise type(error)(
            f"{error}\nsizes holds {odd[0]}, and many networks take only multiples of "
            f"{_USUAL_STRIDE}, such as {rounded}."
        ) from error


def _declare_batch_steps(
    model: Model, inputs: Inputs, wanted: List[Size], options: Dict[str, Any]
) -> None:
    """Add the steps to the Engine's `options`, if its profiles will hold more than one."""
    shapes = options["shapes"] = planning.list_entries(options.get("shapes"))
    ranges = options["profiles"] = planning.list_profiles(options.get("profiles"))
    profiles = planning.choose_profiles(model, shapes, ranges, options.get("max_batch"))
    exact = [profile for profile in profiles if profile.is_exact]
    sizes = _sizes(inputs, wanted, profiles, exact)
    steps = [inputs.shapes(n, size) for size in sizes.all for n in sizes.batch_steps(size)]
    if len(steps) > len(sizes.all):
        options["shapes"] = exact + steps


def _shapes_for_plan(
    engine: Engine, inputs: Inputs, sizes: Sizes, steps: bool, streams: int
) -> List[Dict[str, Shape]]:
    """One image at each size, and with `steps` as many of those as can have a context."""
    plan, name, declared = source_of(engine).plan, inputs.image.name, _declared(engine, inputs)
    reloads = most_reloads(plan, streams) // len(sizes.all)
    entries = []
    for size in sizes.all:
        single, *larger = (inputs.shapes(count, size) for count in sizes.batch_steps(size))
        larger = [entry for entry in larger if steps and entry[name] not in declared]
        if larger and not plan.shares_profiles:
            copies = sum(profile.shapes[name].holds(larger[-1][name]) for profile in plan.profiles)
            # One copy of a range serves the spare context.
            free = copies // streams - 1 - (single[name] not in declared)
            # Too few steps would pad a small batch to the largest, which is slower than rebinding.
            if free > 0 or free + reloads >= len(larger):
                free = min(free + reloads, len(larger))
            larger = [larger[-1 - index * len(larger) // free] for index in range(free)]
        entries += [single, *larger]
    return entries
