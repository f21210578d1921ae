#!/usr/bin/env python3
"""Classify images, video or a camera.

imagenet.py csi://0 --model classifier.onnx --labels labels.txt
imagenet.py "photos/*.jpg" out/ --network resnet-18 --topK 3
"""

import argparse
import sys

from trtrun.cli import imagenet
from trtrun.cli.vision_flags import output_options, source_options
from trtrun.cli.vision_report import Report, run_sample
from trtrun.vision import ImageNet, VideoOutput, VideoSource


def loop(args: argparse.Namespace, report: Report) -> None:
    source = VideoSource(args.input, **source_options(args))
    output = VideoOutput(args.output, source, **output_options(args))
    with source, output, ImageNet(**imagenet.network_options(args)) as net:
        for image in source:
            best = net.classify(image, top=args.top or len(net.labels))
            best = [prediction for prediction in best if prediction.score >= args.threshold]
            if output.wants_frames:
                output.render(net.overlay(image, best))
            report.predictions(source, net, best)
            if not output.is_open:
                break


if __name__ == "__main__":
    sys.exit(run_sample(imagenet, loop))
