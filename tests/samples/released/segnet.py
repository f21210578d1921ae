#!/usr/bin/env python3
"""Segment images, video or a camera.

segnet.py csi://0 --model unet.onnx --labels classes.txt
segnet.py walk.mp4 out.mp4 --network fcn-resnet18-voc
"""

import argparse
import sys
from functools import partial

from trtrun.cli import segnet
from trtrun.cli.vision_camera import Camera, run_sample
from trtrun.vision import SegNet


def run(args: argparse.Namespace) -> None:
    with Camera(args) as camera, SegNet(**segnet.network_options(args)) as net:
        if args.legend:
            segnet.save_legend(args.legend, net, camera.source)
        for image in camera:
            result = net.segment(image)  # result.classes has a class id for each pixel
            camera.show(net, result, partial(segnet.draw, result, args))


if __name__ == "__main__":
    sys.exit(run_sample(segnet, run))
