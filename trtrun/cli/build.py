"""trtrun build: an ONNX model to a TensorRT plan, a profile file, or both."""

import argparse
import logging

from trtrun.building.build import build
from trtrun.cli import model_flags, output
from trtrun.cli.shape_flags import add_shape_flags
from trtrun.onnx.model import read_model
from trtrun.shapes.planning import choose_profiles, profiles_to_build
from trtrun.shapes.profile_file import encode_profile, write_profiles
from trtrun.support.tables import format_table
from trtrun.support.units import format_bytes

_log = logging.getLogger(__name__)

_SHAPE_OPTIONS = ("shapes", "profiles", "max_batch")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_flags.add_source_flags(parser)
    parser.add_argument(
        "-o",
        "--output",
        "--saveEngine",
        metavar="FILE",
        help="the plan to write; without it, the plan goes to the cache only",
    )
    parser.add_argument(
        "--save-profiles", metavar="FILE", help="write the profiles; without -o, build nothing"
    )
    # Pasted trtexec lines often carry these, which ask for what this command does anyway.
    parser.add_argument(
        "--skipInference", "--buildOnly", action="store_true", help=argparse.SUPPRESS
    )
    output.add_json_flag(parser)
    add_shape_flags(parser)
    model_flags.add_build_flags(parser)


def run(args: argparse.Namespace) -> int:
    path = model_flags.source(args)
    options = model_flags.engine_options(args)
    model = read_model(path)
    sources = [path, *model.external_files, args.calibration, *(args.plugins or ())]
    output.check_targets([args.output, args.save_profiles], sources)
    output.check_targets([args.output], [args.profiles])
    profiles = choose_profiles(
        model, options.get("shapes"), options.get("profiles"), options.get("max_batch")
    )
    built = profiles_to_build(model, profiles, options.get("quick", False))
    del model  # the builder needs the memory

    size = None
    if args.output is not None or args.save_profiles is None:
        size = len(build(path, args.output, **options))
    elif options.keys() - _SHAPE_OPTIONS:
        _log.warning(
            "A profile file holds only shapes, and without -o nothing is built, so this has no "
            "effect: %s. Give it again where the file is used.",
            ", ".join(sorted(options.keys() - _SHAPE_OPTIONS)),
        )
    if args.save_profiles is not None:
        write_profiles(args.save_profiles, profiles)
    profiles = profiles if size is None else built

    if args.json:
        report = {"model": path, "plan": args.output, "bytes": size}
        encoded = list(map(encode_profile, profiles))
        output.print_json({**report, "profile_file": args.save_profiles, "profiles": encoded})
        return 0
    print("\n".join(["profiles", *format_table(output.profile_rows(profiles))]))
    if args.save_profiles is not None:
        print(f"Wrote {args.save_profiles}.")
    if size is not None and args.output is not None:
        print(f"Wrote {args.output} ({format_bytes(size)}).")
    elif size is not None:
        print(f"Built the plan ({format_bytes(size)}). Add -o FILE to keep it outside the cache.")
    return 0
