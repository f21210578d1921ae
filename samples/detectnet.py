#!/usr/bin/env python3
"""Detect objects in images, video or a camera.

detectnet.py csi://0 --model yolo.onnx --labels labels.txt
detectnet.py walk.mp4 out.mp4 --network yolox-nano
"""

import argparse
import sys

from trtrun.cli import detectnet
from trtrun.cli.vision_flags import output_options, source_options
from trtrun.cli.vision_report import Report, run_sample
from trtrun.vision import DetectNet, VideoOutput, VideoSource


def loop(args: argparse.Namespace, report: Report) -> None:
    source = VideoSource(args.input, **source_options(args))
    output = VideoOutput(args.output, source, **output_options(args))
    with source, output, DetectNet(**detectnet.network_options(args)) as net:
        for image in source:
            detections = net.detect(image)
            if output.wants_frames:
                output.render(net.overlay(image, detections, args.overlay, args.alpha))
            report.detections(source, net, detections)
            if not output.is_open:
                break


if __name__ == "__main__":
    sys.exit(run_sample(detectnet, loop))
