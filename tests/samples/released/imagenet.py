#!/usr/bin/env python3
"""Classify images, video or a camera.

imagenet.py csi://0 --model classifier.onnx --labels labels.txt
imagenet.py "photos/*.jpg" out/ --network resnet-18 --topK 3
"""

import argparse
import sys
from functools import partial

from trtrun.cli import imagenet
from trtrun.cli.vision_camera import Camera, run_sample
from trtrun.vision import ImageNet


def run(args: argparse.Namespace) -> None:
    with Camera(args) as camera, ImageNet(**imagenet.network_options(args)) as net:
        for image in camera:
            best = imagenet.classify(net, image, args)  # net.classify, by --topK and --threshold
            camera.show(net, best, partial(net.overlay, image, best))


if __name__ == "__main__":
    sys.exit(run_sample(imagenet, run))
