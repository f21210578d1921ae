"""Estimate depth in images, video or a camera."""

import argparse
import functools
from typing import Any, Dict

import numpy as np

from trtrun.cli import vision_flags
from trtrun.cli.vision_camera import Camera
from trtrun.errors import InputError
from trtrun.vision import Depth, DepthNet
from trtrun.vision.zoo.networks import DEPTH_NAMES

prepare_argv = vision_flags.prepare_argv


def add_network_arguments(parser: argparse.ArgumentParser) -> Any:
    add = vision_flags.add_network_flags(parser, DEPTH_NAMES)
    add(
        "--limits",
        type=vision_flags.numbers,
        metavar="BLACK,YELLOW",
        help="the values at the ends of the colours (each frame's least and largest)",
    )
    return add


def add_arguments(parser: argparse.ArgumentParser) -> None:
    vision_flags.add_video_flags(parser)
    add = add_network_arguments(parser)
    views = functools.partial(vision_flags.views, ("input", "depth"))
    add("--visualize", type=views, default="input,depth", help="input, depth or both (both)")


def network_options(args: argparse.Namespace) -> Dict[str, Any]:
    if args.limits is not None and (len(args.limits) != 2 or not np.isfinite(args.limits).all()):
        raise InputError(f"--limits is {args.limits}, but it takes two numbers, such as 0,10.")
    return vision_flags.network_options(args, DEPTH_NAMES)


def draw(image: Any, depth: Depth, args: argparse.Namespace) -> np.ndarray:
    """The image or frame, its depth, or as in jetson-inference both side by side."""
    pictures = [np.asarray(image)] if "input" in args.visualize else []
    return np.hstack(pictures + ([depth.picture(args.limits)] if "depth" in args.visualize else []))


def run(args: argparse.Namespace) -> int:
    with Camera(args) as camera, DepthNet(**network_options(args)) as net:
        return camera.stream(net, net.estimate, functools.partial(draw, args=args))
