#!/usr/bin/env python3
"""Detect objects in images, video or a camera.

detectnet.py csi://0 --model yolo.onnx --labels labels.txt
detectnet.py walk.mp4 out.mp4 --network yolox-nano --classes person --tracking
"""

import argparse
import sys

from trtrun.cli import detectnet, detector_flags
from trtrun.cli.vision_report import Report
from trtrun.cli.vision_setup import run_with_flags
from trtrun.vision import DetectNet, VideoOutput, VideoSource


def main(args: argparse.Namespace, report: Report) -> None:
    source = VideoSource(args.input, **args.source_options)
    output = VideoOutput(args.output, source, **args.output_options)
    with source, output, DetectNet(**detectnet.network_options(args)) as net:
        detect = detector_flags.detector(args, net, source)  # net.detect, or --tracking around it
        for frame, found in net.stream(source, detect):  # frame.image is the RGB picture
            # Each detection has a label, a score, and left, top, right and bottom
            if output.wants_frames:
                picture = net.overlay(frame, found, args.overlay, args.alpha)
                output.render(picture, report.title(net))
            report.print(frame.name, net, found, frame.time)
            if not output.is_open:  # the user closed the window
                break


if __name__ == "__main__":
    sys.exit(run_with_flags(detectnet, main))
