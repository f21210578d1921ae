"""Sets up what a vision command's flags ask for around its loop: the log, stdout and signals."""

import argparse
import contextlib
import ctypes
import logging
import os
import re
import signal
import sys
import threading
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, Iterator, List, TextIO

from trtrun.cli.main import run_command
from trtrun.cli.output import LogFormatter
from trtrun.cli.vision_flags import IGNORED_FLAGS, LOG_LEVELS
from trtrun.cli.vision_globs import guard_against_a_glob
from trtrun.cli.vision_report import Report
from trtrun.errors import Error, InputError
from trtrun.media.uris import without_password
from trtrun.media.video_files import refuse_to_overwrite

logger = logging.getLogger(__name__)

_SOURCE_OPTIONS = ("width", "height", "rate", "flip", "loop", "latency", "timeout", "reconnect")
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_FLAGS = {
    "output_names": "--output-blob",
    **{
        option: "--" + option.replace("_", "-")
        for option in ("anchors", "labels", "mean", "std", "output_kind", "precision")
    },
    "decoder": "--decoder NAME or --decoder MODULE:FUNCTION",
    "skeleton": "posenet's --skeleton",
}


def run_with_flags(command: ModuleType, loop: Callable[[argparse.Namespace, Report], Any]) -> int:
    """Read the command line, call `loop(args, report)`, and return the exit status.

    `command` is a vision command's module from `trtrun.cli`, such as `segnet`, for the flags.
    `args` holds the flags, and the keyword arguments that they give `VideoSource` and `VideoOutput`
    as `source_options` and `output_options`. `report` prints results as the flags ask.
    """

    def run(args: argparse.Namespace) -> Any:
        with apply_flags(args) as report:
            return loop(args, report)

    return run_sample(command, run)


def run_sample(command: ModuleType, run: Callable[[argparse.Namespace], Any]) -> int:
    """Parse `command`'s flags and call `run(args)`. An error becomes a message and a status."""
    script = SimpleNamespace(
        __doc__=command.__doc__,
        add_arguments=command.add_arguments,
        prepare_argv=command.prepare_argv,
        run=lambda args: run(args) or 0,
    )
    return run_command(script, sys.argv[1:], os.path.basename(sys.argv[0]))


@contextlib.contextmanager
def apply_flags(args: argparse.Namespace) -> Iterator[Report]:
    """Put the flags into effect, and add `source_options` and `output_options` to `args`.

    The VideoOutput must be opened and closed inside this block.
    """
    if args.surplus:
        raise InputError(
            f"{2 + len(args.surplus)} files are given, but it takes one input and one output. "
            'Put a glob in quotes, as in "photos/*.jpg".'
        )
    if args.camera is not None:
        if args.output:
            name = without_password(args.input)
            raise InputError(f"both --camera and the input {name} are given. Give one.")
        args.input, args.output = args.camera, args.input
    args.source_options = {name: getattr(args, f"input_{name}") for name in _SOURCE_OPTIONS}
    args.output_options = {
        "headless": args.headless,
        "codec": args.output_codec,
        "bitrate": args.bitrate,
    }
    with _flags_named_in_errors(), _logging(args), stopping_on_signals():
        for flag, reason in IGNORED_FLAGS.items():
            if getattr(args, flag) is not None:
                logger.warning("%s has no effect: %s.", flag, reason)
        guard = guard_against_a_glob(
            args.input, args.output, args.overwrite, is_alone=args.camera is not None
        )
        with _results_stream(args.json) as stream, guard:
            yield Report(args, stream)


@contextlib.contextmanager
def _flags_named_in_errors() -> Iterator[None]:
    """Where an error advises a keyword argument, add the flag that sets it."""
    try:
        yield
    except Error as error:
        flags = [flag for name, flag in _FLAGS.items() if re.search(rf"\b{name}=", str(error))]
        if flags:
            error.args = (f"{error} On the command line: {', '.join(flags)}.",)
        raise


@contextlib.contextmanager
def _logging(args: argparse.Namespace) -> Iterator[None]:
    """Apply --log-file and --log-level. By default, show what was recognised in the model."""
    root = logging.getLogger("trtrun")
    with contextlib.ExitStack() as stack:
        if args.log_file:
            read = args.input, args.model, args.network, args.labels, getattr(args, "colors", None)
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


class _Stopped(KeyboardInterrupt):
    """SIGTERM or SIGHUP. All that cleans up after Ctrl-C does so after these too."""


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    """On SIGTERM or SIGHUP, leave the block, which closes its outputs, and exit with status 0."""
    try:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in _STOP_SIGNALS:
                    if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                        stack.callback(signal.signal, number, signal.signal(number, _stop))
            yield
    except _Stopped:
        raise SystemExit(0) from None


def ignore_stop_signals() -> None:
    """Let no signal cut the closing of the outputs short. A terminal that hangs up sends two."""
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is _stop:
                signal.signal(number, lambda *_: None)


def _stop(number: int, frame: Any) -> None:
    ignore_stop_signals()
    raise _Stopped


@contextlib.contextmanager
def _results_stream(is_json: bool) -> Iterator[TextIO]:
    """Yield the stream for results. With --json, all else on stdout goes to stderr.

    NVIDIA's camera and codec plugins print to stdout from C.
    """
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
