"""trtrun verify: compare an engine's outputs with ONNX Runtime's."""

import argparse
from typing import Any, Dict, List

from trtrun.building.samples import name_arrays, shapes_entry
from trtrun.building.source import read_plan
from trtrun.cli import model_flags, output
from trtrun.engine import Engine
from trtrun.errors import InputError
from trtrun.onnx.model import read_if_onnx
from trtrun.support.terminal import printable
from trtrun.verification.report import Report
from trtrun.verification.verify import verify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_flags.add_model_flags(parser)
    add = parser.add_argument
    add("reference", nargs="?", metavar="ONNX", help="the model that a plan was built from")
    add(
        "-i",
        "--input",
        action="append",
        metavar="FILE",
        help="one call's inputs, as .npy or .npz; repeat it for more calls",
    )
    add(
        "--input-range",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the range of the random floats at the profiles' corners (0 1)",
    )
    add_tolerance_flag(parser)
    output.add_json_flag(parser)


def add_tolerance_flag(parser: Any) -> None:
    text = "the relative error to allow (by precision)"
    parser.add_argument("--tolerance", type=float, help=text)


def run(args: argparse.Namespace) -> int:
    reference = _choose_files(args)
    source = model_flags.source(args)
    options = model_flags.engine_options(args)
    if args.input and not options.keys() & {"shapes", "profiles"}:
        options.update(_shapes_of_inputs(source, args.input))
    with Engine(source, **options) as engine:
        report = verify(
            engine, reference, args.input, input_range=args.input_range, tolerance=args.tolerance
        )
    return print_report(report, args.json)


def print_report(report: Report, as_json: bool) -> int:
    """Print the report, and return the exit status."""
    if as_json:
        output.print_json(report.as_dict())
    else:
        rows = tuple(
            row._replace(call=printable(row.call), output=printable(row.output))
            for row in report.comparisons
        )
        print(report._replace(comparisons=rows, notes=tuple(map(printable, report.notes))))
    return 0 if report.ok else 1


def _choose_files(args: argparse.Namespace) -> str:
    """Leave the engine's source in `args`, and return the ONNX model. Either may come first."""
    paths = [p for p in (args.model, args.reference, args.onnx, args.load_engine) if p is not None]
    if not paths:
        return model_flags.source(args)
    for path in paths:
        if str(path).lower().endswith((".npy", ".npz")):
            raise InputError(f"{path} holds inputs, which verify takes as: -i {path}")
    models = [path for path in paths if read_plan(path)[1] is None]
    if not models or len(paths) > 2:
        raise InputError(
            "verify takes an ONNX model, or a plan and the model that it was built from: "
            "trtrun verify MODEL.engine MODEL.onnx"
        )
    reference = models[-1]
    args.model = paths[-1] if paths[0] == reference else paths[0]
    args.onnx = args.load_engine = None
    return str(reference)


def _shapes_of_inputs(source: str, paths: List[str]) -> Dict[str, Any]:
    model = read_if_onnx(source)
    if model is None:
        return {}
    calls = (name_arrays(path, model.inputs, path) for path in paths)
    return {"shapes": [shapes_entry(call, model.shape_inputs) for call in calls]}
