"""Show what is installed, name each known trap with its fix, and test the GPU."""

import argparse

from trtrun.cli import output
from trtrun.doctor import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--self-test", action="store_true", help="build a tiny model and check each feature on it"
    )
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    findings = report.make(args.self_test)
    if args.json:
        output.print_json(findings.as_dict())
    else:
        print(findings)
    return 0 if findings.ok else 1
