"""What the commands share for printing: safe streams, the log on stderr, tables and JSON."""

import argparse
import codecs
import contextlib
import json
import logging
import sys
from typing import Any, Iterator, List, Sequence, Tuple, Union

# These say what a long wait is for, so they are heard without -v.
_PROGRESS_LOGGERS = ("trtrun.building", "trtrun.downloads")


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def print_json(report: Any) -> None:
    print(json.dumps(report, indent=2))


def format_table(rows: Sequence[Sequence[str]]) -> List[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def as_typed(word: str) -> str:
    """An argument as text. Under LANG=C, Python 3.6 leaves the bytes of UTF-8 undecoded."""
    try:
        return word.encode("utf-8", "surrogateescape").decode("utf-8")
    except UnicodeError:
        return word


@contextlib.contextmanager
def safe_streams() -> Iterator[None]:
    """Make any name printable. As from Python 3.7, a locale of plain ASCII gets UTF-8."""
    codecs.register_error("trtrun", _escape)
    with contextlib.ExitStack() as stack:
        for stream, original, redirect in (
            (sys.stdout, sys.__stdout__, contextlib.redirect_stdout),
            (sys.stderr, sys.__stderr__, contextlib.redirect_stderr),
        ):
            if stream is original and stream is not None:
                encoding = codecs.lookup(stream.encoding).name.replace("ascii", "utf-8")
                stream.flush()
                safe = stack.enter_context(
                    open(stream.fileno(), "w", 1, encoding, "trtrun", closefd=False)
                )
                stack.enter_context(redirect(safe))
        yield


@contextlib.contextmanager
def show_logs(verbosity: int) -> Iterator[None]:
    level = (logging.WARNING, logging.INFO, logging.DEBUG)[min(verbosity, 2)]
    levels = {"trtrun": level, **dict.fromkeys(_PROGRESS_LOGGERS, min(level, logging.INFO))}
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    with contextlib.ExitStack() as stack:
        for name, wanted in levels.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(wanted)
        logging.getLogger("trtrun").addHandler(handler)
        stack.callback(logging.getLogger("trtrun").removeHandler, handler)
        yield


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + super().format(record)


def _escape(error: Any) -> Tuple[Union[str, bytes], int]:
    """Give an undecoded file name its own bytes back; spell out anything else."""
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)
