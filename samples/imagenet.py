#!/usr/bin/env python3
"""Classify images, video or a camera.

imagenet.py csi://0 --model classifier.onnx --labels labels.txt
imagenet.py "photos/*.jpg" out/ --network resnet-18 --topK 3
"""

import argparse
import sys

from trtrun.cli import imagenet
from trtrun.cli.vision_report import Report
from trtrun.cli.vision_setup import run_with_flags
from trtrun.vision import ImageNet, VideoOutput, VideoSource


def main(args: argparse.Namespace, report: Report) -> None:
    source = VideoSource(args.input, **args.source_options)
    output = VideoOutput(args.output, source, **args.output_options)
    with source, output, ImageNet(**imagenet.network_options(args)) as net:
        for image in source:
            ranked = net.classify(image, top=args.top or len(net.labels))  # the likeliest first
            best = [prediction for prediction in ranked if prediction.score >= args.threshold]
            if output.wants_frames:
                picture = net.overlay(image, best)
                output.render(picture, report.title(net))
            report.print(source.frame_name, net, best)
            if not output.is_open:  # the user closed the window
                break


if __name__ == "__main__":
    sys.exit(run_with_flags(imagenet, main))
