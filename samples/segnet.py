#!/usr/bin/env python3
"""Segment images, video or a camera.

segnet.py csi://0 --model unet.onnx --labels classes.txt
segnet.py walk.mp4 out.mp4 --network fcn-resnet18-voc
"""

import argparse
import sys

from trtrun.cli import segnet
from trtrun.cli.vision_flags import output_options, source_options
from trtrun.cli.vision_report import Report, run_sample
from trtrun.vision import SegNet, VideoOutput, VideoSource


def loop(args: argparse.Namespace, report: Report) -> None:
    source = VideoSource(args.input, **source_options(args))
    output = VideoOutput(args.output, source, **output_options(args))
    with source, output, SegNet(**segnet.network_options(args)) as net:
        if args.legend:
            segnet.save_legend(args.legend, net, source)
        for image in source:
            result = net.segment(image)
            if output.wants_frames:
                output.render(segnet.draw(result, args))
            report.segmentation(source, net, result)
            if not output.is_open:
                break


if __name__ == "__main__":
    sys.exit(run_sample(segnet, loop))
