"""The flags that say which shapes to serve: trtrun's own, and trtexec's."""

import argparse
import logging
from typing import Any, Dict, List, Optional, Sequence, Tuple

from trtrun.errors import InputError, ShapeError
from trtrun.onnx.model import Model, read_if_onnx
from trtrun.profiles import Profile, Range, Shape
from trtrun.shapes.grammar import UNNAMED, expand_wildcards, parse_spec
from trtrun.shapes.profile_checks import sole_input
from trtrun.shapes.profile_file import read_profiles
from trtrun.support.terminal import as_typed

_log = logging.getLogger(__name__)

Ranges = Dict[str, Range]

# trtexec's rule for a corner that is left out: the first of these that is given.
_FALLBACKS = {
    "--minShapes": ("--minShapes", "--optShapes", "--maxShapes"),
    "--optShapes": ("--optShapes", "--maxShapes", "--minShapes"),
    "--maxShapes": ("--maxShapes", "--optShapes", "--minShapes"),
}


class _KeepOrder(argparse.Action):
    """`--profile=N` owns the flags that follow it, so they all go to one list."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        setattr(namespace, self.dest, [*getattr(namespace, self.dest), (flag, value)])


def add_shape_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("shapes")
    group.add_argument(
        "--shape",
        "--shapes",
        action="append",
        default=[],
        type=as_typed,
        metavar="SPEC",
        help="a shape, data:1x3x224x224, or a range, data:1..8x3x224x224; repeat it for more",
    )
    group.add_argument("--profiles", metavar="FILE", help="read profiles from a profile file")
    in_order: Dict[str, Any] = {"action": _KeepOrder, "dest": "corner_flags", "default": []}
    for flag, meaning in zip(_FALLBACKS, ("least", "most usual", "greatest")):
        text = f"the {meaning} shapes of a range, as in trtexec"
        group.add_argument(flag, type=as_typed, metavar="SPEC", help=text, **in_order)
    group.add_argument(
        "--profile",
        type=int,
        metavar="N",
        help="put the --minShapes, --optShapes and --maxShapes that follow in profile N",
        **in_order,
    )


def shape_options(args: argparse.Namespace, source: str) -> Dict[str, Any]:
    """The `shapes=` and `profiles=` that the flags ask for."""
    specs = [parse_spec(text) for text in args.shape]
    groups = _group_corners(args.corner_flags)
    names = {name for spec in specs + [s for g in groups for s in g.values()] for name in spec}
    needs_model = any(name == UNNAMED or "*" in name for name in names)
    model = read_if_onnx(source) if needs_model else None

    shapes: List[Any] = []
    profiles = read_profiles(args.profiles) if args.profiles is not None else []
    for spec in _join_inputs([_resolve_names(spec, model) for spec in specs]):
        if all(corners.min == corners.opt == corners.max for corners in spec.values()):
            entry = {name: corners.min for name, corners in spec.items()}
            shapes.append(entry.get(UNNAMED, entry))
        else:
            profiles.append(Profile(spec))
    for group in groups:
        profiles.append(_fill_corners({f: _resolve_names(s, model) for f, s in group.items()}))
    return {key: value for key, value in (("shapes", shapes), ("profiles", profiles)) if value}


def _resolve_names(spec: Ranges, model: Optional[Model]) -> Ranges:
    if model is None:
        return spec
    if UNNAMED in spec:
        return {sole_input(model.inputs, model.shape_inputs): spec[UNNAMED]}
    return expand_wildcards(spec, [info.name for info in model.inputs])


def _join_inputs(specs: Sequence[Ranges]) -> List[Ranges]:
    """Flags in a row that name different inputs make one shape; a repeated name starts the next."""
    joined: List[Ranges] = []
    for spec in specs:
        if joined and UNNAMED not in {**joined[-1], **spec} and not set(joined[-1]) & set(spec):
            joined[-1].update(spec)
        else:
            joined.append(dict(spec))
    return joined


def _group_corners(flags: Sequence[Tuple[str, Any]]) -> List[Dict[str, Ranges]]:
    """Each profile's {flag: shapes}, in the order of their numbers."""
    groups: Dict[int, Dict[str, Ranges]] = {}
    number = 0
    for flag, value in flags:
        if flag == "--profile":
            number = value
            if number in groups:
                raise InputError(
                    f"profile {number} is given twice. Put --profile=N before each profile's "
                    "shape flags, numbered from 0."
                )
            groups[number] = {}
        elif flag in groups.setdefault(number, {}):
            raise InputError(
                f"{flag} is given twice for one profile. Separate inputs with commas, and put "
                "--profile=0, --profile=1 and so on before the flags of each profile."
            )
        else:
            groups[number][flag] = parse_spec(value)
    for number in range(len(groups)):
        if not groups.get(number):
            raise InputError(
                f"profile {number} has no shapes. Number the profiles from 0 with no gap, each "
                "--profile=N followed by its --minShapes, --optShapes and --maxShapes."
            )
    return [groups[number] for number in sorted(groups)]


def _fill_corners(group: Dict[str, Ranges]) -> Profile:
    given: Dict[str, Dict[str, Shape]] = {}
    for flag, spec in group.items():
        for name, corners in spec.items():
            if not corners.min == corners.opt == corners.max:
                raise ShapeError(f"{flag} takes single shapes. Give a range to --shape instead.")
            given.setdefault(name, {})[flag] = corners.min
    ranges: Dict[str, List[Shape]] = {name: [] for name in given}
    for name, shapes in given.items():
        for flag, choices in _FALLBACKS.items():
            chosen = next(choice for choice in choices if choice in shapes)
            if chosen != flag:
                _log.warning("%s leaves out input '%s', so it is as in %s.", flag, name, chosen)
            ranges[name].append(shapes[chosen])
    return Profile(ranges)
