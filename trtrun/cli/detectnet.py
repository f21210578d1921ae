"""Detect objects in images, video or a camera."""

import argparse
import functools
from typing import Any, Dict

from trtrun.cli import detector_flags, vision_flags
from trtrun.cli.vision_camera import Camera
from trtrun.support.terminal import as_typed
from trtrun.vision import DetectNet
from trtrun.vision.zoo.networks import DETECTOR_NAMES

prepare_argv = vision_flags.prepare_argv


def add_network_arguments(parser: argparse.ArgumentParser) -> None:
    add = vision_flags.add_network_flags(parser, DETECTOR_NAMES)
    detector_flags.add_detector_flags(add, wants_poses=False)
    add("--anchors", type=vision_flags.numbers, metavar="W,H,...", help="a YOLOv2 grid's, in cells")
    add("--output-cvg", type=as_typed, metavar="NAME", help="an SSD's output of scores")
    add("--output-bbox", type=as_typed, metavar="NAME", help="an SSD's output of boxes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    vision_flags.add_video_flags(parser)
    add_network_arguments(parser)
    detector_flags.add_tracking_flag(parser)


def network_options(args: argparse.Namespace) -> Dict[str, Any]:
    names = [name for name in (args.output_cvg, args.output_bbox) if name is not None]
    return vision_flags.network_options(
        args,
        DETECTOR_NAMES,
        output_names=(names + (args.output_blob or [])) or None,
        anchors=args.anchors,
        **detector_flags.detector_options(args),
    )


def run(args: argparse.Namespace) -> int:
    with Camera(args) as camera, DetectNet(**network_options(args)) as net:
        draw = functools.partial(net.overlay, show=args.overlay, alpha=args.alpha)
        return camera.stream(net, detector_flags.detector(args, net, camera.source), draw)
