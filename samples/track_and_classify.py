#!/usr/bin/env python3
"""A whole app: detect objects, track them, and ask a second network what kind each one is.

track_and_classify.py csi://0 --network yolox-nano --classifier cars/model.onnx
track_and_classify.py walk.mp4 out.mp4 --model yolo11n.onnx --classifier vests.onnx
"""

import argparse
import sys

from trtrun.cli import detectnet, vision_flags
from trtrun.cli.vision_flags import prepare_argv  # noqa: F401 (run_with_flags looks for it)
from trtrun.cli.vision_report import Report
from trtrun.cli.vision_setup import run_with_flags
from trtrun.vision import DetectNet, ImageNet, Tracker, VideoOutput, VideoSource


def add_arguments(parser: argparse.ArgumentParser) -> None:
    vision_flags.add_video_flags(parser)
    detectnet.add_network_arguments(parser)
    add = parser.add_argument_group("classifier").add_argument
    add("--classifier", required=True, metavar="FILE", help="an ONNX file, or a plan")
    add("--classifier-labels", metavar="FILE")
    add("--classifier-mean", type=vision_flags.numbers, metavar="M[,M,M]")
    add("--classifier-std", type=vision_flags.numbers, metavar="S[,S,S]")
    add("--classifier-batch", type=int, metavar="N", help="crops at once, if its batch is dynamic")


def open_classifier(args: argparse.Namespace) -> ImageNet:
    return ImageNet(
        args.classifier,
        args.classifier_labels,
        mean=args.classifier_mean,
        std=args.classifier_std,
        max_batch=args.classifier_batch,
        backend=args.backend or "auto",
    )


def main(args: argparse.Namespace, report: Report) -> None:
    source = VideoSource(args.input, **args.source_options)
    output = VideoOutput(args.output, source, **args.output_options)
    options = detectnet.network_options(args)
    with source, output, DetectNet(**options) as detector, open_classifier(args) as classifier:
        tracker = Tracker(source.rate, threshold=detector.threshold)
        detector.threshold = Tracker.DETECTOR_THRESHOLD  # weak boxes carry a half-hidden object
        classifier.warmup()  # binds a context for each number of crops
        for frame, detections in detector.stream(source):
            tracked = tracker.update(detections)
            kinds = classifier.classify(frame, top=1, boxes=tracked)
            named = [
                found._replace(label=f"{found.label}: {best[0].label}") if best else found
                for found, best in zip(tracked, kinds)
            ]
            if output.wants_frames:
                picture = detector.overlay(frame, named, args.overlay, args.alpha)
                output.render(picture, report.title(detector))
            report.print(frame.name, detector, named, frame.time)
            if not output.is_open:  # the user closed the window
                break


if __name__ == "__main__":
    sys.exit(run_with_flags(sys.modules[__name__], main))
