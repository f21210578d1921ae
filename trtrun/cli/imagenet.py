"""Classify images, video or a camera."""

import argparse
from typing import Any, Dict, List

from trtrun.cli import vision_flags
from trtrun.cli.vision_camera import Camera
from trtrun.support.checks import check_number
from trtrun.vision import ImageNet, Prediction
from trtrun.vision.zoo.networks import CLASSIFIER_NAMES

prepare_argv = vision_flags.prepare_argv


def add_network_arguments(parser: argparse.ArgumentParser) -> None:
    add = vision_flags.add_network_flags(parser, CLASSIFIER_NAMES)
    add("--topK", "--top-k", "--top", dest="top", type=int, default=1, help="0 for all (1)")
    add("--threshold", type=float, default=0.01, help="the least score to report (0.01)")
    add("--softmax", action="store_const", const=True, help="the output is logits")
    add("--no-softmax", dest="softmax", action="store_const", const=False, help="it is scores")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    vision_flags.add_video_flags(parser)
    add_network_arguments(parser)


def network_options(args: argparse.Namespace) -> Dict[str, Any]:
    check_number(args.threshold, "--threshold", 0, 1)
    check_number(args.top, "--topK", 0, 10**6)
    return vision_flags.network_options(args, CLASSIFIER_NAMES, softmax=args.softmax)


def classify(net: ImageNet, image: Any, args: argparse.Namespace) -> List[Prediction]:
    best = net.classify(image, top=args.top or len(net.labels))
    return [prediction for prediction in best if prediction.score >= args.threshold]


def run(args: argparse.Namespace) -> int:
    with Camera(args) as camera, ImageNet(**network_options(args)) as net:
        return camera.stream(net, lambda frame: classify(net, frame, args), net.overlay)
