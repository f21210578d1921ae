"""Segment images, video or a camera."""

import argparse
import functools
from pathlib import Path
from typing import Any, Dict

import numpy as np

from trtrun.cli import vision_flags
from trtrun.cli.vision_camera import Camera
from trtrun.media.video_files import refuse_to_overwrite
from trtrun.support.terminal import as_typed
from trtrun.vision import Segmentation, SegNet, VideoSource, drawing, save_image
from trtrun.vision.zoo.networks import SEGMENTER_NAMES

prepare_argv = vision_flags.prepare_argv

_NAMES = sorted(SEGMENTER_NAMES, key=lambda name: "voc" not in name)  # jetson-inference's default
_LEGEND_ROW, _LEGEND_WIDTH = 32, 320


def add_network_arguments(parser: argparse.ArgumentParser) -> Any:
    add = vision_flags.add_network_flags(parser, _NAMES)
    add("--colors", "--class-colors", metavar="FILE", help="R G B or R G B A per line")
    add("--ignore-class", type=as_typed, default="void", metavar="LABEL", help="or its id (void)")
    add("--output-kind", type=str.lower, choices=("logits", "probabilities", "ids"))
    add("--alpha", type=vision_flags.alpha, default=150, help="the overlay's, 0 to 255 (150)")
    add("--filter-mode", type=str.lower, choices=("linear", "point"), default="linear")
    return add


def add_arguments(parser: argparse.ArgumentParser) -> None:
    vision_flags.add_video_flags(parser)
    add = add_network_arguments(parser)
    views = functools.partial(vision_flags.views, ("overlay", "mask"))
    add("--visualize", type=views, default="overlay,mask", help="overlay, mask or both (both)")
    add("--stats", action="store_true", help="print every class's count of pixels")
    add("--legend", metavar="FILE", help="save a picture of the classes' colours")


def network_options(args: argparse.Namespace) -> Dict[str, Any]:
    ignored = int(args.ignore_class) if args.ignore_class.isdecimal() else args.ignore_class or None
    return vision_flags.network_options(
        args, _NAMES, colors=args.colors, ignore_class=ignored, output_kind=args.output_kind
    )


def draw(result: Segmentation, args: argparse.Namespace) -> np.ndarray:
    """The overlay, the mask, or as in jetson-inference the overlay beside a half-size mask."""
    if "overlay" not in args.visualize:
        return result.mask(filter_mode=args.filter_mode)
    overlay = result.overlay(alpha=args.alpha, filter_mode=args.filter_mode)
    if "mask" not in args.visualize:
        return overlay
    mask = result.mask(filter_mode=args.filter_mode)[::2, ::2]
    above = (len(overlay) - len(mask)) // 2
    below = len(overlay) - len(mask) - above
    return np.hstack([overlay, np.pad(mask, ((above, below), (0, 0), (0, 0)), "constant")])


def save_legend(path: str, net: SegNet, source: VideoSource) -> None:
    refuse_to_overwrite([Path(path).expanduser()], source.files)
    legend = np.empty((_LEGEND_ROW * len(net.labels), _LEGEND_WIDTH, 3), np.uint8)
    for class_id, (label, color) in enumerate(zip(net.labels, net.colors)):
        row = legend[class_id * _LEGEND_ROW :][:_LEGEND_ROW]
        row[:] = color[:3]
        drawing.caption(row, f"{class_id} {label}", 4, 4)
    save_image(path, legend)


def run(args: argparse.Namespace) -> int:
    with Camera(args) as camera, SegNet(**network_options(args)) as net:
        if args.legend:
            save_legend(args.legend, net, camera.source)
        return camera.stream(net, net.segment, lambda _, result: draw(result, args))
