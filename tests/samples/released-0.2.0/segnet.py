#!/usr/bin/env python3
"""Segment images, video or a camera.

segnet.py csi://0 --model unet.onnx --labels classes.txt
segnet.py walk.mp4 out.mp4 --network fcn-resnet18-voc
"""

import argparse
import sys

from trtrun.cli import segnet
from trtrun.cli.vision_report import Report
from trtrun.cli.vision_setup import run_with_flags
from trtrun.vision import SegNet, VideoOutput, VideoSource


def main(args: argparse.Namespace, report: Report) -> None:
    source = VideoSource(args.input, **args.source_options)
    output = VideoOutput(args.output, source, **args.output_options)
    with source, output, SegNet(**segnet.network_options(args)) as net:
        if args.legend:
            segnet.save_legend(args.legend, net, source)
        for frame, result in net.stream(source):  # result.classes has a class id for each pixel
            if output.wants_frames:
                picture = segnet.draw(result, args)  # result.overlay(), result.mask() or both
                output.render(picture, report.title(net))
            report.print(frame.name, net, result, frame.time)
            if not output.is_open:  # the user closed the window
                break


if __name__ == "__main__":
    sys.exit(run_with_flags(segnet, main))
