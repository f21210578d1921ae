#!/usr/bin/env python3
"""Detect objects in images, video or a camera.

detectnet.py csi://0 --model yolo.onnx --labels labels.txt
detectnet.py walk.mp4 out.mp4 --network yolox-nano
"""

import argparse
import sys
from functools import partial

from trtrun.cli import detectnet
from trtrun.cli.vision_camera import Camera, run_sample
from trtrun.vision import DetectNet


def run(args: argparse.Namespace) -> None:
    with Camera(args) as camera, DetectNet(**detectnet.network_options(args)) as net:
        for image in camera:
            found = net.detect(image)  # each has a label, a score, and left, top, right and bottom
            camera.show(net, found, partial(net.overlay, image, found, args.overlay, args.alpha))


if __name__ == "__main__":
    sys.exit(run_sample(detectnet, run))
