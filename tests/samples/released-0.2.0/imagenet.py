#!/usr/bin/env python3
"""Classify images, video or a camera.

imagenet.py csi://0 --model classifier.onnx --labels labels.txt
imagenet.py "photos/*.jpg" out/ --network resnet-18 --topK 3
"""

import argparse
import sys
from functools import partial

from trtrun.cli import imagenet
from trtrun.cli.vision_report import Report
from trtrun.cli.vision_setup import run_with_flags
from trtrun.vision import ImageNet, VideoOutput, VideoSource


def main(args: argparse.Namespace, report: Report) -> None:
    source = VideoSource(args.input, **args.source_options)
    output = VideoOutput(args.output, source, **args.output_options)
    with source, output, ImageNet(**imagenet.network_options(args)) as net:
        classify = partial(net.classify, top=args.top or len(net.labels))
        for frame, ranked in net.stream(source, classify):  # the likeliest first
            best = [prediction for prediction in ranked if prediction.score >= args.threshold]
            if output.wants_frames:
                picture = net.overlay(frame, best)
                output.render(picture, report.title(net))
            report.print(frame.name, net, best, frame.time)
            if not output.is_open:  # the user closed the window
                break


if __name__ == "__main__":
    sys.exit(run_with_flags(imagenet, main))
