"""What the commands share for printing: safe streams, the log on stderr and JSON."""

import argparse
import codecs
import contextlib
import json
import logging
import os
import sys
from typing import Any, Iterator, List, Optional, Sequence

from trtrun.errors import InputError
from trtrun.profiles import Profile
from trtrun.shapes.grammar import format_spec
from trtrun.support import files
from trtrun.support.terminal import printable

# These say what a long wait is for, so they are heard without -v.
_PROGRESS_LOGGERS = ("trtrun.building", "trtrun.doctor", "trtrun.downloads")


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def print_json(report: Any) -> None:
    print(json.dumps(report, indent=2))


def format_message(text: str) -> str:
    """Make an error or a log record printable. Later lines are indented, so none passes for new."""
    return "\n  ".join(map(printable, text.split("\n")))


def profile_rows(profiles: Sequence[Profile]) -> List[List[str]]:
    """Each profile's number, its kind, and the argument of --shape that asks for it."""
    return [
        [str(index), "exact" if p.is_exact else "range", format_spec({**p.shapes, **p.values})]
        for index, p in enumerate(profiles)
    ]


def check_targets(targets: Sequence[Optional[str]], sources: Sequence[Any]) -> None:
    """Before the work: each file to write can be made, and is no file that the command reads."""
    taken = {_identity(path): f"{path}, which is being read" for path in sources if path}
    for target in targets:
        if target is None:
            continue
        files.check_target(target)
        if _identity(target) in taken:
            raise InputError(
                f"writing {target} would replace {taken[_identity(target)]}. Choose another name."
            )
        taken[_identity(target)] = "another of the outputs"


@contextlib.contextmanager
def safe_streams() -> Iterator[None]:
    """Escape what stdout and stderr cannot encode. An ASCII locale gets UTF-8, as from 3.7 on."""
    with contextlib.ExitStack() as stack:
        for stream, original, redirect in (
            (sys.stdout, sys.__stdout__, contextlib.redirect_stdout),
            (sys.stderr, sys.__stderr__, contextlib.redirect_stderr),
        ):
            if stream is original and stream is not None:
                encoding = codecs.lookup(stream.encoding).name.replace("ascii", "utf-8")
                stream.flush()
                safe = open(stream.fileno(), "w", 1, encoding, "backslashreplace", closefd=False)  # noqa: SIM115
                stack.callback(_close, safe)
                stack.enter_context(redirect(safe))
        yield


class PrintableStream:
    """A text stream that passes on no control character but the newline."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write("\n".join(map(printable, text.split("\n"))))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def show_logs(verbosity: int) -> Iterator[None]:
    level = (logging.WARNING, logging.INFO, logging.DEBUG)[min(verbosity, 2)]
    levels = {"trtrun": level, **dict.fromkeys(_PROGRESS_LOGGERS, min(level, logging.INFO))}
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(LogFormatter())
    with contextlib.ExitStack() as stack:
        for name, wanted in levels.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(wanted)
        logging.getLogger("trtrun").addHandler(handler)
        stack.callback(logging.getLogger("trtrun").removeHandler, handler)
        yield


def _close(stream: Any) -> None:
    with contextlib.suppress(OSError):  # what it still holds has already failed to be written
        stream.close()


def _identity(path: Any) -> Any:
    path = os.path.expanduser(path)
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


class LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return format_message(prefix + super().format(record))
