"""Classify images, video or a camera."""

import argparse
from typing import Any, Dict

from trtrun.cli import vision_flags
from trtrun.cli.vision_flags import output_options, source_options
from trtrun.cli.vision_report import Report, run_loop
from trtrun.demo import resnet
from trtrun.vision import ImageNet, VideoOutput, VideoSource
from trtrun.vision.networks import Network
from trtrun.vision.options import number_between

prepare_argv = vision_flags.prepare_argv

_NAMES = ("resnet-18",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    vision_flags.add_video_flags(parser)
    add = vision_flags.add_network_flags(parser, _NAMES)
    add("--topK", "--top-k", "--top", dest="top", type=int, default=1, help="0 for all (1)")
    add("--threshold", type=float, default=0.01, help="the least score to report (0.01)")
    add("--softmax", action="store_const", const=True, help="the output is logits")
    add("--no-softmax", dest="softmax", action="store_const", const=False, help="it is scores")


def network_options(args: argparse.Namespace) -> Dict[str, Any]:
    number_between(args.threshold, "--threshold", 0, 1)
    number_between(args.top, "--topK", 0, 10**6)
    return vision_flags.network_options(args, _NAMES, _find_resnet, softmax=args.softmax)


def run(args: argparse.Namespace) -> int:
    return run_loop(_loop, args)


def _loop(args: argparse.Namespace, report: Report) -> None:
    source = VideoSource(args.input, **source_options(args))
    output = VideoOutput(args.output, source, **output_options(args))
    with source, output, ImageNet(**network_options(args)) as net:
        for image in source:
            best = net.classify(image, top=args.top or len(net.labels))
            best = [prediction for prediction in best if prediction.score >= args.threshold]
            if output.wants_frames:
                output.render(net.overlay(image, best))
            report.predictions(source, net, best)
            if not output.is_open:
                break


def _find_resnet(_name: str) -> Network:
    return Network(resnet.fetch_model(), {"labels": resnet.fetch_labels(), "sizes": [(224, 224)]})
