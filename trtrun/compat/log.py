"""jetson-utils' `Log`. Its level and its file also hold for trtrun's own messages."""

import logging
import sys
from typing import Optional, TextIO

from trtrun.cli.output import LogFormatter
from trtrun.cli.vision_flags import LOG_LEVELS
from trtrun.errors import InputError
from trtrun.support.checks import check_choice
from trtrun.support.terminal import printable

_LEVELS = ("silent", "error", "warning", "success", "info", "verbose", "debug")
_STREAMS = ("stdout", "stderr")


class Log:
    """Prints a program's messages, as far as the level allows, to stdout or a file."""

    _level = "verbose"
    _filename = "stdout"
    _file: Optional[TextIO] = None

    @staticmethod
    def Error(text: str) -> None:
        _print("error", text)

    @staticmethod
    def Warning(text: str) -> None:
        _print("warning", text)

    @staticmethod
    def Success(text: str) -> None:
        _print("success", text)

    @staticmethod
    def Info(text: str) -> None:
        _print("info", text)

    @staticmethod
    def Verbose(text: str) -> None:
        _print("verbose", text)

    @staticmethod
    def Debug(text: str) -> None:
        _print("debug", text)

    @staticmethod
    def GetLevel() -> str:
        return Log._level

    @staticmethod
    def SetLevel(level: str) -> None:
        Log._level = level_named(level)
        logging.getLogger("trtrun").setLevel(LOG_LEVELS[Log._level])

    @staticmethod
    def GetFilename() -> str:
        return Log._filename

    @staticmethod
    def SetFilename(filename: str) -> None:
        """Append to a file from now on, or go back to "stdout" or "stderr"."""
        file = None
        if filename not in _STREAMS:
            try:
                file = open(filename, "a", 1, "utf-8", "backslashreplace")  # noqa: SIM115
            except OSError as error:
                raise InputError(f"Cannot write the log {filename}: {error.strerror}.") from error
        previous, Log._file, Log._filename = Log._file, file, filename
        if previous:
            previous.close()

    @staticmethod
    def Usage() -> str:
        return (
            "logging:\n  --log-file FILE       append the log to FILE\n"
            f"  --log-level LEVEL     {', '.join(_LEVELS)} (verbose)\n\n"
        )


def level_named(name: str) -> str:
    is_off = str(name).lower() in ("none", "disable", "disabled")
    return "silent" if is_off else check_choice(name, "level", _LEVELS)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A program that has set up logging gets the record from its own handlers.
        if Log._file or not logging.getLogger().handlers:
            try:
                _write(Log._file or sys.stderr, LogFormatter().format(record))
            except (OSError, ValueError):
                self.handleError(record)


_handler = _Handler()


def show_library_messages() -> None:
    """Show trtrun's own log, which says what a model was taken for and why a first run waits."""
    logger = logging.getLogger("trtrun")
    logger.addHandler(_handler)
    logger.setLevel(logger.level or logging.INFO)


def _print(level: str, text: str) -> None:
    if _LEVELS.index(level) <= _LEVELS.index(Log._level):
        lines = map(printable, str(text).expandtabs().split("\n"))
        _write(Log._file or getattr(sys, Log._filename), "\n".join(lines))


def _write(stream: TextIO, text: str) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"  # ASCII under LANG=C, on Python 3.6
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
