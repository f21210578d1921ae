#!/usr/bin/env python3
"""Estimate depth in images, video or a camera.

depthnet.py csi://0 --model depth_anything_v2_small/model.onnx --size 364x644
depthnet.py walk.mp4 out.mp4 --model depth.onnx --mean 0 --std 255 --visualize depth
"""

import argparse
import sys

from trtrun.cli import depthnet
from trtrun.cli.vision_report import Report
from trtrun.cli.vision_setup import run_with_flags
from trtrun.vision import DepthNet, VideoOutput, VideoSource


def main(args: argparse.Namespace, report: Report) -> None:
    source = VideoSource(args.input, **args.source_options)
    output = VideoOutput(args.output, source, **args.output_options)
    with source, output, DepthNet(**depthnet.network_options(args)) as net:
        for frame, depth in net.stream(source):  # depth.values has a number for each pixel
            if output.wants_frames:
                picture = depthnet.draw(frame, depth, args)  # the image, depth.picture() or both
                output.render(picture, report.title(net))
            report.print(frame.name, net, depth, frame.time)
            if not output.is_open:  # the user closed the window
                break


if __name__ == "__main__":
    sys.exit(run_with_flags(depthnet, main))
