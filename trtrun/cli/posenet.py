"""Find poses in images, video or a camera."""

import argparse
import functools
from typing import Any, Dict

from trtrun.cli import detector_flags, vision_flags
from trtrun.cli.vision_camera import Camera
from trtrun.support import text_files
from trtrun.vision import PoseNet
from trtrun.vision.zoo.networks import POSE_NAMES

prepare_argv = vision_flags.prepare_argv


def add_network_arguments(parser: argparse.ArgumentParser) -> None:
    add = vision_flags.add_network_flags(parser, POSE_NAMES)
    detector_flags.add_detector_flags(add, wants_poses=True)
    add("--skeleton", "--topology", metavar="FILE", help="the points and links, in trt_pose's JSON")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    vision_flags.add_video_flags(parser)
    add_network_arguments(parser)
    detector_flags.add_tracking_flag(parser)


def network_options(args: argparse.Namespace) -> Dict[str, Any]:
    own = {"skeleton": args.skeleton, **detector_flags.detector_options(args)}
    if args.labels and '"skeleton"' in text_files.read_text(args.labels, "label file"):
        own.update(skeleton=args.labels, labels=None)  # as jetson-inference takes it
    return vision_flags.network_options(args, POSE_NAMES, **own)


def run(args: argparse.Namespace) -> int:
    with Camera(args) as camera, PoseNet(**network_options(args)) as net:
        draw = functools.partial(net.overlay, show=args.overlay, alpha=args.alpha)
        return camera.stream(net, detector_flags.detector(args, net, camera.source), draw)
