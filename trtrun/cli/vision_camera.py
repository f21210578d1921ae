"""The camera loop of segnet, detectnet and imagenet, and what the flags set up around it."""

import argparse
import contextlib
import ctypes
import functools
import logging
import os
import re
import signal
import sys
import threading
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, Iterator, List, TextIO

import numpy as np

from trtrun.cli.main import run_command
from trtrun.cli.output import LogFormatter
from trtrun.cli.vision_flags import IDLE_FLAGS, LOG_LEVELS
from trtrun.cli.vision_globs import guard_against_a_glob
from trtrun.cli.vision_report import format_result
from trtrun.errors import Error, InputError
from trtrun.media.video_files import refuse_to_overwrite
from trtrun.vision import VideoOutput, VideoSource

logger = logging.getLogger(__name__)

_SOURCE_OPTIONS = ("width", "height", "rate", "flip", "loop", "latency", "timeout")
_FLAGS = {
    "output_names": "--output-blob",
    **{
        option: "--" + option.replace("_", "-")
        for option in ("anchors", "decoder", "labels", "mean", "std", "output_kind", "precision")
    },
}


class Camera:
    """The command line's VideoSource and VideoOutput. Iterate over it, inside `with`, for frames.

    They end with the input, or when the user closes the window.
    """

    def __init__(self, args: argparse.Namespace) -> None:
        if args.surplus:
            raise InputError(
                f"{2 + len(args.surplus)} files are given, but it takes one input and one output. "
                'Put a glob in quotes, as in "photos/*.jpg".'
            )
        self._args = args
        self._frames = 0

    def __enter__(self) -> "Camera":
        args = self._args
        with contextlib.ExitStack() as stack:
            stack.enter_context(_flags_named_in_errors())
            stack.enter_context(_logging(args))
            stack.enter_context(_terminate_as_ctrl_c())
            self._results = stack.enter_context(_results_stream(args.json))
            for flag, reason in IDLE_FLAGS.items():
                if getattr(args, flag) is not None:
                    logger.warning("%s has no effect: %s.", flag, reason)
            options = {name: getattr(args, f"input_{name}") for name in _SOURCE_OPTIONS}
            self.source = stack.enter_context(VideoSource(args.input, **options))
            stack.enter_context(guard_against_a_glob(args.input, args.output, args.overwrite))
            options = {"headless": args.headless, "codec": args.output_codec}
            self.output = stack.enter_context(
                VideoOutput(args.output, self.source, bitrate=args.bitrate, **options)
            )
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._resources.__exit__(*exception)

    def __iter__(self) -> Iterator[np.ndarray]:
        for image in self.source:
            yield image
            if not self.output.is_open:
                return

    def show(self, net: Any, result: Any, draw: Callable[[], np.ndarray]) -> None:
        """Print a frame's result. `draw` is called only if a window or a file takes the picture."""
        if self.output.wants_frames:
            rate = 1000 / sum(net.timings.values())
            self.output.render(draw(), f"{type(net).__name__} | {rate:.0f} FPS")
        text = format_result(self._frames, self.source.frame_name, net, result, self._args)
        print(text, file=self._results, flush=True)
        self._frames += 1

    def run(self, net: Any, infer: Callable[[Any], Any], draw: Callable[..., np.ndarray]) -> int:
        """Show `infer(image)` for every frame, as `draw(image, result)` pictures it."""
        for image in self:
            result = infer(image)
            self.show(net, result, functools.partial(draw, image, result))
        return 0


def run_sample(command: ModuleType, run: Callable[[argparse.Namespace], Any]) -> int:
    """Run a script's own `run` with a command's flags, log and error messages."""
    script = SimpleNamespace(
        __doc__=command.__doc__,
        add_arguments=command.add_arguments,
        prepare_argv=command.prepare_argv,
        run=lambda args: run(args) or 0,
    )
    return run_command(script, sys.argv[1:], os.path.basename(sys.argv[0]))


@contextlib.contextmanager
def _flags_named_in_errors() -> Iterator[None]:
    """The library's advice names its own arguments."""
    try:
        yield
    except Error as error:
        flags = [flag for name, flag in _FLAGS.items() if re.search(rf"\b{name}=", str(error))]
        if flags:
            error.args = (f"{error} On the command line: {', '.join(flags)}.",)
        raise


@contextlib.contextmanager
def _logging(args: argparse.Namespace) -> Iterator[None]:
    """What was recognised in the model is worth seeing, so that much is logged unasked."""
    root = logging.getLogger("trtrun")
    with contextlib.ExitStack() as stack:
        if args.log_file:
            read = (
                args.input,
                args.model,
                args.network,
                args.labels,
                getattr(args, "colors", None),
            )
            refuse_to_overwrite([Path(args.log_file)], [Path(name) for name in read if name])
            handler = logging.FileHandler(args.log_file, encoding="utf-8")
            handler.setFormatter(LogFormatter())
            stack.callback(handler.close)
            root.addHandler(handler)
            stack.callback(root.removeHandler, handler)
        level = LOG_LEVELS.get(args.log_level, min(root.level, logging.INFO))
        targets: List[Any] = [logging.getLogger("trtrun.vision")]
        for target in [*targets, root, *root.handlers] if args.log_level else targets:
            stack.callback(target.setLevel, target.level)
            target.setLevel(level)
        yield


@contextlib.contextmanager
def _terminate_as_ctrl_c() -> Iterator[None]:
    """So that `kill`, `timeout` and systemd leave a playable video too."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield


@contextlib.contextmanager
def _results_stream(is_json: bool) -> Iterator[TextIO]:
    """NVIDIA's camera and codec plugins print to stdout from C. With --json that goes to stderr."""
    try:
        is_real = sys.stdout.fileno() == 1
    except (OSError, ValueError):
        is_real = False
    if not (is_json and is_real):
        yield sys.stdout
        return
    sys.stdout.flush()
    with open(os.dup(1), "w") as results:
        os.dup2(2, 1)
        try:
            yield results
        finally:
            ctypes.CDLL(None).fflush(None)  # or C's buffer would empty into stdout at exit
            os.dup2(results.fileno(), 1)
