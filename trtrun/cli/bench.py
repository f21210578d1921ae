"""Measure a model's latency, throughput, start-up time, memory and power."""

import argparse
import contextlib
import functools
import math
import os
import sys
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional

from trtrun.backends.selection import may_build_plans
from trtrun.bench import plot, report, startup
from trtrun.bench.measure import Run, Settings, measure
from trtrun.bench.peers import published
from trtrun.building.options import PRECISIONS
from trtrun.cli import model_flags, output
from trtrun.errors import Error, InputError
from trtrun.support import board, files
from trtrun.vision.zoo import networks

_REPORT_VERSION = 1
_LAYERS_SHOWN = 10


class Step(NamedTuple):
    name: str
    source: Optional[str]  # None for the published network of that name
    options: Dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    usual = Settings()
    add = parser.add_argument_group("measuring").add_argument
    add(
        "--warmUp",
        "--warm-up",
        dest="warm_up",
        type=_at_least(0, float),
        metavar="MS",
        default=usual.warm_up * 1000,
        help="untimed calls first, in ms (%(default).0f)",
    )
    add(
        "--duration",
        type=_at_least(0, float),
        metavar="SECONDS",
        default=usual.duration,
        help="time each shape for at least this long (%(default).0f)",
    )
    add(
        "--iterations",
        type=_at_least(1, int),
        metavar="N",
        default=usual.iterations,
        help="and for at least this many calls (%(default)s)",
    )
    add(
        "--batches",
        type=_list_of(_at_least(1, int)),
        default=[],
        metavar="1,2,4",
        help="time each of these batch sizes",
    )
    add(
        "--precisions",
        type=_list_of(_precision),
        default=[],
        metavar="fp32,fp16",
        help="build and time each of these",
    )
    add("--compare", action="store_true", help="add one rebound context, and no graphs")
    add("--layers", "--dumpProfile", action="store_true", help="list the slowest layers")
    add("--cold", action="store_true", help="ignore the cache, to time a first start")
    add(
        "--jetson-inference",
        nargs="*",
        metavar="NETWORK",
        help="instead of MODEL: its FCN-ResNet18 networks, beside its published figures",
    )
    output.add_json_flag(parser)
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also save a spreadsheet")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also save a .png, .svg or .pdf")
    model_flags.add_model_flags(parser)


def run(args: argparse.Namespace) -> int:
    """A sweep goes on after a failure, reports the rest, and then exits 2."""
    _check_outputs(args)
    layers = _LAYERS_SHOWN if args.layers else 0
    settings = Settings(
        args.warm_up / 1000, args.duration, args.iterations, args.batches, args.compare, layers
    )
    steps = list(_published_networks(args) if args.jetson_inference is not None else _sweep(args))
    runs: List[Run] = []
    failures: List[str] = []
    try:
        for step in steps:
            try:
                runs.append(_take(step, settings, args.cold))
            except Error as error:
                if len(steps) == 1:
                    raise
                failures.append(f"{step.name}: {error}")
                _tell(step.name, "failed")
            if len(args.precisions) > 1 and runs and not may_build_plans(runs[-1]["backend"]):
                runs[-1]["warnings"].append("The CPU runs a model as it is: no precision sweep.")
                break
    finally:  # Ctrl-C in a long sweep keeps what is done
        if runs:
            _report(args, runs, failures)
    if failures:
        raise Error("\n".join(failures))
    return 0


def _take(step: Step, settings: Settings, cold: bool) -> Run:
    source = str(networks.find_network(step.name).model) if step.source is None else step.source
    with startup.empty_caches() if cold else contextlib.ExitStack():
        result = measure(source, step.options, settings, functools.partial(_tell, step.name))
    if step.source is None:
        result.update(model=step.name, published=published.FCN_RESNET18[step.name]._asdict())
    return result


def _sweep(args: argparse.Namespace) -> Iterator[Step]:
    source, options = model_flags.source(args), model_flags.engine_options(args)
    name = os.path.basename(source)
    if not args.precisions:
        yield Step(name, source, options)
    elif "precision" in options:
        raise InputError("--precisions and a flag for one precision are both given. Keep one.")
    if "int8" in args.precisions[1:] and "calibration" not in options:  # not only minutes later
        _tell(name, "with no --calibration, int8 will fail unless the model is quantized")
    for precision in args.precisions:
        unused = {"fp32": ("calibration", "keep_fp32"), "fp16": ("calibration",), "int8": ()}
        kept = {key: value for key, value in options.items() if key not in unused[precision]}
        yield Step(f"{name} in {precision}", source, {**kept, "precision": precision})


def _published_networks(args: argparse.Namespace) -> Iterator[Step]:
    if any((args.model, args.onnx, args.load_engine, args.corner_flags, args.shape, args.profiles)):
        raise InputError("--jetson-inference brings its own models and shapes. Leave them out.")
    flags = {name: value for name, value in vars(args).items() if name != "corner_flags"}
    options = {"precision": "fp16", **model_flags.engine_options(argparse.Namespace(**flags))}
    if args.batches or args.precisions or options["precision"] != "fp16":
        raise InputError("--jetson-inference runs as its figures were taken: batch 1, in fp16.")
    for typed in args.jetson_inference or published.FCN_RESNET18:
        name = networks.full_name(typed) or typed
        if name not in published.FCN_RESNET18:
            names = ", ".join(published.FCN_RESNET18)
            raise InputError(f"there are no published figures for '{typed}', only for {names}.")
        yield Step(name, None, options)


def _check_outputs(args: argparse.Namespace) -> None:
    """Before the minutes are spent."""
    read = [args.model, args.onnx, args.load_engine, args.profiles, args.calibration]
    output.check_targets([args.csv, args.plot], read)
    if args.plot:
        plot.check(args.plot)


def _report(args: argparse.Namespace, runs: List[Run], failures: List[str]) -> None:
    jetson = board.describe()
    try:
        if args.json:
            described = jetson._asdict() if jetson else None
            output.print_json(
                {"version": _REPORT_VERSION, "board": described, "runs": runs, "failures": failures}
            )
        else:
            print(report.as_text(runs, jetson))
    finally:  # a closed pipe, as after `| head`, must not cost the files
        if args.csv:
            files.write_atomically(args.csv, report.as_csv(runs, jetson))
        if args.plot:
            files.write_atomically(args.plot, plot.draw(runs, jetson, args.plot))


def _tell(name: str, news: str) -> None:
    print(output.format_message(f"{name}: {news}"), file=sys.stderr, flush=True)


def _at_least(least: int, kind: Callable[[str], Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if least <= kind(text) < math.inf:
                return kind(text)
        what = "whole number" if kind is int else "number"
        raise argparse.ArgumentTypeError(f"'{text}' is not a {what} from {least} up")

    return read


def _precision(text: str) -> str:
    if text.lower() not in PRECISIONS:
        raise argparse.ArgumentTypeError(f"'{text}' is none of {', '.join(PRECISIONS)}")
    return text.lower()


def _list_of(read: Callable[[str], Any]) -> Callable[[str], List[Any]]:
    return lambda text: list(dict.fromkeys(read(word.strip()) for word in text.split(",")))
