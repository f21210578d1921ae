#!/usr/bin/env python3
"""Find poses in images, video or a camera.

posenet.py csi://0 --model yolo11n-pose.onnx --tracking
posenet.py walk.mp4 out.mp4 --model movenet.onnx
"""

import argparse
import sys

from trtrun.cli import detector_flags, posenet
from trtrun.cli.vision_report import Report
from trtrun.cli.vision_setup import run_with_flags
from trtrun.vision import PoseNet, VideoOutput, VideoSource


def main(args: argparse.Namespace, report: Report) -> None:
    source = VideoSource(args.input, **args.source_options)
    output = VideoOutput(args.output, source, **args.output_options)
    with source, output, PoseNet(**posenet.network_options(args)) as net:
        detect = detector_flags.detector(args, net, source)  # net.detect, or --tracking around it
        for frame, found in net.stream(source, detect):  # frame.image is the RGB picture
            # Each detection has keypoints: x, y and score, named by net.keypoint_names
            if output.wants_frames:
                picture = net.overlay(frame, found, args.overlay, args.alpha)
                output.render(picture, report.title(net))
            report.print(frame.name, net, found, frame.time)
            if not output.is_open:  # the user closed the window
                break


if __name__ == "__main__":
    sys.exit(run_with_flags(posenet, main))
