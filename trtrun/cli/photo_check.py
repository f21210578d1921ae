"""The vision commands' --verify: compare the network with ONNX Runtime on photos or a video."""

import argparse
from types import ModuleType, SimpleNamespace
from typing import Any

from trtrun import vision
from trtrun.cli.verify import add_tolerance_flag, print_report
from trtrun.cli.vision_setup import apply_flags
from trtrun.errors import InputError


def with_verify(command: ModuleType, name: str) -> Any:
    """Return a vision command with --verify. Its `name` is its network's class in lower case."""
    network = {known.lower(): getattr(vision, known) for known in vision.__all__}[name]

    def add_arguments(parser: argparse.ArgumentParser) -> None:
        command.add_arguments(parser)
        group = parser.add_argument_group("verifying")
        group.add_argument(
            "--verify",
            nargs="?",
            const="",
            metavar="PHOTOS",
            help="only compare the network with ONNX Runtime, on this folder or video, or on INPUT",
        )
        group.add_argument("--reference", metavar="ONNX", help="the model that a plan is from")
        add_tolerance_flag(group)

    def run(args: argparse.Namespace) -> int:
        if args.verify is None:
            if args.reference is not None or args.tolerance is not None:
                raise InputError("--reference and --tolerance serve --verify. Add that.")
            return command.run(args)
        if bool(args.verify) == bool(args.input) or args.output:
            raise InputError("--verify takes one folder of photos or one video, and no OUTPUT.")
        with apply_flags(args), network(**command.network_options(args)) as net:
            report = net.verify(args.verify or args.input, args.reference, tolerance=args.tolerance)
        return print_report(report, args.json)

    return SimpleNamespace(add_arguments=add_arguments, prepare_argv=command.prepare_argv, run=run)
