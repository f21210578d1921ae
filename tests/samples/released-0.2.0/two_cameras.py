#!/usr/bin/env python3
"""Segment a landscape and a portrait camera through one Engine.

Each size keeps an execution context of its own, so going from one to the other costs nothing.

two_cameras.py csi://0 csi://1 --flip clockwise --model deeplabv3_voc.onnx --mean 128 --std 128
"""

import argparse
import sys
from typing import Any

import numpy as np

from trtrun.cli import segnet
from trtrun.cli.main import run_command
from trtrun.cli.vision_flags import prepare_argv  # noqa: F401 (run_command looks for it)
from trtrun.cli.vision_globs import guard_against_a_glob
from trtrun.cli.vision_setup import stopping_on_signals
from trtrun.vision import SegNet, VideoOutput, VideoSource

SIZES = [(288, 512), (512, 288)]  # (height, width); --size replaces them


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("landscape", help="the first camera's URI")
    parser.add_argument("portrait", help="the second camera's URI")
    parser.add_argument("output", nargs="?", default="", help="where both go, side by side")
    parser.add_argument("--flip", default="none", help="turn the second camera, such as clockwise")
    parser.add_argument("--headless", action="store_true", help="open no window")
    parser.add_argument("--overwrite", action="store_true", help="replace any file at OUTPUT")
    segnet.add_network_arguments(parser)


def run(args: argparse.Namespace) -> int:
    wide, tall = VideoSource(args.landscape), VideoSource(args.portrait, flip=args.flip)
    output = VideoOutput(args.output, [wide, tall], headless=args.headless)
    guard = guard_against_a_glob(args.portrait, args.output, args.overwrite)
    options = {"sizes": SIZES, **segnet.network_options(args)}
    with stopping_on_signals(), wide, tall, guard, output, SegNet(**options) as net:
        net.warmup()
        try:
            for frames in zip(wide.frames(), tall.frames()):
                results = net.segment(list(frames))  # each frame gets the size that fits it
                pictures = [result.overlay(args.alpha, args.filter_mode) for result in results]
                output.render(side_by_side(*pictures))
                if not output.is_open:
                    break
        finally:
            print(net.engine.stats())
    return 0


def side_by_side(*pictures: Any) -> np.ndarray:
    height = max(map(len, pictures))
    return np.hstack(
        [np.pad(p, ((0, height - len(p)), (0, 0), (0, 0)), "constant") for p in pictures]
    )


if __name__ == "__main__":
    sys.exit(run_command(sys.modules[__name__], sys.argv[1:], "two_cameras.py"))
