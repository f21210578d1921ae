"""trtrun tune: turn the files that `Engine.save_traffic` writes into a profile file."""

import argparse

from trtrun.cli import output
from trtrun.shapes.profile_file import encode_profile, write_profiles
from trtrun.shapes.traffic import read_traffic
from trtrun.shapes.tuning import DEFAULT_CONTEXTS, tune
from trtrun.support.tables import format_table
from trtrun.support.units import format_bytes, parse_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("traffic", nargs="+", metavar="TRAFFIC", help="files from Engine.save_traffic()")
    add("-o", "--output", "--save-profiles", metavar="FILE", help="the profile file to write")
    add(
        "--contexts",
        "--max-contexts",
        type=int,
        metavar="N",
        help=f"use at most N contexts per stream, one for each profile ({DEFAULT_CONTEXTS})",
    )
    add("--memory-limit", metavar="SIZE", help="keep each stream's within SIZE, such as 512MiB")
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    output.check_targets([args.output], args.traffic)
    limit = None if args.memory_limit is None else parse_bytes(args.memory_limit, "--memory-limit")
    traffic = read_traffic(args.traffic)
    choices = tune(traffic, args.contexts, limit)
    if args.output is not None:
        write_profiles(args.output, [choice.profile for choice in choices])

    calls = sum(choice.calls for choice in choices)
    sizes = [choice.context_bytes for choice in choices if choice.context_bytes]
    memory = traffic.shared_bytes + sum(sizes) if sizes else None
    if args.json:
        profiles = [
            {**encode_profile(profile), "exact": profile.is_exact, "calls": count, "share": share}
            for profile, count, share, _ in choices
        ]
        output.print_json(
            {"calls": calls, "profiles": profiles, "bytes": memory, "output": args.output}
        )
        return 0
    rows = [
        [*row, str(choice.calls), f"{choice.share:.1%}"]
        for row, choice in zip(output.profile_rows([c.profile for c in choices]), choices)
    ]
    print("\n".join(format_table([["profile", "kind", "shapes", "calls", "share"], *rows])))
    exact = sum(choice.share for choice in choices if choice.profile.is_exact)
    print(f"Exact profiles serve {exact:.1%} of {calls} calls.")
    if memory:
        print(f"A context for each profile needs about {format_bytes(memory)} in all.")
    print("Any shape outside these profiles will be refused, even one that was served before.")
    if args.output is None:
        print("Add -o FILE to write these profiles.")
    else:
        print(f"Wrote {args.output}. Pass it as profiles= or --profiles.")
    return 0
