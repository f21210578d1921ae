"""Progress of a long build: a status line on the terminal, and a log line every 30 seconds."""

import contextlib
import logging
import os
import shutil
import sys
import time
from typing import Any

from trtrun.support.terminal import printable

_log = logging.getLogger(__name__)

_SECONDS_BEFORE_SHOWING = 2.0
_SECONDS_BETWEEN_LOG_LINES = 30.0


class Progress:
    """Reports one build. The caller sets `stage`, and calls `tick` about every half second."""

    def __init__(self, label: str) -> None:
        self.stage = "starting"
        self._label = label
        self._start = self._last_logged = time.monotonic()
        self._shown = ""

    def __enter__(self) -> "Progress":
        _log.info("Building %s. On a board this can take minutes, once.", self._label)
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        self.clear()
        if error_type is None:
            _log.info("Built %s in %s.", self._label, self._elapsed())

    def tick(self) -> None:
        now = time.monotonic()
        state = f"{self._elapsed()}, {self.stage}"
        if now - self._last_logged >= _SECONDS_BETWEEN_LOG_LINES:
            self._last_logged = now
            self.clear()
            _log.info("Building %s: %s", self._label, state)
        if now - self._start >= _SECONDS_BEFORE_SHOWING:
            # A line that wraps cannot be erased, so it is cut: the name goes last.
            self._show(f"Building ({state}) {os.path.basename(self._label)}")

    def clear(self) -> None:
        """Erase the status line, so that a log line can be written."""
        self._show("")

    def _show(self, line: str) -> None:
        if line == self._shown:
            return
        self._shown = line
        with contextlib.suppress(AttributeError, OSError, ValueError):  # no stderr, or a closed one
            if sys.stderr.isatty():
                columns = shutil.get_terminal_size().columns or 80  # a serial console says 0
                sys.stderr.write("\r\x1b[K" + printable(line)[: columns - 1])
                sys.stderr.flush()

    def _elapsed(self) -> str:
        minutes, seconds = divmod(round(time.monotonic() - self._start), 60)
        return f"{minutes}:{seconds:02}"
