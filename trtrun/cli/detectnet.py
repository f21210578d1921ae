"""Detect objects in images, video or a camera."""

import argparse
import functools
from typing import Any, Dict

from trtrun.cli import vision_flags
from trtrun.cli.vision_camera import Camera
from trtrun.errors import InputError
from trtrun.support.terminal import as_typed
from trtrun.vision import DetectNet
from trtrun.vision.detection.detectnet import MAX_CANDIDATES, overlay_parts
from trtrun.vision.detection.recognition import DECODERS
from trtrun.vision.zoo.networks import DETECTOR_NAMES

prepare_argv = vision_flags.prepare_argv


def add_network_arguments(parser: argparse.ArgumentParser) -> None:
    add = vision_flags.add_network_flags(parser, DETECTOR_NAMES)
    add("--colors", "--class-colors", metavar="FILE", help="R G B or R G B A per line")
    add("--threshold", "--confidence", type=float, help="the least score to report (0.5)")
    add("--nms-iou", type=float, metavar="IOU", help="suppress boxes that overlap more than this")
    add("--max-candidates", type=int, metavar="N", help=f"into suppression ({MAX_CANDIDATES})")
    add("--decoder", metavar="NAME", help=f"{', '.join(DECODERS)} (default: recognised)")
    add("--anchors", type=vision_flags.numbers, metavar="W,H,...", help="a YOLOv2 grid's, in cells")
    add("--output-cvg", type=as_typed, metavar="NAME", help="an SSD's output of scores")
    add("--output-bbox", type=as_typed, metavar="NAME", help="an SSD's output of boxes")
    add(
        "--overlay",
        type=_overlay,
        default="box,labels,conf",
        help="any of box, lines, labels and conf, or none (box,labels,conf)",
    )
    add("--alpha", type=vision_flags.alpha, default=120, help="the boxes', 0 to 255 (120)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    vision_flags.add_video_flags(parser)
    add_network_arguments(parser)


def network_options(args: argparse.Namespace) -> Dict[str, Any]:
    names = [name for name in (args.output_cvg, args.output_bbox) if name is not None]
    plain = ("colors", "threshold", "nms_iou", "max_candidates", "decoder", "anchors")
    return vision_flags.network_options(
        args,
        DETECTOR_NAMES,
        output_names=(names + (args.output_blob or [])) or None,
        **{name: getattr(args, name) for name in plain},
    )


def run(args: argparse.Namespace) -> int:
    with Camera(args) as camera, DetectNet(**network_options(args)) as net:
        draw = functools.partial(net.overlay, show=args.overlay, alpha=args.alpha)
        return camera.run(net, net.detect, draw)


def _overlay(text: str) -> str:
    try:
        overlay_parts(text)
    except InputError:
        message = f"'{text}' is not a list of box, lines, labels and conf, or none"
        raise argparse.ArgumentTypeError(message) from None
    return text
