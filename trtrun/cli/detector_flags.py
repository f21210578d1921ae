"""The flags that detectnet and posenet share, and what --decoder and --tracking set up."""

import argparse
import functools
import importlib
import os
import runpy
import sys
from typing import Any, Callable, Dict, List

from trtrun.cli import vision_flags
from trtrun.errors import InputError
from trtrun.support.terminal import as_typed
from trtrun.vision import Detection, DetectNet, Tracker, VideoSource
from trtrun.vision.detection import overlay, recognition
from trtrun.vision.detection.detectnet import MAX_CANDIDATES

_USUAL_RATE, _HIGHEST_RATE = 30, 1000  # some containers give their clock's rate for the frames'
_PARTS = "box, lines, masks, links, keypoints, labels and conf, or none"


def add_detector_flags(add: Callable[..., Any], wants_poses: bool) -> None:
    names = ", ".join(family.name for family in recognition.families(wants_poses))
    usual = "by the model's family" if wants_poses else "0.5"
    add("--colors", "--class-colors", metavar="FILE", help="R G B or R G B A per line")
    add("--threshold", "--confidence", type=float, help=f"the least score to report ({usual})")
    add(
        "--classes",
        action="append",
        type=as_typed,
        metavar="A,B,...",
        help="the labels or ids to report (all)",
    )
    add("--nms-iou", type=float, metavar="IOU", help="suppress boxes that overlap more than this")
    add("--max-candidates", type=int, metavar="N", help=f"into suppression ({MAX_CANDIDATES})")
    add(
        "--decoder",
        metavar="NAME",
        help=f"{names}; or your own, as MODULE:FUNCTION or FILE.py:FUNCTION (default: recognised)",
    )
    words = overlay.POSENET_WORDS if wants_poses else overlay.DETECTNET_WORDS
    shown = "links,keypoints" if wants_poses else "box,labels,conf"
    add(
        "--overlay",
        type=functools.partial(_overlay, words),
        default=shown,
        help=f"any of {_PARTS} ({shown})",
    )
    add("--alpha", type=vision_flags.alpha, default=120, help="of boxes and masks, 0 to 255 (120)")


def add_tracking_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("tracking").add_argument(
        "--tracking",
        action="store_true",
        help="give each object an id that it keeps. A track starts at 0.1 above --threshold, and "
        "weaker boxes carry it on",
    )


def detector_options(args: argparse.Namespace) -> Dict[str, Any]:
    """The keyword arguments that these flags give a DetectNet or a PoseNet."""
    plain = ("colors", "threshold", "nms_iou", "max_candidates")
    decoder, classes = args.decoder, None
    if args.classes:
        classes = [
            word.strip() for text in args.classes for word in text.split(",") if word.strip()
        ]
    return {
        **{name: getattr(args, name) for name in plain},
        "decoder": _load_function(decoder) if decoder and ":" in decoder else decoder,
        "classes": classes,
    }


def detector(
    args: argparse.Namespace, net: DetectNet, source: VideoSource
) -> Callable[[Any], List[Detection]]:
    """Return `net.detect`, or with --tracking a function that also tracks what it finds.

    Tracking takes over `net`'s threshold, and lowers that so that weak boxes reach it too.
    """
    if not args.tracking:
        return net.detect
    tracker = Tracker(min(source.rate or _USUAL_RATE, _HIGHEST_RATE), threshold=net.threshold)
    net.threshold = min(net.threshold, Tracker.DETECTOR_THRESHOLD)
    return lambda image: tracker.update(net.detect(image))


def _load_function(text: str) -> Callable[..., Any]:
    place, _, name = text.rpartition(":")
    # An installed command lacks the current folder on its path, and a file may import its siblings.
    sys.path.append(os.path.abspath(os.path.dirname(os.path.expanduser(place))))
    try:
        if place.endswith(".py"):
            members = runpy.run_path(os.path.expanduser(place))
        else:
            members = vars(importlib.import_module(place))
    except Exception as error:  # the user's own code runs here
        raise InputError(
            f"--decoder is '{text}', but '{place}' cannot be loaded: {error!r}."
        ) from None
    if not callable(members.get(name)):
        raise InputError(f"--decoder is '{text}', but '{place}' has no function '{name}'.")
    return members[name]


def _overlay(words: overlay.Words, text: str) -> str:
    try:
        overlay.overlay_parts(text, words)
    except InputError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of {_PARTS}") from None
    return text
