"""The flags that the vision commands share, in jetson-inference's spellings."""

import argparse
import os
import re
from pathlib import Path
from typing import Any, Callable, Dict, List, Sequence, Set, Tuple

from trtrun.cli import model_flags
from trtrun.cli.output import add_json_flag
from trtrun.errors import InputError
from trtrun.media.orientation import FLIPS
from trtrun.media.video_recording import CODECS
from trtrun.support.terminal import as_typed
from trtrun.vision.input.conventions import RESIZE_MODES
from trtrun.vision.input.preprocessing import Preprocessing
from trtrun.vision.zoo import networks

LOG_LEVELS = {
    "silent": 100, "error": 40, "warning": 30, "success": 20, "info": 20, "verbose": 20, "debug": 10
}  # fmt: skip

# Flags that go to the constructor under their own names.
_PLAIN_OPTIONS = ("labels", *Preprocessing._fields, "sizes", "profiles")

# jetson-inference's flags that cannot change the result here. Each gets a warning.
IGNORED_FLAGS = {
    "--batch-size": "frames run one at a time",
    "--input-codec": "the codec is found from the stream",
    "--input-decoder": "a Jetson's hardware decoder is used where it can be",
    "--num-buffers": "a live source keeps only its newest frame",
    "--output-encoder": "a Jetson's hardware encoder is used where there is one",
}

# Those that ask for something that is missing here. To ignore one would hide that.
_REFUSALS = {
    "--clustering": "boxes are suppressed, not merged: use --nms-iou",
    "--input-save": "the input is not recorded. Put a tee in a gst://PIPELINE",
    "--mean-pixel": "use --mean and --std",
    "--output-save": "give the file as OUTPUT; the window opens beside it",
    "--prototxt": "Caffe models cannot be loaded. Export the model to ONNX",
    "--smoothing": "each frame is classified on its own",
    **dict.fromkeys(("--ssl-cert", "--ssl-key", "--stun-server"), "there is no WebRTC"),
    **dict.fromkeys(
        ("--tracker", "--tracker-min-frames", "--tracker-drop-frames", "--tracker-overlap"),
        "--tracking is ByteTrack, whose one setting is --threshold",
    ),
}  # fmt: skip


def add_network_flags(parser: argparse.ArgumentParser, names: Sequence[str]) -> Callable[..., Any]:
    """Gives the group's `add_argument`, for the flags of one kind of network."""
    add = parser.add_argument_group("network").add_argument
    add("--model", metavar="FILE", help="an ONNX file, or a plan")
    named = f"or one of {', '.join(names)} (default: the first)" if names else argparse.SUPPRESS
    add("--network", metavar="NAME", help=named)
    add("--labels", "--class-labels", metavar="FILE", help="a name per line, YAML, JSON or .pbtxt")
    add("--mean", type=numbers, metavar="M[,M,M]", help="to subtract, on the 0..255 scale")
    add("--std", type=numbers, metavar="S[,S,S]", help="to divide by, on the 0..255 scale")
    add("--channels", type=str.lower, choices=("rgb", "bgr"), help="the order that the model wants")
    add("--resize", type=str.lower, choices=RESIZE_MODES)
    add("--letterbox", type=str.lower, choices=("top-left", "center"), help="where the frame goes")
    add("--pad", type=numbers, metavar="P[,P,P]", help="the value around a letterboxed frame")
    add("--crop", type=float, metavar="SHARE", help="of the shorter side, kept by a centre crop")
    add(
        "--size",
        dest="sizes",
        action="append",
        type=_size,
        metavar="HEIGHTxWIDTH",
        help="an input size for a dynamic model; repeat it, and each frame gets the best fit",
    )
    add("--profiles", metavar="FILE", help="a profile file")
    add("--input-blob", "--input-name", type=as_typed, metavar="NAME", help="the input tensor")
    add(
        "--output-blob",
        "--output-name",
        action="append",
        type=as_typed,
        metavar="NAME",
        help="an output tensor to use; repeat it for more",
    )
    model_flags.add_engine_flags(parser)
    return add


def add_video_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        nargs="?",
        default="",
        help="an image, a folder, a quoted glob, a video file, /dev/videoN, csi://N, rtsp://... or "
        "gst://PIPELINE (default: the first camera)",
    )
    parser.add_argument(
        "output",
        nargs="?",
        default="",
        help="an image, numbered images (out_%%i.jpg), a folder, a video file, http://HOST:PORT, "
        "rtsp://HOST:PORT/NAME, rtp://HOST:PORT or gst://PIPELINE",
    )
    parser.add_argument("surplus", nargs="*", help=argparse.SUPPRESS)
    add = parser.add_argument_group("video").add_argument
    add("--camera", metavar="INPUT", help="the input, as older tutorials give it")
    add("--input-width", "--width", type=int, metavar="PIXELS")
    add("--input-height", "--height", type=int, metavar="PIXELS")
    add("--input-rate", "--framerate", type=float, metavar="FPS")
    add("--input-flip", "--flip-method", default="none", metavar="HOW", help=", ".join(FLIPS))
    add("--input-loop", "--loop", type=int, default=0, metavar="N", help="replays; -1 for ever")
    add("--input-latency", "--input-rtsp-latency", type=int, metavar="MS", help="RTSP's buffer")
    add("--input-timeout", type=float, default=10, metavar="SECONDS", help="for a frame (10)")
    add("--input-reconnect", action="store_true", help="reopen a camera that stops, for ever")
    add("--output-codec", type=str.lower, choices=list(CODECS))
    add("--bitrate", type=int, metavar="BITS", help="per second, under GStreamer (4000000)")
    add("--headless", "--no-display", action="store_true", help="open no window")
    add("--overwrite", action="store_true", help="replace any file at OUTPUT")
    for flag in IGNORED_FLAGS:
        add(flag, dest=flag, help=argparse.SUPPRESS)
    add_json_flag(parser)
    add = parser.add_argument_group("reporting").add_argument
    add("--profile", action="store_true", help="print the time of each stage")
    add("--log-level", type=str.lower, choices=list(LOG_LEVELS))
    add("--debug", dest="log_level", action="store_const", const="debug", help="log everything")
    add("--log-file", metavar="FILE", help="append the log to FILE too")


def prepare_argv(parser: argparse.ArgumentParser, argv: List[str]) -> List[str]:
    """As in jetson-inference, a flag may be in any case, and have _ for -."""
    known = {_plain(flag): flag for flag in parser._option_string_actions}
    words = []
    for word in argv:
        flag, equals, value = word.partition("=")
        plain = _plain(flag)
        if plain in _REFUSALS:
            parser.error(f"jetson-inference's {flag} is not supported: {_REFUSALS[plain]}.")
        if plain == "--profile" and equals:
            parser.error("--profile prints times and takes no value. A file goes to --profiles.")
        words.append(known.get(plain, flag) + equals + value)
    return words


def network_options(args: argparse.Namespace, names: Sequence[str], **own: Any) -> Dict[str, Any]:
    """Keyword arguments for a network's constructor. Flags override a named network's options."""
    if args.model is not None and args.network is not None:
        raise InputError("both --model and --network are given. Give one.")
    if args.model == "":
        raise InputError("--model is empty, but it takes an ONNX file or a plan.")
    given = {
        **{name: getattr(args, name) for name in _PLAIN_OPTIONS},
        "input_name": args.input_blob,
        "output_names": args.output_blob,
        **model_flags.engine_options(args),
        **own,
    }
    name = next(iter(names), "") if args.network is None else args.network
    if args.model is not None or os.path.splitext(name)[1]:  # --network may be a file too
        model, options = networks.Network(Path(args.model or name), {})
    else:
        model, options = networks.find_network(_one_of(name, names))
    return {"model": model, **options, **{k: v for k, v in given.items() if v is not None}}


def numbers(text: str) -> List[float]:
    try:
        return [float(word) for word in re.split(r"[,;\s]+", text.strip("[]() "))]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not numbers with commas between") from None


def alpha(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d*)?", text) or not (float(text) == 0 or 1 <= float(text) <= 255):
        raise argparse.ArgumentTypeError(f"'{text}' is not an opacity from 0 to 255")
    return float(text)


def views(choices: Tuple[str, str], text: str) -> Set[str]:
    """The value of --visualize: either or both of `choices`."""
    chosen = set(re.split(r"\s*[,|]\s*", text.lower()))
    if not chosen <= set(choices):
        raise argparse.ArgumentTypeError("'{0}' is not {1}, {2} or {1},{2}".format(text, *choices))
    return chosen


def _size(text: str) -> Tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?:[xX,](\d+))?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not HEIGHTxWIDTH, such as 256x512")
    return int(match.group(1)), int(match.group(2) or match.group(1))


def _one_of(name: str, names: Sequence[str]) -> str:
    known = networks.full_name(name)
    if known is not None and known in names:
        return known
    if not names:
        raise InputError("this command has no named networks. Give --model FILE.")
    raise InputError(
        f"--network is '{name}', but this command takes {', '.join(names)}, or --model FILE. "
        "jetson-inference's Caffe, UFF and TAO networks have no ONNX file."
    )


def _plain(flag: str) -> str:
    return flag.lower().replace("_", "-") if flag.startswith("--") else flag
