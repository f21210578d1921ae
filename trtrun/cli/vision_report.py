"""What segnet, detectnet and imagenet print, and the set-up around their camera loops."""

import argparse
import contextlib
import ctypes
import json
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, Dict, Iterator, List, Sequence, TextIO

import numpy as np

from trtrun.cli.main import run_command
from trtrun.cli.output import as_typed, format_table
from trtrun.cli.vision_flags import LOG_LEVELS
from trtrun.errors import InputError
from trtrun.vision import Detection, Prediction, Segmentation, VideoSource
from trtrun.vision.video_files import refuse_to_overwrite


class Report:
    """Prints each frame's result: as text, or as one line of JSON."""

    def __init__(self, args: argparse.Namespace, stream: TextIO) -> None:
        self._args, self._stream = args, stream
        self._frames = 0

    def detections(self, source: VideoSource, net: Any, found: Sequence[Detection]) -> None:
        rows = [
            [d.label, f"{d.score:.1%}", "({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*d[3:])]
            for d in found
        ]
        summary = f"{len(found)} object{'' if len(found) == 1 else 's'}"
        self._print(source, net, summary, rows, {"detections": [d._asdict() for d in found]})

    def predictions(self, source: VideoSource, net: Any, best: Sequence[Prediction]) -> None:
        summary = "; ".join(f"{p.label} {p.score:.1%}" for p in best) or "nothing above --threshold"
        self._print(source, net, summary, [], {"predictions": [p._asdict() for p in best]})

    def segmentation(self, source: VideoSource, net: Any, result: Segmentation) -> None:
        summary = "; ".join(f"{label} {share:.1%}" for label, share in result.shares.items())
        fields: Dict[str, Any] = {"shares": result.shares}
        rows = []
        if self._args.stats:
            counts = np.bincount(result.classes.ravel(), minlength=len(net.labels)).tolist()
            fields["pixels"] = counts
            rows = [["id", "class", "pixels"]]
            rows += [[str(i), name, str(n)] for i, (name, n) in enumerate(zip(net.labels, counts))]
        self._print(source, net, summary, rows, fields)

    def _print(
        self,
        source: VideoSource,
        net: Any,
        summary: str,
        rows: List[List[str]],
        fields: Dict[str, Any],
    ) -> None:
        name = as_typed(source.frame_name)
        if self._args.json:
            timings = {"milliseconds": net.timings} if self._args.profile else {}
            lines = [json.dumps({"frame": self._frames, "source": name, **fields, **timings})]
        else:
            lines = [f"frame {self._frames} ({name}): {summary}", *format_table(rows)]
            if self._args.profile:
                lines.append("  " + ", ".join(f"{s} {ms:.2f} ms" for s, ms in net.timings.items()))
        print("\n".join(lines), file=self._stream, flush=True)
        self._frames += 1


Loop = Callable[[argparse.Namespace, Report], None]


def run_sample(command: ModuleType, loop: Loop) -> int:
    """Run a script's own loop with a command's flags, log and error messages."""
    script = SimpleNamespace(
        __doc__=command.__doc__,
        add_arguments=command.add_arguments,
        prepare_argv=command.prepare_argv,
        run=lambda args: run_loop(loop, args),
    )
    return run_command(script, sys.argv[1:], os.path.basename(sys.argv[0]))


def run_loop(loop: Loop, args: argparse.Namespace) -> int:
    if args.surplus:
        raise InputError(
            f"{2 + len(args.surplus)} files are given, but it takes one input and one output. "
            'Put a glob in quotes, as in "photos/*.jpg".'
        )
    with _logging(args), _terminate_as_ctrl_c(), _results_stream(args.json) as stream:
        loop(args, Report(args, stream))
    return 0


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
