"""Classify a photo at several sizes in turn, with a ResNet-18 from huggingface.co."""

import argparse
from pathlib import Path

from trtrun.backends.selection import BACKENDS
from trtrun.cli import output
from trtrun.demo import photo, tour
from trtrun.media.images import load_image


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photo", nargs="?", type=Path, help="a JPEG or PNG (default: a sample)")
    parser.add_argument("--backend", choices=BACKENDS, default="auto", help="default: auto")
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    path = args.photo or photo.find_sample()
    result = tour.run(load_image(path), path, args.backend)
    if args.json:
        output.print_json(result.as_dict())
    else:
        print(result)
    return 0
